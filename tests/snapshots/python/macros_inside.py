# RUN: print
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def main(A: T.Buffer((8,), "int32")):
    step = T.meta_var(2)

    @T.inline
    def put(at):
        A[at] = step

    for step in range(8):
        put(step)
