"""Takes conformance programs to the device compilers in two ways that the suites' own runner does not."""

import argparse
import gzip
import json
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


def run_on_opencl(irc: Path, runner: Path, cases: list[Case]) -> bool:
    """Whether the cases agree on OpenCL, even those whose own arguments ask for the interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        with gzip.open(Path(folder, "threaded.jsonl.gz"), "wt", encoding="utf-8") as lines:
            lines.writelines(json.dumps(case | {"args": ["run"]}) + "\n" for case in cases)
        command = [sys.executable, str(runner), "--irc", str(irc), "--cases", folder, "--target", "opencl"]
        return subprocess.run([*command, "--show", "3"], check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", type=Path, help="the program to test")
    parser.add_argument("runner", type=Path, help="the suites' run.py")
    options = parser.parse_args()
    reports = load(options.runner, "reports")
    threaded = [case for case in reports if "outputs" in case and "threadIdx" in case["input"]]
    resnet = [case for case in load(options.runner, "relay-networks") if "/resnet18/" in case["id"]]
    compiles = compile_to_ptx(options.irc, load(options.runner, "tir-run-gpu") + resnet)
    agrees = run_on_opencl(options.irc, options.runner, threaded)
    sys.exit(0 if resnet and compiles and agrees else 1)


if __name__ == "__main__":
    main()
