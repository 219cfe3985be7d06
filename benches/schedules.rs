//! How fast traces are replayed, beside TVM. docs/performance.md has the method.
//!
//! It takes a folder that has each program as `NAME.tir` and its trace as `NAME.py`. With `IRC_TVM_PYTHON` set to a
//! Python that has `apache-tvm`, TVM replays the same traces.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

#[global_allocator]
static ALLOCATOR: irc::cli::Allocator = irc::cli::ALLOCATOR;

/// The two sides take turns this often, so that a slow spell of the machine falls on both.
const ROUNDS: usize = 5;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The milliseconds that all the traces take: their steps alone, and with reading and printing the programs.
fn replay_all(programs: &[PathBuf]) -> [f64; 2] {
    let mut times = [0.0; 2];
    for path in programs {
        let [text, trace] = ["tir", "py"].map(|kind| std::fs::read_to_string(path.with_extension(kind)).unwrap());
        let start = Instant::now();
        let mut program = irc::Program::parse("program.tir", &text).unwrap();
        let parsed = Instant::now();
        program.schedule("trace.py", &trace).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        times[0] += parsed.elapsed().as_secs_f64() * 1e3;
        std::hint::black_box(program.to_string());
        times[1] += start.elapsed().as_secs_f64() * 1e3;
    }
    times
}

fn replay_in_tvm(python: &std::ffi::OsStr, folder: &Path) -> [f64; 2] {
    let peer = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peer_schedules.py");
    let output = Command::new(python).arg(peer).arg(folder).output().expect("Python starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let times: Vec<f64> =
        String::from_utf8_lossy(&output.stdout).split_whitespace().map(|time| time.parse().unwrap()).collect();
    [times[0], times[1]]
}

fn main() {
    let Some(folder) = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).map(PathBuf::from) else {
        return println!("skipped, since no folder of traces is given");
    };
    let mut programs: Vec<PathBuf> = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    programs.retain(|path| path.extension().is_some_and(|kind| kind == "tir"));
    let python = std::env::var_os("IRC_TVM_PYTHON");
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| (replay_all(&programs), python.as_ref().map(|python| replay_in_tvm(python, &folder))))
        .collect();
    println!("{} traces", programs.len());
    for (at, title) in ["The steps", "With reading and printing"].into_iter().enumerate() {
        let own = median(rounds.iter().map(|(own, _)| own[at]).collect());
        let peer = rounds.iter().map(|(_, peer)| Some(peer.as_ref()?[at])).collect::<Option<_>>().map(median);
        let beside =
            peer.map_or("TVM skipped".to_owned(), |peer| format!("TVM {peer:.0} ms, {:.0} times as long", peer / own));
        println!("{title:28}irc {own:.1} ms, {beside}");
    }
}
