# RUN: check
import math

import tilelang.language as L
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

from . import elsewhere
from .elsewhere import IMPORTED

COMPUTED = math.prod([2, 2])
BRANCHED = 4
if IMPORTED > 1:
    BRANCHED = 8
GROWN = [4]
elsewhere.change(GROWN)
SHARED = 4
UPDATED = 4
UPDATED *= 2
LATE = 4
FORMATTED = "float%d" % 16


def change():
    global SHARED
    SHARED = 8


def make(n):
    @T.prim_func
    def parameter(A: T.Buffer((4,))):
        A[9] = missing  # error[undefined-name]
        A[n] = 0.0

    @T.prim_func
    def late(A: T.Buffer((LATE,))):
        A[7] = 0.0


LATE = 8

for size in (4, 8):

    @T.prim_func
    def looped(A: T.Buffer((size,))):
        A[7] = 0.0  # error[out-of-bounds]: with size = 4


@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})

    @T.prim_func
    def imported(A: T.Buffer((IMPORTED,))):
        A[7] = 0.0

    @T.prim_func
    def computed(A: T.Buffer((COMPUTED,))):
        A[7] = 0.0  # error[out-of-bounds]

    @T.prim_func
    def branched(A: T.Buffer((BRANCHED,))):
        A[7] = 0.0

    @T.prim_func
    def grown(A: T.Buffer(GROWN)):  # note[unsupported]: changed in place
        A[3, 1] = 0.0

    @T.prim_func
    def shared(A: T.Buffer((SHARED,))):
        A[7] = 0.0

    @T.prim_func
    def updated(A: T.Buffer((UPDATED,))):
        A[7] = 0.0

    @T.prim_func
    def formatted(A: T.Buffer((4,), FORMATTED)):
        A[0] = 0.0

    @T.prim_func
    def builtin(A: T.Buffer((4,))):
        A[0] = getattr(T, "float32")(1)

    @T.prim_func
    def method(A: T.Buffer((4,))):
        T.call_extern("int32", "name".upper())

    @T.prim_func
    def unknown(A: T.Buffer((4,))):  # note[unsupported]: `T.Then`
        T.Then()

    @T.prim_func
    def comprehension(A: T.Buffer((4,))):
        T.evaluate([A[i] for i in range(4)][0] + 1)

    @T.prim_func
    def chained(A: T.Buffer((4,))):
        A[0] = A[4] = 0.0  # error[out-of-bounds]

    @T.prim_func
    def in_part(A: T.Buffer((4,))):  # note[unsupported]: is read in part
        for i in range(4):
            if elsewhere.is_inside(i + 1):
                A[i + 1] = elsewhere.scale(A[i + 2])
            A[i + 1] = elsewhere.scale(A[i])  # error[out-of-bounds]

    @R.function
    def main(x: R.Tensor((4,), "float32")):  # note[unsupported]: `R.unique`
        return R.unique(x)

    def plain(self, *args):  # note[unsupported]: plain Python
        return args

    @T.prim_func
    def wrong(A: T.Buffer((LATE,))):
        A[8] = 0.0  # error[out-of-bounds]


@L.prim_func
def another_language(A: L.Tensor((4,))):  # note[unsupported]: TileLang
    with L.Kernel(4) as bx:
        A[bx] = undefined
