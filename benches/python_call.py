"""Times a call of a small compiled kernel from Python, in irc and in TVM. It needs the package `irc`, NumPy and TVM.

Each figure is a whole call with its kernel, which adds eight floats, so it bounds what the call itself costs. It is the
median of rounds that take turns, so that all see the same noise. PyTorch's tensors are timed if it is installed.
"""

import argparse
import importlib.util
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import irc
import numpy as np
import tvm

SIZE = 8


def addition(size: object) -> Any:
    a, b = (tvm.te.placeholder((size,), name=name) for name in "AB")
    return tvm.te.create_prim_func([a, b, tvm.te.compute((size,), lambda i: a[i] + b[i], name="C")])


def aligned(values: Any) -> Any:
    """TVM refuses an array that does not start at a multiple of 64 bytes."""
    room = np.empty(SIZE + 16, "float32")
    array = room[-room.ctypes.data % 64 // 4 :][:SIZE]
    array[:] = values
    return array


def makers() -> dict[str, Callable[[Any], Any]]:
    found: dict[str, Callable[[Any], Any]] = {"NumPy": aligned, "TVM": tvm.runtime.tensor}
    if importlib.util.find_spec("torch"):
        found["PyTorch"] = importlib.import_module("torch").tensor
    return found


def timer(kernel: Callable[..., object], make: Callable[[Any], Any]) -> timeit.Timer:
    values = np.arange(SIZE, dtype="float32")
    a, b, c = make(values), make(values), make(0 * values)
    kernel(a, b, c)
    np.testing.assert_array_equal(np.from_dlpack(c), 2 * values)
    return timeit.Timer("kernel(a, b, c)", globals={"kernel": kernel, "a": a, "b": b, "c": c})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=101)
    parser.add_argument("--calls", type=int, default=500, help="in each round")
    args = parser.parse_args()
    print("| Size | Tensors | irc, µs | TVM, µs |\n|---|---|---|---|")
    for title, size in [("fixed", SIZE), ("open", tvm.te.var("n"))]:
        function = addition(size)
        # TVM's function is looked up once, as a careful caller would.
        kernels = [irc.parse(function).compile("llvm"), tvm.compile(function, "llvm").jit()["main"]]
        for library, make in makers().items():
            timers = [timer(kernel, make) for kernel in kernels]
            rounds = [[own.timeit(args.calls) / args.calls * 1e6 for own in timers] for _ in range(args.rounds)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {title} | {library} | {ours:.2f} | {theirs:.2f} |")


if __name__ == "__main__":
    main()
