//! `--auto`: the forms that the rules choose, and that they keep values.

use crate::support::{Folder, assert_has};

/// A product with a bias after it, and the sum of each of its rows.
fn layer([rows, columns, depth]: [usize; 3]) -> Folder {
    let program = format!(
        r#"@T.prim_func
def main(A: T.Buffer(({rows}, {depth}), "int32"), W: T.Buffer(({columns}, {depth}), "int32"), B: T.Buffer(({columns},), "int32"),
         Out: T.Buffer(({rows}, {columns}), "int32"), Total: T.Buffer(({rows},), "int32")):
    Y = T.alloc_buffer(({rows}, {columns}), "int32")
    for i, j, k in T.grid({rows}, {columns}, {depth}):
        with T.block("Y"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                Y[vi, vj] = 0
            Y[vi, vj] = Y[vi, vj] + A[vi, vk] * W[vj, vk]
    for i, j in T.grid({rows}, {columns}):
        with T.block("Out"):
            vi, vj = T.axis.remap("SS", [i, j])
            Out[vi, vj] = T.max(Y[vi, vj] + B[vj], 0)
    for i, j in T.grid({rows}, {columns}):
        with T.block("Total"):
            vi, vj = T.axis.remap("SR", [i, j])
            with T.init():
                Total[vi] = 0
            Total[vi] = Total[vi] + Out[vi, vj]
"#
    );
    Folder::with(&[("p.tir", &program)])
}

#[track_caller]
fn succeeds(folder: &Folder, command: &str) -> String {
    let ran = folder.irc(&command.split(' ').collect::<Vec<_>>());
    assert_eq!(ran.status, 0, "{command}\n{}", ran.err);
    ran.out
}

#[test]
fn the_chosen_schedule_keeps_values_at_even_odd_and_tiny_sizes() {
    for sizes in [[64, 64, 16], [37, 131, 19], [1, 5, 300], [3, 1, 1]] {
        let folder = layer(sizes);
        succeeds(&folder, "run p.tir --random-inputs=small -o plain.npz");
        for target in ["llvm", "cuda"] {
            succeeds(&folder, &format!("schedule p.tir --auto --target {target} -o {target}.tir"));
            succeeds(&folder, &format!("run {target}.tir --sanitize --random-inputs=small --expect plain.npz"));
        }
        assert_has(&succeeds(&folder, "build p.tir --auto --target cuda"), "__global__");
        if cfg!(feature = "llvm") {
            succeeds(&folder, "run p.tir --auto --target llvm --random-inputs=small --expect plain.npz");
        }
    }
}

#[test]
fn the_printed_trace_gives_the_same_program() {
    let folder = layer([64, 256, 32]);
    for (target, forms) in
        [("llvm", ["T.vectorized(", "T.parallel("]), ("cuda", ["scope=\"shared.dyn\"", "threadIdx.y"])]
    {
        let chosen = succeeds(&folder, &format!("schedule p.tir --auto --target {target}"));
        forms.into_iter().for_each(|form| assert_has(&chosen, form));
        succeeds(&folder, &format!("schedule p.tir --auto --target {target} --print-trace -o t.py"));
        assert_eq!(succeeds(&folder, "schedule p.tir --trace t.py"), chosen);
    }
}

#[test]
fn a_program_that_is_scheduled_already_is_left_alone() {
    let folder = layer([64, 64, 16]);
    succeeds(&folder, "schedule p.tir --auto --target cuda -o bound.tir");
    assert_eq!(succeeds(&folder, "schedule bound.tir --auto --target cuda"), folder.read("bound.tir"));
}

/// A softmax of scaled rows as TVM writes one, with 64-bit indices and an open number of rows.
const SOFTMAX: &str = r#"@T.prim_func
def main(a: T.handle, b: T.handle):
    n = T.int64()
    A, B = T.match_buffer(a, (n, T.int64(70))), T.match_buffer(b, (n, T.int64(70)))
    peak, total, powers = T.alloc_buffer((n,)), T.alloc_buffer((n,)), T.alloc_buffer((n, T.int64(70)))
    for i, k in T.grid(n, T.int64(70)):
        with T.block("peak"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                peak[vi] = T.float32(-1e30)
            peak[vi] = T.max(peak[vi], A[vi, vk])
    for i, j in T.grid(n, T.int64(70)):
        with T.block("powers"):
            vi, vj = T.axis.remap("SS", [i, j])
            powers[vi, vj] = T.exp(A[vi, vj] - peak[vi])
    for i, k in T.grid(n, T.int64(70)):
        with T.block("total"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                total[vi] = T.float32(1)
            total[vi] = total[vi] + powers[vi, vk]
    for i, j in T.grid(n, T.int64(70)):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = powers[vi, vj] / total[vi]
"#;

#[test]
fn blocks_that_go_along_the_same_rows_are_scheduled_together() {
    let folder = Folder::with(&[("p.tir", SOFTMAX)]);
    succeeds(&folder, "run p.tir --random-inputs=small -o plain.npz");
    for (target, step) in [("llvm", "row_blocks"), ("cuda", "thread_rows")] {
        let trace = succeeds(&folder, &format!("schedule p.tir --auto --target {target} --print-trace"));
        assert_has(&trace, &format!(r#"sch.{step}(["peak", "powers", "total", "B"], "#));
        succeeds(&folder, &format!("schedule p.tir --auto --target {target} -o s.tir"));
        succeeds(&folder, "run s.tir --sanitize --random-inputs=small --expect plain.npz");
    }
}

#[test]
fn a_form_that_is_typed_keeps_values_or_is_refused_with_the_reason() {
    let folder = layer([37, 70, 19]);
    succeeds(&folder, "run p.tir --random-inputs=small -o plain.npz");
    for (step, refusal) in [
        (r#"register_tiles(["Y", "Out"], rows=5, lanes=12)"#, None),
        (r#"vector_loops(["Total", "Y", "Out"], lanes=3)"#, None),
        (r#"row_blocks(["Y", "Out", "Total"], rows=5)"#, None),
        (r#"thread_rows("Total", threads=16)"#, None),
        (r#"staged_tiles(["Y", "Out"], tile=[16, 24, 8], own=[4, 3], stages=2, split=2)"#, None),
        (r#"register_tiles("Out", rows=4, lanes=8)"#, Some("needs one sum of products")),
        (r#"register_tiles("Y", rows=0, lanes=8)"#, Some("`rows` must be from 1 to 32")),
        (r#"vector_loops(["Y", "Total"], lanes=8)"#, Some("cannot move past the block `Out`")),
        (r#"thread_rows("Total", threads=48)"#, Some("a power of two")),
        (r#"staged_tiles("Y", tile=[16, 16, 8], own=[5, 4])"#, Some("`own` to divide the tile")),
        (r#"staged_tiles("Y", tile=[512, 512, 64], own=[16, 16])"#, Some("bytes of shared memory")),
        (r#"staged_tiles("Y", tile=[32, 32, 16], own=[16, 16], tensor_cores=True)"#, Some("two `float16`")),
    ] {
        folder.write("t.py", format!("sch.{step}\n"));
        let ran = folder.irc(&[
            "run",
            "p.tir",
            "--trace",
            "t.py",
            "--sanitize",
            "--random-inputs=small",
            "--expect",
            "plain.npz",
        ]);
        assert_eq!(ran.status, i32::from(refusal.is_some()), "{step}\n{}", ran.err);
        refusal.into_iter().for_each(|why| assert_has(&ran.err, why));
    }
}
