"""Has TVM read what `irc print --to 0.27` prints, and compares their values for the programs that a CPU can run."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm
from tvm.script import ir, tirx

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ["examples/**/*.tir", "tests/snapshots/tir/dialects/peer/*.tir"]
# What `irc lower` runs first. After them a program has allocations and flat buffers, but no blocks.
LOWERING = (
    "LowerCrossThreadReduction,LowerInitBlock,PlanAndUpdateBufferAllocationLocation,ConvertBlocksToOpaque,"
    "CompactBufferAllocation,LowerMatchBuffer,LowerOpaqueBlock,FlattenBuffer,Simplify"
)
SYMBOLIC_SIZE = 6


def call(irc: Path, text: str, command: str, *args: str) -> str:
    done = subprocess.run(
        [irc, command, "-", *args], input=text, capture_output=True, text=True, timeout=120, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"irc {command} failed:\n{done.stderr}")
    return done.stdout


def make_input(param: Any, random: np.random.Generator) -> Any:
    """A value for a parameter, in which every symbolic size is the same."""
    if not tvm.tirx.is_buffer_var(param):
        return np.array(SYMBOLIC_SIZE, str(param.ty.dtype))
    shape = [int(size) if isinstance(size, tvm.tirx.IntImm) else SYMBOLIC_SIZE for size in param.ty.shape]
    return random.uniform(-4, 4, shape).astype(str(param.ty.dtype))


def compare_values(irc: Path, original: str, function: Any) -> None:
    """Runs `function` on TVM's LLVM back end, and `original` on irc's interpreter."""
    random = np.random.default_rng(0)
    inputs = {param.name: make_input(param, random) for param in function.params}
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, **inputs)
        call(irc, original, "run", "--target", "interp", "--inputs", str(given), "--output", str(result))
        with np.load(result) as outputs:
            ours = dict(outputs)
    compiled = tvm.compile(function.without_attr("target").with_attr("global_symbol", "main"), target="llvm")
    args = {name: tvm.runtime.tensor(value) if name in ours else value.item() for name, value in inputs.items()}
    compiled["main"](*args.values())
    if all(np.array_equal(value, inputs[name]) for name, value in ours.items()):
        raise RuntimeError("the program changes nothing, so there is nothing to compare")
    for name, value in ours.items():
        np.testing.assert_allclose(args[name].numpy(), value, rtol=1e-4, atol=1e-4, err_msg=name)


def check(irc: Path, original: str, text: str) -> bool:
    """Raises if TVM refuses `text` or computes other values than `original` has. Says whether it was run."""
    newer = call(irc, text, "print", "--to", "0.27")
    read = tvm.script.from_source(newer, {"I": ir, "T": tirx, "TypeVar": TypeVar})
    functions = list(read.functions.values()) if isinstance(read, tvm.IRModule) else [read]
    if len(functions) > 1 or "threadIdx" in newer or "blockIdx" in newer:
        return False
    compare_values(irc, original, functions[0])
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", type=Path, help="the program to test")
    irc = parser.parse_args().irc.resolve()
    results: list[bool] = []
    failures = 0
    for path in sorted(path for pattern in PROGRAMS for path in ROOT.glob(pattern)):
        original = path.read_text(encoding="utf-8")
        for stage, text in [("as written", original), ("lowered", call(irc, original, "run-pass", "--pass", LOWERING))]:
            try:
                results.append(check(irc, original, text))
            except Exception as error:  # noqa: BLE001 - TVM raises many kinds, and the other programs still count
                failures += 1
                print(f"--- {path.relative_to(ROOT)}, {stage}\n{error}")
    print(
        f"TVM {tvm.__version__} reads {len(results)} programs and agrees on the values of {sum(results)}; {failures} fail"
    )
    sys.exit(1 if failures or not any(results) else 0)


if __name__ == "__main__":
    main()
