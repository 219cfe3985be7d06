"""Times each family of operators alone in irc, ONNX Runtime and OpenVINO. docs/performance.md has the method."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import networks
import numpy as np
import onnx

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """One call. Its tensors are %a, %b and so on, of which `weights` are constants."""

    family: str
    relay: str
    op: str
    shapes: Sequence[Shape]
    weights: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    # What ONNX takes as further inputs, where Relay has attributes.
    extras: Sequence[Any] = ()
    # The tensors that are not random floats, by their letters.
    given: dict[str, Any] = field(default_factory=dict)


def conv(family: str, data: Shape, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Case:
    strides, pads = [stride] * 2, [size // 2] * 4
    relay = f"nn.conv2d(%a, %b, strides={strides}, padding={pads}, groups={groups})"
    weight = (outputs, data[1] // groups, size, size)
    return Case(family, relay, "Conv", [data, weight], "b", {"strides": strides, "pads": pads, "group": groups})


def cases() -> Iterator[Case]:
    for m, n, k in [(1, 1000, 2048), (5, 333, 777), (37, 250, 129), (197, 768, 768), (1000, 1000, 1000)]:
        yield Case("dense", "nn.dense(%a, %b)", "Gemm", [(m, k), (n, k)], "b", {"transB": 1})
    for b, m, n, k in [(1, 300, 300, 300), (12, 197, 197, 64), (64, 33, 17, 50)]:
        yield Case("matmul", "nn.batch_matmul(%a, %b, transpose_b=False)", "MatMul", [(b, m, k), (b, k, n)])
    yield conv("conv", (1, 3, 227, 227), 48, 5, 2)
    yield conv("conv", (1, 40, 37, 37), 72, 3)
    yield conv("conv", (1, 24, 75, 75), 144, 1)
    yield conv("conv", (1, 30, 45, 45), 50, 3)
    yield conv("conv", (8, 128, 20, 20), 128, 3)
    yield conv("grouped conv", (1, 144, 75, 75), 144, 3, 1, 144)
    yield conv("grouped conv", (1, 672, 19, 19), 672, 5, 2, 672)
    yield conv("grouped conv", (1, 256, 28, 28), 256, 3, 1, 32)
    for data, outputs in [((1, 64, 32, 32), 32), ((1, 256, 9, 9), 128)]:
        relay = "nn.conv2d_transpose(%a, %b, strides=[2, 2], padding=[1, 1])"
        window = {"strides": [2, 2], "pads": [1] * 4}
        yield Case("transposed conv", relay, "ConvTranspose", [data, (data[1], outputs, 4, 4)], "b", window)
    for image in [(1, 48, 111, 111), (4, 256, 13, 13)]:
        window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
        sizes = "pool_size=[3, 3], strides=[2, 2], padding=[1, 1]"
        yield Case("pool", f"nn.max_pool2d(%a, {sizes})", "MaxPool", [image], "", window)
        yield Case("pool", f"nn.avg_pool2d(%a, {sizes})", "AveragePool", [image], "", window)
        yield Case("pool", "nn.global_avg_pool2d(%a)", "GlobalAveragePool", [image])
        for method, mode in [("nearest_neighbor", {"mode": "nearest"}), ("linear", {"mode": "linear"})]:
            size = [2 * image[2], 2 * image[3]]
            extras = [None, None, np.array([*image[:2], *size])]
            relay = f'image.resize2d(%a, size={size}, method="{method}", rounding_method="round_prefer_floor")'
            yield Case("resize", relay, "Resize", [image], "", mode, extras)
    for rows in [(1, 50257), (2364, 197), (5000, 10), (1024, 4096)]:
        yield Case("softmax", "nn.softmax(%a)", "Softmax", [rows])
        yield Case("norm", "nn.layer_norm(%a, %b, %c)", "LayerNormalization", [rows, rows[1:], rows[1:]], "bc")
        for name, op in [("sum", "ReduceSum"), ("max", "ReduceMax")]:
            for axis in (0, 1) if rows[0] > 1 else (1,):
                yield Case("reduce", f"{name}(%a, axis=[{axis}], keepdims=True)", op, [rows], extras=[np.array([axis])])
        yield Case(
            "reduce", 'cast(argmax(%a, axis=[1], keepdims=True), dtype="int64")', "ArgMax", [rows], "", {"axis": 1}
        )
    yield Case("softmax", "nn.softmax(%a, axis=1)", "Softmax", [(1, 21, 129, 129)], "", {"axis": 1})
    channels = [(2, 64, 57, 57), (64,), (64,)]
    yield Case("norm", "nn.instance_norm(%a, %b, %c)", "InstanceNormalization", channels, "bc")
    for shape in [(33, 1001), (1500, 2001)]:
        yield Case("elementwise", "add(%a, %b)", "Add", [shape, shape[1:]])
        yield Case("elementwise", "multiply(%a, %b)", "Mul", [shape, shape])
        for name, op in [("sigmoid", "Sigmoid"), ("tanh", "Tanh"), ("erf", "Erf"), ("nn.relu", "Relu")]:
            yield Case("elementwise", f"{name}(%a)", op, [shape])
        yield Case("movement", "transpose(%a)", "Transpose", [shape])
        yield Case("movement", "concatenate((%a, %b), axis=1)", "Concat", [shape, shape], "", {"axis": 1})
        relay, widths = "nn.pad(%a, 0{f}, pad_width=[[1, 2], [3, 4]])", np.array([1, 3, 2, 4])
        yield Case("movement", relay, "Pad", [shape], extras=[widths])
    for order in [[0, 2, 1, 3], [0, 2, 3, 1]]:
        yield Case("movement", f"transpose(%a, axes={order})", "Transpose", [(4, 197, 12, 64)], "", {"perm": order})


def other_images() -> Iterator[Case]:
    for rank, image in [(1, (8, 64, 4096)), (3, (1, 32, 30, 45, 45))]:
        window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank}
        for name, op in [("max", "MaxPool"), ("avg", "AveragePool")]:
            relay = f"nn.{name}_pool{rank}d(%a, pool_size=3, strides=2, padding=1)"
            yield Case("1-d and 3-d", relay, op, [image], "", window)
        yield Case("1-d and 3-d", f"nn.adaptive_avg_pool{rank}d(%a, output_size=1)", "GlobalAveragePool", [image])
        size = [2 * side for side in image[2:]]
        extras = [None, None, np.array([*image[:2], *size])]
        yield Case(
            "1-d and 3-d", f"image.resize{rank}d(%a, size={size})", "Resize", [image], "", {"mode": "linear"}, extras
        )
    for rank, data in [(1, (1, 128, 2000)), (3, (1, 32, 12, 16, 16))]:
        relay, window = (
            f"nn.conv{rank}d_transpose(%a, %b, strides=2, padding=1)",
            {"strides": [2] * rank, "pads": [1] * 2 * rank},
        )
        yield Case("1-d and 3-d", relay, "ConvTranspose", [data, (data[1], 32, *[4] * rank)], "b", window)


def positional() -> Iterator[Case]:
    random, large, square = np.random.default_rng(1), (1500, 2001), (1, 64, 200, 200)
    for name, op in [("asin", "Asin"), ("sinh", "Sinh"), ("asinh", "Asinh"), ("isnan", "IsNaN"), ("isinf", "IsInf")]:
        yield Case("functions", f"{name}(%a)", op, [large])
    for shape, count in [((64, 50257), 50), ((1000, 1000), 5), ((1000, 1000), 1000), ((1, 300000), 300000)]:
        relay = f'topk(%a, k={count}, ret_type="values")'
        yield Case("order", relay, "TopK", [shape], extras=[np.array([count])])
    for axis in (0, 1):
        yield Case("scan", f"cumsum(%a, axis={axis})", "CumSum", [large], extras=[np.array(axis)])
        relay, merge = f'scatter_elements(%a, %b, %c, axis={axis}, reduction="add")', {"axis": axis, "reduction": "add"}
        yield Case(
            "scatter", relay, "ScatterElements", [large] * 3, "", merge, given={"b": random.integers(0, 1500, large)}
        )
    rows = {"b": random.permutation(1500)[:700, None]}
    yield Case("scatter", "scatter_nd(%a, transpose(%b), %c)", "ScatterND", [large, (700, 1), (700, 2001)], given=rows)
    yield Case("sets", "transpose(argwhere(%a))", "NonZero", [large], given={"a": random.random(large) < 0.3})
    numbers = {"a": random.permutation(300000)}
    yield Case("sets", "unique(%a).0", "Unique", [(300000,)], given=numbers)
    equations: dict[str, list[Shape]] = {
        "bhqd,bhkd->bhqk": [(4, 12, 197, 64)] * 2,
        "bij,jk->bki": [(8, 200, 300), (300, 400)],
    }
    for equation, shapes in equations.items():
        yield Case("einsum", f'einsum((%a, %b), equation="{equation}")', "Einsum", shapes, "", {"equation": equation})
    yield Case("indexing", "trilu(%a, 0)", "Trilu", [large])
    yield Case(
        "indexing", "adv_index((%a, %b))", "Gather", [large, (1000,)], given={"b": random.integers(0, 1500, 1000)}
    )
    lengths, axes = {"b": random.integers(1, 200, 64)}, {"batch_axis": 0, "time_axis": 1}
    yield Case(
        "indexing", "reverse_sequence(%a, %b)", "ReverseSequence", [(64, 200, 256), (64,)], "", axes, given=lengths
    )
    relay, widths = 'nn.mirror_pad(%a, mode="REFLECT", pad_width=[[1, 2], [3, 4]])', np.array([1, 3, 2, 4])
    yield Case("indexing", relay, "Pad", [large], "", {"mode": "reflect"}, [widths])
    for name, op in [("depth_to_space", "DepthToSpace"), ("space_to_depth", "SpaceToDepth")]:
        yield Case("indexing", f"nn.{name}(%a, block_size=2)", op, [square], "", {"blocksize": 2})
    for name, op, data, sizes in [
        ("reshape", "Reshape", large, [-1, 500]),
        ("broadcast_to", "Expand", large[1:], large),
        ("tile", "Tile", (500, 667), [3, 3]),
    ]:
        yield Case("dynamic", f"dyn.{name}(%a, %b)", op, [data, (2,)], given={"b": np.array(sizes)})
    relay, bounds = (
        "dyn.strided_slice(%a, %b, %c, const([1, 1], int64))",
        {"b": np.array([3, 5]), "c": np.array([-2, -7])},
    )
    yield Case("dynamic", relay, "Slice", [large, (2,), (2,)], given=bounds)


def quantized() -> Iterator[Case]:
    random, large, grid = np.random.default_rng(2), (1500, 2001), [np.array(1 / 64, "float32"), np.array(4, "uint8")]
    # No number is near a tie, which the peers break differently.
    yield Case(
        "quantized",
        'qnn.quantize(%a, 0.015625f, 4, out_dtype="uint8")',
        "QuantizeLinear",
        [large],
        extras=grid,
        given={"a": (random.integers(-640, 640, large) / 640 + 1e-4).astype("float32")},
    )
    given = {"a": random.integers(0, 256, large, "uint8")}
    yield Case("quantized", "qnn.dequantize(%a, 0.015625f, 4)", "DequantizeLinear", [large], extras=grid, given=given)
    products: list[tuple[str, str, list[Shape], dict[str, Any]]] = [
        ("qnn.batch_matmul(%a, %b, 4, 0, 1f, 1f)", "MatMulInteger", [(1, 197, 768), (1, 768, 768)], {}),
        (
            "qnn.conv2d(%a, %b, 4, 0, 1f, 1f, padding=1)",
            "ConvInteger",
            [(1, 64, 56, 56), (64, 64, 3, 3)],
            {"pads": [1] * 4},
        ),
    ]
    for relay, op, shapes, window in products:
        given = {name: random.integers(0, 128, shape, "uint8") for name, shape in zip("ab", shapes)}
        yield Case("quantized", relay, op, shapes, "b", window, grid[1:], given)


def write(case: Case, dtype: str, folder: Path) -> networks.Model:
    random, model = np.random.default_rng(0), networks.Model(folder, "case")
    tensors = {name: random.uniform(-1, 1, shape).astype(dtype) for name, shape in zip("abc", case.shapes)}
    tensors |= case.given
    weights = {name: array for name, array in tensors.items() if name in case.weights}
    inputs: dict[str, Any] = {name: array for name, array in tensors.items() if name not in weights}
    params = ", ".join(f"%{name}: Tensor[({', '.join(map(str, a.shape))}), {a.dtype}]" for name, a in tensors.items())
    body = case.relay.replace("{f}", "f" if dtype == "float32" else "f16")
    model.file(".relay").write_text(f"def @main({params}) {{ {body} }}\n")
    np.savez(model.file("_inputs.npz"), **inputs)
    if weights:
        np.savez(model.file(".npz"), allow_pickle=False, **weights)

    extras = {f"extra{number}": array for number, array in enumerate(case.extras) if array is not None}
    names = [*tensors, *("" if array is None else f"extra{number}" for number, array in enumerate(case.extras))]
    kind = onnx.helper.np_dtype_to_tensor_dtype
    outputs = ["result", "positions"] if case.op == "TopK" else ["result"]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(case.op, names, outputs, **case.attributes)],
        case.family,
        [onnx.helper.make_tensor_value_info(name, kind(array.dtype), array.shape) for name, array in inputs.items()],
        [onnx.helper.make_empty_tensor_value_info("result")],
        [onnx.numpy_helper.from_array(array, name) for name, array in (weights | extras).items()],
    )
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), model.file(".onnx"))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="FAMILY", help="the families to time")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16"])
    parser.add_argument("--saved", action="store_true", help="run a saved executable, and not the source")
    parser.add_argument("--irc", default="target/release/irc", type=os.path.abspath)
    parser.add_argument("--threads", default=len(os.sched_getaffinity(0)), type=int)
    parser.add_argument("--rounds", default=3, type=int, help="how often the three take turns")
    parser.add_argument("--runs", default=30, type=int, help="how many runs a turn has")
    args = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    print(f"{'irc, ms':>9}{'ORT':>9}{'OpenVINO':>9}{'ratio':>7}")
    # ONNX Runtime lacks several of the later ones for `float16`.
    later = [*other_images(), *positional(), *quantized()] if args.dtype == "float32" else []
    for case in [*cases(), *later]:
        if args.only and case.family not in args.only:
            continue
        with tempfile.TemporaryDirectory() as folder:
            model = write(case, args.dtype, Path(folder))
            _, ours, ort, vino = networks.measure(args.irc, model, args.threads, args.runs, args.rounds, args.saved)
        ratios.setdefault(case.family, []).append(ours / min(ort, vino))
        shapes = " ".join("x".join(map(str, shape)) for shape in case.shapes[:2])
        print(
            f"{ours:9.3f}{ort:9.3f}{vino:9.3f}{ratios[case.family][-1]:7.2f}  {shapes}  {case.relay[:60]}", flush=True
        )
    print(f"\n{'family':16}{'cases':>6}{'mean':>7}{'worst':>7}")
    for family, own in ratios.items():
        print(f"{family:16}{len(own):6}{statistics.geometric_mean(own):7.2f}{max(own):7.2f}")


if __name__ == "__main__":
    main()
