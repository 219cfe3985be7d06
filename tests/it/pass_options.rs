//! The options of TVM's passes: that they keep every value, and that the others are refused by name.

use crate::lowering::{assert_validated, on, seeds};
use crate::random::Random;
use crate::support::assert_has;

const HEAD: &str =
    "@T.prim_func\ndef main(A: T.Buffer((4, 4), \"int32\"), O: T.Buffer((7, 7, 7), \"int32\"), n: T.int32):\n";
const KNOWNS: &str = "Simplify(propagate_knowns_to_prove_conditional=True)";

fn after(pass: &str, body: &str) -> String {
    let ran = on(&format!("{HEAD}{body}"), &["run-pass", "-", "--pass", pass]);
    assert_eq!((ran.status, &*ran.err), (0, ""));
    ran.out.split_once("n: T.int32):\n").unwrap().1.lines().map(|line| format!("{}\n", &line[4..])).collect()
}

fn condition(random: &mut Random, depth: usize) -> String {
    if depth > 0 && random.below(5) > 0 {
        let (a, b) = (condition(random, depth - 1), condition(random, depth - 1));
        return format!("{}({a} {} {b})", random.pick(&["", "", "", "not "]), random.pick(&["and", "or"]));
    }
    let sides = ["i", "j", "k", "i", "j", "1", "3", "j + 1", "i % 2", "A[0, 0]", "A[1, k % 4]"];
    format!("{} {} {}", random.pick(&sides[..5]), random.pick(&["<", "<=", "==", "!="]), random.pick(&sides))
}

#[test]
fn seeded_conditions_keep_their_values() {
    for seed in seeds() {
        let random = &mut Random(seed);
        let stores =
            (0..6).map(|bit| format!("        if {}:\n            O[i, j, k] += {}\n", condition(random, 3), 1 << bit));
        let source = format!("{HEAD}    for i, j, k in T.grid(7, 7, 7):\n{}", stores.collect::<String>());
        let (form, branches) = ("convert_boolean_to_and_of_ors=True", "apply_constraints_to_boolean_branches=True");
        let options = [form.to_owned(), branches.to_owned(), format!("{form}, {branches}")];
        assert_validated(&source, &["run-pass", "--pass", &format!("Simplify({})", options[seed as usize % 3])]);
    }
}

#[test]
fn conditions_lose_the_parts_that_others_imply() {
    let (form, branches) = ("convert_boolean_to_and_of_ors", "apply_constraints_to_boolean_branches");
    for (option, before, expected) in [
        (form, "n < 0 or A[0, 0] < 1 and A[0, 1] < 2", "(n < 0 or A[0, 0] < 1) and (n < 0 or A[0, 1] < 2)"),
        (form, "(A[0, 0] < 1 or n == 3) and (n != 5 or A[0, 0] < 1)", "A[0, 0] < 1 or n == 3"),
        (form, "(n == 1 or A[0, 0] < 1) and (n != 1 or A[0, 0] < 1)", "A[0, 0] < 1"),
        (branches, "n < 9 and A[0, 0] < 1 and n < 4", "A[0, 0] < 1 and n < 4"),
        (branches, "n < 4 or n < 9", "n < 9"),
        // The first two parts guard the load.
        (form, "0 <= n and n < 4 and A[n, 0] < 1 or n == 7", "0 <= n and n < 4 and A[n, 0] < 1 or n == 7"),
    ] {
        let text = after(&format!("Simplify({option}=True)"), &format!("    if {before}:\n        O[0, 0, 0] = 1\n"));
        assert_has(&text, &format!("if {expected}:"));
    }
}

fn statements(random: &mut Random, vars: &[&'static str], depth: usize, text: &mut String) {
    let indent = "    ".repeat(depth + 1);
    for _ in 0..2 + random.below(3) {
        let parts = [vars, vars, &["0", "1", "2"]].concat();
        let mut part = || random.pick(&parts);
        let (element, other, value) =
            (format!("A[{}, {}]", part(), part()), format!("A[{}, {}]", part(), part()), part());
        let (var, free) = (["i", "j", "k"][vars.len().min(2)], vars.len() < 3 && depth < 4);
        match random.below(9) {
            0 | 1 if free => {
                *text += &format!("{indent}for {var} in range({}):\n", random.pick(&["4", "3", "1, 4", "n % 4"]));
                statements(random, &[vars, &[var]].concat(), depth + 1, text);
            }
            2 if depth < 3 => {
                for head in [format!("if {} == {value}:", random.pick(&[&*element, "n % 3", "1"])), "else:".to_owned()]
                {
                    *text += &format!("{indent}{head}\n");
                    statements(random, vars, depth + 1, text);
                }
            }
            3 => *text += &format!("{indent}{element} = {other} + 1\n"),
            4 | 5 => {
                *text += &format!("{indent}O[0, 0, 0] = O[0, 0, 0] * 3 + T.if_then_else({element} < 2, {other}, 7)\n")
            }
            6 => *text += &format!("{indent}{} = {value}\n", element.replace("A[", "V[")),
            _ => *text += &format!("{indent}{element} = {value}\n"),
        }
    }
}

#[test]
fn seeded_stores_keep_their_values_when_they_are_propagated() {
    let mut changed = 0;
    for seed in seeds() {
        let mut source = format!("{HEAD}    V = T.decl_buffer((4, 4), \"int32\", data=A.data, strides=(1, 4))\n");
        let random = &mut Random(seed);
        (0..3).for_each(|_| statements(random, &[], 0, &mut source));
        let pass = if seed % 2 == 0 { KNOWNS } else { "Simplify(propagate_knowns_to_simplify_expressions=True)" };
        let plain = on(&source, &["run-pass", "-", "--pass", "Simplify"]).out;
        changed += u64::from(assert_validated(&source, &["run-pass", "--pass", pass]) != plain);
    }
    assert!(changed * 4 > seeds().end, "only {changed} programs were changed");
}

#[test]
fn stores_and_assumptions_decide_later_branches() {
    let test = "    for j in range(4):\n        if A[j, 1] == j:\n            O[0, 0, j] = 1\n";
    let each = |line: &str| format!("    for i in range(4):\n        {line}\n");
    for (earlier, is_decided) in [
        (each("A[i, 1] = i"), true),
        (each("T.assume(A[i, 1] == i)"), true),
        (each("T.assume(i < 2 or A[i, 1] == i)") + "    A[0, 1] = 0\n    A[1, 1] = 1\n", false),
        (each("A[i, 1] = i") + "    A[n, 0] = 9\n", true),
        (each("A[i, 1] = i") + "    A[n, 1] = 9\n", false),
        (each("A[i, 1] = i") + "    T.call_extern(\"int32\", \"touch\", A.data)\n", false),
        (each("A[i, 1] = i").replace("range(4)", "range(3)"), false),
    ] {
        let text = after(KNOWNS, &(earlier + test));
        assert_eq!(!text.contains("if A["), is_decided, "{text}");
    }
    let threads =
        "    t = T.launch_thread(\"threadIdx.x\", 4)\n    A[0, 0] = t\n    if A[0, 0] == t:\n        O[0, 0, t] = 1\n";
    assert_has(&after(KNOWNS, threads), "if A[0, 0] == t:");
}

#[test]
fn no_pass_is_blamed_for_inputs_that_break_an_assumption() {
    let body = "    T.assume(n == 1000)\n    if n == 1000:\n        O[0, 0, 0] = 77\n";
    assert_eq!(after(&format!("{KNOWNS},RemoveAssume"), body), "    O[0, 0, 0] = 77\n");
    let ran = on(&format!("{HEAD}{body}"), &["run-pass", "-", "--pass", KNOWNS, "--validate"]);
    assert_has(&ran.err, "this `T.assume` does not hold");
    assert!(!ran.err.contains("changed a result"), "{}", ran.err);
}

#[test]
fn the_options_of_the_passes_on_loops_take_effect() {
    let branch = "    t = T.launch_thread(\"threadIdx.x\", 4)\n    for i in range(4):\n        if t < 2:\n            A[t, i] = 0\n";
    assert_has(&after("HoistIfThenElse", branch), "range(4):\n        if t < 2:");
    assert_has(&after("HoistIfThenElse(support_block_scope_hoisting=True)", branch), "if t < 2:\n        for i");
    let hinted = "    for i in T.serial(4, annotations={\"pragma_loop_partition_hint\": 1}):\n        \
        if i % 2 == 0:\n            A[i, 0] = 0\n";
    assert_has(&after("LoopPartition(unroll_loop_with_partition_hint_no_interval=True)", hinted), "T.unroll(4");
}

#[test]
fn settings_are_taken_as_tvm_writes_them_or_refused_by_name() {
    let source = format!("{HEAD}    if n < 4 or n < 9:\n        A[0, 0] = 1\n");
    let with = |flag: &str| on(&source, &["run-pass", "-", "--pass", "Simplify", flag]);
    assert_has(&with("--config=tirx.StmtSimplify={'apply_constraints_to_boolean_branches': True}").out, "if n < 9:");
    for (flag, message) in [
        ("--config=tirx.disable_vectorize=True", "--disable-pass VectorizeLoop"),
        ("--pass=RemoveNoOp(use_dataflow_analysis=True)", "`RemoveNoOp.use_dataflow_analysis` is not supported"),
        ("--pass=s_tir.transform.InjectDoubleBuffer", "TVM's pass `InjectDoubleBuffer` is not supported"),
    ] {
        let ran = with(flag);
        assert_eq!(ran.status, 2);
        assert_has(&ran.err.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" "), message);
    }
}
