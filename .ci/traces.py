"""Replays the traces that the installed TVM's dlight and meta_schedule make for thirty kernels.

irc must take every step and keep the values. With a folder, the programs and traces are left there for the benchmark.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tvm
from stage_kernels import kernels
from tvm.s_tir import dlight, meta_schedule

GPU = {"kind": "cuda", "arch": "sm_80", "max_shared_memory_per_block": 49152, "max_threads_per_block": 1024}
CPU = {"kind": "llvm", "num-cores": 4}


def by_dlight(module: Any) -> Iterator[Any]:
    gpu, target = dlight.gpu, tvm.target.Target(GPU)
    for rule in [gpu.Matmul, gpu.GEMV, gpu.Reduction, gpu.Transpose, gpu.GeneralReduction, gpu.Fallback]:
        with target:
            schedule = rule().apply(module["main"], target, False)
        if schedule is not None:
            yield schedule
            return


def by_search(module: Any, target: dict[str, Any], seed: int) -> Iterator[Any]:
    """The candidates that a search starts from, with the steps that finish them."""
    context = meta_schedule.TuneContext(
        module, target=tvm.target.Target(target), space_generator="post-order-apply", rand_state=seed, num_threads=1
    )
    for schedule in context.generate_design_space()[:2]:
        schedule.enter_postproc()
        if all(step.apply(schedule) for step in context.space_generator.postprocs):
            yield schedule


def write(folder: Path, seed: int) -> list[Path]:
    written = []
    for name, function in kernels(False).items():
        if "tirx.is_scheduled" in function.attrs:
            continue
        module = tvm.IRModule({"main": function.with_attr("global_symbol", "main")})
        makers = {"dlight": by_dlight(module), "cpu": by_search(module, CPU, seed), "gpu": by_search(module, GPU, seed)}
        for kind, schedules in makers.items():
            for number, schedule in enumerate(schedules):
                path = folder / f"{name}_{kind}{number}.tir"
                path.write_text(module.script(), encoding="utf-8")
                path.with_suffix(".py").write_text(str(schedule.trace) + "\n", encoding="utf-8")
                path.with_suffix(".out").write_text(schedule.mod.script(), encoding="utf-8")
                written.append(path)
    return written


def replay(irc: str, path: Path) -> tuple[str, bool]:
    """What went wrong, if anything, and whether the text is TVM's."""
    own = path.with_suffix(".irc")
    command: list[str | Path] = [irc, "schedule", path, "--trace", path.with_suffix(".py"), "-o", own]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        done = subprocess.run([irc, "diff", "--values", path, own], capture_output=True, text=True, check=False)
    same = subprocess.run([irc, "diff", own, path.with_suffix(".out")], capture_output=True, check=False)
    return (f"{path.stem}:\n{done.stdout}{done.stderr}" if done.returncode else ""), same.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc")
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        results = list(pool.map(lambda path: replay(options.irc, path), write(folder, options.seed)))
    failures = [failure for failure, _ in results if failure]
    same = sum(is_same for _, is_same in results)
    print(*failures, f"{len(results)} traces: {len(failures)} fail, and {same} give TVM's text", sep="\n")
    sys.exit(bool(failures) or len(results) < 50)


if __name__ == "__main__":
    main()
