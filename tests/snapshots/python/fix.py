# RUN: check --fix --target cuda
from tvm.script import tir as Tx

squares = [n * n for n in range(4)]


@Tx.macro
def clear(B, n):
    for i in range(n):
        B[i] = 0.0  # error[unbound-host-access]


def make():
    @Tx.prim_func
    def own(A: Tx.Buffer((64,))):
        for i in range(64):
            A[i] = 0.0

    @Tx.prim_func
    def borrowed(A: Tx.Buffer((64,))):
        clear(A, 64)
