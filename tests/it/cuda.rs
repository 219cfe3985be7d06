//! Runs generated CUDA under the simulator in `tests/cuda_sim`, and on a GPU where there is one.

use crate::lowering::seeds;
use crate::nests::Nests;
use crate::opencl::lacks;
use crate::operations::{Environment, RARE_FORMS, assert_all_agree, results};
use crate::support::{Folder, ROOT, Ran, assert_has, command, example, irc};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The folder that holds the simulator's libraries.
pub fn simulator() -> Option<&'static Path> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let build = || {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda_sim");
        let built = Command::new(format!("{ROOT}/tests/cuda_sim/build")).arg(&folder).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        folder
    };
    let can_build = cfg!(target_os = "linux") && Command::new("g++").arg("--version").output().is_ok();
    (!lacks("g++ on Linux", can_build)).then(|| &**FOLDER.get_or_init(build))
}

/// Runs irc in the folder, with these variables set.
pub fn irc_with(folder: &Folder, variables: &[(&str, &str)], args: &[&str]) -> Ran {
    let output = command(&folder.path(""), args).envs(variables.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().expect("irc was killed"), out: text(output.stdout), err: text(output.stderr) }
}

pub fn simulated(check: fn(Environment)) {
    if let Some(folder) = simulator() {
        check(&[("LD_LIBRARY_PATH", folder)]);
    }
}

pub fn on_a_gpu(check: fn(Environment)) {
    match irc(&["devices"]).out.lines().find(|line| line.contains("cuda --device 0") && !line.contains("Simulator")) {
        Some(_) => check(&[]),
        None => crate::support::say_skipped("an NVIDIA GPU"),
    }
}

/// Dynamic shared memory beyond 48 KiB, filled by asynchronous copies, then shuffles and half floats.
const FEATURES: &str = r#"
@T.prim_func
def main(A: T.Buffer((2, 16384), "float32"), H: T.Buffer((2, 64), "float16"), out: T.Buffer((2, 64), "float16"), scale: T.float16):
    b = T.launch_thread("blockIdx.x", 2)
    tile = T.decl_buffer((16384,), "float32", scope="shared.dyn")
    x = T.launch_thread("threadIdx.x", 64)
    own = T.decl_buffer((3,), "float32", scope="local")
    with T.attr(0, "async_scope", 1):
        for k in range(64):
            tile[T.Ramp(k * 256 + x * 4, 1, 4)] = A[b, T.Ramp(k * 256 + x * 4, 1, 4)]
    T.ptx_commit_group()
    T.ptx_wait_group(0)
    T.tvm_storage_sync("shared.dyn")
    own[0] = tile[16383 - x * 255]
    own[1] = T.tvm_warp_shuffle_down(T.tvm_warp_activemask(), own[0], 3, 32, 32)
    own[2] = T.tvm_warp_shuffle_up(T.uint32(4294967295), own[1], 1, 16, 32)
    out[b, x] = T.Cast("float16", T.tvm_warp_shuffle(T.uint32(4294967295), own[0], 5, 8, 32) + own[2]) * H[b, x] + scale
"#;

const ASYNC: &[&str] = &["--require-pass=InjectPTXAsyncCopy"];

/// Each program with the flags that it needs.
fn programs() -> Vec<(String, &'static [&'static str])> {
    let repaired = Folder::with(&[("main.tir", &example("conv2d_relu.tir"))]);
    assert_eq!(repaired.irc(&["check", "--fix", "main.tir"]).status, 0);
    let snapshot =
        |name: &str| std::fs::read_to_string(format!("{ROOT}/tests/snapshots/tir/build/{name}.tir")).unwrap();
    vec![
        (repaired.read("main.tir"), &[]),
        (example("matmul.tir"), &["--require-pass=DefaultGPUSchedule"]),
        (example("row_sums.tir"), &[]),
        (example("vector_add.tir"), &[]),
        (FEATURES.to_owned(), ASYNC),
        (RARE_FORMS.to_owned(), &[]),
        (snapshot("warps"), ASYNC),
        (snapshot("memory"), &[]),
        (snapshot("control"), &[]),
        (snapshot("calls"), &[]),
        (snapshot("names"), &[]),
    ]
}

#[track_caller]
pub fn assert_agrees(source: &str, target: &str, environment: Environment, flags: &[&str]) {
    let folder = Folder::with(&[("main.tir", source)]);
    let expected = results(&folder, "interp", &[], &[]);
    assert!(results(&folder, target, environment, flags) == expected, "{target} {flags:?}\n{source}");
}

fn programs_agree(environment: Environment) {
    programs().iter().for_each(|(source, flags)| assert_agrees(source, "cuda", environment, flags));
    // It has no `cp.async`.
    assert_agrees(FEATURES, "cuda -arch=sm_75", environment, ASYNC);
}

fn nests_agree(environment: Environment) {
    for seed in seeds().step_by(4) {
        let mut nests = Nests::new(seed);
        nests.function(true);
        let variation = nests.random.pick(&["-O0", "-O2", "--config=tir.merge_static_smem=True"]);
        assert_agrees(&nests.text, "cuda", environment, &[variation]);
        assert_agrees(&crate::bodies::module(seed, true), "cuda", environment, &[variation]);
    }
}

fn operations_agree(environment: Environment) {
    assert_all_agree("cuda", environment);
}

#[test]
fn simulated_programs_agree_with_the_interpreter() {
    simulated(programs_agree);
}

#[test]
fn simulated_loop_nests_agree_with_the_interpreter() {
    simulated(nests_agree);
}

#[test]
fn simulated_operations_agree_with_the_interpreter() {
    simulated(operations_agree);
}

#[test]
fn on_a_real_gpu_programs_agree_with_the_interpreter() {
    on_a_gpu(programs_agree);
}

#[test]
fn on_a_real_gpu_loop_nests_agree_with_the_interpreter() {
    on_a_gpu(nests_agree);
}

#[test]
fn on_a_real_gpu_operations_agree_with_the_interpreter() {
    on_a_gpu(operations_agree);
}

#[test]
fn the_simulator_shows_a_missing_wait() {
    simulated(|environment| {
        let text = FEATURES.replace("T.ptx_wait_group(0)", "T.ptx_wait_group(1)");
        let folder = Folder::with(&[("main.tir", &text), ("irc.toml", "severity.data-race = \"off\"")]);
        assert!(results(&folder, "cuda", environment, ASYNC) != results(&folder, "interp", &[], &[]));
    });
}

#[test]
fn nvrtc_is_found_by_the_names_that_its_wheels_give_it() {
    let Some(libraries) = simulator() else { return };
    for name in ["libnvrtc.so.12", "libnvrtc.so.13"] {
        let folder = Folder::with(&[("main.tir", &example("vector_add.tir"))]);
        for (from, to) in [("libnvrtc.so", name), ("kernel.h", "kernel.h"), ("interface.h", "interface.h")] {
            std::fs::copy(libraries.join(from), folder.path(to)).unwrap();
        }
        let path = folder.path("");
        let built =
            irc_with(&folder, &[("LD_LIBRARY_PATH", path.to_str().unwrap())], &["build", "main.tir", "--emit=ptx"]);
        assert_eq!(built.status, 0, "{name}: {}", built.err);
    }
}

#[test]
fn the_driver_gets_machine_code_from_the_real_nvrtc() {
    let Some(libraries) = simulator() else { return };
    let folder = Folder::with(&[("main.tir", &example("vector_add.tir"))]);
    std::fs::copy(libraries.join("libcuda.so"), folder.path("libcuda.so")).unwrap();
    let path = format!("{}:{}", folder.path("").display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let ran =
        irc_with(&folder, &[("LD_LIBRARY_PATH", &path)], &["run", "main.tir", "--target=cuda", "--random-inputs"]);
    if !lacks("NVRTC", !ran.err.contains("was not found")) {
        assert_has(&ran.err, "the simulator cannot run a GPU's machine code");
    }
}

#[test]
fn nvrtc_compiles_every_program() {
    let ptx = |source: &str, target: &str, flags: &[&str]| {
        let args = [&["build", "main.tir", "--emit=ptx", "--target", target], flags].concat();
        Folder::with(&[("main.tir", source)]).irc(&args)
    };
    let first = ptx(FEATURES, "cuda -arch=sm_80", ASYNC);
    if lacks("NVRTC", !first.err.contains("was not found")) {
        return;
    }
    for part in [".target sm_80", ".extern .shared", "cp.async.cg", "shfl.sync.down", "cvt.rn.f16.f32"] {
        assert_has(&first.out, part);
    }
    for (source, flags) in programs() {
        let built = ptx(&source, "cuda", flags);
        assert!(built.out.contains(".visible .entry"), "{source}\n{}", built.err);
    }
    let product = ptx(&example("matmul.tir"), "cuda", &["--require-pass=DefaultGPUSchedule"]).out;
    assert_has(&product, "fma.rn.f32");
    for (arch, why) in [("sm_1", "this NVRTC cannot compile for `sm_1`"), ("ampere", "is not a CUDA architecture")] {
        let refused = ptx(&example("vector_add.tir"), &format!("cuda -arch={arch}"), &[]);
        assert_eq!(refused.status, 2);
        assert_has(&refused.err, why);
    }
}
