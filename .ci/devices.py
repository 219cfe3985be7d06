"""Takes conformance programs to the back ends in ways that the suites' own runner does not."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Case = dict[str, Any]


def load(runner: Path, suite: str) -> list[Case]:
    with gzip.open(runner.parent / "cases" / f"{suite}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def compile_to_ptx(irc: Path, cases: list[Case]) -> bool:
    """Whether NVRTC makes at least one kernel of every case."""

    def succeeds(case: Case) -> bool:
        command = [str(irc), "build", "-", "--target", "cuda", "--emit", "ptx"]
        done = subprocess.run(command, input=case["input"], capture_output=True, text=True, timeout=120, check=False)
        if done.returncode == 0 and ".entry" in done.stdout:
            return True
        print(f"--- {case['id']}\n{done.stderr or 'the PTX has no kernel'}")
        return False

    with ThreadPoolExecutor(2) as pool:
        compiled = sum(pool.map(succeeds, cases))
    print(f"NVRTC compiles {compiled} of {len(cases)}", flush=True)
    return 0 < compiled == len(cases)


def run_on(target: str, options: argparse.Namespace, cases: list[Case]) -> bool:
    """Whether the cases agree on `target`, even those whose own arguments ask for the interpreter."""

    def untargeted(case: Case) -> Case:
        return case | {"args": ["run"]} if "--target" in case["args"] else case

    environment = os.environ | ({"LD_LIBRARY_PATH": str(options.simulator.resolve())} if target == "cuda" else {})
    print(f"On {target}:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        with gzip.open(Path(folder, "chosen.jsonl.gz"), "wt", encoding="utf-8") as lines:
            lines.writelines(json.dumps(untargeted(case)) + "\n" for case in cases)
        command = [sys.executable, options.runner, "--irc", options.irc, "--cases", folder, "--target", target]
        return bool(cases) and subprocess.run([*command, "--show", "3"], env=environment, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", type=Path, help="the program to test")
    parser.add_argument("runner", type=Path, help="the suites' run.py")
    parser.add_argument("simulator", type=Path, help="the folder that tests/cuda_sim/build has filled")
    options = parser.parse_args()

    def runnable(*suites: str, threaded: bool) -> list[Case]:
        cases = [case for suite in suites for case in load(options.runner, suite) if "outputs" in case]
        # TVM's `merge_state` has a race, which `--sanitize` reports, so its values depend on the order of its threads.
        cases = [case for case in cases if "merge_state" not in case["args"]]
        return [case for case in cases if ("threadIdx" in case["input"]) == threaded]

    resnet = [case for case in load(options.runner, "relay-networks") if "/resnet18/" in case["id"]]
    kernels = load(options.runner, "tir-run-gpu") + load(options.runner, "tir-tensor-cores")
    outcomes = [
        bool(resnet) and compile_to_ptx(options.irc, kernels + resnet),
        run_on("opencl", options, runnable("reports", "tir-realize", threaded=True)),
        run_on("cuda", options, runnable("tir-stages", "tir-realize", threaded=True)),
        run_on("llvm", options, runnable("tir-stages", "tir-realize", threaded=False)),
    ]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
