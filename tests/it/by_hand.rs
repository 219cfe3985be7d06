//! Small TIR programs whose results were worked out by hand.

use crate::support::irc_in;
use std::path::Path;

/// What the interpreter leaves in `A` after `body`, once `passes` have run.
fn stored(head: &str, dtype: &str, body: &str, passes: &[&str]) -> String {
    let text = format!("{head}\n@T.prim_func\ndef f(A: T.Buffer((4,), '{dtype}')):\n    {body}\n");
    let ran = irc_in(Path::new("."), &[&["run", "-"], passes].concat(), &text);
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.out.lines().last().unwrap().to_owned()
}

#[test]
fn a_ramp_of_floats_steps_by_its_stride() {
    let body = "A[T.ramp(0, 1, 4)] = T.ramp(T.float32(0.5), T.float32(1.5), 4)";
    assert_eq!(stored("", "float32", body, &[]), "[0.5, 2.0, 3.5, 5.0]");
}

#[test]
fn a_test_inside_another_keeps_its_lanes_off() {
    let body = "for i in T.vectorized(4):\n        if i < 3:\n            if i < 1:\n                A[i] = 7";
    let pass = ["--pass", "VectorizeLoop(enable_buffer_level_predication=True)"];
    assert_eq!(stored("", "int32", body, &pass), "[7, 0, 0, 0]");
}

#[test]
fn a_key_that_a_dictionary_repeats_has_its_last_value() {
    let head = "D = {'a': 1, 2: 5, 'a': 3, (1, 2): 4, 2.0: 6, (1, 2): 8}";
    let body = "A[0] = len(D)\n    A[1] = D['a']\n    A[2] = D[2]\n    A[3] = D[(1, 2)]";
    assert_eq!(stored(head, "int32", body, &[]), "[3, 3, 6, 8]");
}
