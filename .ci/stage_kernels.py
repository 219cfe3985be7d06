"""Thirty kernels for the installed TVM to compile. Each leaves its result in a buffer whose name starts with `out`."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import te, tirx, topi

Tensor = Any
Shape = tuple[Any, ...]
N, WIDE = tirx.Var("n", "int32"), tirx.Var("rows", "int64")


def kernel(formula: Callable[..., Tensor], *shapes: Shape, dtype: str = "float32") -> Any:
    if any(size is WIDE for shape in shapes for size in shape):
        # TVM's schedules want all of a buffer's sizes to have one type.
        shapes = tuple(tuple(size if size is WIDE else tirx.const(size, "int64") for size in own) for own in shapes)
    inputs = [te.placeholder(shape, dtype, name) for shape, name in zip(shapes, "abc", strict=False)]
    result = formula(*inputs)
    out = result if result.op.name == "out" else te.compute(result.shape, lambda *index: result(*index), name="out")
    return te.create_prim_func([*inputs, out])


def product(a: Tensor, b: Tensor, dtype: str) -> Tensor:
    k = te.reduce_axis((0, a.shape[1]), "k")
    shape = (a.shape[0], b.shape[0])
    return te.compute(shape, lambda i, j: te.sum(a[i, k].astype(dtype) * b[j, k].astype(dtype), k), name="product")


def variance(a: Tensor) -> Tensor:
    centered = a - topi.sum(a, 1, keepdims=True) / 24.0
    return topi.sum(centered * centered, 1)


def stencil(a: Tensor) -> Tensor:
    padded = topi.nn.pad(a, [1])
    return te.compute(a.shape, lambda i: padded[i] - 2 * padded[i + 1] + padded[i + 2], name="stencil")


PREFIX_SUMS = """
@T.prim_func(s_tir=True)
def main(a: T.Buffer(("n", 12), "float32"), out: T.Buffer(("n", 12), "float32"), scale: T.float32, unused: T.int32):
    for row in {rows}:
        total: T.float32 = 0.0
        for i in range(12):
            total = total + a[row, i] * scale
            out[row, i] = total
"""
COLLATZ = """
@T.prim_func(s_tir=True)
def main(out: T.Buffer((40,), "int32")):
    for row in {rows}:
        x: T.int32 = row + 1
        steps: T.int32 = 0
        while x > 1:
            x = T.if_then_else(x % 2 == 0, x >> 1, x * 3 + 1)
            steps = steps + 1
        out[row] = steps
"""


def written(source: str, count: str, is_gpu: bool) -> Any:
    rows = f'T.thread_binding({count}, thread="blockIdx.x")' if is_gpu else f"T.parallel({count})"
    return tvm.script.from_source(source.format(rows=rows)).with_attr("tirx.is_scheduled", True)


def kernels(is_gpu: bool) -> dict[str, Any]:
    image, pair = (1, 3, 8, 8), [2, 2]
    return {
        "saxpy": kernel(lambda a, b: a * 2.5 + b, (N,), (N,)),
        "outer": kernel(lambda a, b: a * b, (N, 1), (1, 20)),
        "sigmoid": kernel(topi.sigmoid, (WIDE, 16)),
        "tanh_half": kernel(topi.tanh, (5, 36), dtype="float16"),
        "softplus": kernel(lambda a: topi.log(topi.exp(a) + 1.0), (70,), dtype="float64"),
        "clip_bytes": kernel(lambda a: topi.clip(a, -3, 5), (N, 8), dtype="int8"),
        "bits": kernel(lambda a, b: topi.bitwise_xor(topi.left_shift(a, 2), b), (N,), (N,), dtype="int32"),
        "floor_mod": kernel(lambda a: topi.floor_mod(a, 3) + topi.floor_divide(a, 2), (50,), dtype="int64"),
        "where": kernel(lambda a, b: topi.where(topi.greater(a, b), a, b * 3.0), (N, 6), (N, 6)),
        "stencil": kernel(stencil, (N,)),
        "flip": kernel(lambda a: topi.flip(a, 0), (N, 5)),
        "tile": kernel(lambda a: topi.tile(a, (2, 3)), (3, 7)),
        "transpose": kernel(lambda a: te.compute((40, 24), lambda i, j: a[j, i], name="out"), (24, 40)),
        "upsample": kernel(lambda a: topi.nn.upsampling(a, 2, 2), image),
        "space_to_depth": kernel(lambda a: topi.nn.space_to_depth(a, 2), image),
        "row_max": kernel(lambda a: topi.max(a, 1), (WIDE, 50)),
        "total": kernel(lambda a: topi.sum(a, keepdims=True), (300,)),
        "open_sum": kernel(lambda a: topi.sum(a, 1), (4, WIDE)),
        "argmin": kernel(lambda a: topi.argmin(a, 1), (6, 33)),
        "variance": kernel(variance, (WIDE, 24)),
        "softmax": kernel(topi.nn.softmax, (WIDE, 40)),
        "average_pool": kernel(lambda a: topi.nn.pool2d(a, [3, 3], pair, [1, 1], [1] * 4, "avg"), image),
        "depthwise": kernel(lambda a, b: topi.nn.depthwise_conv2d_nchw(a, b, 1, 1, 1), image, (3, 1, 3, 3)),
        "gemv": kernel(lambda a, b: product(a, b, "float32"), (1, 128), (32, 128)),
        "matmul": kernel(lambda a, b: product(a, b, "float32"), (WIDE, 16), (24, 16)),
        "batch_matmul": kernel(topi.nn.batch_matmul, (2, 9, 16), (2, 12, 16)),
        "matmul_half": kernel(lambda a, b: product(a, b, "float16"), (128, 128), (128, 128), dtype="float16"),
        "matmul_bytes": kernel(lambda a, b: product(a, b, "int32"), (16, 32), (16, 32), dtype="int8"),
        "prefix_sums": written(PREFIX_SUMS, "n", is_gpu),
        "collatz": written(COLLATZ, "40", is_gpu),
    }
