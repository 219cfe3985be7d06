//! `irc check --fix` on programs that are too large, or change too much, for a snapshot.

use crate::support::{Folder, assert_has};

#[test]
fn a_fixed_program_still_follows_its_constants() {
    let program = "N, M, FIRST = 4, 3, 1\nSHAPE = (N, M)\n@T.prim_func\ndef f(A: T.Buffer(SHAPE, 'int32'), S: T.Buffer((N,), 'int32')):\n    \
        for i, j in T.grid(*SHAPE):\n        A[i, j] = i * 1000 + j\n    \
        for i in range(FIRST, A.shape[0]):\n        for k in range(M - 1):\n            with T.block('S'):\n                \
        vi, vk = T.axis.remap(\n                    'SR',  # the kinds\n                    [i, k],  # the loops\n                )\n                \
        with T.init():\n                    S[vi] = 0\n                S[vi] += A[vi, vk]\n";
    let folder = Folder::with(&[("a.tir", program)]);
    assert_eq!(folder.irc(&["check", "a.tir", "--target", "cuda", "--fix"]).status, 0);
    let fixed = folder.read("a.tir");
    for kept in ["# the kinds", "# the loops", "T.axis.reduce(M - 1, k)"] {
        assert_has(&fixed, kept);
    }
    let results = |text: &str| {
        folder.write("b.tir", text.replace("4, 3, 1", "300, 7, 2"));
        assert_eq!(folder.irc(&["run", "b.tir", "--sanitize", "-o", "out.npz"]).status, 0, "{text}");
        std::fs::read(folder.path("out.npz")).unwrap()
    };
    assert!(results(&fixed) == results(program), "{fixed}");
}

#[test]
fn a_long_chain_of_stages_is_bound_in_one_run() {
    const STAGES: usize = 600;
    let mut program =
        format!("@T.prim_func\ndef f(X0: T.Buffer((8,), 'int32'), X{STAGES}: T.Buffer((8,), 'int32')):\n");
    program.extend((1..STAGES).map(|at| format!("    X{at} = T.alloc_buffer((8,), 'int32')\n")));
    program
        .extend((0..STAGES).map(|at| format!("    for i in range(8):\n        X{}[i] = X{at}[7 - i] + 1\n", at + 1)));
    let folder = Folder::with(&[("a.tir", &program)]);
    let ran = folder.irc(&["check", "a.tir", "--target", "cuda", "--fix"]);
    assert_eq!((ran.status, ran.err.trim()), (0, &*format!("1 file checked: {STAGES} fixes applied")));
    assert_eq!(folder.read("a.tir").matches("threadIdx.x").count(), STAGES);
}

#[test]
fn a_sum_whose_named_extent_is_one_stays_a_loop() {
    let program = "K = 1\n@T.prim_func\ndef f(A: T.Buffer((K, 8), 'int32'), S: T.Buffer((8,), 'int32')):\n    \
        for k, i in T.grid(K, 8):\n        S[i] += A[k, i]\n";
    let folder = Folder::with(&[("a.tir", program)]);
    assert_eq!(folder.irc(&["check", "a.tir", "--target", "cuda", "--fix"]).status, 0);
    assert_has(&folder.read("a.tir"), "for k in range(K):");
}

#[test]
fn loops_of_negative_extents_stay_empty_when_they_are_fused() {
    let program = "@T.prim_func\ndef f(A: T.Buffer((4, 4), 'int32'), n: T.int32, m: T.int32):\n    \
        for i, j in T.grid(n, m):\n        A[i, j] = 7\n";
    let folder = Folder::with(&[("a.tir", program)]);
    folder.irc(&["check", "a.tir", "--target", "cuda", "--fix"]);
    assert_has(&folder.read("a.tir"), "threadIdx.x");
    let ran = folder.irc(&["run", "a.tir", "--input", "n=-2", "--input", "m=-2"]);
    assert!(ran.status == 0 && !ran.out.contains('7'), "{ran:?}");
}
