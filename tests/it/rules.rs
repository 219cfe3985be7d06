//! The loops that the rules give a network's layers, on each back end.

use crate::cuda::{irc_with, simulator};
use crate::relay_results::{assert_near_interpreter, network, targets};
use crate::support::{Folder, Ran, assert_has};
use safetensors::{Dtype, tensor::TensorView};

pub const ATTENTION: &str =
    "def @main(%q: Tensor[(2, 40, 32), T], %k: Tensor[(2, 24, 32), T], %v: Tensor[(2, 24, 32), T],
    %mask: Tensor[(2, 1, 1, 24), T]) {
  %0 = reshape(transpose(reshape(%q, newshape=[2, 40, 2, 16]), axes=[0, 2, 1, 3]), newshape=[4, 40, 16]);
  %1 = reshape(transpose(reshape(%k, newshape=[2, 24, 2, 16]), axes=[0, 2, 1, 3]), newshape=[4, 24, 16]);
  %2 = reshape(transpose(reshape(%v, newshape=[2, 24, 2, 16]), axes=[0, 2, 3, 1]), newshape=[4, 16, 24]);
  %3 = nn.softmax(reshape(nn.batch_matmul(%0, %1, transpose_b=True), newshape=[2, 2, 40, 24]) + %mask, axis=3);
  %4 = reshape(nn.batch_matmul(reshape(%3, newshape=[4, 40, 24]), %2, transpose_b=True), newshape=[2, 2, 40, 16]);
  reshape(transpose(%4, axes=[0, 2, 1, 3]), newshape=[2, 40, 32])
}";

const NORM: &str = "def @main(%x: Tensor[(3, 7, 200), T], %y: Tensor[(200), T]) {
  %0 = %x + %y;
  %1 = %0 - mean(%0, axis=[-1], keepdims=True);
  %1 / sqrt(mean(%1 * %1, axis=[-1], keepdims=True)) * %y
}";

/// Sizes that no tile divides. A `%w` is bound as a constant.
const LAYERS: &[&str] = &[
    ATTENTION,
    NORM,
    "def @main(%x: Tensor[(2, 19, 72), T], %w: Tensor[(50, 72), T], %b: Tensor[(50), T]) {
      transpose(reshape(nn.dense(reshape(%x, newshape=[38, 72]), %w), newshape=[2, 19, 50]) + %b, axes=[1, 0, 2]) }",
    "def @main(%x: Tensor[(9, 8300), T], %w: Tensor[(8300, 9), T]) { nn.matmul(%x, %w) }",
    "def @main(%x: Tensor[(2, 3, 11, 9), T], %w: Tensor[(24, 3, 3, 3), T]) { nn.relu(nn.conv2d(%x, %w, padding=[1, 1], strides=[2, 1])) }",
    "def @main(%x: Tensor[(1, 16, 6, 6), T], %w: Tensor[(32, 8, 3, 3), T]) { nn.conv2d(%x, %w, groups=2, padding=[1, 1]) }",
    "def @main(%x: Tensor[(1, 8, 5, 6), T], %w: Tensor[(8, 9, 4, 4), T]) { nn.conv2d_transpose(%x, %w, strides=[2, 2], padding=[3, 1]) }",
    "def @main(%x: Tensor[(2, 3, 9, 41), T]) { nn.max_pool2d(%x, pool_size=[3, 3], strides=[2, 2], padding=[1, 1], ceil_mode=True) }",
    "def @main(%x: Tensor[(2, 3, 12, 9), T]) { nn.avg_pool2d(%x, pool_size=[3, 2], strides=[2, 1], padding=[2, 1], ceil_mode=True) }",
    "def @main(%x: Tensor[(1, 2, 5, 7, 16), T]) { negative(layout_transform(%x, src_layout=\"NCHW16c\", dst_layout=\"NCHW\")) }",
    "def @main(%x: Tensor[(2, 45, 37), T], %y: Tensor[(2, 37, 20), T]) { concatenate((transpose(%x, axes=[0, 2, 1]), %y), axis=2) }",
];

/// The layer in a folder, and the flags that bind its weight.
fn prepared(layer: &str, dtype: &str) -> (Folder, &'static [&'static str]) {
    let source = layer.replace(", T]", &format!(", {dtype}]"));
    let folder = network(&source);
    let Some((_, rest)) = source.split_once("%w: ") else { return (folder, &[]) };
    let (sizes, _) = rest.trim_start_matches("Tensor[(").split_once(')').unwrap();
    let shape: Vec<usize> = sizes.split(", ").map(|size| size.parse().unwrap()).collect();
    let values = (0..shape.iter().product()).map(|at: usize| (at * 37 % 101) as f32 / 50.0 - 1.0);
    let (kind, bytes): (_, Vec<u8>) = match dtype {
        "float32" => (Dtype::F32, values.flat_map(f32::to_le_bytes).collect()),
        _ => (Dtype::F16, values.flat_map(|value| half::f16::from_f32(value).to_le_bytes()).collect()),
    };
    let weight = TensorView::new(kind, shape, &bytes).unwrap();
    folder.write("w.safetensors", safetensors::serialize([("w", weight)], None).unwrap());
    (folder, &["--params", "w.safetensors"])
}

#[track_caller]
pub fn good(ran: Ran) -> Ran {
    assert_eq!(ran.status, 0, "{}", ran.err);
    ran
}

#[test]
fn each_layer_keeps_its_values_on_each_back_end() {
    for (layer, dtype) in LAYERS.iter().flat_map(|layer| ["float32", "float16"].map(|dtype| (layer, dtype))) {
        let (folder, weights) = prepared(layer, dtype);
        let run = [&["run", "main.relay", "--random-inputs=small"], weights].concat();
        good(folder.irc(&[&run[..], &["-o", "expected.npz"]].concat()));
        let on = |target| [&run[..], &["--target", target, "-O3", "--expect", "expected.npz"]].concat();
        targets().into_iter().for_each(|target| _ = good(folder.irc(&on(target))));
        if let Some(simulator) = simulator() {
            good(irc_with(&folder, &[("LD_LIBRARY_PATH", simulator.to_str().unwrap())], &on("cuda")));
        }
    }
}

#[test]
fn each_layer_for_a_gpu_passes_the_sanitizer_with_the_barriers_that_it_is_given() {
    for (layer, dtype) in LAYERS.iter().flat_map(|layer| ["float32", "float16"].map(|dtype| (layer, dtype))) {
        let (folder, weights) = prepared(&layer.replace("8300", "200"), dtype);
        let lower = ["lower", "main.relay", "-O3", "--target", "cuda -arch=sm_80", "-o", "kernels.tir"];
        good(folder.irc(&[&lower, weights].concat()));
        let text = folder.read("kernels.tir");
        let hosts = text.lines().filter_map(|line| line.trim().strip_prefix("def ")?.split_once("(args"));
        let ran = hosts.map(|(name, _)| {
            let run = ["run", "kernels.tir", "--entry", name, "--random-inputs=small", "--sanitize", "--as-written"];
            good(folder.irc(&run))
        });
        assert!(ran.count() > 0, "{text}");
    }
}

#[test]
fn an_attention_and_a_norm_that_is_written_out_are_one_kernel_each() {
    for layer in [ATTENTION, NORM] {
        let (folder, _) = prepared(&layer.replace("40", "64"), "float16");
        let source =
            good(folder.irc(&["build", "main.relay", "-O3", "--target", "cuda -arch=sm_80", "--emit", "cuda"])).out;
        assert_eq!(
            (source.matches("__global__").count(), source.contains("mma.sync")),
            (1, layer == ATTENTION),
            "{source}"
        );
    }
}

#[test]
fn a_pipelined_product_has_one_barrier_in_each_step() {
    let folder =
        network("def @main(%x: Tensor[(2048, 512), float32], %y: Tensor[(2048, 512), float32]) { nn.dense(%x, %y) }");
    let source = good(folder.irc(&["build", "main.relay", "--target", "cuda -arch=sm_90", "--emit", "cuda"])).out;
    assert_has(&source, "cp.async");
    assert_eq!(source.matches("__syncthreads").count(), 1, "{source}");
}

#[test]
fn a_row_with_no_elements_still_has_its_total() {
    let folder = network(
        "def @main(%x: Tensor[(4, 70), float32]) { %0 = strided_slice(%x, begin=[0, 5], end=[4, 5]); max(%0, axis=[1]) }",
    );
    targets().into_iter().for_each(|target| _ = assert_near_interpreter(&folder, &["--target", target], 0.0));
}

/// What the simulated driver is asked after the last allocation of four runs.
fn last_calls(source: &str) -> Option<Vec<String>> {
    let folder = Folder::with(&[("main.relay", source), ("trace", "")]);
    let variables = [("LD_LIBRARY_PATH", simulator()?.to_str()?), ("CUDA_SIM_TRACE", "trace")];
    good(irc_with(&folder, &variables, &["run", "main.relay", "--target=cuda", "--random-inputs=small", "--repeat=4"]));
    let calls = folder.read("trace").lines().rev().skip(1).take(2).map(str::to_owned).collect();
    Some(calls)
}

#[test]
fn a_network_is_replayed_as_one_graph_unless_the_host_reads_from_it() {
    let layers = "%0 = nn.softmax(nn.dense(%x, %x)); %1 = nn.softmax(nn.dense(%0, %0));";
    let program = |result: &str| format!("def @main(%x: Tensor[(16, 16), float32]) {{ {layers} {result} }}");
    let Some(calls) = last_calls(&program("%1")) else { return };
    assert_eq!(calls, ["graph 4", "graph 4"]);
    let calls = last_calls(&program("if (sum(%1) > 0f) { exp(%1) } else { %0 }")).unwrap();
    assert!(calls[0].starts_with("launch") && calls[1].starts_with("copy_out"), "{calls:?}");
}

#[test]
fn each_row_of_a_weight_for_a_gpu_starts_a_sector() {
    let (folder, weights) = prepared(LAYERS[4], "float32");
    let lower = [&["lower", "main.relay", "-O3", "--target", "cuda", "--print-after", "LowerTE"], weights].concat();
    // The window of 3 × 3 × 4 floats is four and a half sectors.
    assert_has(&good(folder.irc(&lower)).err, "T.Buffer((24, 4, 3, 4), \"float32\")");
}
