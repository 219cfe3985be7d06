"""Gives irc what the installed TVM writes: its dumps with one stage spoilt, its error, and its own Python files."""

import contextlib
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import tvm
from tvm.ir.instrument import DumpIR, PrintAfterAll

ROW_SUMS = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((8, 8), "float32"), B: T.Buffer((8,), "float32")):
    for i, k in T.grid(8, 8):
        with T.sblock("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0.0
            B[vi] = B[vi] + A[vi, vk]
"""
RIGHT, WRONG = "T.float32(0.0)", "T.float32(1.0)"


def expect(args: list[str | Path], status: int, words: str) -> None:
    done = subprocess.run([sys.argv[1], *args], capture_output=True, text=True, timeout=120, check=False)
    if done.returncode != status or words not in done.stdout + done.stderr:
        sys.exit(f"irc {args} gave the status {done.returncode}, or no `{words}`:\n{done.stdout}{done.stderr}")
    print(f"irc {args[0]}: {words}")


def bisect(folder: Path) -> None:
    dump, log = folder / "dump", folder / "all.log"
    context = tvm.transform.PassContext(instruments=[DumpIR(dump), PrintAfterAll()])
    with log.open("w", encoding="utf-8") as out, contextlib.redirect_stdout(out), context:
        tvm.tirx.build(tvm.script.from_source(ROW_SUMS), target="llvm")
    [stage] = dump.glob("*FlattenBuffer*")
    for path, spoilt, mark in [(dump, stage, "def "), (log, log, "FlattenBuffer")]:
        expect(["bisect", path], 0, "No pass is at fault")
        before, _, after = spoilt.read_text(encoding="utf-8").partition(mark)
        spoilt.write_text(before + mark + after.replace(RIGHT, WRONG, 1), encoding="utf-8")
        expect(["bisect", path], 1, "tirx.FlattenBuffer, stage")


def pasted_error(folder: Path) -> None:
    module = tvm.IRModule({"main": tvm.script.from_source(ROW_SUMS)})
    module = tvm.tirx.transform.BindTarget(tvm.target.Target("opencl", host="llvm"))(module)
    try:
        tvm.tirx.transform.VerifyMemory()(module)
    except RuntimeError:
        (folder / "error.txt").write_text(traceback.format_exc(), encoding="utf-8")
    expect(["check", folder / "error.txt"], 1, "error[unbound-host-access]: `B` is in GPU memory")
    expect(["check", folder / "error.txt"], 1, "checked: 2 errors")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        bisect(Path(folder))
        pasted_error(Path(folder))
    expect(["check", Path(tvm.__file__).parent], 0, "files checked")


if __name__ == "__main__":
    main()
