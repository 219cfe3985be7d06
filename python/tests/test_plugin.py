"""`pytest --irc` on a small suite, in a process of its own."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import irc
import pytest

needs_tvm = pytest.mark.skipif(importlib.util.find_spec("tvm") is None, reason="TVM is not installed")

SUITE = """
import pytest, tvm, tvm_ffi
from tvm import tirx
from tvm.script import tirx as T

@T.prim_func
def add_one(A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "float32")):
    for i in range(16):
        B[i] = A[i] + 1.0

@T.prim_func
def overrun(A: T.Buffer((16,), "float32")):
    for i in range(16):
        A[i + 1] = 0.0

@tirx.transform.prim_func_pass(opt_level=0)
def Subtract(function, *_):
    return tvm_ffi.structural_map(function, (tirx.Add, lambda node: node.a - node.b))

def simplify(function):
    return tirx.transform.StmtSimplify()(tvm.IRModule({"main": function}))

def verify():
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
    tirx.transform.VerifyMemory()(tirx.transform.BindTarget(target)(tvm.IRModule({"main": add_one})))

@pytest.fixture
def simplified():
    return simplify(overrun)

def test_right():
    tvm.compile(add_one, "llvm")

def test_overrun():
    simplify(overrun)

def test_fixture(simplified):
    pass

def test_values():
    Subtract(tvm.IRModule({"main": add_one}))

def test_expects_the_refusal():
    with pytest.raises(RuntimeError, match="Did you forget to bind") as caught:
        verify()
    assert type(caught.value) is RuntimeError and "unbound-host-access" not in str(caught.value)

def test_refused():
    verify()

@pytest.mark.no_irc
def test_unwatched():
    simplify(overrun)

@pytest.mark.irc(ignore=["out-of-bounds"], may_change=["Subtract"])
def test_marked():
    simplify(overrun)
    Subtract(tvm.IRModule({"main": add_one}))
"""


def run(folder, suite, *flags):
    """The output, and the tests that did not pass."""
    (folder / "test_suite.py").write_text(suite)
    # In a checkout that is not installed, no entry point loads the plugin.
    is_installed = any(own.value == "irc.pytest_plugin" for own in importlib.metadata.entry_points(group="pytest11"))
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-rfE", *flags]
    command += [] if is_installed else ["-p", "irc.pytest_plugin"]
    paths = os.pathsep.join(filter(None, [str(Path(irc.__file__).parent.parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    lines = [line.split() for line in done.stdout.splitlines() if line.startswith(("FAILED ", "ERROR "))]
    failed = {words[1].partition("::test_")[2] for words in lines}
    assert done.returncode == bool(failed), done.stdout + done.stderr
    return done.stdout, failed


def test_without_the_flag_it_does_not_even_import_tvm(tmp_path):
    suite = "import sys, pytest\n@pytest.mark.no_irc\ndef test_inert():\n    assert 'tvm' not in sys.modules\n"
    output, failed = run(tmp_path, suite)
    assert not failed and "1 passed" in output and "irc watched" not in output


@needs_tvm
def test_checking(tmp_path):
    output, failed = run(tmp_path, SUITE, "--irc")
    assert failed == {"overrun", "fixture", "refused"}
    assert "test_suite.py:14:9" in output and "Captured irc call" in output
    assert "0 compared, 0 skipped, 4 findings" in output
    assert "Findings in tests that expected an exception from TVM: 1" in output
    assert "Tests marked no_irc, and so not watched: 1" in output


@needs_tvm
@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_values(tmp_path, workers):
    if workers:
        pytest.importorskip("xdist")
    output, failed = run(tmp_path, SUITE, "--irc-values", "--irc-ignore", "out-of-bounds", *workers)
    assert failed == {"values", "refused"}
    assert "the pass Subtract changed a result" in output
    assert "2 compared, 1 skipped, 3 findings\n  1 not compared: Subtract may change results" in output
