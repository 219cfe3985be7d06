//! Saved executables: what they keep, and what is said of one that cannot run.

use crate::cuda::{irc_with, simulator};
use crate::opencl::lacks_device;
use crate::relay_results::targets;
use crate::support::{Folder, ROOT, Ran, assert_fails, assert_has};
#[cfg(feature = "llvm")]
use crate::{relay_results::network, support::example};
use safetensors::{Dtype, tensor::TensorView};

const SAMPLES: &str = "tests/programs/version_1";
const GRAPH_RESULT: &str = "output_0: int32 1023\noutput_1: int32 (2, 3)\n[[ 3,  6,  9],\n [12, 15, 18]]\n";

/// A folder with a file of the samples as `name`, and `in.safetensors` with one vector as `input`.
fn sample(name: &str, input: &str) -> Folder {
    let (folder, elements) = (Folder::with(&[]), [5i32, 7, 11]);
    folder.write(name, std::fs::read(format!("{ROOT}/{SAMPLES}/{name}")).unwrap());
    let view = TensorView::new(Dtype::I32, vec![3], bytemuck::cast_slice(&elements)).unwrap();
    folder.write("in.safetensors", safetensors::serialize([(input, view)], None).unwrap());
    folder
}

#[track_caller]
fn assert_gives(ran: &Ran, expected: &str) {
    assert_eq!((ran.status, &*ran.out, &*ran.err), (0, expected, ""));
}

/// The two files are as users have stored them. Never build them again: a later format needs a migration.
#[test]
fn files_of_version_1_open_and_run() {
    let graph = sample("graph.ircx", "x");
    let listing = graph.irc(&["print", "graph.ircx"]);
    assert_eq!((listing.status, &*listing.err), (0, ""));
    for part in ["input x: Tensor[(?), int32]", "tail_call @total", "ref_write", "// graph.relay:9"] {
        assert_has(&listing.out, part);
    }
    if cfg!(all(feature = "llvm", target_arch = "x86_64", target_os = "linux")) {
        assert_gives(&graph.irc(&["run", "graph.ircx", "--inputs=in.safetensors", "--input=n=3"]), GRAPH_RESULT);
    }

    let function = sample("function.ircx", "A");
    assert_has(&function.irc(&["print", "function.ircx"]).out, "device kernel 0: main_kernel");
    if !lacks_device() {
        let run = |turns: &str| function.irc(&["run", "function.ircx", "--inputs=in.safetensors", turns]);
        assert_gives(&run("--input=turns=3"), "A: int32 (3,)\n[44, 60, 92]\n");
        assert_fails(&run("--input=turns=300"), 1, &["too many turns", "function.tir:6:5"]);
    }
}

#[test]
fn an_executable_runs_without_its_source() {
    for target in targets() {
        let folder = sample("graph.relay", "x");
        assert_gives(&folder.irc(&["build", "graph.relay", "--emit=exe", "--target", target, "-o", "a.ircx"]), "");
        std::fs::remove_file(folder.path("graph.relay")).unwrap();
        assert_gives(&folder.irc(&["run", "a.ircx", "--inputs=in.safetensors", "--input=n=3"]), GRAPH_RESULT);
        assert_fails(&folder.irc(&["run", "a.ircx", "--inputs=in.safetensors"]), 1, &["%n"]);
        assert_fails(&folder.irc(&["run", "a.ircx", "--random-inputs", "-O3"]), 2, &["compiled already"]);
    }
}

#[test]
#[cfg(feature = "llvm")]
fn bound_parameters_are_saved_and_an_error_names_its_line() {
    let folder = network("def @main(%x: Tensor[(3), int32], %n: int32) {\n  %x / %n\n}");
    std::fs::copy(sample("graph.relay", "x").path("in.safetensors"), folder.path("weights.safetensors")).unwrap();
    let source = folder.path("main.relay");
    let args = ["build", source.to_str().unwrap(), "--params=weights.safetensors", "--emit=exe", "-o", "a.ircx"];
    assert_gives(&folder.irc(&args), "");
    assert_gives(&folder.irc(&["run", "a.ircx", "--input=n=2"]), "output_0: int32 (3,)\n[2, 3, 5]\n");
    assert_fails(&folder.irc(&["run", "a.ircx", "--input=n=0"]), 1, &["division-by-zero", "at main.relay:2:3"]);

    let (saved, place) = (std::fs::read(folder.path("a.ircx")).unwrap(), source.parent().unwrap().to_str().unwrap());
    assert!(!String::from_utf8_lossy(&saved).contains(place), "the file names the folder that it was built in");
}

#[test]
#[cfg(feature = "llvm")]
fn the_same_program_gives_the_same_file() {
    let folder = network(&example("small_network.relay"));
    let build = |threads: &str| {
        let args = ["build", "main.relay", "-O3", "--emit=exe", "-o", "a.ircx"];
        assert_gives(&irc_with(&folder, &[("RAYON_NUM_THREADS", threads)], &args), "");
        std::fs::read(folder.path("a.ircx")).unwrap()
    };
    assert!(build("1") == build("3"));
}

#[test]
fn a_file_that_is_not_whole_is_refused_with_the_cause() {
    let folder = sample("graph.ircx", "x");
    let whole = std::fs::read(folder.path("graph.ircx")).unwrap();
    let changed = |position: usize| {
        let mut bytes = whole.clone();
        bytes[position] ^= 2;
        bytes
    };
    for (bytes, cause) in [
        (Vec::new(), "cut short"),
        (whole[..20].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        ([&whole[..], b"\n"].concat(), "damaged"),
        (changed(100), "damaged"),
        (changed(whole.len() - 1), "damaged"),
        (changed(8), "version 3 of the format"),
        ([&whole[..5], &whole[6..]].concat(), "as if it were text"),
        (b"def @main() { 1 }".to_vec(), "not an executable"),
    ] {
        folder.write("bad.ircx", bytes);
        for command in ["run", "print"] {
            assert_fails(&folder.irc(&[command, "bad.ircx"]), 2, &["cannot load `bad.ircx`", cause]);
        }
    }
}

#[test]
fn what_needs_source_says_that_an_executable_has_none() {
    let folder = sample("graph.ircx", "x");
    for command in ["check", "fmt", "lower", "bisect", "test"] {
        assert_fails(&folder.irc(&[command, "graph.ircx"]), 2, &["`graph.ircx` is a saved executable"]);
    }
    #[cfg(unix)]
    assert_fails(&folder.shell("$IRC run - <graph.ircx"), 2, &["from a file and not a pipe"]);
}

#[test]
#[cfg(all(feature = "llvm", target_arch = "x86_64"))]
fn a_file_for_another_cpu_is_refused_with_what_it_needs() {
    let folder = network("def @main(%x: Tensor[(64), float32]) { %x * %x }");
    // No CPU has both of these extensions.
    for (target, cause) in
        [("llvm -mtriple=aarch64-linux-gnu", "is for `aarch64"), ("llvm -mattr=+xop,+avx512f", "needs a CPU with")]
    {
        assert_gives(&folder.irc(&["build", "main.relay", "--target", target, "--emit=exe", "-o", "a.ircx"]), "");
        assert_fails(&folder.irc(&["run", "a.ircx", "--random-inputs"]), 2, &[cause, "-mcpu"]);
    }
}

#[test]
fn a_file_for_cuda_runs_on_its_own_kind_of_gpu_and_is_refused_on_an_older_one() {
    let Some(libraries) = simulator().and_then(|path| path.to_str()) else { return };
    let folder = sample("graph.relay", "x");
    let irc = |args: &[&str]| irc_with(&folder, &[("LD_LIBRARY_PATH", libraries)], args);
    let run = |target: &str| {
        assert_gives(&irc(&["build", "graph.relay", "--target", target, "--emit=exe", "-o", "a.ircx"]), "");
        irc(&["run", "a.ircx", "--inputs=in.safetensors", "--input=n=3"])
    };
    assert_gives(&run("cuda"), GRAPH_RESULT);
    assert_fails(&run("cuda -arch=sm_90"), 2, &["for a GPU of sm_90", "-arch=sm_"]);
}
