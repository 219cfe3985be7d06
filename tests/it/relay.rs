//! Relay through the command line: inputs and outputs, and large graphs.

use crate::support::*;

const PASSES: [&str; 8] = [
    "PlanDevices(targets=['llvm', 'cuda'], default='cuda')",
    "FoldConstant",
    "DeadCodeElimination",
    "DeadCodeElimination(inline_once=True)",
    "Inline",
    "RemoveUnusedFunctions",
    "ToANormalForm",
    "ToGraphNormalForm",
];

/// A step that took more than linear time would never end on one of these.
#[test]
fn a_long_chain_and_a_deep_diamond_go_through_every_command() {
    let program = |steps: String, last: usize| format!("def @main(%0: int32) {{\n{steps}%{last}\n}}\n");
    let chain = program((1..=100_000).map(|n| format!("%{n} = add(%{}, 1);\n", n - 1)).collect(), 100_000);
    let diamond =
        program((1..=200).map(|n| format!("%{n} = maximum(negative(%{0}), abs(%{0}));\n", n - 1)).collect(), 200);
    for (text, result) in [(chain, "100005"), (diamond, "5")] {
        let folder = Folder::with(&[("a.relay", &text)]);
        let passes = PASSES.join(",");
        for command in [
            &["check", "a.relay"][..],
            &["print", "a.relay", "-o", "b.relay"],
            &["diff", "a.relay", "b.relay"],
            &["run-pass", "a.relay", "--pass", &passes, "-o", "c.relay"],
        ] {
            let ran = folder.irc(command);
            assert_eq!((ran.status, &*ran.err), (0, ""), "{command:?}");
        }
        assert!(folder.irc(&["run", "c.relay", "--input", "v0=5"]).out.trim_end().ends_with(result));
    }
}

#[test]
fn a_long_chain_of_calls_is_inlined() {
    let link = |n: usize| format!("def @f{n}(%x: int32, Inline=1) {{ @f{}(%x) + 1 }}\n", n - 1);
    let chain: String = (1..=5_000).map(link).collect();
    let text = format!("def @f0(%x: int32, Inline=1) {{ %x }}\n{chain}def @main(%x: int32) {{ @f5000(%x) }}");
    let folder = Folder::with(&[("a.relay", &text)]);
    assert_eq!(folder.irc(&["run-pass", "a.relay", "--pass", "Inline", "-o", "b.relay"]).err, "");
    assert_eq!(folder.read("b.relay").matches("def @").count(), 1);
    assert!(folder.irc(&["run", "b.relay", "--input", "x=5"]).out.trim_end().ends_with("5005"));
}

#[test]
fn wide_programs_do_not_give_wide_kernels() {
    let list = |item: &dyn Fn(usize) -> String| (0..1_200).map(item).collect::<Vec<_>>().join(", ");
    let (weights, layers) =
        (list(&|n| format!("%w{n}: Tensor[(2, 4), float32]")), list(&|n| format!("nn.dense(%x, %w{n})")));
    let branches = format!("def @main(%x: Tensor[(1, 4), float32], {weights}) {{ ({layers}) }}");
    let (types, fields) = (list(&|_| "float32".to_owned()), list(&|n| format!("exp(%t.{n})")));
    for text in [branches, format!("def @main(%t: ({types})) {{ ({fields}) }}")] {
        let ran = Folder::with(&[("a.relay", &text)]).irc(&["lower", "a.relay", "-O4"]);
        assert_eq!((ran.status, &*ran.err), (0, ""));
    }
}

#[test]
fn the_number_of_threads_does_not_change_what_is_lowered() {
    let layer = |n: usize| {
        format!(
            "def @f{n}(%x: Tensor[(4), float32]) {{ @f{}(tanh(%x) * sum(tile(%x, reps=[{}]))) }}\n",
            n - 1,
            n % 9 + 1
        )
    };
    let layers: String = (1..=200).map(layer).collect();
    let text = format!("def @f0(%x) {{ %x }}\n{layers}def @main(%x: Tensor[(4), float32]) {{ @f200(%x) }}");
    let folder = Folder::with(&[("a.relay", &text)]);
    let [one, many] = ["1", "5"].map(|threads| {
        let mut irc = command(&folder.path(""), &["lower", "a.relay", "-O4", "--print-after", "FuseOps"]);
        irc.env("RAYON_NUM_THREADS", threads).output().unwrap()
    });
    assert!(one.status.success() && one == many);
}

#[test]
fn past_a_limit_there_is_one_diagnostic() {
    let tuples: String = (1..=200).map(|n| format!("%{n} = (%{0}, %{0});\n", n - 1)).collect();
    let branches: String = (1..=2000).map(|n| format!("%{n} = if (True) {{ %{} }} else {{ 0 }};\n", n - 1)).collect();
    for body in [
        format!("{tuples}%200"),
        format!("{branches}%2000"),
        "(".repeat(100_000),
        format!("%0{}", " + 1".repeat(100_000)),
        "@main(%0) + 1".to_owned(),
    ] {
        let ran = irc_in(
            ROOT.as_ref(),
            &["run", "-", "--random-inputs", "--format", "short"],
            &format!("def @main(%0: int32) -> {} {{ {body} }}", if body.len() < 20 { "int32" } else { "_" }),
        );
        assert!(ran.status == 1 && ran.err.lines().count() == 1 && ran.err.contains("limit-exceeded"), "{}", ran.err);
    }
}

#[test]
fn tensors_go_out_and_come_back_in_every_format() {
    let make = "def @main() { (const([1, 2], float32), const([10, 20], float32)) }";
    let take = "def @main(%output_0: Tensor[(n), float32], %output_1: Tensor[(n), float32]) { %output_1 - %output_0 }";
    let folder = Folder::with(&[("make.relay", make), ("take.relay", take)]);
    for file in ["t.npz", "t.safetensors", "t.params"] {
        assert_eq!(folder.irc(&["run", "make.relay", "--output", file]).status, 0);
        let ran = folder.irc(&["run", "take.relay", "--inputs", file]);
        assert!(ran.out.contains('9') && ran.out.contains("18"), "{ran:?}");
        let folded =
            folder.irc(&["run-pass", "take.relay", "--params", file, "--pass", "FoldConstant", "--inline-constants"]);
        assert_has(&folded.out, "def @main() -> Tensor[(n), float32] {\n  const([9, 18], float32)");
    }
}

#[test]
fn a_wrong_input_is_an_error_that_gives_both_sides() {
    let take = "def @main(%data: Tensor[(n), int32], %more: Tensor[(n), int32], %k: int8) { %data }";
    let folder =
        Folder::with(&[("two.relay", "const([1, 2])"), ("three.relay", "const([1, 2, 3])"), ("take.relay", take)]);
    folder.irc(&["run", "two.relay", "-o", "two.npy"]);
    folder.irc(&["run", "three.relay", "-o", "three.npy"]);
    for (flags, message) in [
        (&["--input", "data=1"][..], "`data` must be `Tensor[(n), int32]`, but the one given is `int32`"),
        (&["--input", "k=300"], "`k` must be `int8`, but it is given 300"),
        (&["--input", "dtaa=two.npy"], "did you mean `data`?"),
        (&["--input", "data=two.npy", "--input", "more=three.npy"], "`data` has made `n` 2"),
        (&[], "no value is given for `data`, or for 2 more"),
    ] {
        let ran = folder.irc(&[&["run", "take.relay"], flags].concat());
        assert_eq!(ran.status, 1);
        assert_has(&ran.err, message);
    }
    assert_has(&folder.irc(&["run-pass", "take.relay", "--pass", "SkipAssert"]).err, "SkipAssert is a TIR pass");
}
