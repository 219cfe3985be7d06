//! `irc reduce`.

use crate::support::{Folder, assert_has, example};

/// A scheduled kernel of over 300 lines. The stage `faulty` has `fault` as its statement.
fn long_kernel(faulty: usize, fault: &str) -> String {
    let mut text =
        "@T.prim_func\ndef main(A: T.Buffer((8, 32), 'float32'), B: T.Buffer((8, 32), 'float32')):\n".to_owned();
    text += "    T.func_attr({'target': T.target('cuda', host='llvm')})\n";
    (0..49).for_each(|stage| text += &format!("    S{stage} = T.alloc_buffer((8, 32))\n"));
    for stage in 0..50 {
        let from = if stage == 0 { "A".to_owned() } else { format!("S{}", stage - 1) };
        let usual = format!("S{stage}[vi, vj] = T.max({from}[vi, vj] * 0.5, A[vi, 31 - vj]) + {stage}.0");
        let usual = usual.replace("S49[", "B[");
        let statement = if stage == faulty { fault } else { &usual };
        text += &format!(
            "    for i in T.thread_binding(8, thread='blockIdx.x'):\n        for j in T.thread_binding(32, thread='threadIdx.x'):\n            \
             with T.block('stage{stage}'):\n                vi, vj = T.axis.remap('SS', [i, j])\n                {statement}\n"
        );
    }
    assert!(text.lines().count() > 300);
    text
}

fn lines(text: &str) -> usize {
    text.lines().filter(|line| !line.trim().is_empty()).count()
}

#[test]
fn a_long_kernel_shrinks_to_its_diagnostic_and_is_left_as_it_was() {
    let source = long_kernel(31, "S31[vi, vj] = S30[vi, vj + 1] * 2.0 + A[vi, vj]");
    let folder = Folder::with(&[("main.tir", &source)]);
    let ran = folder.irc(&["reduce", "main.tir"]);
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert_has(&ran.err, "keeping error[out-of-bounds]");
    let reduced = folder.read("main.reduced.tir");
    assert!(lines(&reduced) < 10 && reduced.trim() == ran.out.trim(), "{reduced}");
    assert_has(&folder.irc(&["check", "main.reduced.tir"]).err, "error[out-of-bounds]");
    assert_eq!(folder.irc(&["reduce", "main.tir", "-o", "./main.tir"]).status, 2);
    assert_eq!(folder.read("main.tir"), source);
}

#[test]
fn another_command_says_what_to_keep() {
    let folder =
        Folder::with(&[("main.tir", &long_kernel(2, "S2[vi, T.Cast('int32', A[vi, vj] > 0.0)] = S1[vi, vj]"))]);
    let ran = folder.irc(&["reduce", "main.tir"]);
    assert_eq!(ran.status, 2);
    assert_has(&ran.err, "finds nothing");
    let ran = folder.irc(&["reduce", "main.tir", "--irc", "run --sanitize --random-inputs", "--match", "data-race"]);
    assert!(ran.status == 0 && lines(&ran.out) < 10, "{ran:?}");
    assert_has(&folder.irc(&["run", "main.reduced.tir", "--sanitize", "--random-inputs"]).err, "error[data-race]");
}

#[cfg(unix)]
#[test]
fn the_users_command_keeps_its_status_and_its_words() {
    let folder = Folder::with(&[("main.relay", &example("small_network.relay"))]);
    let ran = folder.irc(&["reduce", "main.relay", "--match", "nn.max_pool2d", "--", "grep", "pool", "{}"]);
    assert_eq!((ran.status, lines(&ran.out)), (0, 4), "{ran:?}");
    assert_has(&ran.out, "nn.max_pool2d(%x");
    assert_eq!(folder.irc(&["check", "main.reduced.relay"]).status, 0);
    assert_has(&folder.irc(&["reduce", "main.relay", "--", "./no-such-program"]).err, "cannot run `./no-such-program`");
}

#[test]
fn a_failure_of_validation_is_kept() {
    // The two constants cancel when SimplifyExpr joins them, but each alone swamps the input.
    let source = "def @main(%x: Tensor[(8), float32], %y: Tensor[(8), float32]) {\n  %0 = tanh(%x) * %y;\n  \
                  %1 = %0 + 1e8f + -1e8f;\n  (nn.relu(%1) - %y, exp(%y))\n}";
    let folder = Folder::with(&[("main.relay", source)]);
    let ran = folder.irc(&["reduce", "main.relay", "--validate", "--pass", "SimplifyExpr"]);
    assert_has(&ran.err, "the pass SimplifyExpr changed a result");
    assert_eq!((ran.status, lines(&ran.out)), (0, 5), "{ran:?}");
    assert_eq!(folder.irc(&["run-pass", "main.reduced.relay", "--validate", "--pass", "SimplifyExpr"]).status, 70);
}
