# RUN: print --entry kernel
# RUN: print --entry kernel --define dtype=int8 -D shape=(2,8)
# RUN: run --entry vectors
# RUN: run --entry rows
import math
from functools import reduce

from tvm import DataType, tir
from tvm.script import tir as T

SIZES = {"small": 2}
SIZES["large"] = SIZES["small"] ** 3
order = []
for axis in reversed(range(2)):
    order.append(axis)


def swizzle(*indices, by=1):
    first, *rest = indices
    return (first, *[(index + by) % SIZES["large"] for index in rest])


def scratch(dtype):
    return T.alloc_buffer((1,), dtype, scope="local"), T.alloc_buffer((1,), dtype, scope="local")


def make(shape, dtype="float16", bias=None):
    count = reduce(lambda a, b: a * b, shape)
    lanes = 1
    while lanes * DataType(dtype).bits < 64:
        lanes *= 2
    finish = (lambda x: x) if bias is None else (lambda x: x + bias)

    @T.prim_func
    def kernel(A: T.Buffer(shape, dtype), B: T.Buffer([shape[axis] for axis in order], dtype)):
        T.func_attr({"global_symbol": f"copy_{dtype}x{lanes}", "tiles": math.ceil(count / 5)})
        low, high = scratch(dtype)
        for i, j in T.grid(*shape):
            low[0] = tir.const(len(shape), dtype)
            high[0] = finish(A[swizzle(i, j, by=3)])
            B[j, i] = tir.max(low[0], high[0])

    return kernel


make((4, 8), bias=T.float16(1)) if False else make((4, 8))


@T.prim_func
def vectors(A: T.Buffer((8,), "int32")):
    for i in range(4):
        A[i] = i + 1
    A.vstore([4], A.vload([0], "int32x4") * 10)


@T.prim_func
def rows(A: T.Buffer((4, 2), "int32")):
    for i, j in T.grid(2, 2):
        A[i, j] = 2 * i + j + 1
    A.vstore([2, 0], A.vload([0, 0], dtype="int32x4") * 10)
