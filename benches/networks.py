"""Times whole networks in irc, ONNX Runtime and OpenVINO. docs/performance.md has the method."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import network_graphs
import numpy as np
import onnxruntime
import openvino
from numpy.typing import NDArray

Array = NDArray[Any]
Inference = Callable[[dict[str, Array]], Array]


@dataclass(frozen=True)
class Model:
    """One network, as the files NAME.relay, NAME.onnx, NAME_inputs.npz, and NAME.safetensors or NAME.npz."""

    folder: Path
    name: str

    def file(self, ending: str) -> Path:
        return self.folder / f"{self.name}{ending}"

    def weights(self) -> Path:
        return self.file(".safetensors" if self.file(".safetensors").exists() else ".npz")


def time_irc(irc: str, model: Model, threads: int, runs: int, is_saved: bool = False) -> tuple[float, float, Array]:
    """The milliseconds to compile or to load, the median of the runs, and the result."""
    with tempfile.TemporaryDirectory() as scratch:
        output, saved = Path(scratch) / "result.npy", Path(scratch) / "model.ircx"
        program: list[str | Path] = [model.file(".relay"), "--target", "llvm", "-O3"]
        program += ["--params", model.weights()] if model.weights().exists() else []
        if is_saved:
            subprocess.run([irc, "build", *program, "--emit", "exe", "-o", saved], check=True)
        command: list[str | Path] = [irc, "run", *([saved] if is_saved else program)]
        command += ["--inputs", model.file("_inputs.npz"), "--repeat", str(runs), "--output", output]
        environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        found = re.search(r"compile: ([\d.]+) ms\nrun: ([\d.]+) ms", done.stderr)
        if found is None or done.returncode != 0:
            raise SystemExit(done.stderr)
        return float(found[1]), float(found[2]), np.load(output)


def load_onnxruntime(model: Model, threads: int) -> Inference:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model.file(".onnx"), options, providers=["CPUExecutionProvider"])
    return lambda inputs: np.asarray(session.run(None, inputs)[0])


def openvino_config(threads: int) -> dict[str, int | str]:
    # Left to itself, OpenVINO computes in bfloat16 on a CPU that has it.
    return {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}


def load_openvino(model: Model, threads: int) -> Inference:
    request = openvino.Core().compile_model(model.file(".onnx"), "CPU", openvino_config(threads)).create_infer_request()
    return lambda inputs: np.asarray(request.infer(inputs, share_inputs=True)[0])


def time_peer(load: Callable[[Model, int], Inference], model: Model, threads: int, runs: int, ours: Array) -> float:
    """The median of the runs, in milliseconds. It stops if the result is not irc's."""
    # The peer is dropped when this call ends, so that its threads do not spin while another runs.
    infer, inputs, times = load(model, threads), dict(np.load(model.file("_inputs.npz"))), []
    for _ in range(runs):
        start = time.perf_counter()
        result = infer(inputs)
        times.append((time.perf_counter() - start) * 1e3)
    share = 1e-2 if ours.dtype == np.float16 else 1e-4
    np.testing.assert_allclose(ours, result, atol=share * np.abs(result).max(), equal_nan=False)
    return statistics.median(times)


def measure(irc: str, model: Model, threads: int, runs: int, rounds: int, is_saved: bool = False) -> list[float]:
    """The milliseconds of irc's compiling, and of a run in irc, in ONNX Runtime and in OpenVINO."""

    def take_turns() -> list[float]:
        compiling, ours, result = time_irc(irc, model, threads, runs, is_saved)
        peers = [time_peer(load, model, threads, runs, result) for load in (load_onnxruntime, load_openvino)]
        return [compiling, ours, *peers]

    return [statistics.median(column) for column in zip(*[take_turns() for _ in range(rounds)])]


def report(irc: str, model: Model, threads: int, runs: int, rounds: int) -> None:
    compiling, ours, ort, vino = measure(irc, model, threads, runs, rounds)
    ratio = ours / min(ort, vino)
    print(f"{model.name:12}{ours:10.2f}{ort:10.2f}{vino:14.2f}{ratio:12.2f}{compiling / 1e3:12.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="?", type=Path, help="a folder of models, in place of the seeded networks")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the networks to time")
    parser.add_argument("--irc", default="target/release/irc", type=os.path.abspath)
    parser.add_argument("--threads", default=len(os.sched_getaffinity(0)), type=int)
    parser.add_argument("--rounds", default=7, type=int, help="how often the three take turns")
    parser.add_argument("--runs", default=50, type=int, help="how many runs a turn has")
    args = parser.parse_args()
    names = sorted(path.stem for path in args.models.glob("*.relay")) if args.models else list(network_graphs.NETWORKS)
    if not names or not set(args.only or []) <= set(names):
        parser.error(f"the networks here are: {', '.join(names) or 'none'}")
    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}, threads: {args.threads}")
    print(f"{'':12}{'irc, ms':>10}{'ORT, ms':>10}{'OpenVINO, ms':>14}{'irc/faster':>12}{'compile, s':>12}")
    for name in args.only or names:
        with tempfile.TemporaryDirectory() as scratch:
            if not args.models:
                network_graphs.write(name, Path(scratch))
            report(args.irc, Model(args.models or Path(scratch), name), args.threads, args.runs, args.rounds)


if __name__ == "__main__":
    main()
