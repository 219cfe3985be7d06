# RUN: check
from tvm.script import tir as T

unfinished = max(1,
N = 4


@T.prim_func
def names(A: T.Buffer((N,))):
    A[0] = typo  # error[undefined-name]
    B = T.alloc_bufer((N,))  # error[undefined-name]


@T.prim_func
def unclosed(A: T.Buffer((N,))):
    A[0] = T.max(1.0,  # error[syntax-error]: never closed
    for i in range(N)  # error[syntax-error]
        A[i] = 0.0


print("this is Python again", {1, 2})


@T.prim_func
def no_value(A: T.Buffer((N,), "int32")):
    n = T.int32()
    A[0] = n  # error[undefined-name]


@T.prim_func(check_well_formed=False)
def on_purpose(A: T.Buffer((N,), "int32")):
    n = T.int32()
    A[0] = n


@tvm.script.ir_module(check_well_formed=False)
class OnPurpose:
    @T.prim_func
    def main(A: T.Buffer((N,), "int32")):
        n = T.int32()
        A[0] = n
