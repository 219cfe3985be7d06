"""Imports ONNX models with TVM's importer, and runs the printed Relax in irc. docs/performance.md has the method."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from tvm.relax.frontend.onnx import from_onnx

Inputs = dict[str, NDArray[Any]]


def with_open_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with a symbolic batch, unless it already has a symbolic size."""
    shapes = [value.type.tensor_type.shape for value in model.graph.input]
    if not any(dim.dim_param for shape in shapes for dim in shape.dim):
        for value in [*model.graph.input, *model.graph.output]:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        del model.graph.value_info[:]
    return model


def made_up(model: onnx.ModelProto, batch: int, length: int) -> Inputs:
    random, inputs = np.random.default_rng(batch), Inputs()
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or (length if axis else batch) for axis, dim in enumerate(tensor.shape.dim)]
        if tensor.elem_type == onnx.TensorProto.FLOAT:
            inputs[value.name] = random.standard_normal(shape, np.float32)
        else:
            inputs[value.name] = (
                random.integers(1000, 2000, shape) if value.name == "input_ids" else np.ones(shape, np.int64)
            )
    return inputs


def run(irc: str, executable: Path, inputs: Path, runs: int) -> tuple[float, NDArray[Any]]:
    """The median of the runs in milliseconds, and the result."""
    output = executable.with_suffix(".npy")
    command: list[str | Path] = [irc, "run", executable, "--inputs", inputs, "--repeat", str(runs), "--output", output]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    found = re.search(r"run: ([\d.]+) ms", done.stderr)
    if found is None or done.returncode != 0:
        raise SystemExit(done.stderr)
    return float(found[1]), np.load(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument(
        "twin", type=Path, help="the same network as NAME.relay, beside NAME.safetensors and NAME_inputs.npz"
    )
    parser.add_argument("--irc", default="target/release/irc", type=os.path.abspath)
    parser.add_argument("--keep", type=Path, help="a folder for the Relax and the executables")
    parser.add_argument("--rounds", default=7, type=int, help="how often the two take turns")
    parser.add_argument("--runs", default=50, type=int, help="how many runs a turn has")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = args.keep or Path(scratch), with_open_batch(onnx.load(args.model))
        text, ours, twin = folder / "model.relax", folder / "relax.ircx", folder / "relay.ircx"
        text.write_text(from_onnx(model).script(show_meta=True))
        build = [args.irc, "build", "--target", "llvm", "-O3", "--emit", "exe"]
        subprocess.run([*build, text, "-o", ours], check=True)
        subprocess.run([*build, args.twin, "--params", args.twin.with_suffix(".safetensors"), "-o", twin], check=True)
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        for batch, length in [(1, 128), (2, 7), (3, 33)]:
            inputs = made_up(model, batch, length)
            np.savez(folder / "inputs.npz", **inputs)  # type: ignore[arg-type]
            expected, (_, result) = session.run(None, inputs)[0], run(args.irc, ours, folder / "inputs.npz", 1)
            np.testing.assert_allclose(result, expected, atol=1e-4 * np.abs(expected).max(), equal_nan=False)
            print(f"{result.shape}: within {np.abs(result - expected).max():.1e} of ONNX Runtime")
        del session
        given = args.twin.with_name(f"{args.twin.stem}_inputs.npz")
        turns = [[run(args.irc, each, given, args.runs)[0] for each in (ours, twin)] for _ in range(args.rounds)]
        relax, relay = (statistics.median(column) for column in zip(*turns))
        print(f"Relax {relax:.2f} ms, Relay {relay:.2f} ms, ratio {relax / relay:.2f}")


if __name__ == "__main__":
    main()
