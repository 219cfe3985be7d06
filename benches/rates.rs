//! How fast the reader, the printer and the interpreter are, each alone. docs/performance.md has the method.

use irc::Program;
use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

// The same as the `irc` program's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const KERNELS: usize = 400;

/// The median time of `work`, over at least three runs and about a second.
fn median<T>(mut work: impl FnMut() -> T) -> Duration {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_secs(1) {
        let before = Instant::now();
        let result = black_box(work());
        times.push(before.elapsed());
        drop(result);
    }
    times.sort();
    times[times.len() / 2]
}

fn report(what: &str, took: Duration, bytes: Option<usize>) {
    let rate = bytes.map_or(String::new(), |bytes| format!("{:8.1} MB/s", bytes as f64 / 1e6 / took.as_secs_f64()));
    println!("{what:44}{:10.2} ms{rate}", took.as_secs_f64() * 1e3);
}

fn run(command: &mut Command) -> String {
    let output = command.current_dir(ROOT).output().expect("the command starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A module of many copies of a tiled matrix product, as TVM would print it.
fn module() -> String {
    let kernel = include_str!("kernel.tir");
    let copy = |number: usize| kernel.replace("def kernel", &format!("def kernel_{number}"));
    Program::parse("kernels.tir", &(0..KERNELS).map(copy).collect::<String>())
        .expect("the kernel is well formed")
        .to_string()
}

fn main() {
    let text = module();
    let read = || Program::parse("kernels.tir", &text).expect("the module reads back");
    let program = read();
    report(&format!("read and verify {KERNELS} kernels"), median(read), Some(text.len()));
    report(&format!("print {KERNELS} kernels"), median(|| program.to_string()), Some(text.len()));

    let matmul = std::fs::read_to_string(format!("{ROOT}/examples/matmul.tir"))
        .expect("the example is there")
        .replace("64, 48, 32", "128, 128, 128");
    let path = format!("{}/matmul.tir", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, matmul).expect("the file is written");
    report(
        "interpret a 128 x 128 x 128 matmul",
        median(|| run(Command::new(env!("CARGO_BIN_EXE_irc")).args(["run", &path, "--random-inputs"]))),
        None,
    );
}
