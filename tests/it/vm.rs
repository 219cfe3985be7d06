//! A network's stages from LowerTE on, and the virtual machine that runs them.

use crate::relay_results::{Element, network, results, targets, write_inputs};
use crate::support::{Folder, assert_has, example};

/// Each is exact in `float32` for the inputs of [`with_inputs`], with its results.
const PROGRAMS: &[(&str, &[&[f64]])] = &[
    // A tensor that is used long after others have come and gone, one that is returned twice, and an input.
    (
        "def @main(%x: Tensor[(4), float32]) {
           %0 = sum(reshape(%x, newshape=[2, 2]), axis=[0]);
           %1 = max(tile(%0, reps=[3]));
           %2 = sum(%x * %1);
           %3 = %0 - min(%x + %2);
           (%3, %3, %x, reshape(%0, newshape=[2, 1]))
         }",
        &[&[-57., -55.], &[-57., -55.], &[1., 2., 3., 4.], &[4., 6.]],
    ),
    // Closures that outlive the function that made them, and share a reference.
    (
        "def @counter(%start: float32) {
           let %cell = ref(%start);
           (fn (%step: float32) { ref_write(%cell, ref_read(%cell) + %step) }, fn () { ref_read(%cell) })
         }
         def @main(%x: Tensor[(4), float32]) {
           let %pair = @counter(sum(%x));
           let %before = %pair.1();
           let %a = %pair.0(max(%x));
           let %b = %pair.0(%before);
           (%before, %pair.1())
         }",
        &[&[10.], &[24.]],
    ),
    // A local function that calls itself, and keeps a tensor of the function around it.
    (
        "def @main(%x: Tensor[(4), float32]) {
           let %total = sum(%x);
           let %loop = fn (%n: int32, %y: Tensor[(4), float32]) -> Tensor[(4), float32] {
             if (%n == 0) { %y } else { %loop(%n - 1, %y + %total) * 2f }
           };
           %loop(2, %x)
         }",
        &[&[84., 88., 92., 96.]],
    ),
    // Nested patterns, a generic function, and a constructor that is passed as a function.
    (
        "type List[A] { Cons(A, List[A]), Nil }
         type Option[A] { Some(A), Nothing }
         def @map[A, B](%f: fn (A) -> B, %list: List[A]) -> List[B] {
           match (%list) { Cons(%head, %tail) => Cons(%f(%head), @map(%f, %tail)), Nil => Nil }
         }
         def @main(%x: Tensor[(4), float32]) {
           match (@map(Some, Cons(%x, Cons(%x * %x, Nil)))) {
             Cons(Some(%a), Cons(Some(%b), Nil)) => %b - %a,
             _ => %x
           }
         }",
        &[&[0., 2., 6., 12.]],
    ),
    // One function for several sizes, with a result whose size is an expression.
    (
        "def @double(%y: Tensor[(?), float32]) -> Tensor[(?), float32] { concatenate((%y, -%y)) }
         def @main(%x: Tensor[(?), float32]) {
           %0 = @double(%x);
           (sum(abs(@double(%0))), strided_slice(%0, begin=[1], end=[100], strides=[3]), shape_of(%0))
         }",
        &[&[40.], &[2., -1., -4.], &[8.]],
    ),
    // A value that one branch needs and the other does not.
    (
        "def @pick(%c: bool, %a: float32, %b: float32) -> float32 { if (%c) { %a } else { %b + %a } }
         def @main(%x: Tensor[(4), float32]) {
           let %low = min(%x);
           let %high = max(%x);
           (@pick(%low < %high, %low, %high), @pick(%high < %low, %low, %high), %high)
         }",
        &[&[1.], &[5.], &[4.]],
    ),
];

fn with_inputs(source: &str) -> Folder {
    let folder = network(source);
    write_inputs(&folder, &[("x", &[1., 2., 3., 4.])], &[]);
    folder
}

#[track_caller]
fn values(folder: &Folder, flags: &[&str]) -> Vec<Vec<f64>> {
    results(folder, flags).0.into_iter().map(|result| result.into_iter().map(Element::value).collect()).collect()
}

#[test]
fn closures_data_types_references_and_open_sizes_run_on_every_back_end() {
    for (source, expected) in PROGRAMS {
        let folder = with_inputs(source);
        assert_eq!(values(&folder, &[]), *expected, "{source}");
        for target in targets() {
            let levels = if target == "llvm" { &["-O0", "-O3"][..] } else { &["-O2"] };
            for level in levels {
                assert_eq!(values(&folder, &["--target", target, level]), *expected, "{target} {level}\n{source}");
            }
        }
    }
}

#[test]
#[cfg(feature = "llvm")]
fn every_stage_of_a_network_reads_back_and_runs() {
    for (source, expected) in PROGRAMS {
        let folder = with_inputs(source);
        assert_eq!(values(&folder, &["--target", "llvm", "--dump-dir", "stages"]), *expected);
        let mut stages: Vec<_> = folder.path("stages").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        stages.sort();
        let is_lowered = |path: &std::path::PathBuf| path.to_str().unwrap().ends_with("_LowerTE.relay");
        let stages = stages.split_off(stages.iter().position(is_lowered).unwrap());
        assert!(stages.len() > 20);
        for (number, stage) in stages.iter().enumerate() {
            let text = std::fs::read_to_string(stage).unwrap();
            let again = with_inputs(&text);
            let printed = again.irc(&["print", "main.relay"]);
            assert_eq!((printed.status, &*printed.err), (0, ""), "{stage:?}\n{source}");
            assert_eq!(printed.out, text);
            assert_eq!(values(&again, &[]), *expected, "{stage:?}\n{source}");
            if number < 7 || number + 1 == stages.len() {
                assert_eq!(values(&again, &["--target", "llvm"]), *expected, "{stage:?}\n{source}");
            }
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_tail_call_takes_no_memory() {
    // Keeping every state would take 12 GiB.
    let folder = network(
        "def @turn(%n: int32, %x: Tensor[(1048576), int8]) -> int8 {
           if (%n == 0) { take(%x, 5) } else { @turn(%n - 1, strided_slice(%x, begin=[0], end=[1048576]) + 1i8) }
         }
         def @main(%n: int32) { @turn(%n, zeros(shape=[1048576], dtype=\"int8\")) }",
    );
    let run =
        |flags: &str| folder.shell(&format!("ulimit -v 2097152; RAYON_NUM_THREADS=2 \"$IRC\" run main.relay {flags}"));
    if cfg!(feature = "llvm") {
        let ran = run("--input n=12290 --target llvm --repeat 1");
        assert_eq!((ran.status, &*ran.out), (0, "output_0: int8 2\n"), "{}", ran.err);
        let bytes = ran.err.lines().find_map(|line| line.strip_prefix("memory: ")?.strip_suffix(" bytes")).unwrap();
        assert!(bytes.parse::<usize>().unwrap() < 4 << 20, "{bytes}");
    }
    // These are more calls than may be nested.
    folder.write("main.relay", "def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @main(%n - 1) } }");
    for target in ["interp"].into_iter().chain(cfg!(feature = "llvm").then_some("llvm")) {
        let ran = run(&format!("--input n=150000 --target {target}"));
        assert_eq!((ran.status, &*ran.out), (0, "output_0: int32 7\n"), "{}", ran.err);
    }
}

#[test]
fn a_recursion_with_no_end_is_stopped_at_its_call() {
    for (body, message) in [("@f(%x)", "tail calls follow one another"), ("@f(%x) + %x", "calls are nested")] {
        let folder = network(&format!("def @f(%x: int32) -> int32 {{\n{body} }}\ndef @main() {{ @f(1) }}"));
        for target in ["interp"].into_iter().chain(cfg!(feature = "llvm").then_some("llvm")) {
            let ran = folder.irc(&["run", "main.relay", "-O0", "--target", target, "--format", "short"]);
            assert_eq!(ran.status, 1, "{ran:?}");
            ["main.relay:2:", "error[limit-exceeded]", message].iter().for_each(|part| assert_has(&ran.err, part));
        }
    }
}

#[test]
fn open_sizes_that_disagree_are_reported_at_their_operator() {
    let folder = network("def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) {\n  exp(%x) +\n  %y\n}");
    write_inputs(&folder, &[("x", &[1., 2., 3.]), ("y", &[1., 2.])], &[]);
    for target in targets() {
        let ran =
            folder.irc(&["run", "main.relay", "--inputs", "in.safetensors", "--target", target, "--format=short"]);
        assert_eq!((ran.status, &*ran.out), (1, ""));
        assert_has(&ran.err, "main.relay:2:3: error[type-mismatch]");
    }
}

const WITH_A_KERNEL: &str = r#"def @main(%x: Tensor[(4), float32]) {
  %0 = call_lowered(@reverse, (%x + 1f,));
  %0 * %x
}

#[tir]
@T.prim_func
def reverse(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        B[i] = A[3 - i]
"#;

#[test]
fn a_graph_calls_a_function_that_is_written_in_tir() {
    let folder = with_inputs(WITH_A_KERNEL);
    for target in ["interp"].into_iter().chain(cfg!(feature = "llvm").then_some("llvm")) {
        assert_eq!(values(&folder, &["--target", target]), [[5., 8., 9., 8.]]);
    }
    folder.write("untidy.relay", WITH_A_KERNEL.replace("A[3 - i]", "A[ 3-i ]").replace("%0 * %x", "%0*%x"));
    assert_eq!(folder.irc(&["fmt", "untidy.relay"]).status, 0);
    assert_eq!(folder.read("untidy.relay"), WITH_A_KERNEL);
}

#[test]
fn mistakes_between_a_graph_and_its_kernels_are_found_at_their_lines() {
    for (right, wrong, expected) in [
        ("B[i] = A", "A[i] = B", "main.relay:10:9: error[bad-argument]: `reverse` writes to an input here"),
        ("A[3 - i]", "A[4 - i]", "main.relay:10:16: error[out-of-bounds]"),
        ("A[3 - i]", "C[3 - i]", "main.relay:10:16: error[undefined-name]"),
        ("A: T.Buffer((4,)", "A: T.Buffer((5,)", "main.relay:2:8: error[type-mismatch]"),
        ("call_lowered(@reverse, (%x + 1f,))", "@reverse(%x, %x)", "`@reverse` is a TIR function"),
    ] {
        let ran = network(&WITH_A_KERNEL.replace(right, wrong)).irc(&["check", "main.relay", "--format=short"]);
        assert_eq!(ran.status, 1, "{wrong}");
        assert_has(&(ran.out + &ran.err), expected);
    }
}

#[test]
fn a_helper_may_write_a_kernels_result_and_not_its_input() {
    let source = r#"def @main(%x: Tensor[(4), float32]) { call_lowered(@outer, (%x,)) }
#[tir]
@I.ir_module
class Module:
    @T.prim_func
    def outer(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        Module.copy(A.data, B.data)

    @T.prim_func(private=True)
    def copy(source: T.handle("float32"), target: T.handle("float32")):
        S = T.decl_buffer((4,), data=source)
        D = T.decl_buffer((4,), data=target)
        for i in range(4):
            D[i] = S[3 - i]
"#;
    for target in ["interp"].into_iter().chain(cfg!(feature = "llvm").then_some("llvm")) {
        assert_eq!(values(&with_inputs(source), &["--target", target]), [[4., 3., 2., 1.]]);
    }
    let ran =
        network(&source.replace("A.data, B.data", "B.data, A.data")).irc(&["check", "main.relay", "--format=short"]);
    assert_has(&ran.err, "main.relay:14:13: error[bad-argument]: `outer` writes to an input here");
}

#[test]
fn a_primfn_in_a_dump_is_checked_by_its_signature_and_not_run() {
    let dump = "def @main(%x: Tensor[(4), float32]) { call_lowered(@negate, (%x,)) }
@negate = primfn(a: handle, b: handle) -> ()
  buffers = {A: Buffer(A_1: Pointer(float32), float32, [4], []),
             B: Buffer(B_1: Pointer(float32), float32, [4], [])}
  buffer_map = {a: A, b: B} {
  for (i: int32, 0, 4) {
    B[i] = (0f32 - A[i])
  }
}
";
    let folder = network(dump);
    assert_eq!(folder.irc(&["check", "main.relay"]).status, 0);
    let ran = folder.irc(&["run", "main.relay", "--random-inputs"]);
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "`@negate` is a `primfn`, whose body irc does not read");
    folder.write("main.relay", dump.replace("Tensor[(4)", "Tensor[(5)"));
    assert_eq!(folder.irc(&["check", "main.relay"]).status, 1);
}

#[test]
#[cfg(feature = "llvm")]
fn a_long_chain_is_planned_into_the_memory_of_two_tensors() {
    let chain: String = (0..30).map(|n| format!("%{} = nn.softmax(%{n});\n", n + 1)).collect();
    let folder =
        network(&format!("def @main(%x: Tensor[(4, 256), float32]) {{ %0 = nn.softmax(%x);\n{chain}sum(%30) }}"));
    let (planned, said) = results(&folder, &["--target=llvm", "--print-after=MemoryPlan"]);
    let storages: Vec<_> = said.lines().filter(|line| line.contains("memory.alloc_storage(")).collect();
    assert_eq!(storages.len(), 2, "{storages:?}");
    assert_has(storages[0], "memory.alloc_storage(8192i64");
    assert_eq!(planned, results(&folder, &["--target=llvm", "--disable-pass=MemoryPlan"]).0);
}

#[test]
fn a_pass_that_is_to_be_printed_and_does_not_run_gets_a_note() {
    let folder = network("def @main(%x: float32) { -%x }");
    let ran = folder.irc(&["lower", "main.relay", "--print-after", "MemoryPlan,LowerTE"]);
    assert_has(&ran.err, "note: MemoryPlan did not run here");
    assert!(ran.err.contains("after LowerTE") && !ran.err.contains("LowerTE did not run"), "{}", ran.err);
}

#[test]
fn a_profile_gives_each_kernel_with_its_share_and_line() {
    let folder = network(&example("small_network.relay"));
    for target in targets() {
        let said = results(&folder, &["--target", target, "--profile"]).1;
        let rows: Vec<Vec<&str>> = said.lines().map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(rows[0], ["ms", "share", "calls", "kernel", "line"]);
        let rows = &rows[1..rows.len() - 1];
        let shares: Vec<f64> = rows.iter().map(|row| row[1].trim_end_matches('%').parse().unwrap()).collect();
        assert!(shares.is_sorted_by(|a, b| a >= b) && (shares.iter().sum::<f64>() - 100.0).abs() < 1.0, "{said}");
        assert!(rows.iter().any(|row| row[3].starts_with("fused_nn_max_pool2d") && row[4] == "main.relay:8"), "{said}");
    }
    let ran = folder.irc(&["run", "main.relay", "--random-inputs", "--profile"]);
    assert_eq!(ran.status, 2);
    assert_has(&ran.err, "needs `--target llvm`");
}
