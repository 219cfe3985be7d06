# RUN: print
# RUN: run
from tvm.script import tir as T

scale = 10


@T.macro
def put(B, at, value=scale):
    B[at] = value * scale


@T.macro
def put_two(B, at):
    put(B, at)
    put(B, value=2, at=at + 1)


@T.macro(hygienic=False)
def put_here():
    A[i + 4] = scale


@T.prim_func
def main(A: T.Buffer((8,), "int32")):
    for i in range(2):
        twice, scale = T.meta_var((i * 2, 7))
        put_two(A, twice)
        put_here()
