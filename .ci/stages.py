"""Dumps the installed TVM's pipeline for thirty kernels.

`irc check` must raise no alarm at any stage. `irc bisect` must blame no pass, and then a spoilt one.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tvm
from stage_kernels import kernels
from tvm.ir.instrument import DumpIR
from tvm.s_tir import dlight

TARGETS = {"llvm": "llvm", "cuda": {"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 166912}}
ALARM = re.compile(r'"code":"(data-race|out-of-bounds|uninitialized-read|divergent-barrier|syntax-error)".*')
STORE = re.compile(r"^(\s*out\w*\[.*?\] = )(.*)$", re.MULTILINE)


def scheduled(function: Any, target: Any) -> Any:
    module = tvm.IRModule({"main": function.with_attr("global_symbol", "main")})
    if target.kind.name == "cuda":
        gpu = dlight.gpu
        rules = [gpu.Matmul, gpu.GEMV, gpu.Reduction, gpu.Transpose, gpu.GeneralReduction, gpu.Fallback]
        with target:
            return dlight.ApplyDefaultSchedule(*(rule() for rule in rules))(module)
    if "tirx.is_scheduled" in function.attrs:
        return module
    schedule = tvm.s_tir.Schedule(module)
    loops = schedule.get_loops(schedule.get_sblock("out"))
    outer, inner = schedule.split(loops[-1], [None, 4])
    schedule.vectorize(inner)
    schedule.parallel(loops[0] if len(loops) > 1 else outer)
    return schedule.mod


def dump(function: Any, kind: str, folder: Path) -> None:
    target = tvm.target.Target(TARGETS[kind], host="llvm")
    module = scheduled(function, target)
    with tvm.transform.PassContext(instruments=[DumpIR(folder)]):
        try:
            tvm.tirx.build(module, target=target)
        except Exception:
            # With no CUDA here, TVM stops at its code generator, after the last pass.
            if kind != "cuda" or len(list(folder.glob("*LowerIntrin*"))) < 2:
                raise


def judge(irc: str, folder: Path) -> str | None:
    """What is wrong with irc's verdicts on a dump, if anything."""

    def bisect() -> str:
        done = subprocess.run([irc, "bisect", folder], capture_output=True, text=True, timeout=600, check=False)
        return done.stdout + done.stderr

    checked = subprocess.run(
        [irc, "check", *sorted(folder.iterdir()), "--format=json"], capture_output=True, text=True, check=False
    )
    if alarm := ALARM.search(checked.stdout):
        return f"a false alarm: {alarm.group()}"
    verdict = bisect()
    if not verdict.startswith("No pass is at fault. "):
        return verdict
    stages = [path for path in sorted(folder.iterdir())[1:] if STORE.search(path.read_text(encoding="utf-8"))]
    stage = random.Random(folder.name).choice(stages)
    text = stage.read_text(encoding="utf-8")
    stage.write_text(STORE.sub(r"\1(\2) + (\2)", text), encoding="utf-8")
    verdict = bisect()
    stage.write_text(text, encoding="utf-8")
    number, name = stage.stem.split("_", 1)
    return None if verdict.startswith(f"{name}, stage {int(number) + 1} of") else f"{stage.name} is spoilt:\n{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", help="the program to test")
    parser.add_argument("--keep", type=Path, help="a folder to leave the dumps in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        verdicts = {}
        for kind in TARGETS:
            for name, function in kernels(kind == "cuda").items():
                folder = (options.keep or Path(scratch)) / f"{name}_{kind}"
                dump(function, kind, folder)
                verdicts[folder.name] = pool.submit(judge, options.irc, folder)
        wrong = {name: verdict.result() for name, verdict in verdicts.items() if verdict.result() is not None}
    for name, verdict in wrong.items():
        print(f"--- {name}\n{verdict}")
    print(f"irc bisect is right about {len(verdicts) - len(wrong)} of {len(verdicts)} dumps, whole and spoilt")
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
