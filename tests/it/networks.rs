//! Relay on the back ends, against the interpreter.

use crate::opencl::lacks_device;
use crate::support::{Folder, Ran, assert_has, example};

const LEVELS: [&str; 5] = ["-O0", "-O1", "-O2", "-O3", "-O4"];

/// Sizes that leave partial tiles, in each layout and each kind of convolution and product.
const LAYERS: &str = r#"
def @main(%x: Tensor[(2, 3, 23, 23), float32], %w1, %gamma, %beta, %mean, %var: Tensor[(32), float32], %w2, %w3, %w4, %w5, %w6, %w7,
          %fc1, %fc2, %rows: Tensor[(2, 13, 37), float32], %columns: Tensor[(1, 21, 37), float32]) {
  %0 = nn.conv2d(%x, %w1, channels=32, kernel_size=[5, 5], strides=[2, 2], padding=[2, 3, 2, 3]);
  %1 = nn.relu(nn.batch_norm(%0, %gamma, %beta, %mean, abs(%var) + 0.5f).0);
  %2 = nn.conv2d(%1, %w2, channels=32, groups=32, kernel_size=[3, 3], padding=[1, 1]);
  %3 = nn.conv2d(%2, %w3, channels=32, kernel_size=[1, 1]) + %1;
  %4 = nn.max_pool2d(%3 * sigmoid(%3), pool_size=[3, 3], strides=[2, 2], padding=[1, 1], ceil_mode=True);
  %5 = nn.conv2d(%4, %w4, channels=19, kernel_size=[3, 3], dilation=[2, 2], padding=[2, 2]);
  %6 = nn.conv2d(%4, %w5, channels=16, groups=2, kernel_size=[3, 3], padding=[1, 1]);
  %7 = nn.conv2d_transpose(concatenate((%5, %6), axis=1), %w6, channels=6, kernel_size=[4, 4], strides=[2, 2], padding=[1, 1]);
  %8 = nn.conv2d(transpose(%7, axes=[0, 2, 3, 1]), %w7, channels=20, kernel_size=[2, 2], data_layout="NHWC", kernel_layout="HWIO");
  %9 = nn.batch_flatten(nn.avg_pool2d(%8, pool_size=[4, 4], strides=[4, 4], layout="NHWC"));
  %10 = nn.dense(%9, %fc1, units=13);
  (%10, nn.softmax(nn.dense(%rows, %fc2, units=35)), nn.batch_matmul(%rows, %columns, transpose_b=True))
}"#;

const CONTROL: &str = r#"
type List[A] { Cons(A, List[A]), Nil }
def @total(%list: List[Tensor[(?), float32]]) -> float32 {
  match (%list) { Cons(%head, %tail) => sum(%head) + @total(%tail), Nil => 0f }
}
def @grow(%x: Tensor[(?), float32], %n: int32) -> List[Tensor[(?), float32]] {
  if (%n == 0) { Nil } else { Cons(%x, @grow(concatenate((%x, tanh(%x))), %n - 1)) }
}
def @main(%x: Tensor[(?), float32]) {
  let %cell = ref(1f);
  let %scale = fn (%y: float32) { %y * ref_read(%cell) };
  let %done = ref_write(%cell, max(%x));
  (%scale(@total(@grow(%x, 3))), %x)
}"#;

/// The back ends that this build and this machine have.
fn targets() -> Vec<&'static str> {
    cfg!(feature = "llvm").then_some("llvm").into_iter().chain((!lacks_device()).then_some("opencl")).collect()
}

/// The float32 results of a run, and what it said.
#[track_caller]
fn results(folder: &Folder, flags: &[&str]) -> (Vec<Vec<f32>>, String) {
    let ran = folder.irc(&[&["run", "main.relay", "--random-inputs", "-o", "out.safetensors"], flags].concat());
    assert_eq!(ran.status, 0, "{flags:?}\n{}", ran.err);
    let bytes = std::fs::read(folder.path("out.safetensors")).unwrap();
    let mut tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    (
        tensors
            .iter()
            .map(|(_, tensor)| tensor.data().chunks_exact(4).map(bytemuck::pod_read_unaligned).collect())
            .collect(),
        ran.err,
    )
}

/// Gives what the run said.
#[track_caller]
fn assert_agrees(folder: &Folder, flags: &[&str]) -> String {
    let ((expected, _), (actual, said)) = (results(folder, &[]), results(folder, flags));
    assert_eq!(expected.len(), actual.len());
    for (expected, actual) in expected.iter().zip(&actual) {
        let largest = expected.iter().fold(0f32, |largest, value| largest.max(value.abs()));
        assert!(largest > 0.0 && expected.len() == actual.len());
        assert!(
            expected.iter().zip(actual).all(|(a, b)| (a - b).abs() <= largest * 1e-4),
            "{flags:?}\n{expected:?}\n{actual:?}"
        );
    }
    said
}

fn network(source: &str) -> Folder {
    Folder::with(&[("main.relay", source)])
}

#[test]
fn layers_agree_with_the_interpreter_at_every_level() {
    let folder = network(LAYERS);
    for target in targets() {
        // PoCL takes a second over each kernel, and no level but these two changes them much.
        let levels = if target == "llvm" { &LEVELS[..] } else { &["-O0", "-O4"] };
        levels.iter().for_each(|level| _ = assert_agrees(&folder, &["--target", target, level]));
    }
}

#[test]
fn control_flow_compiles_a_kernel_for_each_shape_that_it_meets() {
    let folder = network(CONTROL);
    targets().into_iter().for_each(|target| _ = assert_agrees(&folder, &["--target", target]));
    let ran = folder.irc(&["lower", "main.relay"]);
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "a kernel needs every size");
}

#[test]
fn any_choice_of_passes_runs_or_is_refused_with_the_reason() {
    let folder = network(&example("small_network.relay").replace("argmax(nn.softmax(%4), axis=[1])", "%4"));
    let listing = folder.irc(&["pipeline", "--lang", "relay"]).out;
    let words = listing
        .lines()
        .filter_map(|line| line.get(4..).filter(|_| line[2..].starts_with("  "))?.split(['(', ' ']).next());
    let names: std::collections::BTreeSet<&str> = words.collect();
    assert!(names.len() > 50, "{names:?}");
    let (usual, mut refused) = (["-O0", "-O4"].map(|level| folder.irc(&["lower", "main.relay", level]).out), 0);
    for (name, flag) in names.iter().flat_map(|name| [(name, "--require-pass"), (name, "--disable-pass")]) {
        let level = if flag == "--require-pass" { "-O0" } else { "-O4" };
        for (target, emit) in [("llvm", "lower"), ("cuda", "build")] {
            let ran = folder.irc(&[emit, "main.relay", "--target", target, level, flag, name]);
            if ran.status != 0 {
                assert_eq!(ran.status, 2, "{flag} {name}\n{}", ran.err);
                assert_has(&ran.err, &format!("{name} cannot be"));
                refused += 1;
            } else if target == "llvm" && cfg!(feature = "llvm") && ran.out != usual[usize::from(level == "-O4")] {
                assert_agrees(&folder, &["--target", target, level, flag, name]);
            }
        }
    }
    assert!(refused > 0 && refused < names.len() * 2);
}

fn figure(said: &str, name: &str) -> usize {
    said.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_long_chain_reuses_two_buffers() {
    let body = (0..40).fold("%x".to_owned(), |inner, _| format!("negative({inner})"));
    let folder = network(&format!("def @main(%x: Tensor[(1024), float32]) {{ {body} }}"));
    for target in targets() {
        let said = assert_agrees(&folder, &["--target", target, "-O0", "--repeat", "3"]);
        assert_eq!(figure(&said, "memory:"), 3 * 4096, "the input and two more");
    }
}

#[test]
fn two_devices_copy_between_them() {
    if !cfg!(feature = "llvm") || lacks_device() {
        return crate::support::say_skipped("LLVM and an OpenCL device");
    }
    let folder = network(&example("two_devices.relay"));
    let copies =
        |flags: &[&str]| figure(&assert_agrees(&folder, &[flags, &["--repeat", "2"]].concat()), "between devices:");
    assert_eq!(copies(&["--map-device", "cuda=opencl"]), 2);
    assert_eq!(copies(&["--target", "opencl"]), 0);
}

#[test]
fn a_kernel_reports_a_wrong_index_or_divisor_at_its_call() {
    let source = "def @main(%x: Tensor[(4), int32], %i: int32) {\n  %0 = take(%x, %i, mode=\"fast\");\n  %0 / %i\n}";
    for target in targets() {
        let run = |index: &str| {
            network(source).irc(&[
                "run",
                "main.relay",
                "--random-inputs",
                "--input",
                index,
                "--target",
                target,
                "--format=short",
            ])
        };
        assert_eq!(run("i=3").status, 0);
        assert_has(
            &run("i=1000000000").err,
            "main.relay:2:8: error[bad-argument]: `take` is given an index that is outside",
        );
        assert_has(&run("i=0").err, "main.relay:3:3: error[division-by-zero]");
    }
}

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
    let (right, doubled) = (own_conv(|text| text), own_conv(|text| text.replace("+= data", "+= 2.0 * data")));
    for level in LEVELS {
        let listing = right.irc(&["pipeline", "--lang", "relay", "--target", "opencl", level]).out;
        assert_has(&listing, &format!("FuseOps(fuse_opt_level={})", &level[2..]));
        let flags = [&IMPL[..], &[level]].concat();
        assert_eq!(assert_agrees(&right, &flags), "");
        assert_ne!(results(&doubled, &flags).0, results(&right, &flags).0);
    }
}

#[test]
fn validation_finds_a_kernel_that_is_not_the_operator() {
    let lower = |folder: Folder| folder.irc(&[&["lower", "main.relay", "--validate"], &IMPL[..]].concat());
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

#[test]
fn the_function_in_tvms_error_is_fixed_and_then_runs() {
    let folder = Folder::with(&[("f.tir", &example("conv2d_relu.tir"))]);
    let run = |target| folder.irc(&["run", "f.tir", "--random-inputs", "--target", target]);
    assert_has(&run("opencl").err, "error[unbound-host-access]");
    assert_eq!(folder.irc(&["check", "f.tir", "--fix"]).status, 0);
    for target in ["interp"].into_iter().chain((!lacks_device()).then_some("opencl")) {
        assert_has(&run(target).out, "T_relu: ");
    }
}

#[test]
fn a_wide_concatenation_fits_the_arguments_of_a_kernel() {
    let params: Vec<String> =
        (0..300).map(|number| format!("%x{number}: Tensor[({}), float32]", number % 3 + 1)).collect();
    let fields: Vec<String> = (0..300).map(|number| format!("%x{number}")).collect();
    let folder = network(&format!("def @main({}) {{ concatenate(({})) }}", params.join(", "), fields.join(", ")));
    let source = folder.irc(&["build", "main.relay", "--emit", "opencl"]).out;
    let widest =
        source.split("__kernel").map(|kernel| kernel.split('{').next().unwrap().matches("__global").count()).max();
    assert!((2..=128).contains(&widest.unwrap()), "{widest:?}");
    assert_eq!(folder.irc(&["lower", "main.relay", "--target", "opencl", "--validate"]).status, 0);
}

#[test]
fn bisect_names_the_first_pass_that_is_wrong_and_shows_its_diff() {
    let bisect = |body: &str, flags: &[&str]| {
        let folder = network(&format!("def @main(%x: Tensor[(64), float32]) {{ {body} }}"));
        folder.irc(&[&["bisect", "main.relay"], flags].concat())
    };
    for target in targets().into_iter().chain(["interp"]) {
        let wrong = bisect("(%x + 1e8f) + -1e8f", &["--target", target]);
        assert_eq!(wrong.status, 1);
        assert_has(&wrong.out, "SimplifyExpr changes a result: `output_0[");
        assert_has(&wrong.out, "\n+  %x\n");
    }
    let rounded = bisect("%x * 0.1f * 3f", &[]);
    assert_eq!(rounded.status, 0);
    assert_has(&rounded.out, "SimplifyExpr changes only the rounding, and is marked inexact");
    let same = bisect("%x * 0.1f * 3f", &["-O0", "--require-pass", "FoldConstant"]);
    assert_eq!((same.status, &*same.out), (0, "-O0 and -O0 --require-pass FoldConstant give the same results.\n"));
    let fails = bisect("let %unused = 1 / 0; %x", &["--good", "2", "-O0"]);
    assert_eq!(fails.status, 1);
    assert_has(&fails.out, "Leaving out ToGraphNormalForm(keep_captured=True) makes the program fail.");
    assert_has(&fails.err, "error[division-by-zero]");
}
