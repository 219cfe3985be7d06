"""Times whole networks on an NVIDIA GPU, in irc and as PyTorch's CUDA graphs. docs/performance.md has the method."""

import argparse
import importlib.util
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]


def time_irc(irc: str, stem: Path, runs: int) -> tuple[float, Array]:
    """The median of the runs in microseconds, and the result."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "result.npy"
        command = [irc, "run", f"{stem}.relay", "--target", "cuda", "-O3", "--params", f"{stem}.safetensors"]
        command += ["--inputs", f"{stem}_inputs.npz", "--repeat", str(runs), "--output", str(output)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        found = re.search(r"run: ([\d.]+) ms", done.stderr)
        if found is None or done.returncode != 0:
            raise SystemExit(done.stderr)
        return float(found[1]) * 1e3, np.load(output)


def as_torch(stem: Path, device: str) -> Callable[[], Any]:
    """The network's ONNX graph as calls to PyTorch, on inputs that are on the device already."""
    import torch
    from torch.nn import functional

    graph = onnx.load(f"{stem}.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    given = {
        name: torch.tensor(a, device=device) for name, a in (constants | dict(np.load(f"{stem}_inputs.npz"))).items()
    }
    # cuDNN's fastest kernels for half floats want the channels last.
    for name, tensor in given.items():
        if tensor.dim() == 4 and tensor.dtype == torch.float16:
            given[name] = tensor.contiguous(memory_format=torch.channels_last)
    dtypes = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.FLOAT16: torch.float16}
    # Each takes the attributes, with the last input's values under "last" if it is a constant, and then the tensors.
    operators: dict[str, Callable[..., Any]] = {
        "Add": lambda _, x, y: x + y,
        "Sub": lambda _, x, y: x - y,
        "Mul": lambda _, x, y: x * y,
        "Div": lambda _, x, y: x / y,
        "Pow": lambda a, x, _: x ** float(a["last"]),
        "Sqrt": lambda _, x: x.sqrt(),
        "Erf": lambda _, x: x.erf(),
        "Relu": lambda _, x: x.relu(),
        "Identity": lambda _, x: x,
        "Cast": lambda a, x: x.to(dtypes[a["to"]]),
        "Conv": lambda a, x, w: functional.conv2d(x, w, None, a["strides"], a["pads"][:2], 1, a.get("group", 1)),
        "BatchNormalization": lambda _, x, scale, bias, mean, var: functional.batch_norm(x, mean, var, scale, bias),
        "MaxPool": lambda a, x: functional.max_pool2d(x, a["kernel_shape"], a["strides"], a["pads"][:2]),
        "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
        "ReduceMean": lambda a, x: x.mean(a["axes"], keepdim=True),
        "Softmax": lambda a, x: x.softmax(a["axis"]),
        "Gemm": lambda _, x, w: functional.linear(x, w),
        "MatMul": lambda _, x, y: x @ y,
        "Gather": lambda _, table, rows: functional.embedding(rows, table),
        "Flatten": lambda _, x: x.flatten(1),
        "Reshape": lambda a, x, _: x.reshape(a["last"].tolist()),
        "Unsqueeze": lambda a, x, _: x.unsqueeze(int(a["last"][0])),
        "Transpose": lambda a, x: x.permute(a["perm"]),
    }
    steps = []
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        steps.append((node, attributes | {"last": constants.get(node.input[-1])}))

    def run() -> Any:
        values = dict(given)
        for node, attributes in steps:
            values[node.output[0]] = operators[node.op_type](attributes, *(values[name] for name in node.input))
        return values[graph.output[0].name]

    return run


def time_torch(stem: Path, runs: int) -> tuple[float, Array]:
    """The median of the replays in microseconds, each with its wait, and the result."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    run, graph, times = as_torch(stem, "cuda"), torch.cuda.CUDAGraph(), []
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = run()
    for _ in range(runs):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times), result.cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="folders of models, as for networks.py")
    parser.add_argument("--irc", default="target/release/irc", type=os.path.abspath)
    parser.add_argument("--runs", default=200, type=int)
    args = parser.parse_args()
    devices = subprocess.run([args.irc, "devices"], capture_output=True, text=True, check=False).stdout
    if "cuda --device 0" not in devices or importlib.util.find_spec("torch") is None:
        print("Skipped: this needs an NVIDIA GPU and PyTorch.")
        return
    print(f"{'irc, µs':>10}{'PyTorch, µs':>13}{'ratio':>7}")
    for stem in (path.with_suffix("") for folder in args.folders for path in sorted(folder.glob("*.relay"))):
        (ours, result), (theirs, expected) = time_irc(args.irc, stem, args.runs), time_torch(stem, args.runs)
        share = 2e-2 if result.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(result, expected, atol=share * np.abs(expected).max(), equal_nan=False)
        print(
            f"{ours:10.0f}{theirs:13.0f}{ours / theirs:7.2f}  {stem}, {result.dtype}, batch {len(result)}", flush=True
        )


if __name__ == "__main__":
    main()
