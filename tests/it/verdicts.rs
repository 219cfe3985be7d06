//! What was not looked at is never counted as passed, and made-up inputs look at enough.

use crate::support::{Folder, Ran, assert_has};

fn irc_on(name: &str, text: &str, command: &str) -> Ran {
    let mut words: Vec<&str> = command.split(' ').collect();
    words.insert(1, name);
    Folder::with(&[(name, text)]).irc(&words)
}

const ONLY_NAN: &str =
    "def @main(%x: Tensor[(4), float32]) { add(sqrt(subtract(negative(abs(%x)), 1f)), add(1f, 2f)) }";

#[test]
fn results_that_are_all_nan_are_no_agreement() {
    let bisected = irc_on("a.relay", ONLY_NAN, "bisect");
    assert_eq!(bisected.status, 1);
    assert_has(&bisected.out, "every element of `output_0` is NaN");
    assert_has(&bisected.out, "Nothing was compared");
    let validated = irc_on("a.relay", ONLY_NAN, "run-pass --pass FoldConstant --validate --format=short");
    assert_eq!(validated.status, 1);
    assert_has(&validated.err, "a.relay:1:1: error[unsupported]: nothing was validated");

    // The input is among a TIR function's results too, and must not pass for evidence.
    let tir = "@T.prim_func\ndef f(A: T.Buffer((1,), 'float32'), B: T.Buffer((1,), 'float32')):\n    B[0] = T.log(-1.0 - A[0] * A[0])\n";
    assert_eq!(irc_on("a.tir", tir, "run-pass --pass Simplify --validate").status, 1);
    assert_eq!(irc_on("a.tir", &tir.replace("-1.0 -", "1.0 +"), "run-pass --pass Simplify --validate").status, 0);
}

#[test]
fn a_check_with_no_pass_to_look_at_fails() {
    let program = "def @main(%x: Tensor[(4), float32]) { negative(%x) }";
    assert_has(&irc_on("a.relay", program, "run -O3 --random-inputs --validate").err, "no pass runs here");
    let same = irc_on("a.relay", program, "bisect --good 2 -O2");
    assert_eq!(same.status, 2);
    assert_has(&same.err, "nothing to compare");
}

#[test]
fn a_dump_says_which_stages_were_not_compared() {
    let stage = |value: &str| format!("@T.prim_func\ndef f(A: T.Buffer((1,), 'int32')):\n    A[0] = {value}\n");
    let (known, unknown) = (stage("1"), stage("T.call_extern('int32', 'elsewhere')"));
    let none = Folder::with(&[("0_First.py", &unknown), ("1_Second.py", &unknown)]).irc(&["bisect", "."]);
    assert_eq!(none.status, 1);
    assert_has(&none.out, "Nothing was compared");
    let some = Folder::with(&[("0_First.py", &known), ("1_Second.py", &known), ("2_Third.py", &unknown)])
        .irc(&["bisect", "."]);
    assert_eq!(some.status, 0);
    assert_has(&some.out, "Not compared: Third.");
}

#[test]
fn a_stage_that_is_wrong_only_for_large_values_or_sizes_is_named() {
    let stage = |extent: &str, value: &str| {
        format!(
            "@T.prim_func\ndef f(a: T.handle, b: T.handle):\n    m, n = T.int32(), T.int32()\n    A = T.match_buffer(a, (m, n))\n    \
            B = T.match_buffer(b, (m, n))\n    for i, j in T.grid(m, {extent}):\n        B[i, j] = {value}\n"
        )
    };
    for wrong in [stage("n", "T.min(A[i, j], 100.0)"), stage("T.min(n, 64)", "A[i, j]"), stage("m", "A[i, j]")] {
        let ran = Folder::with(&[("0_Input.py", &stage("n", "A[i, j]")), ("1_Wrong.py", &wrong)]).irc(&["bisect", "."]);
        assert_has(&ran.out, "Wrong, stage 2 of 2, changed a result");
    }
}

#[test]
fn bisect_writes_its_report_and_dumps() {
    let folder = Folder::with(&[("a.relay", "def @main(%x: Tensor[(4), float32]) { add(%x, add(1f, 2f)) }")]);
    assert_eq!(folder.irc(&["bisect", "a.relay", "--report", "r.html", "--dump-dir", "dump"]).status, 0);
    assert_has(&folder.read("r.html"), "FoldConstant");
    assert!(folder.path("dump/000_input.relay").exists());
}

#[test]
fn validation_runs_the_inputs_that_were_given() {
    // Only the given value lets this run, so it is all that can be validated.
    let program = "@T.prim_func\ndef f(A: T.Buffer((1,), 'int32'), key: T.int32):\n    assert key == 12345, 'locked'\n    A[0] = key + 0 * key\n";
    let ran = irc_on("a.tir", program, "run --input key=12345 --pass Simplify --validate");
    assert_eq!(ran.status, 0, "{ran:?}");
    assert_eq!(irc_on("a.tir", program, "run-pass --pass Simplify --validate").status, 1);
}

#[test]
fn made_up_values_suit_their_uses() {
    let tir = "@T.prim_func\ndef f(W: T.Buffer((5, 3), 'int32'), I: T.Buffer((200,), 'int32'), D: T.Buffer((200,), 'int8'), \
        N: T.Buffer((1,), 'int32'), O: T.Buffer((200,), 'int32')):\n    flat = T.Buffer((15,), 'int32', data=W.data)\n    \
        for i, k in T.grid(200, N[0]):\n        row = I[i]\n        O[i] = flat[row * 3 + 2] // D[i]\n";
    let ran = irc_on("a.tir", tir, "run --random-inputs");
    assert_eq!((ran.status, &*ran.err), (0, ""));
    let guarded = "@T.prim_func\ndef f(A: T.Buffer((100,), 'int32'), n: T.int32):\n    for i in range(128):\n        if i < n:\n            A[i] = 0\n";
    assert_eq!(irc_on("a.tir", guarded, "run --random-inputs").status, 0);
    let relay = "def @main(%x: Tensor[(?, 2), float32], %y: Tensor[(?, 2), float32], %g: Tensor[(2), float32], %v: Tensor[(2), float32], \
        %i: Tensor[(1, 2), int32]) { %0 = nn.batch_norm(add(%x, %y), %g, %g, %g, %v); (sum(%0.0), gather(%x, %i, axis=0), shape_of(%x)) }";
    let ran = irc_on("a.relay", relay, "run --random-inputs");
    assert!(ran.status == 0 && !ran.out.contains("nan"), "{ran:?}");
    assert_has(&ran.out, "[67, 2]");
}

#[test]
fn made_up_sizes_are_ones_that_the_program_accepts() {
    let program = |condition: &str| {
        format!(
            "@T.prim_func\ndef f(a: T.handle, b: T.handle):\n    m, n = T.int32(), T.int32()\n    A = T.match_buffer(a, (m,))\n    \
            B = T.match_buffer(b, (n,))\n    assert {condition}, 'no'\n    B[0] = A[0]\n"
        )
    };
    for (condition, size) in [("m > 0", 71), ("m == n", 67), ("n % 32 == 0", 128), ("n < 10", 4)] {
        assert_has(&irc_on("a.tir", &program(condition), "run --random-inputs").out, &format!("B: float32 ({size},)"));
    }
}

#[test]
fn the_sanitizer_tries_large_and_small_sizes_or_says_which() {
    let program = |index: &str| {
        format!(
            "@T.prim_func\ndef f(a: T.handle):\n    n = T.int32()\n    A = T.match_buffer(a, (n,))\n    S = T.decl_buffer((64,))\n    \
            for i in range(n):\n        {index} = 1.0\n"
        )
    };
    for wrong in ["S[i]", "A[T.max(i, 16 - n)]"] {
        assert_has(&irc_on("a.tir", &program(wrong), "run --sanitize --random-inputs").err, "error[out-of-bounds]");
    }
    assert_eq!(irc_on("a.tir", &program("A[i]"), "run --sanitize --random-inputs").err, "");
    assert_has(
        &irc_on("a.tir", &program("S[i]"), "run --sanitize --random-inputs=small").err,
        "were tried: (4,) for `A`",
    );
}

#[cfg(feature = "llvm")]
#[test]
fn native_code_warns_of_an_input_that_was_not_given() {
    // The larger program is too long to interpret.
    for size in [4, 4_000_000] {
        let program = format!(
            "@T.prim_func\ndef f(A: T.Buffer(({size},), 'int8'), B: T.Buffer(({size},), 'int8')):\n    for i in range({size}):\n        \
            if i > 0:\n            B[i] = B[i - 1] + A[i]\n        else:\n            B[i] = A[i]\n"
        );
        let ran = irc_on("a.tir", &program, "run --target llvm");
        assert!(ran.err.contains("`A` is read before it is written") && !ran.err.contains("`B` is read"), "{ran:?}");
    }
}

const RUN_TEST: &str = "# RUN: run\n@T.prim_func\ndef f(A: T.Buffer((16,), 'int32')):\n    A[8] = 2\n";

#[test]
fn a_snapshot_of_a_run_has_every_element() {
    let folder = Folder::with(&[("f.tir", RUN_TEST)]);
    assert_eq!(folder.irc(&["test", ".", "--bless"]).status, 0);
    folder.write("f.tir", RUN_TEST.replace("= 2", "= 3"));
    assert_eq!(folder.irc(&["test", "."]).status, 1);
}

#[test]
fn a_snapshot_with_gaps_is_compared_as_far_as_it_goes() {
    let folder = Folder::with(&[("f.tir", RUN_TEST), ("f.tir.out", "A: int32 (16,)\n[0, 0, 0, ..., 0, 0, 0]\n")]);
    let ran = folder.irc(&["test", "."]);
    assert_eq!(ran.status, 0);
    assert_has(&ran.out, "bless it again");
    folder.write("f.tir", RUN_TEST.replace("A[8]", "A[15]"));
    assert_eq!(folder.irc(&["test", "."]).status, 1);
    folder.write("f.tir", RUN_TEST);
    assert_has(&folder.irc(&["test", ".", "--bless"]).out, "1 blessed");
    assert!(!folder.read("f.tir.out").contains("..."));
}

#[test]
fn a_test_that_would_not_run_fails() {
    let body = RUN_TEST.trim_start_matches("# RUN: run\n");
    let with = |name: &str, text: &str| {
        Folder::with(&[("good.tir", &format!("# RUN: check\n{body}")), (name, text)]).irc(&["test", "."])
    };
    for line in
        ["# RUN check", "# run: check", "# RUN : check", "# RNU: check", "## RUN: check", "# RUN: check\n# RUN; print"]
    {
        let ran = with("f.tir", &format!("{line}\n{body}"));
        assert!(ran.status == 1 && ran.out.contains("must start with `RUN:`"), "{line}: {ran:?}");
    }
    for prose in ["# Run check to see it.", "# Run: irc check f.tir", "# runs: twice"] {
        assert_eq!(with("f.tir", &format!("{prose}\n{body}")).status, 0, "{prose}");
    }
    assert_has(&with("gone.tir.out", "stale").out, "no test has this output");
    assert_eq!(with("a.out", "not ours").status, 0);
    assert_has(
        &Folder::with(&[("f.tir", body), ("f.tir.out", "stale")]).irc(&["test", "."]).out,
        "nothing is compared with",
    );
}

#[test]
fn check_says_what_it_did_not_read() {
    let template = "def make(n):\n    @T.prim_func\n    def f(A: T.Buffer((n,), 'int32')):\n        A[0] = 1\n";
    let ran = Folder::with(&[("a.py", template), ("b.py", "print(1)\n")]).irc(&["check", "."]);
    assert_has(&ran.err, "1 read whole, 0 in part, 0 not at all. Not checked: 1 Python file with no TVMScript");
}

#[test]
fn one_seed_gives_a_program_the_same_inputs_after_its_passes() {
    let tir = "@T.prim_func\ndef f(W: T.Buffer((5, 3), 'float32'), rows: T.Buffer((9,), 'int32'), k: T.int32, O: T.Buffer((9, 3), 'float32')):\n    \
        for i in T.thread_binding(9, thread='threadIdx.x'):\n        for j in range(3):\n            O[i, j] = W[rows[i], j] + k\n";
    let lowered = irc_on("a.tir", tir, "lower --target cuda").out;
    assert_eq!(irc_on("a.tir", &lowered, "run --random-inputs").out, irc_on("a.tir", tir, "run --random-inputs").out);

    let relay = "def @main(%x: Tensor[(?, 8), float32], %w: Tensor[(2, 8), float32], %g: Tensor[(2), float32], %b: Tensor[(2), float32], \
        %m: Tensor[(2), float32], %v: Tensor[(2), float32]) { %0 = nn.batch_norm(nn.dense(%x, %w), %g, %b, %m, %v); \
        (greater(%0.0, 1e30f), %x, %w, %g, %b, %m, %v) }";
    let simplified = irc_on("a.relay", relay, "run-pass --pass SimplifyInference,BackwardFoldScaleAxis,FuseOps").out;
    let expected = irc_on("a.relay", relay, "run --random-inputs").out;
    assert_has(&expected, "(67, 8)");
    assert_eq!(irc_on("a.relay", &simplified, "run --random-inputs").out, expected);
}
