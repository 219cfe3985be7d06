"""irc beside TVM, on the same files: time and peak memory. docs/performance.md has the method.

Run it with a Python that has `apache-tvm`.
"""

import argparse
import re
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from measure import ROOT, Ran, measured, timed

SPLIT = ["run-pass", "--pass", "AnnotateDeviceRegions,SplitHostDevice,LowerDeviceKernelLaunch"]
CPU_KERNELS = [f"benches/kernels/{name}.tir" for name in ("matmul", "conv2d", "softmax", "elementwise")]
GPU_KERNELS = ["examples/tiled_matmul.tir", "examples/row_sums.tir"]
# In each round irc runs this often, and TVM once.
RUNS = 20


@dataclass(frozen=True)
class Work:
    title: str
    sources: list[str]
    copies: int
    # Without one, the functions are split and not lowered.
    target: str | None = None

    def is_done(self, printed: str) -> bool:
        """Whether the text has every function, as a launch of its kernel or with its blocks gone."""
        sign = "def " if self.target == "llvm" else '"calling_conv": 2'
        return printed.count(sign) >= len(self.sources) * self.copies and "T.sblock(" not in printed


WORK = [
    Work("Split 1 kernel", ["examples/vector_add.tir"], 1),
    Work("Split 400 small kernels", ["benches/small_kernel.tir"], 400),
    Work("Split 400 tiled matmuls", ["benches/kernel.tir"], 400),
    Work("Lower 40 CPU kernels", CPU_KERNELS, 10, "llvm"),
    Work("Lower 40 GPU kernels", GPU_KERNELS, 20, "cuda"),
]


def succeeded(ran: Ran) -> Ran:
    if ran.status != 0:
        sys.exit(ran.err)
    return ran


def write(irc: Path, work: Work, path: Path) -> None:
    """One module of renamed copies, in the dialect that TVM now reads."""
    functions = [succeeded(timed([irc, "print", source])).out for source in work.sources] * work.copies
    renamed = (re.sub(r"def (\w+)", rf"def \1_{number}", text) for number, text in enumerate(functions))
    path.write_text("\n".join(renamed), encoding="utf-8")
    path.write_text(succeeded(timed([irc, "print", path, "--to", "0.27"])).out, encoding="utf-8")


def median(runs: Sequence[Ran]) -> float:
    return statistics.median(run.milliseconds for run in runs)


def compare(programs: list[Path], work: Work, path: Path, rounds: int) -> None:
    words = ["lower", "--target", work.target] if work.target else SPLIT
    peer: list[str | Path] = [sys.executable, "benches/peer.py", path, *filter(None, [work.target])]
    ours: list[list[Ran]] = [[] for _ in programs]
    theirs = []
    for _ in range(rounds):
        theirs.append(succeeded(measured(peer)))
        for _ in range(RUNS):
            for program, runs in zip(programs, ours, strict=True):
                runs.append(succeeded(timed([program, *words, path])))
    if not all(work.is_done(runs[0].out) for runs in [theirs, *ours]):
        sys.exit(f"{work.title}: one side did not do the work")
    if len({run.out for runs in ours for run in runs}) != 1:
        sys.exit(f"{work.title}: irc's output is not always the same")
    whole, inside = median(theirs), statistics.median(float(run.out.split()[-1]) for run in theirs) * 1e3
    print(f"{work.title}, {path.stat().st_size / 1e3:.0f} kB")
    print(f"  {'TVM':32}{whole:10.1f} ms{theirs[0].megabytes:8.0f} MB{inside:10.1f} ms without its start-up")
    for program, runs in zip(programs, ours, strict=True):
        took, memory = median(runs), measured([program, *words, path]).megabytes
        ratios = f"{whole / took:10.0f} times as fast, or {inside / took:.0f} without it"
        print(f"  {str(program)[-31:]:32}{took:10.1f} ms{memory:8.0f} MB{ratios}", flush=True)


def constants(irc: Path, folder: Path, rounds: int) -> None:
    """irc alone, since today's TVM has no Relay."""
    layers, side = 25, 1000
    weights = np.random.default_rng(0).random((layers, side, side), dtype=np.float32)
    np.savez(folder / "weights.npz", allow_pickle=False, **{f"w{k}": weight for k, weight in enumerate(weights)})
    params = "".join(f", %w{k}: Tensor[({side}, {side}), float32]" for k in range(layers))
    body = "".join(f"  %{k + 1} = nn.dense(%{k or 'x'}, %w{k}, units={side});\n" for k in range(layers))
    text, path = folder / "parameters.relay", folder / "constants.relay"
    text.write_text(f"def @main(%x: Tensor[(1, {side}), float32]{params}) {{\n{body}  %{layers}\n}}\n", "utf-8")
    succeeded(timed([irc, "run-pass", text, "--pass", "InferType", "--params", folder / "weights.npz", "-o", path]))
    runs = [succeeded(measured([irc, "check", path])) for _ in range(rounds)]
    print(f"Check Relay with {weights.nbytes / 1e6:.0f} MB of constants, {path.stat().st_size / 1e6:.0f} MB")
    print(f"  {str(irc)[-31:]:32}{median(runs):10.1f} ms{runs[0].megabytes:8.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", type=Path, nargs="*", help="the builds to measure; target/release/irc if there are none")
    parser.add_argument("--rounds", type=int, default=5, help="how often the two sides take turns")
    options = parser.parse_args()
    programs = [path.absolute() for path in options.irc] or [ROOT / "target/release/irc"]
    with tempfile.TemporaryDirectory() as folder:
        for work in WORK:
            path = Path(folder, "module.tir")
            write(programs[0], work, path)
            compare(programs, work, path, options.rounds)
        constants(programs[0], Path(folder), options.rounds)


if __name__ == "__main__":
    main()
