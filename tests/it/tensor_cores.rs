//! Kernels for the tensor cores, against the same products written as plain loops.

use crate::cuda::{on_a_gpu, simulated};
use crate::lowering::on;
use crate::opencl::lacks;
use crate::operations::{Environment, results};
use crate::support::{Folder, assert_has};

/// Small whole numbers, with which every product and sum is exact in any order.
const OPERANDS: &str = r#"
    t = T.launch_thread("threadIdx.x", 32)
    SA = T.decl_buffer((512,), "IN", scope="shared")
    SB = T.decl_buffer((512,), "IN", scope="shared")
    for i in range(16):
        SA[i * 32 + t] = T.Cast("IN", A[i * 32 + t] % 7 - 3)
        SB[i * 32 + t] = T.Cast("IN", B[i * 32 + t] % 5 - 2)
    T.tvm_storage_sync("shared")
"#;

/// `SA` and `SB` are both 16 by 32, and the result is the first times the transpose of the second.
const PLAIN: &str = r#"
    for i in range(8):
        C[i * 32 + t] = T.Cast("OUT", 0)
        for k in range(32):
            C[i * 32 + t] += T.Cast("OUT", SA[(i * 2 + t // 16) * 32 + k]) * T.Cast("OUT", SB[t % 16 * 32 + k])
"#;

const WMMA: &str = r#"
    a = T.decl_buffer((256,), "IN", scope="wmma.matrix_a")
    b = T.decl_buffer((256,), "IN", scope="wmma.matrix_b")
    c = T.decl_buffer((512,), "OUT", scope="wmma.accumulator")
    T.tvm_fill_fragment(c.data, 16, 16, 16, 1, T.float32(0))
    for k in range(2):
        T.tvm_load_matrix_sync(a.data, 16, 16, 16, 0, SA.access_ptr("r", offset=k * 16), 32, "row_major")
        T.tvm_load_matrix_sync(b.data, 16, 16, 16, 0, SB.access_ptr("r", offset=k * 16), 32, "col_major")
        T.tvm_mma_sync(c.data, 1, a.data, 0, b.data, 0, c.data, 1)
    T.tvm_store_matrix_sync(c.data, 16, 16, 16, 1, C.access_ptr("w"), 16, "row_major")
"#;

/// Each lane points `ldmatrix` at one row, and the result is stored by the layout in the PTX manual.
const MMA: &str = r#"
    a = T.decl_buffer((8,), "IN", scope="local")
    b = T.decl_buffer((8,), "IN", scope="local")
    c = T.decl_buffer((8,), "OUT", scope="local")
    T.mma_fill("OUT", 8, c.data, 0)
    for k in range(2):
        T.ptx_ldmatrix("IN", False, 4, ".b16", a.data, 0, SA.data, t % 16 * 32 + t // 16 * 8 + k * 16)
        T.ptx_ldmatrix("IN", False, 4, ".b16", b.data, 0, SB.data, (t // 16 * 8 + t % 8) * 32 + t // 8 % 2 * 8 + k * 16)
        for half in range(2):
            T.ptx_mma("OUT", "m16n8k16", "row", "col", "IN", "IN", "OUT", a.data, 0, b.data, half * 4, c.data, half * 4, False)
    for i in range(8):
        C[(t // 4 + i // 2 % 2 * 8) * 16 + i // 4 * 8 + t % 4 * 2 + i % 2] = c[i]
"#;

const KERNELS: [(&str, &str, &str); 7] = [
    (WMMA, "float16", "float32"),
    (WMMA, "float16", "float16"),
    (WMMA, "bfloat16", "float32"),
    (WMMA, "int8", "int32"),
    (MMA, "float16", "float32"),
    (MMA, "float16", "float16"),
    (MMA, "bfloat16", "float32"),
];

fn kernel(body: &str, input: &str, output: &str) -> String {
    let head = r#"def main(A: T.Buffer((512,), "int32"), B: T.Buffer((512,), "int32"), C: T.Buffer((256,), "OUT")):"#;
    format!("@T.prim_func\n{head}{OPERANDS}{body}").replace("IN", input).replace("OUT", output)
}

fn assert_all_agree(target: &str, environment: Environment, flags: &[&str]) {
    for (body, input, output) in KERNELS {
        let [plain, tensorized] = [PLAIN, body].map(|body| Folder::with(&[("main.tir", &kernel(body, input, output))]));
        assert!(
            results(&tensorized, target, environment, flags) == results(&plain, "interp", &[], &[]),
            "{input}{body}"
        );
    }
}

#[test]
fn the_interpreter_gives_the_plain_product() {
    assert_all_agree("interp", &[], &["--sanitize", "--as-written"]);
}

#[test]
fn the_simulator_gives_the_plain_product() {
    simulated(|environment| assert_all_agree("cuda", environment, &[]));
}

#[test]
fn on_a_real_gpu_the_tensor_cores_give_the_plain_product() {
    on_a_gpu(|environment| assert_all_agree("cuda", environment, &[]));
}

#[test]
fn nvrtc_compiles_each_kernel_and_each_prints_in_both_dialects() {
    for (body, input, output) in KERNELS {
        let source = kernel(body, input, output);
        let newer = on(&source, &["print", "-", "--to=0.27"]).out;
        let built = on(&newer, &["build", "-", "--emit=ptx", "--target=cuda -arch=sm_80"]);
        if lacks("NVRTC", !built.err.contains("NVRTC was not found")) {
            return;
        }
        assert!(built.out.contains("mma.sync.aligned"), "{newer}{}", built.err);
    }
}

#[test]
fn mistakes_are_found_at_their_lines() {
    let (check, sanitize) = (&["check"][..], &["run", "--sanitize", "--as-written", "--random-inputs"][..]);
    for (body, right, wrong, command, message) in [
        (WMMA, "T.tvm_storage_sync(\"shared\")", "", sanitize, "error[data-race]"),
        (
            WMMA,
            "T.tvm_fill_fragment(c.data, 16, 16, 16, 1",
            "T.tvm_fill_fragment(c.data, 16, 16, 16, 0",
            sanitize,
            "error[uninitialized-read]",
        ),
        (WMMA, "C.access_ptr(\"w\"), 16", "C.access_ptr(\"w\"), 32", check, "error[out-of-bounds]"),
        (WMMA, "    T.tvm_store", "    if t < 16:\n        T.tvm_store", check, "only some lanes of a warp"),
        (WMMA, "a.data, 0, b.data, 0", "b.data, 0, a.data, 0", check, "a fragment in `wmma.matrix_a`"),
        (WMMA, "", "", &["build", "--emit=opencl"], "error[unsupported]"),
        (MMA, "t // 16 * 8 + k * 16", "t // 16 * 4 + k * 16", sanitize, "16 bytes"),
        (MMA, "\"m16n8k16\"", "\"m16n8k64\"", sanitize, "with the shape m16n8k64 is not supported"),
        (MMA, "", "", &["build", "--emit=cuda", "--target=cuda -arch=sm_70"], "sm_"),
    ] {
        let ran = on(&kernel(body, "float16", "float32").replace(right, wrong), &[command, &["-"]].concat());
        assert_eq!(ran.status, 1, "{wrong}: {}", ran.err);
        assert_has(&ran.err, message);
    }
}

#[test]
fn a_profile_counts_the_rows_of_ldmatrix_and_no_registers() {
    let table = on(&kernel(MMA, "float16", "float32"), &["run", "-", "--profile", "--random-inputs=small"]).err;
    // Rows of 64 bytes put every other one of a matrix's eight in the same banks.
    assert_eq!(table.matches("4-way bank conflicts").count(), 2, "{table}");
    assert_eq!(table.matches(" global ").count(), 3, "{table}");
}
