# RUN: print --entry outer.fill
# RUN: print --entry 'first#2'
# RUN: run --entry first
"""Constants come from the scopes around a function.

@T.prim_func
def only_a_docstring(): ...
"""

import tvm.script.tir as tir
from tvm.script.tir import prim_func

ROWS = COLUMNS = 2
LOW, HIGH = 1, 3
SIZES = {"wide": 4}
shape = (ROWS, COLUMNS * 2)
dtype: str = "float" + "16"
report = {name: f"{value!r:>{ROWS}}" for name, value in vars().items() if name not in {"a", "b"}}
K = 2


@prim_func
def first(A: tir.Buffer((K,), "int32")):
    A[K - 1] = K


K = max(K * 4, 3, 5)


@prim_func
def first(A: tir.Buffer((K,), "int32")):
    A[K - 1] = K


async def outer(*args, flag=None, **options):
    HIGH = 4
    lanes = tir.int64(HIGH)
    try:
        with open(args[0]) as (stream):

            @options["register"]
            @tir.prim_func
            def fill(A: tir.Buffer(shape, dtype)):
                for i, j in tir.grid(ROWS, lanes):
                    if ROWS > 2 and shape[2] > 0:
                        A[i, 9] = 0
                    A[i, j] = LOW * SIZES["wide"]

    except (OSError, KeyError) as error:
        raise SystemExit(1) from error
