//! `--impl`: the user's kernel in place of an operator.

use crate::networks::{LEVELS, assert_agrees};
use crate::opencl::lacks_device;
use crate::relay_results::{results, targets};
use crate::support::{Folder, Ran, assert_has, example};

fn own_conv(change: impl Fn(String) -> String) -> Folder {
    let kernel = change(example("own_conv/my_conv.tir"));
    Folder::with(&[("main.relay", &example("own_conv/network.relay")), ("my_conv.tir", &kernel)])
}

const IMPL: [&str; 4] = ["--target", "opencl", "--impl", "nn.conv2d=my_conv.tir"];

#[test]
fn the_users_kernel_is_used_at_every_level() {
    if lacks_device() {
        return;
    }
    // This one is off by less than rounding may be, which shows that it is the one that runs.
    let (right, nudged) = (own_conv(|text| text), own_conv(|text| text.replace("+= data", "+= 1.0001 * data")));
    for level in LEVELS {
        let listing = right.irc(&["pipeline", "--lang", "relay", "--target", "opencl", level]).out;
        assert_has(&listing, &format!("FuseOps(fuse_opt_level={}", &level[2..]));
        let flags = [&IMPL[..], &[level]].concat();
        assert_eq!(assert_agrees(&right, &flags), "");
        assert_ne!(results(&nudged, &flags).0, results(&right, &flags).0);
    }
}

#[test]
fn a_kernel_that_is_not_the_operator_is_an_error() {
    let lower = |folder: Folder| folder.irc(&[&["lower", "main.relay"], &IMPL[..]].concat());
    assert_eq!(lower(own_conv(|text| text)).status, 0);
    let ran = lower(own_conv(|text| text.replace("v_y, v_x]\n", "v_x, v_y]\n")));
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "`my_conv` does not compute this `nn.conv2d`");
}

#[test]
fn an_unbound_stage_is_reported_in_the_kernel_and_at_the_call() {
    let folder = own_conv(|text| text + "    for o in range(outputs):\n        conv[0, o, 0, 0] = 0.0\n");
    for level in LEVELS {
        let Ran { status, err, .. } = folder.irc(&[&["lower", "main.relay", level], &IMPL[..]].concat());
        assert_eq!(status, 1);
        for part in [
            "error[unbound-host-access]",
            "my_conv.tir:23:9",
            "main.relay:5:8",
            "`my_conv` is used for this `nn.conv2d`",
        ] {
            assert_has(&err, part);
        }
    }
}

/// A kernel from `A` to `B`, which both have `size` elements.
fn kernel(name: &str, size: usize, body: &str) -> String {
    format!(
        "@T.prim_func\ndef {name}(A: T.Buffer(({size},), \"float32\"), B: T.Buffer(({size},), \"float32\")):\n{body}\n"
    )
}

fn with_kernel(size: usize, calls: &str, kernel: &str) -> Folder {
    let program = format!("def @main(%x: Tensor[({size}), float32]) {{ {calls} }}");
    Folder::with(&[("main.relay", &program), ("k.tir", kernel)])
}

#[test]
fn a_difference_is_found_with_large_and_small_values() {
    for (op, call, element) in [
        ("clip", "clip(%x, a_min=0f, a_max=6f)", "T.max(A[i], 0.0)"),
        ("clip", "clip(%x, a_min=0f, a_max=1e9f)", "T.max(A[i], 0.0)"),
        ("nn.relu", "nn.relu(%x)", "T.min(T.max(A[i], 0.0), 255.0)"),
        ("nn.l2_normalize", "nn.l2_normalize(%x, eps=1e-12f)", "A[i] / T.sqrt(T.max(A[0] * A[0] + A[1] * A[1], 1e-5))"),
        ("abs", "abs(%x)", "A[i]"),
    ] {
        let folder =
            with_kernel(2, call, &kernel("mine", 2, &format!("    for i in range(2):\n        B[i] = {element}")));
        let ran = folder.irc(&["lower", "main.relay", "--impl", &format!("{op}=k.tir")]);
        assert_eq!(ran.status, 1, "{call}");
        assert_has(&ran.err, &format!("`mine` does not compute this `{op}`"));
    }
}

#[test]
fn a_kernel_is_used_only_for_the_attributes_that_it_implements() {
    if lacks_device() {
        return;
    }
    let folder = own_conv(|text| text);
    folder.write(
        "main.relay",
        "def @main(%x: Tensor[(1, 2, 6, 6), float32], %w: Tensor[(2, 2, 3, 3), float32]) {
           nn.conv2d(nn.conv2d(%x, %w), %w, padding=[1, 1], strides=[2, 2])
         }",
    );
    assert_has(&assert_agrees(&folder, &IMPL), "irc's own kernel is used here");
    let source = folder.irc(&[&["build", "main.relay", "--emit", "opencl"], &IMPL[..]].concat()).out;
    assert_eq!((source.matches("__kernel").count(), source.matches("float own[").count()), (2, 1));
}

#[test]
fn a_kernel_that_races_is_an_error() {
    let body = "    W = T.alloc_buffer((32,), \"float32\")
    for t in T.thread_binding(32, thread=\"threadIdx.x\"):
        W[(t + 1) % 32] = A[(t + 1) % 32]
        B[t] = T.abs(W[t])";
    let folder = with_kernel(32, "abs(%x)", &kernel("mine", 32, body));
    let ran = folder.irc(&["lower", "main.relay", "--target", "opencl", "--impl", "abs=k.tir"]);
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "error[data-race]");
}

#[test]
fn a_kernel_too_long_for_the_interpreter_is_compared_on_its_device() {
    for target in targets() {
        let threads = if target == "llvm" { "range(64)" } else { "T.thread_binding(64, thread=\"threadIdx.x\")" };
        let run = |command: &[&str], last: &str| {
            let body = format!("    for i in {threads}:\n        for k in range(1000000):\n            B[i] = {last}");
            let folder = with_kernel(64, "abs(%x)", &kernel("mine", 64, &body));
            folder.irc(&[command, &["main.relay", "--target", target, "--impl", "abs=k.tir"]].concat())
        };
        let (right, wrong) =
            (run(&["run", "--random-inputs"], "T.abs(A[i])"), run(&["run", "--random-inputs"], "A[i]"));
        assert_eq!((right.status, &*right.err, wrong.status), (0, "", 1));
        assert_has(&wrong.err, "`mine` does not compute this `abs`");
        assert_eq!(run(&["lower"], "A[i]").status, 1);
    }
    let body = "    for i in T.thread_binding(64, thread=\"threadIdx.x\"):\n        for k in range(1000000):\n            B[i] = A[i]";
    let folder = with_kernel(64, "abs(%x)", &kernel("mine", 64, body));
    let ran = folder.irc(&["lower", "main.relay", "--target", "metal", "--impl", "abs=k.tir"]);
    assert_has(&ran.err, "`mine` was not compared with `abs`");
}
