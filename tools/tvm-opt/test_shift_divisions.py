"""The usual test of a TVM pass. It passes, although the pass is wrong."""

import tvm
from my_passes import ShiftDivisions
from tvm.script import tirx as T


@T.prim_func(private=True, s_tir=True)
def before(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
    for i in range(16):
        B[i] = T.truncdiv(A[i], 4)


@T.prim_func(private=True, s_tir=True)
def expected(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
    for i in range(16):
        B[i] = A[i] >> 2


def test_a_division_becomes_a_shift():
    after = ShiftDivisions()(tvm.IRModule({"main": before}))
    tvm.ir.assert_structural_equal(after["main"], expected)
