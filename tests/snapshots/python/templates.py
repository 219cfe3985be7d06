# RUN: check
"""An error holds for every value, or names those for which it does."""

import pytest
import tvm.testing
from tvm import tir
from tvm.script import tir as T


def right(n, dtype, index_type, scale, is_padded, activate):
    """No guess at a size, a type or a number may show."""
    tiles = (n + 31) // 32
    zero = tir.const(0, dtype)

    @T.prim_func
    def kernel(A: T.Buffer((n,), dtype), at: T.Buffer((n,), index_type), B: T.Buffer((tiles * 32,), dtype)):
        for b in T.thread_binding(tiles, thread="blockIdx.x"):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                wide: T.int64 = at[0]
                bits = T.reinterpret("uint16", A[0]) >> at[0]
                if b * 32 + t < n:
                    B[b * 32 + t] = A[at[b * 32 + t]] / scale + T.Cast(dtype, bits + wide)
                elif is_padded:
                    B[b * 32 + t] = zero


def wrong_for_all(n, dtype):
    @T.prim_func
    def kernel(A: T.Buffer((n, 2 * n), dtype)):
        for i, j in T.grid(n, n):
            A[i + 1, j] = 0  # error[out-of-bounds]
            A[i, 2 * j + 2] = 0  # error[out-of-bounds]
            A[i] = 0  # error[type-mismatch]: 2 dimensions
            A[i, j] = T.exp(A[i, k])  # error[undefined-name]


def races(dtype):
    @T.prim_func
    def kernel(A: T.Buffer((64,), dtype)):
        for t in T.thread_binding(64, thread="threadIdx.x"):
            A[t] = A[63 - t]  # error[data-race]


def wrong_in_one_call(n, tile=4):
    @T.prim_func
    def kernel(A: T.Buffer((n,))):
        for i in range(tile):
            A[i] = 0.0  # error[out-of-bounds]: with n = 2 and tile = 4


wrong_in_one_call(8)
wrong_in_one_call(2)
with pytest.raises(ValueError):
    wrong_in_one_call(1, tile=100)


def wrong_by_default(dtype="int32"):
    @T.prim_func
    def kernel(A: T.Buffer((4,), dtype)):
        A[0] = A[1] / A[2]  # error[type-mismatch]: with dtype = "int32"


@pytest.mark.parametrize("shape, rank", [((4,), 1), ((4, 4), 2)])
def test_wrong_in_one_case(shape, rank):
    @T.prim_func
    def kernel(A: T.Buffer(shape)):
        A[0] = rank  # error[type-mismatch]: with rank = 2


width = tvm.testing.parameter(8, 3)


def test_wrong_with_one_fixture(width):
    @T.prim_func
    def kernel(A: T.Buffer((width,))):
        A[3] = 0.0  # error[out-of-bounds]: with width = 3


def wrong_in_one_branch(is_flat):
    @T.prim_func
    def kernel(A: T.Buffer((4, 4))):
        if is_flat:
            A[0] = 0.0  # error[type-mismatch]
        else:
            A[0, 0] = 0.0


def ruled_out(n):
    assert n == 8

    @T.prim_func
    def kernel(A: T.Buffer((n,))):
        A[7] = 0.0


ruled_out(4)


class TestStore(tvm.testing.CompareBeforeAfter):
    def before(A: T.Buffer((4,))):
        A[4] = 0.0  # error[out-of-bounds]

    def expected(self):
        return self.before


class TestInherited(TestStore):
    class before:
        def main(A: T.Buffer((4,))):
            A[0] = typo  # error[undefined-name]


class NotATest:
    def before(value):
        return typo


SOURCE = """
@T.prim_func
def shift(A: T.Buffer((size,))):
    A[size] = 0.0  # error[out-of-bounds]
"""
NEVER_PARSED = """
@T.prim_func
def fragment(:
"""
tvm.script.from_source(SOURCE, {"T": T, "size": 4})
tvm.script.from_source(SOURCE.replace("size", "2"))  # note[unsupported]: this string is not read
