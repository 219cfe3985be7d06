//! Finding devices, moving memory to and from them, and what is said when that goes wrong.

use crate::cuda::{irc_with, simulator};
use crate::opencl::lacks;
use crate::support::{Folder, Ran, assert_fails, assert_has, example, irc};

/// Runs `source` on the simulator. It also gives the driver's trace, with commas between its lines.
fn simulate(source: &str, variables: &[(&str, &str)], flags: &[&str]) -> Option<(Ran, String)> {
    let folder = Folder::with(&[("main.tir", source), ("trace", "")]);
    let own = [("LD_LIBRARY_PATH", simulator()?.to_str()?), ("CUDA_SIM_TRACE", "trace")];
    let target = if flags.contains(&"--target") { &[][..] } else { &["--target=cuda"] };
    let args = [&["run", "main.tir", "--random-inputs=small"], target, flags].concat();
    let ran = irc_with(&folder, &[&own, variables].concat(), &args);
    Some((ran, folder.read("trace").trim_end().replace('\n', ", ")))
}

fn interpret(source: &str, flags: &[&str]) -> Ran {
    let ran =
        Folder::with(&[("main.tir", source)]).irc(&[&["run", "main.tir", "--random-inputs=small"], flags].concat());
    assert_eq!((ran.status, &*ran.err), (0, ""));
    ran
}

/// A run on each kind of device that this machine can give.
fn on_each(source: &str, flags: &[&str]) -> Vec<Ran> {
    let mut runs = Vec::from_iter(simulate(source, &[], flags).map(|(ran, _)| ran));
    if !lacks("an OpenCL device", irc(&["devices"]).out.contains("opencl --device 0")) {
        let args = [&["run", "main.tir", "--random-inputs=small", "--target=opencl"], flags].concat();
        runs.push(Folder::with(&[("main.tir", source)]).irc(&args));
    }
    runs
}

/// Every size of its launch is an argument.
const SIZED: &str = r#"
@T.prim_func
def main(A: T.Buffer((4,), "int32"), blocks: T.int32, threads: T.int32, words: T.int32):
    b = T.launch_thread("blockIdx.y", blocks)
    tile = T.decl_buffer((words,), "int32", scope="shared.dyn")
    x = T.launch_thread("threadIdx.x", threads)
    if b == 0 and x < 4:
        tile[words // 4 * x] = A[x]
    if b == 0 and x < 4:
        A[x] = tile[words // 4 * x] + 100
"#;

fn sized(sizes: [u64; 3], run: impl FnOnce(&[&str])) {
    let [blocks, threads, words] = sizes;
    run(&[
        &format!("--input=blocks={blocks}"),
        &format!("--input=threads={threads}"),
        &format!("--input=words={words}"),
    ]);
}

/// A module that is already split, in which `host` is the body of the function that launches.
fn split(host: &str) -> String {
    let host: String = host.lines().map(|line| format!("        {line}\n")).collect();
    format!(
        r#"@I.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer((8,), "int32"), n: T.int32):
        T.func_attr({{"target": T.target("cuda", host="llvm")}})
{host}
    @T.prim_func(private=True)
    def add(to: T.handle("int32", "global"), source: T.handle("int32", "global"), amount: T.int32):
        T.func_attr({{"target": T.target("cuda")}})
        To = T.decl_buffer((4,), "int32", data=to)
        Source = T.decl_buffer((4,), "int32", data=source)
        x = T.launch_thread("threadIdx.x", 4)
        To[x] = Source[x] + amount
"#
    )
}

#[test]
fn each_device_is_listed_with_the_flags_that_choose_it() {
    let Some(libraries) = simulator().and_then(|path| path.to_str()) else { return };
    let listed =
        irc_with(&Folder::with(&[]), &[("LD_LIBRARY_PATH", libraries), ("CUDA_SIM_DEVICES", "2")], &["devices"]);
    assert_eq!((listed.status, &*listed.err), (0, ""));
    for part in ["--target interp ", "--target llvm ", "--target opencl ", "--target cuda --device 1 "] {
        assert_has(&listed.out, part);
    }
    assert_has(&listed.out, "Simulator 1 (sm_86), 4.0 GiB; a block has up to 1024 threads and 99 KiB of shared memory");
    let (_, trace) = simulate(&example("vector_add.tir"), &[("CUDA_SIM_DEVICES", "2")], &["--device=1"]).unwrap();
    assert!(trace.starts_with("open 1,"), "{trace}");
}

#[test]
fn what_the_machine_lacks_is_one_sentence_that_says_what_to_try() {
    let source = example("vector_add.tir");
    let refused = |variables: &[(&str, &str)], flags: &[&str], why: &str| {
        if let Some((ran, _)) = simulate(&source, variables, flags) {
            assert_fails(&ran, 2, &[why]);
            assert_eq!(ran.err.trim().lines().count(), 1, "{}", ran.err);
        }
    };
    refused(&[("CUDA_SIM_DEVICES", "0")], &[], "no CUDA device was found: check `nvidia-smi`");
    refused(&[], &["--target", "cuda -arch=sm_90"], "CUDA device 0 is sm_86, so it cannot run `-arch=sm_90`");
    refused(&[("OCL_ICD_VENDORS", "."), ("OCL_ICD_FILENAMES", "")], &["--target", "opencl"], "or PoCL");
    // A library with none of the functions hides the machine's own, if it has one.
    let Some(libraries) = simulator() else { return };
    for (only, why) in
        [("libnvrtc.so", "install NVIDIA's driver"), ("libcuda.so", "pip install nvidia-cuda-nvrtc-cu12")]
    {
        let folder = Folder::with(&[]);
        for name in ["libcuda.so", "libnvrtc.so"] {
            std::fs::copy(libraries.join(only), folder.path(name)).unwrap();
        }
        refused(&[("LD_LIBRARY_PATH", folder.path("").to_str().unwrap())], &[], why);
    }
    for ran in on_each(&source, &["--device=99"]) {
        assert_fails(&ran, 2, &["device 99: `irc devices` lists"]);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_command_that_uses_no_gpu_looks_for_no_driver() {
    let folder = Folder::with(&[("main.tir", &example("vector_add.tir"))]);
    let looks = |args: &[&str]| {
        let log = irc_with(&folder, &[("LD_DEBUG", "libs")], args).err;
        ["libOpenCL", "libcuda", "libnvrtc"].iter().any(|library| log.contains(library))
    };
    assert!(looks(&["devices"]));
    assert!(!looks(&["run", "main.tir", "--random-inputs"]));
    assert!(!looks(&["build", "main.tir", "--target=cuda"]));
}

#[test]
fn a_launch_that_is_too_large_is_an_error_at_its_line() {
    for (sizes, why) in [
        ([1, 1 << 20, 4], "this launch has 1048576 threads in a block, and the device allows"),
        ([1, 4, 1 << 28], "bytes of shared memory, and the device allows"),
    ] {
        sized(sizes, |flags| {
            on_each(SIZED, flags).iter().for_each(|ran| assert_fails(ran, 1, &["gpu-limit", why, "main.tir:4:"]));
        });
    }
    sized([65536, 4, 4], |flags| {
        let Some((ran, _)) = simulate(SIZED, &[], flags) else { return };
        assert_fails(&ran, 1, &["65536 blocks along blockIdx.y, and the device allows 65535", "main.tir:4:"]);
    });
}

#[test]
fn a_launch_with_an_extent_of_zero_does_nothing() {
    for sizes in [[0, 4, 4], [1, 0, 0], [2, 4, 4]] {
        sized(sizes, |flags| {
            let expected = interpret(SIZED, flags).out;
            on_each(SIZED, flags).iter().for_each(|ran| assert_eq!((&*ran.err, &ran.out), ("", &expected)));
        });
    }
}

#[test]
fn an_allocation_that_fails_is_an_error_at_its_buffer() {
    for (memory, line, bytes) in [("100", "main.tir:11:", "2048"), ("2600", "main.tir:12:", "512")] {
        let Some((ran, _)) = simulate(&example("row_sums.tir"), &[("CUDA_SIM_MEMORY", memory)], &[]) else { return };
        assert_fails(&ran, 1, &["the device is out of memory", line, &format!("this needs {bytes} bytes")]);
    }
}

#[test]
fn a_kernel_that_the_driver_rejects_is_a_fault_with_the_log() {
    let flags = [("CUDA_SIM_FLAGS", "-Dfloat=not_a_type")];
    let Some((ran, _)) = simulate(&example("vector_add.tir"), &flags, &[]) else { return };
    assert_fails(&ran, 70, &["the CUDA driver rejected the generated code", "not_a_type", "a fault in irc"]);
}

#[test]
fn a_driver_that_is_older_than_nvrtc_is_given_machine_code() {
    let Some((ran, _)) = simulate(&example("vector_add.tir"), &[("CUDA_SIM_OLD", "1")], &[]) else { return };
    assert_eq!((ran.status, ran.out), (0, interpret(&example("vector_add.tir"), &[]).out), "{}", ran.err);
}

#[test]
#[cfg(target_os = "linux")]
fn a_status_that_is_newer_than_irc_is_reported_by_its_number() {
    let driver = "int cuDevicePrimaryCtxRelease_v2(int d) { return 0; }\nint cuInit(unsigned f) { return 4242; }\n";
    let folder = Folder::with(&[("driver.c", driver)]);
    let ran = folder.shell("cc -shared -fPIC driver.c -o libcuda.so && LD_LIBRARY_PATH=. $IRC devices");
    assert_has(&ran.out, "did not start, with status 4242");
}

#[test]
fn each_of_two_devices_runs_its_own_kernels() {
    let on = |value: &str, id: u8| {
        format!("on_device({value}, virtual_device=VirtualDevice(device_type=2, virtual_device_id={id}))")
    };
    let body = on(&format!("negative({})", on(&format!("add({}, 1)", on("multiply(%x, %x)", 0)), 1)), 0);
    let folder = Folder::with(&[("two.relay", &format!("def @main(%x: int32) {{ {body} }}\n"))]);
    let Some(simulator) = simulator().and_then(|path| path.to_str()) else { return };
    let variables = [("LD_LIBRARY_PATH", simulator), ("CUDA_SIM_DEVICES", "2")];
    let ran = irc_with(&folder, &variables, &["run", "two.relay", "--input=x=4", "--map-device=cuda=cuda"]);
    assert!(ran.out.contains("-17"), "{}", ran.err);
}

#[test]
fn a_kernel_that_crashes_is_an_error_at_its_launch() {
    sized([1, 4, 0], |flags| {
        let Some((ran, _)) = simulate(SIZED, &[], &[flags, &["--unchecked"]].concat()) else { return };
        assert_fails(&ran, 1, &["a kernel stopped with CUDA_ERROR_LAUNCH_FAILED", "main.tir:4:", "--target interp"]);
    });
}

#[test]
fn a_temporary_is_never_copied_and_later_runs_reuse_it() {
    let Some((ran, trace)) = simulate(&example("row_sums.tir"), &[], &["--repeat=3"]) else { return };
    assert_has(&ran.err, "(the median of 3)");
    let expected = "open 0, allocate 2048, copy_in 2048, allocate 512, copy_in 512, allocate 512, launch 4, launch 128, \
        copy_out 2048, copy_out 512, launch 4, launch 128, launch 4, launch 128, leaked 0";
    assert_eq!(trace, expected);
}

#[test]
fn idle_memory_is_given_back_when_the_device_is_full() {
    let source = split(
        "for i in range(n):\n    U = T.decl_buffer((100 + i * 10,), 'int32')\n    \
        Module.add(U.data, A.data, 1)\n    Module.add(A.data, U.data, 1)",
    );
    let Some((ran, trace)) = simulate(&source, &[("CUDA_SIM_MEMORY", "600")], &["--input=n=3"]) else { return };
    assert_eq!((&*ran.err, ran.out), ("", interpret(&source, &["--input=n=3"]).out));
    assert_has(&trace, "allocate 480");
}

#[test]
fn the_results_are_those_of_the_first_run() {
    sized([1, 4, 4], |flags| {
        let expected = interpret(SIZED, flags).out;
        on_each(SIZED, &[flags, &["--repeat=4"]].concat()).iter().for_each(|ran| assert_eq!(ran.out, expected));
    });
}

#[test]
fn memory_is_copied_when_the_other_side_needs_it() {
    let source = split(
        "U = T.decl_buffer((4,), 'int32')\nModule.add(U.data, A.data, 1)\nU[0] = U[1] + U[2]\n\
        Module.add(U.data, U.data, U[3])\nModule.add(A.data, U.data, n)",
    );
    let expected = interpret(&source, &[]).out;
    on_each(&source, &[]).iter().for_each(|ran| assert_eq!((&*ran.err, &ran.out), ("", &expected)));
    let Some((_, trace)) = simulate(&source, &[], &["--unchecked"]) else { return };
    assert_has(&trace, "allocate 16, launch 4, copy_out 16, copy_in 16, launch 4, launch 4, copy_out 32, leaked 0");
}

#[test]
fn a_pointer_with_an_offset_is_refused_by_name() {
    for ran in on_each(&split("Module.add(T.address_of(A[4]), A.data, n)"), &[]) {
        assert_fails(&ran, 1, &["unsupported", "a pointer into the middle of a buffer", "main.tir:6:"]);
    }
}

#[test]
fn a_wrong_input_is_refused_before_the_device_gets_anything() {
    let Some((ran, trace)) = simulate(&example("row_sums.tir"), &[], &["--input=out=1"]) else { return };
    assert_fails(&ran, 1, &["type-mismatch"]);
    assert_eq!(trace, "");
}

#[test]
fn a_result_keeps_its_declared_type() {
    let source = "@T.prim_func\ndef main(a: T.float32) -> T.float32:\n    return a / 3.0\n";
    let expected = interpret(source, &[]).out;
    assert_has(&expected, "result: float32");
    on_each(source, &[]).iter().for_each(|ran| assert_eq!(ran.out, expected));
}

#[test]
fn a_temporary_that_only_kernels_touch_is_limited_by_the_device_alone() {
    let source = split("U = T.decl_buffer((T.Cast('int64', n) * 1048576,), 'int32')\nModule.add(U.data, A.data, 1)");
    for ran in on_each(&source, &["--input=n=131072"]) {
        assert_fails(&ran, 1, &["the device is out of memory", "main.tir:6:", "this needs 549755813888 bytes"]);
    }
}

#[test]
fn too_much_static_shared_memory_is_an_error_in_the_program() {
    // The target allows it, so only the device can object.
    let source = SIZED.replace("(words,)", "(16384,)").replace("shared.dyn", "shared");
    sized([1, 4, 0], |flags| {
        let flags = [flags, &["--target", "cuda -max_shared_memory_per_block=65536"]].concat();
        let Some((ran, _)) = simulate(&source, &[], &flags) else { return };
        assert_fails(&ran, 1, &["gpu-limit", "more static shared memory than the device allows"]);
    });
}
