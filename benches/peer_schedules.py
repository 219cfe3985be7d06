"""TVM's side of schedules.rs. It prints the milliseconds that the steps take, and that with reading and printing."""

import re
import sys
import time
from pathlib import Path
from typing import Any

import tvm
from tvm import s_tir
from tvm.s_tir.tensor_intrin import cuda  # noqa: F401
from tvm.script import tirx


def replay(path: Path) -> tuple[float, float]:
    names: dict[str, Any] = {"s_tir": s_tir, "T": tirx, "tvm": tvm}
    # TVM cannot read back the bare 0 that it prints in an index map.
    trace = re.sub(r"(lambda [^:]*: \((?:\w+, )*?)0,", r"\1T.int32(0),", path.with_suffix(".py").read_text("utf-8"))
    exec(trace, names)  # noqa: S102
    text = path.read_text(encoding="utf-8")
    start = time.perf_counter()
    module = tvm.script.from_source(text)
    parsed = time.perf_counter()
    schedule = s_tir.Schedule(module)
    names["apply_trace"](schedule)
    scheduled = time.perf_counter()
    schedule.mod.script()
    return scheduled - parsed, time.perf_counter() - start


def main() -> None:
    programs = sorted(Path(sys.argv[1]).glob("*.tir"))
    # Whatever TVM loads on first use is start-up too.
    replay(programs[0])
    print(*(sum(times) * 1e3 for times in zip(*map(replay, programs), strict=True)))


if __name__ == "__main__":
    main()
