# RUN: check
import math

import tilelang.language as L
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

from .elsewhere import IMPORTED

COMPUTED = math.prod([2, 2])
BRANCHED = 4
if COMPUTED > 1:
    BRANCHED = 8
GROWN = [4]
GROWN.append(2)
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
    def parameter(A: T.Buffer((4,))):  # note[unsupported]: `n` is a parameter
        A[9] = missing
        A[n] = 0.0

    @T.prim_func
    def late(A: T.Buffer((LATE,))):  # note[unsupported]: more than one place
        A[7] = 0.0


LATE = 8

for size in (4, 8):

    @T.prim_func
    def looped(A: T.Buffer((size,))):  # note[unsupported]: `size` is computed
        A[7] = 0.0


@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})  # note[unsupported]: Relax

    @T.prim_func
    def imported(A: T.Buffer((IMPORTED,))):  # note[unsupported]: is imported
        A[7] = 0.0

    @T.prim_func
    def computed(A: T.Buffer((COMPUTED,))):  # note[unsupported]: is computed
        A[7] = 0.0

    @T.prim_func
    def branched(A: T.Buffer((BRANCHED,))):  # note[unsupported]: more than one place
        A[7] = 0.0

    @T.prim_func
    def grown(A: T.Buffer(GROWN)):  # note[unsupported]: changed in place
        A[3, 1] = 0.0

    @T.prim_func
    def shared(A: T.Buffer((SHARED,))):  # note[unsupported]: more than one place
        A[7] = 0.0

    @T.prim_func
    def updated(A: T.Buffer((UPDATED,))):  # note[unsupported]: is computed
        A[7] = 0.0

    @T.prim_func
    def formatted(A: T.Buffer((4,), FORMATTED)):  # note[unsupported]: is computed
        A[0] = 0.0

    @T.prim_func
    def builtin(A: T.Buffer((4,))):  # note[unsupported]: builtins
        A[0] = getattr(T, "float32")(1)

    @T.prim_func
    def method(A: T.Buffer((4,))):  # note[unsupported]: upper
        T.call_extern("int32", "name".upper())

    @T.prim_func
    def unknown(A: T.Buffer((4,))):  # note[unsupported]: `T.Var`
        n = T.Var("n", "int32")

    @T.prim_func
    def comprehension(A: T.Buffer((4,))):  # note[unsupported]
        T.evaluate([A[i] for i in range(4)][0] + 1)

    @T.prim_func
    def chained(A: T.Buffer((4,))):  # note[unsupported]
        A[0] = A[1] = 0.0

    @R.function
    def main(x: R.Tensor((4,), "float32")):  # note[unsupported]: Relax
        return R.call_tir(Module.wrong, (x,), **{"out_sinfo": x})

    def plain(self, *args):  # note[unsupported]: plain Python
        return args

    @T.prim_func
    def wrong(A: T.Buffer((LATE,))):
        A[8] = 0.0  # error[out-of-bounds]


@L.prim_func
def another_language(A: L.Tensor((4,))):  # note[unsupported]: TileLang
    with L.Kernel(4) as bx:
        A[bx] = undefined
