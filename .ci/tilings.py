"""Looks up the tiles that the rules choose in a table of times that were measured on a GPU."""

import argparse
import csv
import re
import statistics
import subprocess
import sys
from pathlib import Path

PRODUCT = """@T.prim_func
def main(A: T.Buffer(({m}, {k}), "{dtype}"), W: T.Buffer(({n}, {k}), "{dtype}"), C: T.Buffer(({m}, {n}), "float32")):
    for i, j, k in T.grid({m}, {n}, {k}):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += T.Cast("float32", A[vi, vk]) * T.Cast("float32", W[vj, vk])
"""
TARGET = "cuda -arch=sm_90 -max_shared_memory_per_block=232448"
# The stages are left out, since a short sum has fewer only because it cannot fill them.
TILING = ["bm", "bn", "bk", "tm", "tn", "split"]
# The most that the choice may take over the best row, on average.
ALLOWED = 1.1


def first_guess(irc: Path, unit: str, m: str, n: str, k: str) -> list[str]:
    program = PRODUCT.format(m=m, n=n, k=k, dtype="float32" if unit == "fma" else "float16")
    command = [str(irc), "schedule", "-", "--auto", "--print-trace", "--target", TARGET]
    trace = subprocess.run(command, input=program, capture_output=True, text=True, check=True).stdout
    *sides, _stages, split = re.findall(r"\d+", trace[trace.index("tile=") :])
    return [*sides, split]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", type=Path, help="the program to test")
    parser.add_argument("table", type=Path, help="a CSV file with a row for each shape and tiling")
    options = parser.parse_args()
    shapes: dict[tuple[str, ...], list[dict[str, str]]] = {}
    with options.table.open(encoding="utf-8") as lines:
        for row in csv.DictReader(lines):
            shapes.setdefault(tuple(row[key] for key in ["unit", "m", "n", "k"]), []).append(row)
    ratios: dict[str, list[float]] = {}
    for shape, rows in shapes.items():
        tiling, times = first_guess(options.irc, *shape), [float(row["us"]) for row in rows]
        found = [time for row, time in zip(rows, times) if [row[key] for key in TILING] == tiling]
        if not found:
            print(f"{shape}: {tiling} was not measured, so it counts as the slowest row")
        ratios.setdefault(shape[0], []).append(max(found or times) / min(times))
    for unit, own in ratios.items():
        print(f"{unit}: {statistics.mean(own):.3f} times the best of {len(own)} shapes, and {max(own):.2f} at worst")
    sys.exit(any(statistics.mean(own) > ALLOWED for own in ratios.values()))


if __name__ == "__main__":
    main()
