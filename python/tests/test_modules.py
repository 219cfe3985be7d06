"""Reading, checking, transforming and comparing programs."""

import html
import pickle
import re
import subprocess
import sys
from pathlib import Path

import irc
import numpy as np
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

SCALE = """\
@T.prim_func
def scale(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
    for i in range(64):
        with T.block("B"):
            vi = T.axis.spatial(64, i)
            B[vi] = A[vi] * 2.0
"""


def example(name: str) -> str:
    return (EXAMPLES / name).read_text(encoding="utf-8")


def test_importing_irc_imports_neither_tvm_nor_numpy() -> None:
    code = "import irc, sys; print([name for name in ('tvm', 'numpy') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_an_error_carries_its_diagnostics_and_survives_pickling() -> None:
    with pytest.raises(irc.Error) as caught:
        irc.parse(SCALE.replace("A[vi]", "AA[vi]"), name="scale.tir")
    (found,) = caught.value.diagnostics
    assert (found.code, found.severity, found.help) == ("undefined-name", "error", "did you mean `A`?")
    assert (found.file, found.line, found.column, found.end_line, found.end_column) == ("scale.tir", 6, 21, 6, 23)
    assert str(found) == str(caught.value) and "B[vi] = AA[vi] * 2.0" in str(found)
    again = pickle.loads(pickle.dumps(caught.value))
    assert (again.diagnostics, str(again)) == ([found], str(found))


def test_check_gives_labels_and_takes_a_target() -> None:
    assert irc.check(SCALE) == []
    (found,) = [own for own in irc.check(SCALE, target="cuda") if "write" in own.message]
    assert (found.code, found.line, found.here) == ("unbound-host-access", 6, "written here")
    assert (3, "this loop is not bound to a thread") in [(label.line, label.text) for label in found.labels]
    with pytest.raises(irc.Error, match="cudda"):
        irc.check(SCALE, target="cudda")


def test_what_is_no_program_is_refused() -> None:
    with pytest.raises(TypeError, match="not a `bytes`"):
        irc.parse(SCALE.encode())  # type: ignore[arg-type]
    with pytest.raises(UnicodeEncodeError):
        irc.parse("\ud800")
    assert {found.code for found in irc.check("def f(:\0")} == {"syntax-error"}


def test_entry_picks_a_function_of_a_python_file() -> None:
    text = "from tvm.script import tir as T\n" + SCALE + SCALE.replace("scale", "triple").replace("2.0", "3.0")
    out = np.zeros(64, "float32")
    irc.parse(text, name="kernels.py", entry="triple").compile()(np.ones(64, "float32"), out)
    assert (out == 3).all()
    with pytest.raises(irc.Error, match="did you mean.*triple"):
        irc.parse(text, name="kernels.py", entry="tripel")


def test_passes_give_a_new_module() -> None:
    module = irc.parse(example("saxpy.tir"))
    assert "saxpy_kernel" in str(module.run_passes(["SplitHostDevice"], validate=True))
    assert "saxpy_kernel" not in str(module)
    assert irc.parse(module).is_equivalent(module)
    with pytest.raises(irc.Error, match="SplitHostDevice") as caught:
        module.run_passes("SplitHostDevise")
    assert caught.value.diagnostics == []


def test_a_trace_is_applied_and_a_wrong_step_is_refused_at_its_line() -> None:
    module, trace = irc.parse(SCALE), '(i,) = sch.get_loops("B")\nouter, inner = sch.split(i, [None, 8])\n'
    assert "T.vectorized(8)" in str(module.schedule(trace + "sch.vectorize(inner)\n"))
    with pytest.raises(irc.Error) as caught:
        module.schedule(trace + "sch.vectorize(i)\n", name="steps.py")
    assert [(found.file, found.line) for found in caught.value.diagnostics] == [("steps.py", 3)]
    assert "threadIdx.x" in str(module.schedule(target="cuda"))


def test_a_relax_module_keeps_its_constants() -> None:
    from tvm import relax

    x, builder = relax.Var("x", relax.TensorType([3], "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(x + relax.const(np.array([1, 2, 3], "float32"))))
    result = irc.parse(builder.get()).compile("llvm")(np.ones(3, "float32"))
    assert result.numpy().tolist() == [2, 3, 4]


def test_tvms_own_objects_are_taken() -> None:
    import tvm

    A = tvm.te.placeholder((64,), name="A")
    function = tvm.te.create_prim_func([A, tvm.te.compute((64,), lambda i: A[i] + 1, name="B")])
    schedule = tvm.s_tir.Schedule(function)
    (loop,) = schedule.get_loops(schedule.get_sblock("B"))
    schedule.vectorize(schedule.split(loop, [None, 4])[1])
    module = irc.parse(tvm.IRModule({"main": function})).schedule(schedule.trace)
    assert module.is_equivalent(irc.parse(schedule.mod))
    a, b = tvm.runtime.tensor(np.arange(64, dtype="float32")), tvm.runtime.empty((64,), "float32")
    module.compile(tvm.target.Target("llvm"))(a, b)
    assert b.numpy().tolist() == list(range(1, 65))


@pytest.mark.parametrize(
    "text",
    [
        '@T.prim_func\ndef f(n: T.int32):\n    assert n < 4, "</pre><script>&amp;"\n    T.evaluate(n)\n',
        example("small_network.relay"),
    ],
    ids=["tir", "relay"],
)
def test_a_notebook_shows_the_same_text_coloured_and_escaped(text: str) -> None:
    module = irc.parse(text)
    page = module._repr_html_()
    assert re.search(r'<span style="[^"]+">def</span>', page)
    assert set(re.findall(r"</?(\w+)", page)) == {"pre", "span"}
    assert html.unescape(re.sub(r"<[^>]*>", "", page)) == str(module)


def test_compare_tells_same_from_different() -> None:
    module = irc.parse(SCALE)
    assert irc.compare(module, module.schedule(target="cuda")) == irc.Comparison("same", False, ())
    assert irc.compare(SCALE, SCALE.replace("scale", "other").replace("A[vi] * 2.0", "A[vi] + A[vi]"))
    changed = irc.compare(SCALE, SCALE.replace("2.0", "3.0"))
    assert not changed and changed.verdict == "different" and "`B[0]` was" in changed.reason
    broken = irc.compare(SCALE, SCALE.replace("A[vi]", "A[vi + 1]"))
    assert [(found.code, found.file, found.line) for found in broken.diagnostics] == [
        ("difference", "<after>", 2),
        ("out-of-bounds", "<after>", 6),
    ]


def test_compare_says_why_it_could_not() -> None:
    opaque = SCALE.replace("A[vi] * 2.0", 'T.call_extern("float32", "mine", A[vi])')
    for before, after, file in [(opaque, SCALE, "<before>"), (SCALE, opaque, "<after>")]:
        outcome = irc.compare(before, after)
        assert not outcome and outcome.verdict == "not compared" and "mine" in outcome.reason
        assert (outcome.diagnostics[0].file, outcome.diagnostics[0].line) == (file, 6)
