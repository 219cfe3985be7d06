//! Relay on the back ends, against the interpreter.

use crate::opencl::lacks_device;
use crate::relay_results::{assert_near_interpreter, network, results, targets};
use crate::support::{Folder, assert_has, example};

pub const LEVELS: [&str; 5] = ["-O0", "-O1", "-O2", "-O3", "-O4"];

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

/// Gives what the run said.
#[track_caller]
pub fn assert_agrees(folder: &Folder, flags: &[&str]) -> String {
    assert!(results(folder, &[]).0.iter().all(|result| result.iter().any(|element| element.value().abs() > 0.0)));
    assert_near_interpreter(folder, flags, 1e-4)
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

/// Constant weights, with images that leave partial tiles of each of Winograd's sizes.
#[test]
#[cfg(feature = "llvm")]
fn constant_weights_are_transformed_when_compiling_and_give_the_same_values() {
    const WEIGHTS: &str = "%output_0: Tensor[(64, 64, 3, 3), float32], %output_1: Tensor[(70, 40), float32]";
    for (batch, height, width, padding) in [(1, 30, 27, "1, 1, 1, 1"), (2, 9, 10, "0, 2, 1, 0")] {
        let folder = network(&format!(
            "def @main(%x: Tensor[({batch}, 64, {height}, {width}), float32], %rows: Tensor[(19, 40), float32], {WEIGHTS}) {{
  (nn.conv2d(%x, %output_0, channels=64, kernel_size=[3, 3], padding=[{padding}]), nn.dense(%rows, %output_1, units=70))
}}"
        ));
        folder.write("weights.relay", format!("def @main({WEIGHTS}) {{ (%output_0, %output_1) }}"));
        assert_eq!(folder.irc(&["run", "weights.relay", "--random-inputs=small", "-o", "w.npz"]).status, 0);
        let flags = ["--params", "w.npz", "--target", "llvm", "-O3"];
        for (expected, actual) in results(&folder, &flags[..2]).0.iter().zip(results(&folder, &flags).0) {
            let largest = expected.iter().map(|element| element.value().abs()).fold(0.0, f64::max);
            assert!(largest > 0.0 && expected.len() == actual.len());
            assert!(expected.iter().zip(actual).all(|(a, b)| (a.value() - b.value()).abs() <= 1e-4 * largest));
        }
        let lowered = |level| folder.irc(&[&["lower", "main.relay", level], &flags[..4]].concat()).out;
        let (direct, transformed) = (lowered("-O2"), lowered("-O3"));
        assert!(direct.contains(", 3, 3") && !transformed.contains(", 3, 3"), "{transformed}");
        assert!(!transformed.contains("(70, 40)"), "{transformed}");
    }
}

/// The second layer's residual may be stretched, so that kernel has a version for the whole batch too.
#[test]
#[cfg(feature = "llvm")]
fn an_open_batch_of_large_images_is_done_one_image_at_a_time() {
    const WEIGHTS: &str = "%output_0: Tensor[(32, 32, 3, 3), float32], %output_1: Tensor[(32, 32, 1, 1), float32]";
    let model = |x: &str, y: &str| {
        format!(
            "def @main(%x: Tensor[({x}, 32, 47, 50), float32], %y: Tensor[({y}, 32, 24, 25), float32], {WEIGHTS}) {{
  %0 = nn.conv2d(%x, %output_0, channels=32, kernel_size=[3, 3], padding=[1, 1, 1, 1]);
  %1 = nn.max_pool2d(nn.relu(%0), pool_size=[3, 3], strides=[2, 2], padding=[1, 1, 1, 1]);
  add(nn.conv2d(%1, %output_1, channels=32, kernel_size=[1, 1]), %y)
}}"
        )
    };
    let folder = network(&model("?", "?"));
    folder.write("weights.relay", format!("def @main({WEIGHTS}) {{ (%output_0, %output_1) }}"));
    assert_eq!(folder.irc(&["run", "weights.relay", "--random-inputs=small", "-o", "w.npz"]).status, 0);
    let flags = ["--params", "w.npz", "--target", "llvm", "-O3"];
    let lowered = folder.irc(&[&["lower", "main.relay"], &flags[..]].concat()).out;
    assert!(lowered.contains("for image in") && lowered.contains("interpolated"), "{lowered}");
    for (x, y) in [(3, 3), (1, 1), (2, 1), (1, 2)] {
        write_images(&folder, &[("x", &[x, 32, 47, 50]), ("y", &[y, 32, 24, 25])]);
        let (expected, actual) = (&results(&folder, &flags[..2]).0[0], &results(&folder, &flags).0[0]);
        let largest = expected.iter().map(|element| element.value().abs()).fold(0.0, f64::max);
        assert!(largest > 0.0 && expected.len() == actual.len());
        assert!(expected.iter().zip(actual).all(|(a, b)| (a.value() - b.value()).abs() <= 1e-4 * largest), "{x}, {y}");
    }
}

/// Writes `in.safetensors`, with values between -1 and 1 that repeat only after a long while.
#[cfg(feature = "llvm")]
fn write_images(folder: &Folder, shapes: &[(&str, &[usize])]) {
    use safetensors::tensor::{Dtype, TensorView};
    let values = |shape: &[usize]| Vec::from_iter((0..shape.iter().product()).map(|at: usize| (at as f32 * 0.7).sin()));
    let all = Vec::from_iter(shapes.iter().map(|(_, shape)| values(shape)));
    let views = shapes.iter().zip(&all).map(|((name, shape), values)| {
        (*name, TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(values)).unwrap())
    });
    folder.write("in.safetensors", safetensors::serialize(views, None).unwrap());
}

/// The lengths leave every kind of rest after the whole tiles and blocks, and one leaves no whole one.
#[test]
#[cfg(feature = "llvm")]
fn an_attention_of_any_length_keeps_its_scores_in_blocks_of_rows() {
    let source = "s = TypeVar('s')\nb = TypeVar('b')\n@R.function\ndef main(x: R.Tensor((b, s, 64), 'float32'), w: R.Tensor((64, 64), 'float32')):
    q = R.permute_dims(R.reshape(R.matmul(x, w), (b, s, 2, 32)), [0, 2, 1, 3])
    k = R.permute_dims(R.reshape(x, (b, s, 2, 32)), [0, 2, 3, 1])
    mixed = R.matmul(R.nn.softmax(R.matmul(q, k) * R.const(0.1)), q)
    return R.reshape(R.permute_dims(mixed, [0, 2, 1, 3]), (b, s, 64))\n";
    let folder = Folder::with(&[("main.relax", source)]);
    let lowered = folder.irc(&["lower", "main.relax", "-O3", "--target", "llvm", "--print-after", "LowerTE"]);
    let lowered = lowered.out + &lowered.err;
    assert!(lowered.contains("(8, n1)") && !lowered.contains("n1, n1)"), "{lowered}");
    assert_eq!(
        folder.irc(&["build", "main.relax", "-O3", "--target", "llvm", "--emit", "exe", "-o", "m.ircx"]).status,
        0
    );
    for (batch, length) in [(1, 1), (2, 7), (1, 32), (3, 33), (1, 55), (2, 69)] {
        write_images(&folder, &[("x", &[batch, length, 64]), ("w", &[64, 64])]);
        assert_eq!(folder.irc(&["run", "main.relax", "--inputs", "in.safetensors", "-o", "out.npy"]).status, 0);
        let ran = folder.irc(&["run", "m.ircx", "--inputs", "in.safetensors", "--expect", "out.npy"]);
        assert_eq!(ran.status, 0, "{batch}, {length}: {}", ran.err);
    }
}

/// The back end leaves out the instructions that this CPU lacks, so each x86 schedule runs anywhere.
#[test]
#[cfg(all(feature = "llvm", target_arch = "x86_64"))]
fn the_tiles_of_every_vector_unit_give_the_same_values() {
    let folder = network(LAYERS);
    for target in ["llvm -mcpu=x86-64", "llvm -mcpu=haswell", "llvm -mcpu=skylake-avx512"] {
        ["-O1", "-O3"].iter().for_each(|level| _ = assert_agrees(&folder, &["--target", target, level]));
    }
}

#[test]
#[cfg(feature = "llvm")]
fn the_inner_loop_of_a_convolution_fills_the_vector_registers_and_spills_none() {
    let folder = network(
        "def @main(%x: Tensor[(1, 256, 14, 84), float32], %w) {
           nn.relu(nn.conv2d(%x, %w, channels=64, kernel_size=[3, 3], padding=[1, 1]))
         }",
    );
    for (target, multiply_add, register, sums) in [
        ("-mtriple=x86_64-linux-gnu -mcpu=haswell", "vfmadd", "%ymm", 12),
        ("-mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "vfmadd", "%zmm", 28),
        ("-mtriple=x86_64-linux-gnu -mcpu=znver4", "vfmadd", "%zmm", 28),
        ("-mtriple=aarch64-linux-gnu -mcpu=neoverse-n1", "fmla", ".4s", 24),
    ] {
        let ran = folder.irc(&["build", "main.relay", "-O3", "--emit", "asm", "--target", &format!("llvm {target}")]);
        let block = ran.out.split("\n.LBB").max_by_key(|block| block.matches(multiply_add).count()).unwrap();
        let lines: Vec<&str> =
            block.lines().take_while(|line| !line.starts_with("\tj") && !line.starts_with("\tb.")).collect();
        let products: Vec<_> = lines.iter().filter(|line| line.contains(multiply_add)).collect();
        assert!(!products.is_empty() && products.len() % sums == 0, "{target}\n{block}");
        assert!(products.iter().all(|line| line.contains(register)), "{target}\n{block}");
        assert!(!lines.iter().any(|line| line.contains("(%rsp") || line.contains("[sp")), "{target}\n{block}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn blocks_are_no_larger_than_the_device_allows() {
    if lacks_device() {
        return;
    }
    let folder = network("def @main(%x: Tensor[(4096), float32]) { (abs(%x), sum(maximum(sign(%x), 1f))) }");
    let ran = folder.shell("POCL_MAX_WORK_GROUP_SIZE=48 $IRC run main.relay --random-inputs --target opencl");
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert_has(&ran.out, "output_1: float32 4096.0");
}

#[test]
fn control_flow_with_open_sizes_needs_one_kernel_for_each_group() {
    let folder = network(CONTROL);
    targets().into_iter().for_each(|target| _ = assert_agrees(&folder, &["--target", target]));
    let ran = folder.irc(&["lower", "main.relay"]);
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert_eq!(ran.out.matches("def fused_tanh_concatenate").count(), 1);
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
    // SimplifyExpr makes this `rsqrt`, which rounds once and not twice.
    let (halves, quotient) = ("%h = cast(abs(%x), dtype=\"float16\");", "1f16 / sqrt(%h)");
    for target in targets().into_iter().chain(["interp"]) {
        let wrong = bisect(&format!("{halves} {quotient} - rsqrt(%h)"), &["--target", target]);
        assert_eq!(wrong.status, 1);
        assert_has(&wrong.out, "SimplifyExpr(reassociate_floats=False) changes a result: `output_0[");
        assert!(wrong.out.lines().any(|line| line.starts_with('-') && line.contains("divide(")), "{}", wrong.out);
    }
    let rounded = bisect(&format!("{halves} {quotient}"), &[]);
    assert_eq!(rounded.status, 0);
    assert_has(&rounded.out, "SimplifyExpr(reassociate_floats=False) changes only the rounding, and is marked inexact");
    let same = bisect("%x * 0.1f * 3f", &["-O0", "--require-pass", "FoldConstant"]);
    assert_eq!((same.status, &*same.out), (0, "-O0 and -O0 --require-pass FoldConstant give the same results.\n"));
    let fails = bisect("let %unused = 1 / 0; %x", &["--good", "2", "-O0"]);
    assert_eq!(fails.status, 1);
    assert_has(&fails.out, "Leaving out ToGraphNormalForm(keep_captured=True) makes the program fail.");
    assert_has(&fails.err, "error[division-by-zero]");
}

#[test]
fn two_dimensions_with_one_symbol_may_differ_when_a_kernel_runs() {
    // Each call gives the type `Tensor[(n, 8), float32]`. The first sum stretches an operand, and the second does not.
    let folder = network(
        "#[version = \"0.0.5\"]
def @rows(%x: Tensor[(n, 8), float32]) { nn.relu(%x) }
def @main(%a: Tensor[(1, 8), float32], %b: Tensor[(9, 8), float32], %w: Tensor[(8, 8), float32]) {
  let %one = @rows(%a);
  let %nine = @rows(%b);
  (concatenate((%one, %nine)), tanh(nn.dense(%one, %w) + %nine), tanh(nn.dense(%nine, %w) + @rows(-%b)))
}",
    );
    for target in targets() {
        assert_near_interpreter(&folder, &["--target", target], 1e-5);
    }
}
