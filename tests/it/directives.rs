//! `irc test` with `CHECK`, `EXPECT`, `XFAIL` and `REQUIRES`, its reports, and a team's own tools.

use crate::support::{Folder, Ran, assert_has};
use serde_json::Value;

const BEFORE: &str =
    "@T.prim_func\ndef before(A: T.Buffer((2,), 'int32')):\n    for i in T.unroll(2):\n        A[i] = A[i] * 3\n";
const EXPECTED: &str =
    "\n@T.prim_func\ndef expected(B: T.Buffer((2,), 'int32')):\n    B[0] = B[0] * 3\n    B[1] = B[1] * 3\n";
const UNROLL: &str = "# RUN: run-pass --pass UnrollLoop\n";

fn test(name: &str, text: &str) -> Ran {
    Folder::with(&[(name, text)]).irc(&["test", name])
}

#[track_caller]
fn assert_fails(ran: &Ran, why: &str) {
    assert_eq!(ran.status, 1, "{}{}", ran.out, ran.err);
    assert_has(&ran.out, why);
}

#[track_caller]
fn assert_passes(ran: &Ran) {
    assert_eq!((&*ran.out, &*ran.err), ("1 test: 1 passed, 0 failed\n", ""));
}

#[test]
fn checks_need_no_saved_output_and_a_false_one_fails() {
    let checked =
        |checks: &str| test("t.tir", &format!("# RUN: run-pass \\\n# RUN:   --pass UnrollLoop\n{checks}\n{BEFORE}"));
    assert_passes(&checked("# CHECK-NOT: for i\n# CHECK: A[0] =\n# CHECK-NEXT: A[1] =\n# NOTE: a comment"));
    assert_fails(&checked("# CHECK: A[2] ="), "line 3: `A[2] =` was not found");
    assert_fails(&checked("# CHECK-NOT: A[1]"), "must not be there");
    for unknown in
        ["CHECK-NXT: A", "CHEK: A", "CHECK A", "EXPECTS: f", "UNSUPPORTED: cuda", "check-next: A", "CHECK-COUNT-0: A"]
    {
        assert_fails(&checked(&format!("# CHECK: def\n# {unknown}")), "line 4 has the unknown directive");
    }
    assert_fails(&test("t.tir", &format!("# CHECK: A\n{BEFORE}")), "no `RUN:` line, so nothing looks at line 1");
    assert_fails(&test("t.tir", &format!("# RUN: print \\\n{BEFORE}")), "none follows");
}

#[test]
fn a_saved_output_counts_beside_the_checks() {
    let folder = Folder::with(&[("t.tir", &format!("{UNROLL}# CHECK: A[1]\n{BEFORE}")), ("t.tir.out", "other\n")]);
    assert_fails(&folder.irc(&["test", "."]), "the output differs from");
}

#[test]
fn the_expected_function_is_no_part_of_the_input_and_is_never_blessed() {
    let text = format!("{UNROLL}# EXPECT: expected\n{BEFORE}{EXPECTED}");
    for name in ["t.tir", "t.py"] {
        assert_passes(&test(name, &text));
        let folder = Folder::with(&[(name, &text.replace("B[1] * 3", "B[1] * 4"))]);
        assert_fails(&folder.irc(&["test", name, "--bless"]), "the output of `irc` is not `expected`");
        assert!(!folder.path(&format!("{name}.out")).exists());
    }
    assert_fails(
        &test("t.tir", &text.replace("EXPECT: expected", "EXPECT: expcted")),
        "`EXPECT: expcted` names nothing",
    );
    assert_fails(&test("t.tir", &text.replace("run-pass --pass UnrollLoop", "check")), "no command printed a program");
}

#[test]
fn a_module_may_be_expected() {
    let class = |name: &str, function: &str| {
        let lines = function.trim().replace("def before", "def main").replace("def expected", "def main");
        format!("@I.ir_module\nclass {name}:\n    {}\n\n", lines.replace('\n', "\n    "))
    };
    let text = format!("{UNROLL}# EXPECT: Expected\n{}{}", class("Before", BEFORE), class("Expected", EXPECTED));
    assert_passes(&test("t.tir", &text));
    assert_fails(&test("t.tir", &text.replace("UnrollLoop", "RemoveNoOp")), "is not `Expected`");
}

#[test]
fn every_ending_is_counted_in_each_report() {
    let text = |lines: &str| format!("{UNROLL}{lines}\n{BEFORE}");
    let folder = Folder::with(&[
        ("a_passes.tir", &text("# REQUIRES: interp\n# CHECK: A[1]")),
        ("b_fails.tir", &text("# CHECK: <&\u{1}")),
        ("c_must_fail.tir", &text("# XFAIL: not yet\n# CHECK: for i")),
        ("d_must_fail_too.tir", &text("# XFAIL: not yet\n# CHECK: A[1]")),
        ("e_needs.tir", &text("# REQUIRES: cuda\n# CHECK: A[1]")),
        ("f_misspelt.tir", &text("# REQUIRES: cuda, lvm\n# CHECK: A[1]")),
    ]);
    let has_gpu = folder.irc(&["devices"]).out.contains("cuda --device 0");
    let ran = folder.irc(&["test", ".", "--format", "json", "--junit", "out.xml"]);
    let statuses =
        Vec::from_iter(ran.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["status"].clone()));
    assert_eq!(
        statuses,
        ["passed", "failed", "xfailed", "failed", if has_gpu { "passed" } else { "skipped" }, "failed"]
    );
    assert_eq!(ran.status, 1);
    let xml = folder.read("out.xml");
    assert_has(&xml, "tests=\"6\" failures=\"3\"");
    assert!(xml.contains("&lt;&amp;") && !xml.contains('\u{1}'), "{xml}");
    assert_eq!(
        folder.irc(&["test", ".", "--filter", "a_|c_"]).out,
        "2 tests: 1 passed, 0 failed, 1 failed as expected\n"
    );
    assert_eq!(folder.irc(&["test", ".", "--filter", "none"]).status, 2);
    assert_eq!(folder.irc(&["test", ".", "--junit", "a_passes.tir"]).status, 2);
}

#[cfg(target_os = "linux")]
fn with_tool(script: &str, lines: &str) -> Ran {
    let settings = "[test]\ntimeout = 2\n[test.tools]\nmy-opt = 'sh opt.sh'\n";
    let text = format!("# RUN: my-opt first 'second word'\n{lines}\n{BEFORE}");
    Folder::with(&[("irc.toml", settings), ("opt.sh", script), ("t.tir", &text)]).irc(&["test", "t.tir"])
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_that_a_tool_prints_is_held_to_the_values_of_its_input() {
    let edited = |edit: &str| with_tool(&format!("grep -v '^#' \"$1\" | sed '{edit}'"), "# CHECK: def before");
    assert_passes(&edited(r"s/A\[i\] \* 3/A[i] + A[i] * 2/"));
    assert_fails(&edited(r"s/\* 3/* 2/"), "`my-opt` changed a result of `before`: `A[0]` was ");
    assert_fails(&edited(r"s/\* 3/* k/"), "`k` is not defined");
    assert_fails(&edited(r"s/unroll(2)/unroll(3)/"), "out of bounds");
    assert_passes(&with_tool("echo \"got $2, $3\"", "# CHECK: got first, second word"));
}

#[test]
#[cfg(target_os = "linux")]
fn each_tool_must_meet_the_checks() {
    let ran = with_tool("grep -v '^#' \"$1\"", &format!("{UNROLL}# CHECK: A[1] ="));
    assert_fails(&ran, "in the output of `my-opt`, line 3");
    assert!(!ran.out.contains("output of `irc`"), "{}", ran.out);
}

#[test]
#[cfg(target_os = "linux")]
fn a_tool_that_fails_crashes_or_hangs_fails_its_test() {
    assert_fails(
        &with_tool("echo a; echo oops >&2; exit 3", "# CHECK: a"),
        "`my-opt` failed with the status 3\na\noops",
    );
    assert_fails(&with_tool("kill -SEGV $$", ""), "`my-opt` crashed (signal: 11");
    assert_fails(&with_tool("sleep 600", ""), "`my-opt` was ended after 2 s");
}

#[test]
fn only_a_declared_tool_is_run() {
    let folder = Folder::with(&[("t.tir", &format!("# RUN: touch made\n{BEFORE}"))]);
    assert_fails(&folder.irc(&["test", "."]), "`touch` is not a command of irc");
    assert!(!folder.path("made").exists());
}
