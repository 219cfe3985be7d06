//! Runs generated OpenCL on the machine's first device, and in Oclgrind.

use crate::lowering::seeds;
use crate::nests::Nests;
use crate::operations::{RARE_FORMS, assert_all_agree, results};
use crate::support::{Folder, ROOT, assert_has, example, irc};
use std::process::Command;

/// Says that a test is skipped if what it needs is not there, unless the back ends are required.
pub fn lacks(what: &str, is_present: bool) -> bool {
    if !is_present {
        assert!(std::env::var_os("IRC_REQUIRE_BACK_ENDS").is_none(), "this test needs {what}");
        crate::support::say_skipped(what);
    }
    !is_present
}

pub fn lacks_device() -> bool {
    lacks("an OpenCL device", irc(&["devices"]).out.contains("opencl --device 0"))
}

fn lacks_oclgrind() -> bool {
    lacks("Oclgrind", Command::new("oclgrind").arg("--version").output().is_ok())
}

/// The programs whose generated text is a snapshot, with the inputs that cannot be made up.
fn snapshots() -> [(String, &'static [&'static str]); 4] {
    let read = |name: &str| std::fs::read_to_string(format!("{ROOT}/tests/snapshots/tir/build/{name}.tir")).unwrap();
    [(read("memory"), &[]), (read("control"), &["--input", "flag=1"]), (read("calls"), &[]), (read("names"), &[])]
}

#[track_caller]
fn assert_agrees(source: &str, flags: &[&str]) {
    let folder = Folder::with(&[("main.tir", source)]);
    let [expected, found] = ["interp", "opencl"].map(|target| results(&folder, target, &[], flags));
    assert!(expected == found, "{flags:?}\n{source}");
}

#[test]
fn every_operation_agrees_with_the_interpreter() {
    if !lacks_device() {
        assert_all_agree("opencl", &[]);
    }
}

#[test]
fn seeded_loop_nests_agree_with_the_interpreter() {
    if lacks_device() {
        return;
    }
    for seed in seeds().step_by(15) {
        let mut nests = Nests::new(seed);
        nests.function(true);
        let variation = nests.random.pick(&["-O0", "-O2", "--config=tir.merge_static_smem=True"]);
        assert_agrees(&nests.text, &[variation]);
        assert_agrees(&crate::bodies::module(seed, true), &[variation]);
    }
}

#[test]
fn memory_control_flow_calls_and_names_agree_with_the_interpreter() {
    if !lacks_device() {
        snapshots().iter().for_each(|(source, flags)| assert_agrees(source, flags));
    }
}

#[test]
fn rare_forms_agree_with_the_interpreter() {
    if !lacks_device() {
        assert_agrees(RARE_FORMS, &["-O0"]);
    }
}

#[test]
fn an_unchecked_division_by_zero_gives_zero() {
    const SOURCE: &str = r#"
@T.prim_func
def main(out: T.Buffer((4,), "int32"), a: T.int32, b: T.int32):
    x = T.launch_thread("threadIdx.x", 1)
    out[0] = a // b + 1
    out[1] = a % b + 2
    out[2] = T.truncdiv(a, b) + 3
    out[3] = T.Cast("int32", T.Cast("uint64", a) % T.Cast("uint64", b)) + 4
"#;
    if !lacks_device() {
        let args = ["run", "main.tir", "--target=opencl", "--unchecked", "--input=a=-7", "--input=b=0"];
        assert_has(&Folder::with(&[("main.tir", SOURCE)]).irc(&args).out, "[1, 2, 3, 4]");
    }
}

/// What Oclgrind reports about a run.
#[track_caller]
fn findings(source: &str, flags: &[&str]) -> String {
    let folder = Folder::with(&[("main.tir", source)]);
    let mut command = Command::new("oclgrind");
    command.args(["--data-races", "--inst-counts", "--log", "log", env!("CARGO_BIN_EXE_irc")]);
    command.args(["run", "main.tir", "--target=opencl", "--random-inputs"]).args(flags);
    let ran = command.current_dir(folder.path("")).output().unwrap();
    assert!(ran.status.success(), "{source}\n{}", String::from_utf8_lossy(&ran.stderr));
    assert_has(&String::from_utf8_lossy(&ran.stdout), "Instructions executed for kernel");
    folder.read("log")
}

#[test]
fn oclgrind_finds_no_race_or_bad_access() {
    if lacks_oclgrind() {
        return;
    }
    let repaired = Folder::with(&[("main.tir", &example("conv2d_relu.tir"))]);
    assert_eq!(repaired.irc(&["check", "--fix", "main.tir"]).status, 0);
    let examples: [(String, &[&str]); 4] = [
        (repaired.read("main.tir"), &[]),
        (example("matmul.tir"), &["--require-pass=DefaultGPUSchedule"]),
        (example("row_sums.tir"), &[]),
        (example("vector_add.tir"), &[]),
    ];
    for (source, flags) in examples.into_iter().chain(snapshots()).chain([(RARE_FORMS.to_owned(), &[][..])]) {
        assert_eq!(findings(&source, flags), "", "{source}");
    }
}

#[test]
fn oclgrind_finds_the_race_that_the_sanitizer_finds() {
    const RACY: &str = r#"
@T.prim_func
def main(A: T.Buffer((9,), "int32")):
    x = T.launch_thread("threadIdx.x", 8)
    A[x] = A[x + 1] + 1  # irc: ignore[data-race]
"#;
    let sanitized = Folder::with(&[("main.tir", RACY)]).irc(&["run", "main.tir", "--random-inputs", "--sanitize"]);
    assert_has(&sanitized.err, "data-race");
    if !lacks_oclgrind() {
        assert_has(&findings(RACY, &[]), "Read-write data race at global memory");
    }
}
