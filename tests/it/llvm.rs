use crate::lowering::seeds;
use crate::nests::Nests;
use crate::opencl::lacks;
use crate::operations::{assert_all_agree, results};
use crate::support::{Folder, assert_has, example, irc};
use std::process::Command;

#[track_caller]
fn assert_agrees(source: &str, flags: &[&str]) {
    let folder = Folder::with(&[("main.tir", source)]);
    assert!(results(&folder, "interp", &[], &[]) == results(&folder, "llvm", &[], flags), "{flags:?}\n{source}");
}

#[test]
fn every_operation_agrees_with_the_interpreter() {
    assert_all_agree("llvm", &[]);
}

/// LLVM unrolls these wholly, and with AVX-512 its SLP vectorizer then lost some of their terms.
#[test]
fn small_products_of_integers_agree_with_the_interpreter() {
    for (rows, columns, dtype) in [(3, 6, "int64"), (8, 6, "int64"), (3, 12, "int32"), (4, 14, "int32")] {
        let buffer = |rows, columns| format!("T.Buffer(({rows}, {columns}), \"{dtype}\")");
        let (a, b, c) = (buffer(rows, 2), buffer(2, columns), buffer(rows, columns));
        let source = format!(
            "@T.prim_func\ndef main(A: {a}, B: {b}, C: {c}):\n    S = T.alloc_buffer(({rows}, {columns}), \"{dtype}\")\n    \
            for i, j, k in T.grid({rows}, {columns}, 2):\n        if k == 0:\n            S[i, j] = 0\n        \
            S[i, j] += A[i, k] * B[k, j]\n    for i, j in T.grid({rows}, {columns}):\n        C[i, j] = T.max(S[i, j], 0)\n"
        );
        assert_agrees(&source, &[]);
    }
}

/// LLVM's loop vectorizer took the row of the masked load from a lane that had skipped the division.
#[test]
fn a_division_under_a_condition_gives_a_vector_its_address() {
    for row in ["t // n * 2, t % n", "T.truncdiv(t, n), T.truncmod(t, n)", "3 - t // n, (t + n) % n"] {
        let source = format!(
            "@T.prim_func\ndef main(a: T.handle, b: T.handle):\n    T.func_attr({{'tir.noalias': True}})\n    n = T.int32()\n    \
            A = T.match_buffer(a, (4, n, 20))\n    B = T.match_buffer(b, (2, n, 23))\n    for t, i in T.grid(2 * n, 23):\n        \
            B[t // n, t % n, i] = T.if_then_else(1 <= i and i < 21, A[{row}, i - 1], T.float32(0))\n"
        );
        assert_agrees(&source, &[]);
    }
}

#[test]
fn adjacent_lanes_are_read_and_written_whole_whatever_the_sizes_are() {
    let source = "@T.prim_func\ndef main(a: T.handle, b: T.handle):\n    n = T.int64()\n    \
        A = T.match_buffer(a, (n, 16))\n    B = T.match_buffer(b, (n, 16))\n    for i in range(T.Cast('int32', n)):\n        \
        for j in T.vectorized(16):\n            B[i, j] = T.Select(B[i, j] > 0.0, A[i, j], T.float32(1))\n";
    assert_agrees(source, &[]);
    let code = Folder::with(&[("main.tir", source)]).irc(&["build", "main.tir", "--emit", "llvm-ir", "-o", "-"]).out;
    assert!(code.contains("store <16 x float>") && !code.contains("store float"), "{code}");
}

#[test]
fn it_shares_a_process_with_the_llvm_that_opencl_loads() {
    if lacks("an OpenCL device", irc(&["devices"]).out.contains("opencl --device 0")) {
        return;
    }
    let function = |target: &str, each: &str| {
        let head = "@T.prim_func\ndef main(A: T.Buffer((4,), \"int32\")):";
        format!("# RUN: run --target {target}\n{head}\n    for i in {each}:\n        A[i] = i * i\n")
    };
    let cpu = function("llvm", "T.parallel(4)");
    let gpu = function("opencl", "T.thread_binding(4, thread=\"threadIdx.x\")");
    let folder = Folder::with(&[("cpu.tir", &cpu), ("gpu.tir", &gpu)]);
    let ran = folder.irc(&["test", ".", "--bless"]);
    assert_eq!(ran.status, 0, "{}{}", ran.out, ran.err);
    ["cpu.tir.out", "gpu.tir.out"].iter().for_each(|file| assert_has(&folder.read(file), "[0, 1, 4, 9]"));
}

#[test]
fn seeded_loop_nests_agree_with_the_interpreter() {
    for seed in seeds().step_by(2) {
        let mut nests = Nests::new(seed);
        nests.function(false);
        let variation = nests.random.pick(&["-O0", "-O2", "-O2", "--require-pass=MakePackedAPI"]);
        assert_agrees(&nests.text, &[variation]);
        assert_agrees(&crate::bodies::module(seed, false), &[variation]);
    }
}

const SIZES_AND_CALLS: &str = r#"
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def größe(p: T.handle("int32"), n: T.int32, wide: T.bool) -> T.int64:
        P = T.decl_buffer((n,), "int32", data=p)
        steps = T.decl_buffer((1,), "int64")
        steps[0] = T.int64(0)
        while steps[0] < n and P[steps[0]] != 0:
            steps[0] += T.if_then_else(wide, 2, 1)
        return steps[0]

    @T.prim_func
    def main(x: T.handle, float: T.Buffer((3, 4), "bool"), kernel: T.Buffer((2,), "int32x4"), k: T.int8) -> T.int64:
        n = T.int32()
        X = T.match_buffer(x, (n, 5), "int32", strides=("s0", "s1"), offset_factor=1)
        table = T.allocate_const([3, -1, 4], "int32", [3])
        Table = T.decl_buffer((3,), "int32", data=table)
        for i in T.parallel(n):
            row = T.decl_buffer((n + 5,), "int32")
            for j in range(5):
                row[j] = X[i, j] // Table[j % 3]
            for j in T.parallel(5):
                X[i, j] = row[4 - j] + T.Cast("int32", k)
        for j in T.vectorized(4):
            float[1, j] = not float[2, 3 - j]
        kernel[0] = T.Shuffle([kernel[0], kernel[1]], [7, 0, 2, 5])
        return Module.größe(T.address_of(X[0, 1]), 4, k > 2)
"#;

#[test]
fn open_sizes_calls_and_results_agree_with_the_interpreter() {
    assert_agrees(SIZES_AND_CALLS, &[]);
    assert_agrees(SIZES_AND_CALLS, &["--require-pass=MakePackedAPI"]);
}

#[test]
fn our_own_float_functions_are_within_two_units_in_the_last_place() {
    // Every 1,021st bit pattern is tried, which covers all the signs and exponents.
    let source = r#"
@T.prim_func
def main(worst: T.Buffer((1,), "int32"), special: T.Buffer((4,), "float32"), zero: T.float32):
    for i in range(4206628):
        x: T.float32 = T.reinterpret("float32", T.Cast("uint32", i) * T.uint32(1021)) + zero
        exact: T.float32 = T.Cast("float32", T.F(T.Cast("float64", x)))
        apart: T.int32 = T.abs(T.reinterpret("int32", T.F(x)) - T.reinterpret("int32", exact))
        worst[0] = T.max(worst[0], T.Select(T.isnan(exact), T.Select(T.isnan(T.F(x)), 0, 99), apart))
    special[0] = T.F(zero)
    special[1] = T.F(zero / zero)
    special[2] = T.F(1.0 / zero)
    special[3] = T.F(-1.0 / zero)
"#;
    for (name, special) in [
        ("exp", "[1.0, nan, inf, 0.0]"),
        ("log", "[-inf, nan, inf, nan]"),
        ("erf", "[0.0, nan, 1.0, -1.0]"),
        ("tanh", "[0.0, nan, 1.0, -1.0]"),
        ("asin", "[0.0, nan, nan, nan]"),
        ("acos", ", nan, nan, nan]"),
    ] {
        let folder = Folder::with(&[("f.tir", &source.replace("T.F(", &format!("T.{name}(")))]);
        let out = folder.irc(&["run", "f.tir", "--target", "llvm", "--input", "zero=0"]).out;
        assert!(["[0]", "[1]", "[2]"].iter().any(|error| out.lines().nth(1) == Some(error)), "{name}: {out}");
        assert_has(&out.to_lowercase(), special);
    }
}

#[test]
fn a_failure_in_native_code_is_an_error_at_its_line() {
    let head = "@T.prim_func\ndef f(A: T.Buffer((8,), \"int32\"), n: T.int32):\n";
    for (body, expected) in [
        ("    assert n > 0, \"n is positive\"\n", "3:5: error[assertion-failed]: this assertion failed: n is positive"),
        ("    for i in T.parallel(8):\n        A[i] = i // (n * i + A[i])\n", "4:16: error[division-by-zero]"),
        (
            "    B = T.decl_buffer((T.int64(1) << 60,), \"int32\")\n    B[n] = 1\n    A[0] = B[A[1]]\n",
            "error[limit-exceeded]: there is not enough memory",
        ),
        (
            "    t = T.launch_thread(\"threadIdx.x\", 8)\n    A[t] = 1\n",
            "3:5: error[unsupported]: a CPU has no threads",
        ),
        (
            "    T.call_extern(\"void\", \"library\")\n",
            "3:5: error[unsupported]: the LLVM back end cannot compile a call to `library`",
        ),
    ] {
        let folder = Folder::with(&[("f.tir", &format!("{head}{body}"))]);
        let ran = folder.irc(&["run", "f.tir", "--target", "llvm", "--input", "n=0", "--format", "short"]);
        assert_eq!(ran.status, 1, "{body}{}", ran.err);
        assert_has(&ran.err, expected);
    }
}

#[test]
fn vectors_aliasing_and_the_target_reach_the_generated_code() {
    let build =
        |target: &str, emit: &str| irc(&["build", "benches/kernels/matmul.tir", "--target", target, "--emit", emit]);
    let ir = build("llvm", "llvm-ir").out;
    ["<16 x float>", "ptr noalias", "GOMP_parallel"].iter().for_each(|part| assert_has(&ir, part));
    assert_has(&build("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "asm").out, "%zmm");
    assert_has(&build("llvm -mtriple=aarch64-linux-gnu", "asm").out, "fmla");
    assert_eq!(build("llvm -mtriple=x86_64-linux-gnu -mcpu=nonsense", "asm").status, 0);
    let refused = build("llvm -mtriple=riscv64-linux-gnu", "asm");
    assert_eq!(refused.status, 2);
    assert_has(&refused.err, "x86_64 and aarch64");
}

#[test]
fn a_c_program_calls_an_object_file_and_a_library_through_the_header() {
    let source = r#"
@T.prim_func
def main(x: T.handle, float: T.float32) -> T.float32:
    n = T.int32()
    X = T.match_buffer(x, (n,), "float32")
    assert n > 1, "*/ two or more"
    squares = T.decl_buffer((n,), "float32")
    for i in T.parallel(n):
        squares[i] = X[i] * X[i]
    for i in range(n):
        X[i] = squares[n - 1 - i] * float
    return T.call_extern("float32", "halve", X[0])
"#;
    let caller = r#"
#include "f.h"
#include <stdio.h>
float halve(float x) { return x / 2; }
int main(void) {
    float x[3] = {1, 2, 3}, result = 0;
    int status = main_(x, 10, 3, &result);
    printf("%d %g %g %g %g %d", status, x[0], x[1], x[2], result, main_(x, 10, 1, &result));
}
"#;
    for (emit, file, libraries) in [("obj", "f.o", &["-lgomp"][..]), ("so", "./f.so", &[])] {
        let folder = Folder::with(&[("f.tir", source), ("caller.c", caller)]);
        let built = folder.irc(&["build", "f.tir", "--target", "llvm", "--emit", emit, "-o", file]);
        assert_eq!((built.status, &*built.err), (0, ""));
        let run = |command: &mut Command| command.current_dir(folder.path("")).output().unwrap();
        let linked = run(Command::new("cc").args(["-Wall", "-Werror", "caller.c", file]).args(libraries));
        assert!(linked.status.success(), "{}", String::from_utf8_lossy(&linked.stderr));
        let printed = String::from_utf8(run(&mut Command::new(folder.path("a.out"))).stdout).unwrap();
        let (values, failure) = printed.rsplit_once(' ').unwrap();
        assert_eq!(values, "0 90 40 10 45");
        assert_has(&folder.read("f.h"), &format!("{failure}: this assertion failed: * / two or more"));
    }
}

#[test]
fn a_library_takes_unaligned_arrays_and_refuses_those_that_overlap() {
    let source = r#"
@T.prim_func
def div(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32"), SIZE_MAX: T.int32):
    for i in range(4):
        for j in T.vectorized(16):
            B[i * 16 + j] = A[i * 16 + j] + T.Cast("float32", SIZE_MAX)
"#;
    let caller = r#"
#include <stdio.h>
#include <stdlib.h>
#include "f.h"
int main(void) {
    _Alignas(64) float x[130] = {0};
    int status = div_(x + 1, x + 65, 3);
    printf("%d %g %d", status, x[128], div_(x + 1, x + 64, 3));
}
"#;
    let folder = Folder::with(&[("f.tir", source), ("caller.c", caller)]);
    let ran =
        folder.shell("CC='cc -O1' $IRC build f.tir --emit so -o f.so && cc -Wall -Werror caller.c ./f.so && ./a.out");
    assert_eq!((ran.status, &*ran.out), (0, "0 3 -1"), "{}", ran.err);
    assert_has(&folder.read("f.h"), "-1: `B` overlaps an earlier buffer of `div`");
}

#[test]
fn a_header_that_the_user_wrote_is_not_replaced() {
    let folder = Folder::with(&[("f.tir", &example("matmul.tir")), ("f.h", "// mine\n")]);
    assert_eq!(folder.irc(&["build", "f.tir", "--emit", "obj", "-o", "f.o"]).status, 2);
    assert_eq!(folder.read("f.h"), "// mine\n");
}
