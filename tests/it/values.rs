//! Comparing by value, and seeing inside a model: `diff --values`, `run --expect`, `--stats`, and what `bisect` and
//! `reduce` make of values.

use crate::support::{Folder, assert_has};

/// Each doubles `A` into `B`, under other names. `tail` forgets the last tile, and `one` is wrong for one element.
fn kernels() -> Folder {
    let kernel = |name: &str, [a, b]: [&str; 2], body: &str| {
        let body = body.replace("A[", "IN[").replace("B[", &format!("{b}[")).replace("IN[", &format!("{a}["));
        format!(
            "@T.prim_func\ndef {name}(p: T.handle, q: T.handle):\n    n = T.int32()\n    {a} = T.match_buffer(p, (n,), 'float32')\n    \
             {b} = T.match_buffer(q, (n,), 'float32')\n    {body}\n\n"
        )
    };
    let tiled = "for o, i in T.grid((n + 3) // 4, 4):\n        if o * 4 + i < n:\n            B[o * 4 + i] = A[o * 4 + i] + A[o * 4 + i]";
    let text = [
        kernel("plain", ["A", "B"], "for i in range(n):\n        B[i] = A[i] * 2.0"),
        kernel("renamed", ["X", "Y"], "for j in range(n):\n        B[j] = A[j] * 2.0"),
        kernel("tiled", ["X", "Y"], tiled),
        kernel("tail", ["X", "Y"], &tiled.replace("(n + 3)", "n")),
        kernel("one", ["B", "A"], "for i in range(n):\n        B[i] = A[i] * T.min(n, 2)"),
    ];
    Folder::with(&[("k.tir", &text.concat())])
}

#[test]
fn two_functions_are_compared_at_several_sizes() {
    let folder = kernels();
    let same = folder.irc(&["diff", "k.tir::plain", "k.tir::tiled", "--values"]);
    assert_eq!(same.status, 0, "{}", same.err);
    assert_has(&same.out, "the same values on 4 sets of inputs");
    for (name, shape) in [("::tail", "(67,)"), ("::one", "(1,)")] {
        let other = folder.irc(&["diff", "k.tir::plain", name, "--values"]);
        assert_eq!(other.status, 1, "{}", other.err);
        assert_has(&other.err, "the second program gives other values: `B[");
        assert_has(&other.err, shape);
    }
    assert_eq!(folder.irc(&["diff", "k.tir::plain", "::renamed"]).status, 0);
    assert_eq!(folder.irc(&["diff", "k.tir::plain", "::tiled"]).status, 1);
    assert_eq!(folder.irc(&["diff", "k.tir::plain", "::none"]).status, 2);
    assert_eq!(folder.irc(&["diff", "k.tir", "k.tir", "--input", "n=1"]).status, 2);
}

#[test]
fn two_graphs_are_compared_and_nothing_is_no_agreement() {
    let text = "def @a(%x: Tensor[(?, 3), float32]) { %x * 2f }\ndef @b(%y: Tensor[(?, 3), float32]) { %y + %y }\n\
        def @c(%y: Tensor[(?, 3), float32]) { abs(%y) * 2f }\ndef @nan(%y: Tensor[(2), float32]) { sqrt(-1f - abs(%y)) }\n";
    let folder = Folder::with(&[("g.relay", text)]);
    let status =
        |a: &str, b: &str| folder.irc(&["diff", "--values", &format!("g.relay::{a}"), &format!("::{b}")]).status;
    assert_eq!([status("a", "b"), status("a", "c"), status("nan", "nan")], [0, 1, 1]);
}

#[test]
fn results_are_compared_with_saved_ones() {
    let folder = kernels();
    let run = |entry: &str, flags: &[&str]| {
        folder.irc(&[&["run", "k.tir", "--entry", entry, "--random-inputs"], flags].concat())
    };
    assert_eq!(run("plain", &["-o", "saved.npz"]).status, 0);
    assert_eq!(run("plain", &["--expect", "saved.npz"]).status, 0);
    folder.write(
        "k.tir",
        folder.read("k.tir").replace("A[i] * 2.0", "T.Select(i == 5, A[i] + 1e9, T.Select(i == 2, 1e6, A[i] * 2.0))"),
    );
    let changed = run("plain", &["--expect", "saved.npz"]);
    assert_eq!(changed.status, 1);
    assert_has(&changed.err, "`B[5]` is ");
    assert_has(&changed.err, "the worst of 2 in 67");
    assert_has(&run("tiled", &["--expect", "saved.npz"]).err, "has `A`, but the results are `X` and `Y`");
}

#[test]
fn the_first_nan_is_found_although_it_is_hidden() {
    let text = "def @main(%x: Tensor[(4), float32]) {\n  %0 = abs(%x);\n  %1 = log(-1f - %0);\n  %2 = %1 * 2f;\n  where(equal(%2, %2), %2, %x)\n}\n";
    let folder = Folder::with(&[("m.relay", text), ("clean.relay", &text.replace("-1f - ", "1f + "))]);
    let run = |name: &str, flag: &str| folder.irc(&["run", name, "--random-inputs=small", flag, "--format", "short"]);
    let ran = run("m.relay", "--sanitize");
    assert_eq!(
        ran.err,
        "m.relay:3:8: warning[not-finite]: `log` is the first operator to give NaN: 4 of its 4 elements\n"
    );
    assert!(ran.status == 0 && !ran.out.contains("nan"), "{}", ran.out);
    assert_eq!(run("clean.relay", "--sanitize").err, "");
    let table = run("m.relay", "--stats").err;
    let row =
        |name: &str| Vec::from_iter(table.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace());
    assert_eq!(row("multiply"), ["multiply", "-", "-", "4", "0", "m.relay:4"]);
    assert_eq!(row("equal"), ["equal", "0", "0", "0", "0", "m.relay:5"]);
}

/// SimplifyExpr makes the quotient `rsqrt`, which rounds once and not twice. It also drops the `* 1f`.
const ROUNDS: &str = "def @main(%x: Tensor[(64), float32]) {\n  %a = nn.relu(%x) * 1f;\n  %b = cast(abs(%x), dtype=\"float16\");\n  \
    %c = 1f16 / sqrt(%b) - rsqrt(%b);\n  (%a, %c * 2f16)\n}\n";

#[test]
fn bisect_shows_only_the_first_operator_that_differs_and_reduce_keeps_its_verdict() {
    let folder = Folder::with(&[("m.relay", ROUNDS)]);
    let found = folder.irc(&["bisect", "m.relay"]).out;
    assert_has(&found, "The first operator to differ is at m.relay:4: `subtract[");
    assert!(found.contains("= divide(") && !found.contains("multiply"), "{found}");
    let reduced = folder.irc(&["reduce", "m.relay", "--irc", "bisect", "-o", "small.relay"]);
    assert_has(&reduced.err, "keeping the verdict: SimplifyExpr");
    let small = folder.read("small.relay");
    assert!(!small.contains("relu") && !small.contains("(64)"), "{small}");
    assert_has(&folder.irc(&["bisect", "small.relay"]).out, "SimplifyExpr(reassociate_floats=False) changes a result");
}

#[test]
fn reduce_shrinks_shapes_and_extents() {
    let text = "@T.prim_func\ndef f(A: T.Buffer((128, 96), 'float32')):\n    for i, o, j in T.grid(128, 6, 16):\n        A[i, o * 16 + j + 1] = 3.0\n";
    let reduced = Folder::with(&[("f.tir", text)]).irc(&["reduce", "f.tir"]).out;
    assert_has(&reduced, "T.Buffer((1, 1), \"float32\")");
}

#[test]
#[cfg(target_os = "linux")]
fn reduce_refuses_a_command_that_is_not_deterministic() {
    let folder =
        Folder::with(&[("m.relay", ROUNDS), ("flaky.sh", "if [ -e seen ]; then rm seen; else touch seen; exit 1; fi")]);
    let ran = folder.irc(&["reduce", "m.relay", "--", "sh", "flaky.sh"]);
    assert_eq!(ran.status, 2);
    assert_has(&ran.err, "not deterministic: one run gave the exit status 1");
}

#[test]
#[cfg(feature = "llvm")]
fn bisect_blames_no_pass_for_a_race() {
    let text = "@T.prim_func\ndef main(I: T.Buffer((9000,), 'int32'), S: T.Buffer((2,), 'int32')):\n    for k in T.parallel(9000):\n        S[PLACE] = S[PLACE] + k\n";
    for place in ["0", "I[k] % 2"] {
        let ran =
            Folder::with(&[("f.tir", &text.replace("PLACE", place))]).irc(&["bisect", "f.tir", "--target", "llvm"]);
        assert_eq!(
            (ran.status, &*ran.out),
            (1, "The program is nondeterministic, since it has a race, so no pass is to blame.\n")
        );
        assert_has(&ran.err, "error[data-race]");
    }
}

#[test]
#[cfg(all(feature = "llvm", target_os = "linux"))]
fn bisect_outlives_a_trial_that_crashes() {
    let text = "@T.prim_func\ndef main(A: T.Buffer((4,), 'int32'), I: T.Buffer((1,), 'int64')):\n    assert I[0] == 12345, 'no'\n    \
        A[I[0] % 2 + T.int64(1000000000000000)] = 1\n";
    let flags = ["bisect", "-", "--target", "llvm", "--unchecked", "-O0", "--require-pass", "SkipAssert"];
    let ran = crate::support::irc_in(std::path::Path::new("."), &flags, text);
    assert_eq!(ran.status, 1, "{}", ran.err);
    assert_has(&ran.out, "SkipAssert makes the program crash: signal: 11");
    assert_has(&ran.out, "-        assert I_2[0]");
}
