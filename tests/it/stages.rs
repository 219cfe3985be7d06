//! The forms that TVM 0.27 gives a program in its last passes, written by hand. `.ci/stages.py` takes the real ones.

use crate::lowering::on;
use crate::support::{Folder, assert_has, example};

const PLAIN: &str = r#"@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def main(out: T.Buffer(("n",), "int32"), step: T.int32):
        T.func_attr({"target": T.target("cuda", host="llvm")})
        block = T.launch_thread("blockIdx.x", n)
        out[block] = out[block] + block * step
"#;

/// The arguments are tagged values, and those of the launch are on a stack.
const HOST: &str = r#"@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def main(context: T.handle, args: T.handle, count: T.int32, result: T.handle) -> T.int32:
        T.func_attr({"calling_conv": 1, "global_symbol": "__tvm_ffi_main", "target": T.target("llvm")})
        stack: T.let[T.handle] = T.tvm_stack_alloca("tvm_ffi_any", 4)
        assert count == 2, ("TypeError", [metadata["ir.StringImm"][0], "main(out: Tensor([n], int32), step: int32)"])
        header: T.let[T.handle] = T.tvm_struct_get(args, 0, 15, T.handle().ty)
        step: T.let[T.int32] = T.Cast("int32", T.tvm_struct_get(args, 1, 15, "int64"))
        shape: T.let[T.handle("int64", "global")] = T.tvm_struct_get(header, 0, 2, T.handle("int64", "global").ty)
        n: T.let[T.int32] = T.Cast("int32", T.tvm_struct_get(shape, 0, 17, "int64"))
        assert T.tvm_struct_get(header, 0, 10, "int32") == 2, ("ValueError", ["not on the GPU"])
        out = T.decl_buffer((n,), "int32", data=T.reinterpret(T.handle("int32", "global").ty, T.tvm_struct_get(header, 0, 1, T.handle().ty)))
        T.tvm_struct_set(stack, 0, 15, out.data)
        T.tvm_struct_set(stack, 1, 15, T.Cast("int64", step))
        T.tvm_struct_set(stack, 2, 15, T.Cast("int64", n))
        T.tvm_struct_set(stack, 3, 15, T.Cast("int64", n))
        T.call_packed_lowered("main_kernel", stack, 0, 4)
        return 0
"#;

/// It is not given the size of its buffer.
const KERNEL: &str = r#"
    @T.prim_func(s_tir=True)
    def main_kernel(out_ptr: T.handle("int32", "global"), step: T.int32, blocks: T.int32):
        T.func_attr({"calling_conv": 2, "target": T.target("cuda"), "tirx.is_global_func": True, "tirx.kernel_launch_params": ["blockIdx.x"]})
        n = T.int32()
        out = T.decl_buffer((n,), "int32", data=out_ptr)
        block = T.launch_thread("blockIdx.x", blocks)
        out[block] = out[block] + block * step
"#;

#[test]
fn a_packed_function_runs_with_the_arguments_that_it_had() {
    let folder = Folder::with(&[("packed.tir", &format!("{HOST}{KERNEL}"))]);
    assert_eq!(folder.irc(&["check", "packed.tir"]).status, 0);
    let [plain, packed] = [PLAIN, &folder.read("packed.tir")].map(|text| on(text, &["run", "-", "--random-inputs"]));
    assert_eq!((packed.status, packed.out), (0, plain.out));
    let printed = folder.irc(&["print", "packed.tir"]).out;
    assert_has(&printed, "T.call_packed_lowered(\"main_kernel\"");
    assert_eq!(on(&printed, &["print", "-"]).out, printed);
}

#[test]
fn a_stage_with_only_the_host_or_only_the_kernel_is_compared_too() {
    let device = format!("@I.ir_module\nclass Module:{KERNEL}");
    let names =
        ["0_tirx.BindTarget.py", "1_tirx.MakePackedAPI.py", "2_tirx.LowerTVMBuiltin.py", "3_tirx.LowerIntrin.py"];
    let verdict = |host: &str, device: &str| {
        let folder = Folder::with(&[]);
        std::fs::create_dir(folder.path("dump")).unwrap();
        for (name, text) in names.iter().zip([PLAIN, &format!("{HOST}{KERNEL}"), host, device]) {
            folder.write(&format!("dump/{name}"), text);
        }
        folder.irc(&["bisect", "dump"]).out
    };
    let clear = verdict(HOST, &device);
    assert_has(&clear, "No pass is at fault. Of 4 stages, 3 were run");
    assert_has(&clear, "Compared: tirx.MakePackedAPI, tirx.LowerTVMBuiltin, tirx.LowerIntrin.");
    assert_has(&verdict(&HOST.replace("\"int64\", step)", "\"int64\", n)"), &device), "tirx.LowerTVMBuiltin, stage 3");
    assert_has(&verdict(HOST, &device.replace("block * step", "step")), "tirx.LowerIntrin, stage 4");
}

#[test]
fn one_pass_splits_a_newer_file_and_keeps_its_launch_flags() {
    let flagged =
        PLAIN.replace("{\"target\"", "{\"tirx.kernel_launch_params\": [\"tirx.use_cooperative_launch\"], \"target\"");
    let split = on(&flagged, &["run-pass", "-", "--pass=SplitHostDevice", "--validate"]);
    assert_eq!((split.status, &*split.err), (0, ""));
    assert_has(&split.out, "launch_params=[\"blockIdx.x\", \"tirx.use_cooperative_launch\"]");
    assert_has(&split.out, "T.target(\"cuda\", host=\"llvm\")");
}

#[test]
fn a_pass_that_waits_for_another_names_just_that_one() {
    let source = example("vector_add.tir");
    for (pass, flag) in [
        ("SplitHostDevice", "`--pass AnnotateDeviceRegions`"),
        ("LowerDeviceKernelLaunch", "AnnotateDeviceRegions,SplitHostDevice"),
    ] {
        let ran = on(&source, &["run-pass", "-", "--pass", pass]);
        assert_has(&ran.err, &format!("warning[missing-pass]: {pass} did nothing"));
        assert_has(&ran.err, flag);
    }
    assert_eq!(on(&source, &["run-pass", "-", "--pass=UnrollLoop,LowerInitBlock"]).err, "");
}
