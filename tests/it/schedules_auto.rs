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
