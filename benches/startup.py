"""Times the first result of a saved network in irc, ONNX Runtime and OpenVINO. docs/performance.md has the method."""

import argparse
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
from measure import Ran, measured, timed
from networks import Array, Model, openvino_config

FirstResult = Callable[[dict[str, Array]], Array]


def succeeded(ran: Ran) -> Ran:
    if ran.status != 0:
        raise SystemExit(ran.err)
    return ran


def save_onnxruntime(model: Model, threads: int, folder: Path) -> FirstResult:
    path, providers = folder / "optimized.onnx", ["CPUExecutionProvider"]
    saving = onnxruntime.SessionOptions()
    saving.optimized_model_filepath = str(path)
    saving.log_severity_level = 3
    onnxruntime.InferenceSession(model.file(".onnx"), saving, providers=providers)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return lambda inputs: np.asarray(onnxruntime.InferenceSession(path, options, providers).run(None, inputs)[0])


def save_openvino(model: Model, threads: int, folder: Path) -> FirstResult:
    # The first compilation fills the cache, from which the later ones map the compiled model.
    core, config = openvino.Core(), openvino_config(threads) | {"CACHE_DIR": str(folder / "cache")}
    core.compile_model(model.file(".onnx"), "CPU", config)
    return lambda inputs: np.asarray(core.compile_model(model.file(".onnx"), "CPU", config)(inputs)[0])


def report(irc: str, model: Model, threads: int, rounds: int, folder: Path) -> None:
    saved, output = folder / "model.ircx", folder / "result.npy"
    build: list[str | Path] = [irc, "build", model.file(".relay"), "-O3", "--params", model.weights()]
    succeeded(timed([*build, "--emit", "exe", "-o", saved]))
    run: list[str | Path] = [irc, "run", saved, "--inputs", model.file("_inputs.npz")]
    repeated = succeeded(measured([*run, "--repeat", "50", "--output", output]))
    steady = float(re.findall(r"run: ([\d.]+) ms", repeated.err)[0])
    inputs, ours = dict(np.load(model.file("_inputs.npz"))), np.load(output)
    peers = [save(model, threads, folder) for save in (save_onnxruntime, save_openvino)]

    def time_peer(first_result: FirstResult) -> float:
        start = time.perf_counter()
        result = first_result(inputs)
        taken = (time.perf_counter() - start) * 1e3
        np.testing.assert_allclose(ours, result, atol=1e-4 * np.abs(result).max(), equal_nan=False)
        return taken

    turns = [[succeeded(timed(run)).milliseconds, *map(time_peer, peers)] for _ in range(rounds)]
    figures = [saved.stat().st_size / 1e6, repeated.megabytes, steady, *map(statistics.median, zip(*turns))]
    print(f"{model.name:12}" + "".join(f"{figure:14.1f}" for figure in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of models, as for networks.py")
    parser.add_argument("--irc", default="target/release/irc", type=os.path.abspath)
    parser.add_argument("--rounds", default=15, type=int, help="how often the three take turns")
    args = parser.parse_args()
    threads = len(os.sched_getaffinity(0))
    titles = ["file, MB", "memory, MB", "one run, ms", "irc, ms", "ORT, ms", "OpenVINO, ms"]
    print(f"{'':12}" + "".join(f"{title:>14}" for title in titles))
    for path in sorted(args.models.resolve().glob("*.relay")):
        with tempfile.TemporaryDirectory() as scratch:
            report(args.irc, Model(path.parent, path.stem), threads, args.rounds, Path(scratch))


if __name__ == "__main__":
    main()
