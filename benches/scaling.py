"""How time and memory grow with the input, for every pass. docs/performance.md has the method."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import shapes_relay
import shapes_tir
from measure import ROOT, measured, timed

GROWTH = 10
MOST = 13.0
# A pass that takes less than this on the larger input has had no work to speak of.
IDLE_MILLISECONDS = 10.0
COSTS = ("ms for the process", "MB for the process", "ms for the pass")
# The passes that need arguments, or a target.
WRITTEN = {
    "BindTarget": "BindTarget('{}', host=llvm)",
    "ConvertLayout": "ConvertLayout({{'nn.conv2d': ['NHWC', 'default']}})",
    "DefaultGPUSchedule": "BindTarget(cuda),DefaultGPUSchedule",
    "MakeUnpackedAPI": "BindTarget(llvm, host=llvm),MakeUnpackedAPI",
}
# The first is measured on the programs for GPUs, and the second as a part of `lower`.
ELSEWHERE = ("ThreadSync", "LowerTE")


@dataclass(frozen=True)
class Shape:
    name: str
    language: str
    write: Callable[[int], str]
    target: str


@dataclass(frozen=True)
class Row:
    """One cost, for the smaller input and the larger."""

    shape: str
    what: str
    cost: str
    small: float
    large: float

    @property
    def ratio(self) -> float:
        return self.large / max(self.small, 1e-3)

    def __str__(self) -> str:
        figures = f"{self.small:10.1f}{self.large:10.1f} {self.cost:18}{self.ratio:7.1f}"
        return f"{self.shape:18}{self.what:48}{figures}{'  over' if self.ratio > MOST else ''}"


def shapes() -> list[Shape]:
    tir = [Shape(f"tir/{name}", "TIR", write, target) for name, (write, target) in shapes_tir.SHAPES.items()]
    return tir + [Shape(f"relay/{name}", "Relay", write, "llvm") for name, write in shapes_relay.SHAPES.items()]


def commands(irc: Path, shape: Shape, source: Path) -> Iterator[tuple[str, list[str | Path]]]:
    """Each command to measure, with its name. A pass of TIR's pipeline takes what the one before it gave."""
    lowering, output = ["--target", shape.target, "-O4"], ["-o", str(source.with_name("output"))]
    yield "check", ["check", source]
    yield "print", ["print", source, *output]
    yield "lower", ["lower", source, *lowering, *output]
    inputs = {}
    if shape.language == "TIR":
        stages = source.with_suffix("")
        timed([irc, "lower", source, *lowering, *output, "--dump-dir", stages])
        steps = re.findall(r"^ *\d+ +(\S+)", timed([irc, "pipeline", *lowering]).out, re.MULTILINE)
        for number, (step, stage) in enumerate(zip(steps, sorted(stages.iterdir())[:-1], strict=True)):
            inputs[f"{step}, step {number + 1}"] = stage
    for name, language, *_ in map(str.split, timed([irc, "passes"]).out.splitlines()):
        if language == shape.language and name not in ELSEWHERE and not any(key.startswith(name) for key in inputs):
            inputs[name] = source
    for name, path in inputs.items():
        step = name.split(",")[0]
        yield name, ["run-pass", path, "--pass", WRITTEN.get(step, step).format(shape.target), "--time-passes", *output]


def costs(command: list[str | Path]) -> tuple[float, float, float] | None:
    """The milliseconds and megabytes of one run, and the time of its last pass; or nothing if it refuses the program."""
    ran = measured(command)
    if ran.status == 1:
        return None
    if ran.status != 0:
        sys.exit(f"{command} failed:\n{ran.err}")
    times = re.findall(r"^ *([\d.]+) ms  (?!total)", ran.err, re.MULTILINE)
    return ran.milliseconds, ran.megabytes, float(times[-1]) if times else 0


def measure(irc: Path, shape: Shape, size: int, rounds: int, only: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        sources = [Path(folder, f"{name}.{shape.language.lower()}") for name in ("small", "large")]
        for source, factor in zip(sources, (1, GROWTH), strict=True):
            source.write_text(shape.write(size * factor), encoding="utf-8")
        for (name, small), (_, large) in zip(*(commands(irc, shape, source) for source in sources), strict=True):
            if not re.search(only, name):
                continue
            runs = [costs([irc, *words]) for _ in range(rounds) for words in (small, large)]
            done = [run for run in runs if run is not None]
            if len(done) < len(runs):
                if small[0] != "run-pass" or ", step" in name:
                    sys.exit(f"{name} rejects {shape.name}")
                continue
            for at, cost in enumerate(COSTS):
                least = [min(run[at] for run in done[side::2]) for side in (0, 1)]
                if least[1] >= IDLE_MILLISECONDS:
                    yield Row(shape.name, name, cost, *least)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--irc", type=Path, default=ROOT / "target/release/irc", help="the program to measure")
    parser.add_argument("--size", type=int, default=5_000, help="lines or nodes in the smaller input")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the least of this many runs")
    parser.add_argument("--shapes", default="", help="a regular expression for the programs, such as 'relay/'")
    parser.add_argument("--commands", default="", help="a regular expression, such as 'lower|Inline'")
    parser.add_argument("--all", action="store_true", help=f"print every row, not only those over {MOST:.0f}")
    options = parser.parse_args()
    rows: list[Row] = []
    for shape in shapes():
        if re.search(options.shapes, shape.name):
            for row in measure(options.irc.resolve(), shape, options.size, options.rounds, options.commands):
                if options.all or row.ratio > MOST:
                    print(row, flush=True)
                rows.append(row)
    for cost in COSTS:
        ratios = sorted(row.ratio for row in rows if row.cost == cost)
        if ratios:
            over = sum(ratio > MOST for ratio in ratios)
            middle = ratios[len(ratios) // 2]
            print(f"{cost}: {len(ratios)} ratios, median {middle:.1f}, worst {ratios[-1]:.1f}, {over} over {MOST:.0f}")


if __name__ == "__main__":
    main()
