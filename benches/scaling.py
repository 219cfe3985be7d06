"""How time and memory grow with the input, for every pass. docs/performance.md has the method."""

import argparse
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import shapes_relay
import shapes_tir
from measure import ROOT, measured, timed

GROWTH = 10
MOST = 13.0
# A pass that takes less than this on the larger input has had no work to speak of.
IDLE_MILLISECONDS = 2.0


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
    unit: str
    small: float
    large: float

    @property
    def ratio(self) -> float:
        return self.large / max(self.small, 1e-3)

    def __str__(self) -> str:
        figures = f"{self.small:10.1f}{self.large:10.1f} {self.unit}{self.ratio:7.1f}"
        return f"{self.shape:18}{self.what:56}{figures}{'  over' if self.ratio > MOST else ''}"


def shapes() -> list[Shape]:
    tir = [Shape(f"tir/{name}", "TIR", write, target) for name, (write, target) in shapes_tir.SHAPES.items()]
    return tir + [Shape(f"relay/{name}", "Relay", write, "llvm") for name, write in shapes_relay.SHAPES.items()]


def commands(irc: Path, shape: Shape) -> dict[str, list[str]]:
    """The commands to measure: the whole pipeline, and alone each pass that is no part of it."""
    found = {
        "check": ["check"],
        "print": ["print"],
        "lower": ["lower", "--target", shape.target, "-O4", "--time-passes"],
    }
    rows = [line.split() for line in timed([irc, "passes"]).out.splitlines()]
    names = [row[0] for row in rows if row[1] == shape.language]
    if shape.language == "TIR":
        # Most of these need the ones before them.
        planned = set(re.findall(r"^ *\d+ +(\w+)", timed([irc, "pipeline", "--target=cuda", "-O4"]).out, re.M))
        names = [name for name in names if name not in planned]
    written = {
        "ConvertLayout": "ConvertLayout({'nn.conv2d': ['NHWC', 'default']})",
        "DefaultGPUSchedule": "BindTarget(cuda),DefaultGPUSchedule",
        "MakeUnpackedAPI": "BindTarget('llvm', host=llvm),MakeUnpackedAPI",
    }
    return found | {name: ["run-pass", "--pass", written.get(name, name), "--time-passes"] for name in names}


def costs(command: list[str | Path]) -> dict[tuple[str, str], float] | None:
    """The costs of one run, by part and unit, or nothing if the command refuses the program."""
    ran = measured(command)
    if ran.status == 1:
        return None
    if ran.status != 0:
        sys.exit(f"{command} failed:\n{ran.err}")
    found = defaultdict(float, {("", "ms"): ran.milliseconds, ("", "MB"): ran.megabytes})
    for took, name in re.findall(r"^ *([\d.]+) ms  (\w+)", ran.err, re.MULTILINE):
        if name != "total":
            found[name, "ms"] += float(took)
    return found


def measure(irc: Path, shape: Shape, size: int, rounds: int, only: str) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.{shape.language.lower()}") for name in ("small", "large")]
        for path, factor in zip(paths, (1, GROWTH), strict=True):
            path.write_text(shape.write(size * factor), encoding="utf-8")
        for name, words in commands(irc, shape).items():
            if not re.search(only, name):
                continue
            output = [] if name == "check" else ["-o", str(Path(folder, "output"))]
            runs = [costs([irc, *words, path, *output]) for _ in range(rounds) for path in paths]
            done = [run for run in runs if run is not None]
            if len(done) < len(runs):
                if name in ("check", "print", "lower"):
                    sys.exit(f"irc {name} rejects {shape.name}")
                print(f"{shape.name:18}{name} does not take this program")
                continue
            for part, unit in done[0]:
                small, large = (min(run[part, unit] for run in done[side::2]) for side in (0, 1))
                if not part or large >= IDLE_MILLISECONDS:
                    rows.append(Row(shape.name, f"{name}: {part or 'the whole process'}", unit, small, large))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--irc", type=Path, default=ROOT / "target/release/irc", help="the program to measure")
    parser.add_argument("--size", type=int, default=10_000, help="lines or nodes in the smaller input")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the least of this many runs")
    parser.add_argument("--shapes", default="", help="a regular expression for the programs, such as 'relay/'")
    parser.add_argument("--commands", default="", help="a regular expression, such as 'lower|Inline'")
    parser.add_argument("--all", action="store_true", help=f"print every row, not only those over {MOST:.0f}")
    options = parser.parse_args()
    rows: list[Row] = []
    for shape in shapes():
        if re.search(options.shapes, shape.name):
            found = measure(options.irc.resolve(), shape, options.size, options.rounds, options.commands)
            for row in found:
                if options.all or row.ratio > MOST or row.what == "lower: the whole process":
                    print(row, flush=True)
            rows += found
    for title, unit, whole in (("Commands", "ms", True), ("Memory", "MB", True), ("Passes alone", "ms", False)):
        ratios = sorted(row.ratio for row in rows if row.unit == unit and row.what.endswith("process") == whole)
        if ratios:
            over = sum(ratio > MOST for ratio in ratios)
            middle = ratios[len(ratios) // 2]
            print(f"{title}: {len(ratios)} ratios, median {middle:.1f}, worst {ratios[-1]:.1f}, {over} over {MOST:.0f}")


if __name__ == "__main__":
    main()
