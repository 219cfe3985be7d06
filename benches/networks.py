"""Times whole networks in irc and in ONNX Runtime. docs/performance.md has the method."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import network_graphs
import numpy as np
import onnxruntime

RUNS = 50


def time_irc(irc: str, name: str, folder: Path, threads: int) -> tuple[float, float]:
    """The milliseconds to compile, and the median of the runs. The result is left in ours.npy."""
    command = [irc, "run", f"{name}.relay", "--params", f"{name}.npz", "--input", "image=image.npy", "-O3"]
    command += ["--target", "llvm", "--repeat", str(RUNS), "--output", "ours.npy"]
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    found = re.search(r"compile: ([\d.]+) ms\nrun: ([\d.]+) ms", done.stderr)
    if found is None:
        raise SystemExit(done.stderr)
    return float(found[1]), float(found[2])


def time_peer(name: str, folder: Path, threads: int) -> float:
    """The median of the runs, in milliseconds. It stops if the result is not irc's."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    # The session ends with this call, so that its threads do not spin while irc runs.
    session = onnxruntime.InferenceSession(folder / f"{name}.onnx", options, providers=["CPUExecutionProvider"])
    inputs, times = {"image": np.load(folder / "image.npy")}, []
    for _ in range(RUNS):
        start = time.perf_counter()
        [result] = session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e3)
    np.testing.assert_allclose(np.load(folder / "ours.npy"), result, atol=1e-4 * np.abs(result).max())
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--irc", default="target/release/irc", type=os.path.abspath)
    parser.add_argument("--threads", default=len(os.sched_getaffinity(0)), type=int)
    parser.add_argument("--rounds", default=7, type=int, help="how often the two take turns")
    args = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}, threads: {args.threads}")
    print(f"{'':12}{'irc, ms':>10}{'ORT, ms':>10}{'irc/ORT':>10}{'compile, s':>12}")
    for name in network_graphs.NETWORKS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            network_graphs.write(name, folder)
            rounds = [
                (*time_irc(args.irc, name, folder, args.threads), time_peer(name, folder, args.threads))
                for _ in range(args.rounds)
            ]
        compiling, ours, theirs = (statistics.median(column) for column in zip(*rounds))
        print(f"{name:12}{ours:10.2f}{theirs:10.2f}{ours / theirs:10.2f}{compiling / 1e3:12.2f}")


if __name__ == "__main__":
    main()
