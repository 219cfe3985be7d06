"""Times TVM's builds alone and inside `irc.tvm.watch()`, in turns in one process."""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import irc
import tvm
from tvm import relax, te, topi
from tvm.relax.frontend import nn
from tvm.s_tir import dlight

CPU = tvm.target.Target("llvm")
GPU = tvm.target.Target({"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 49152}, host="llvm")


def kernel(formula: Callable[..., Any], *shapes: tuple[int, ...]) -> Any:
    inputs = [te.placeholder(shape, "float32") for shape in shapes]
    return te.create_prim_func([*inputs, formula(*inputs)])


def scheduled(module: Any, target: Any) -> Any:
    if target is CPU:
        return module
    gpu = dlight.gpu
    with target:
        rules = [gpu.Matmul(), gpu.GEMV(), gpu.Reduction(), gpu.GeneralReduction(), gpu.Fallback()]
        return dlight.ApplyDefaultSchedule(*rules)(module)


def module_of(functions: list[Any]) -> Any:
    return tvm.IRModule({f"f{at}": own.with_attr("global_symbol", f"f{at}") for at, own in enumerate(functions)})


def network() -> Any:
    """Eight layers of different widths, so that they do not share their kernels."""

    class Layers(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            self.layers = nn.ModuleList([nn.Linear(64 + 16 * at, 80 + 16 * at) for at in range(8)])

        def forward(self, x: Any) -> Any:
            for layer in self.layers:
                x = nn.softmax(nn.relu(layer(x)))
            return x

    return Layers().export_tvm({"forward": {"x": nn.spec.Tensor((32, 64), "float32")}})[0]


def builds() -> dict[str, Callable[[], Any]]:
    add = kernel(topi.add, (1024,), (1024,))
    matmul = kernel(topi.nn.matmul, (1024, 1024), (1024, 1024))
    conv = kernel(lambda a, b: topi.nn.conv2d_nchw(a, b, 1, 1, 1), (1, 64, 56, 56), (64, 64, 3, 3))
    many = [kernel(topi.nn.softmax, (64, 32 * at)) for at in range(1, 21)]
    many += [kernel(topi.nn.matmul, (64 * at, 128), (128, 256)) for at in range(1, 21)]
    cases: dict[str, Callable[[], Any]] = {}
    for name, functions in {"add": [add], "matmul": [matmul], "conv2d": [conv], "40 kernels": many}.items():
        for target in (CPU, GPU):
            module = scheduled(module_of(functions), target)

            def build(module: Any = module, target: Any = target) -> Any:
                return tvm.compile(module, target)

            cases[f"{name}, {target.kind.name}"] = build
    model = network()
    cases["Relax network, llvm"] = lambda: relax.build(model, CPU)
    return cases


def milliseconds(build: Callable[[], Any], context: AbstractContextManager[Any]) -> tuple[float, float]:
    """The time on the clock, and that of all threads together, which is the cost where no core is free."""
    start, start_cpu = time.perf_counter(), time.process_time()
    with context:
        build()
    return (time.perf_counter() - start) * 1e3, (time.process_time() - start_cpu) * 1e3


def medians(turns: list[tuple[float, float]]) -> list[float]:
    # The first turn loads code on both sides.
    return [statistics.median(own) for own in zip(*turns[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="the turns of each side; a time is their median")
    parser.add_argument("--values", action="store_true", help="have the watch compare values too")
    parser.add_argument("--only", default="", help="only the builds with this in their name")
    options = parser.parse_args()
    print("| Build | TVM | With `watch()` | Added | Added CPU time | Stages checked | Skipped |")
    print("|---" * 7 + "|")
    for name, build in builds().items():
        if options.only not in name:
            continue
        alone, watched = [], []
        for _ in range(options.rounds + 1):
            watch = irc.tvm.watch(values=options.values)
            alone.append(milliseconds(build, nullcontext()))
            watched.append(milliseconds(build, watch))
        (plain, plain_cpu), (with_watch, with_watch_cpu) = medians(alone), medians(watched)
        added = f"{with_watch / plain - 1:.0%} | {with_watch_cpu / plain_cpu - 1:.0%}"
        counts = f"{watch.summary.checked} | {watch.summary.skipped.total()}"
        print(f"| {name} | {plain:,.1f} ms | {with_watch:,.1f} ms | {added} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
