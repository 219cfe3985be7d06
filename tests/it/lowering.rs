use crate::bodies::Bodies;
use crate::cuda::irc_with;
use crate::nests::Nests;
use crate::support::{Folder, ROOT, Ran, assert_has, irc, irc_in};
use std::path::Path;

pub fn on(source: &str, args: &[&str]) -> Ran {
    irc_in(Path::new(ROOT), args, source)
}

pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PROPTEST_CASES").map_or(120, |cases| cases.parse().unwrap())
}

/// `--validate` warns about what it cannot run, so silence means that every pass was judged.
#[track_caller]
pub fn assert_validated(source: &str, args: &[&str]) -> String {
    let ran = on(source, &[args, &["-", "--validate"]].concat());
    assert!(ran.status == 0 && ran.err.is_empty(), "irc {}\n{source}\n{}", args.join(" "), ran.err);
    ran.out
}

const VARIATIONS: [&str; 8] = [
    "-O0",
    "-O2",
    "--config=tir.LoopPartition.partition_const_loop=True",
    "--config=tir.UnrollLoop.auto_max_step=16",
    "--config=tir.CommonSubexprElimTIR.identify_equiv_terms=True",
    "--config=tir.merge_static_smem=True",
    "--require-pass=MakeUnpackedAPI,SkipAssert",
    "--require-pass=InlinePrivateFunctions",
];

#[test]
fn seeded_bodies_keep_their_values_through_the_pipeline() {
    for seed in seeds() {
        let mut bodies = Bodies::new(seed);
        bodies.module(seed % 2 == 1);
        let target = if seed % 2 == 1 { bodies.random.pick(&["cuda", "cuda", "opencl"]) } else { "llvm" };
        let args = ["lower", "-", "--validate", "--format=short", "--target", target, bodies.random.pick(&VARIATIONS)];
        let ran = on(&bodies.text, &args);
        // A vectorized loop may carry values, and one statement may read what it has other threads write.
        let is_expected = |line: &str| {
            ["stays serial", "is not unrolled", "warning[data-race]"].iter().any(|part| line.contains(part))
        };
        assert!(
            ran.status == 0 && ran.err.lines().all(is_expected),
            "irc {}\n{}\n{}",
            args.join(" "),
            bodies.text,
            ran.err
        );
    }
}

#[test]
fn seeded_loop_nests_keep_their_values_through_the_pipeline() {
    for seed in seeds() {
        let mut nests = Nests::new(seed);
        let target = nests.random.pick(&["llvm", "llvm", "cuda", "opencl"]);
        nests.function(target != "llvm");
        let variation = nests.random.pick(&VARIATIONS);
        assert_validated(&nests.text, &["lower", "--target", target, variation]);
    }
}

#[test]
fn seeded_loop_nests_keep_their_values_through_each_pass_alone() {
    const FLATTEN: &str = "LowerInitBlock,ConvertBlocksToOpaque,LowerOpaqueBlock,FlattenBuffer";
    const ON_BLOCKS: [&str; 6] = [
        "Simplify",
        "RemoveNoOp",
        "LowerInitBlock",
        "PlanAndUpdateBufferAllocationLocation",
        "HoistIfThenElse",
        "CommonSubexprElimTIR",
    ];
    const ON_FLAT: [&str; 10] = [
        "Simplify",
        "RemoveNoOp",
        "LoopPartition(partition_const_loop=True)",
        "VectorizeLoop",
        "UnrollLoop(auto_max_step=64)",
        "HoistIfThenElse",
        "StorageRewrite",
        "RewriteUnsafeSelect",
        "CommonSubexprElimTIR",
        "NarrowDataType(16)",
    ];
    for seed in seeds().step_by(4) {
        let mut nests = Nests::new(seed);
        nests.function(false);
        ON_BLOCKS.iter().for_each(|pass| _ = assert_validated(&nests.text, &["run-pass", "--pass", pass]));
        let flat = assert_validated(&nests.text, &["run-pass", "--pass", FLATTEN]);
        ON_FLAT.iter().for_each(|pass| _ = assert_validated(&flat, &["run-pass", "--pass", pass]));
    }
}

#[test]
fn any_number_of_threads_gives_the_same_output_and_the_same_diagnostics() {
    let function = |seed| {
        let mut nests = Nests::new(seed);
        nests.function(false);
        let warns = "    for n in T.unroll(k):\n        Y[0, 0] = n\n";
        nests.text.replace("def main", &format!("def f{seed}")) + warns
    };
    let folder = Folder::with(&[("many.tir", &(0..60).map(function).collect::<String>())]);
    let [alone, together] = ["1", "5"]
        .map(|threads| irc_with(&folder, &[("RAYON_NUM_THREADS", threads)], &["lower", "many.tir", "--format=short"]));
    assert_eq!((alone.status, alone.err.matches("is not unrolled").count()), (0, 60), "{}", alone.err);
    assert_eq!((alone.out, alone.err), (together.out, together.err));
}

#[test]
fn a_lowered_module_is_lowered_again_unharmed_and_still_runs() {
    for (file, target) in
        [("examples/matmul.tir", "llvm"), ("examples/row_sums.tir", "cuda"), ("examples/vector_add.tir", "opencl")]
    {
        let lowered = irc(&["lower", file, "--target", target]).out;
        let again = assert_validated(&lowered, &["lower", "--target", target]);
        let expected = irc(&["run", file, "--random-inputs"]).out;
        for text in [&lowered, &again] {
            let ran = on(text, &["run", "-", "--random-inputs", "--sanitize", "--as-written"]);
            assert_eq!((&*ran.err, &*ran.out), ("", &*expected), "{text}");
        }
        assert_eq!(again.matches("def ").count(), lowered.matches("def ").count());
    }
}

#[test]
fn the_listed_passes_are_those_that_run() {
    for args in [&["--target", "cuda"][..], &["--target", "cuda", "-O0", "--require-pass", "HoistIfThenElse"]] {
        let listed = irc(&[&["pipeline"], args].concat()).out;
        let (running, _) = listed.split_once("\nNot run:").unwrap();
        let names = running.lines().map(|line| line[4..].split([' ', '(']).next().unwrap()).chain(["total"]);
        let timed = irc(&[&["lower", "examples/vector_add.tir", "--time-passes"], args].concat()).err;
        assert_eq!(
            names.collect::<Vec<_>>(),
            timed.lines().map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_request_that_cannot_be_met_is_refused_with_the_reason() {
    for (flag, reason) in [
        ("--disable-pass=FlattenBuffer", "each access must have one index"),
        ("--require-pass=InjectPTXAsyncCopy", "only for CUDA"),
        ("--require-pass=FoldConstant", "not in this pipeline"),
    ] {
        let ran = irc(&["pipeline", "--target", "llvm", flag]);
        assert_eq!(ran.status, 2);
        assert_has(&ran.err, reason);
    }
}

#[test]
fn lowering_stops_at_what_check_finds() {
    let ran = irc(&["lower", "examples/conv2d_relu.tir"]);
    assert_eq!((ran.status, &*ran.out), (1, ""));
    assert_has(&ran.err, "unbound-host-access");
}

#[test]
#[cfg(not(feature = "llvm"))]
fn a_build_without_llvm_says_how_to_get_it() {
    let ran = irc(&["run", "examples/matmul.tir", "--target", "llvm"]);
    assert_eq!(ran.status, 2);
    assert_has(&ran.err, "--features llvm");
}
