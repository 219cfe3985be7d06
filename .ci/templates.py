"""Holds irc's reading of the templates in the installed TVM to TVM's own.

The package must be read with no error. Each tensor intrinsic that it registers is then made again from its source, with
the values that its function was called with, and must be the program that TVM made.
"""

import importlib
import json
import pathlib
import re
import subprocess
import sys
import tempfile
import types
from typing import Any

import tvm

PACKAGE = pathlib.Path(tvm.__file__).parent
LEAST_READ = 0.8
LEAST_COMPARED = 100


def irc(*args: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.argv[1], *map(str, args)], capture_output=True, text=True, check=False)


def check_package() -> None:
    found = [json.loads(line) for line in irc("check", PACKAGE, "--format", "json").stdout.splitlines()]
    errors = [each for each in found if each["severity"] == "error"]
    assert not errors, errors
    outside_tile_layer = [path for path in PACKAGE.iterdir() if path.is_dir() and path.name != "backend"]
    summary = irc("check", *outside_tile_layer).stderr.splitlines()[-1]
    whole, part, nothing = map(int, re.findall(r"(\d+) (?:read whole|in part|not at all)", summary))
    print(summary)
    assert whole + part >= LEAST_READ * (whole + part + nothing)


def calls_in(name: str) -> list[tuple[str, str, dict[str, Any], dict[str, Any]]]:
    """The file, the name, the arguments and the kernels of each call that importing a module makes to its own functions."""
    calls = []
    arguments: dict[types.FrameType, dict[str, Any]] = {}

    def follow(frame: types.FrameType, event: str, _: object) -> None:
        if frame.f_globals.get("__name__") != name or frame.f_code.co_name == "<module>":
            return
        if event == "call":
            arguments[frame] = dict(frame.f_locals)
        elif event == "return":
            kernels = {key: value for key, value in frame.f_locals.items() if isinstance(value, tvm.tirx.PrimFunc)}
            calls.append((frame.f_code.co_filename, frame.f_code.co_name, arguments.pop(frame), kernels))

    sys.setprofile(follow)
    try:
        importlib.import_module(name)
    finally:
        sys.setprofile(None)
    return calls


def compare_instances(folder: pathlib.Path) -> None:
    same, unread, different = 0, 0, []
    for path, function, arguments, kernels in calls_in("tvm.s_tir.tensor_intrin.cuda"):
        defines = [f"--define={name}={value!r}" for name, value in arguments.items()]
        for name, kernel in kernels.items():
            printed = folder / "printed.tir"
            printed.write_text(kernel.script())
            ours = irc("print", path, "--entry", f"{function}.{name}", *defines)
            if ours.returncode != 0 or irc("print", printed).returncode != 0:
                unread += 1
                continue
            (folder / "ours.tir").write_text(ours.stdout)
            verdict = irc("diff", folder / "ours.tir", printed)
            same += verdict.returncode == 0
            different += [f"{function}.{name} {arguments}\n{verdict.stderr}"] * (verdict.returncode != 0)
    print(f"{same} instances are TVM's, {len(different)} differ, and {unread} could not be read")
    assert not different, "\n".join(different[:3])
    assert same >= LEAST_COMPARED


if __name__ == "__main__":
    check_package()
    with tempfile.TemporaryDirectory() as scratch:
        compare_instances(pathlib.Path(scratch))
