"""TVM's side of speed.py: reads a file, splits or lowers it, and prints it. Its last line is the seconds taken."""

import sys
import time
from pathlib import Path

import tvm


def split(module: tvm.IRModule) -> tvm.IRModule:
    # From 0.25, this one pass also marks the regions and lowers the launches.
    return tvm.tirx.transform.SplitHostDevice()(module)


def lower(module: tvm.IRModule, kind: str) -> tvm.IRModule:
    """What `tvm.tirx.build` does before it turns to each back end's own passes."""
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"} if kind == "cuda" else kind, host="llvm")
    pipeline, _, _ = tvm.tirx.get_tir_pipeline("default")
    return pipeline(tvm.tirx.transform.BindTarget(target)(module))


def main() -> None:
    path, *target = sys.argv[1:]
    start = time.perf_counter()
    read = tvm.script.from_source(Path(path).read_text(encoding="utf-8"))
    module = read if isinstance(read, tvm.IRModule) else tvm.IRModule.from_expr(read)
    print((lower(module, *target) if target else split(module)).script())
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
