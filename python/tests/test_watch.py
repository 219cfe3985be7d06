"""`irc.tvm.watch()` around the installed TVM, with planted mistakes and planted passes."""

import gc
import linecache
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import irc
import pytest

tvm = pytest.importorskip("tvm")

import tvm_ffi
from tvm import te, tirx
from tvm.ir.instrument import PassTimingInstrument, pass_instrument
from tvm.ir.transform import PassContext, Sequential, module_pass
from tvm.script import ir as I
from tvm.script import tirx as T

CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
passes = tirx.transform


@T.prim_func(s_tir=True)
def add_one(A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "float32")):
    for i in range(16):
        with T.sblock("B"):
            v = T.axis.spatial(16, i)
            B[v] = A[v] + 1.0


@T.prim_func(s_tir=True)
def overrun(A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "float32")):
    for i in range(16):
        B[i] = A[i] + A[i + 1]


@T.prim_func(s_tir=True)
def reverse(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
    for _ in T.thread_binding(1, thread="blockIdx.x"):
        for t in T.thread_binding(64, thread="threadIdx.x"):
            S = T.alloc_buffer((64,), "float32", scope="shared")
            S[t] = A[t]
            B[t] = S[63 - t]


def module(function=add_one):
    return tvm.IRModule({function.attrs["global_symbol"]: function})


def rewriting(name, kind, change):
    def rewrite(function, *_):
        return tvm_ffi.structural_map(function, (kind, change))

    return passes.prim_func_pass(rewrite, opt_level=0, name=name)


def is_sum_of_floats(node):
    return "float" in str(node.ty)


SUBTRACT = rewriting("Subtract", tirx.Add, lambda node: node.a - node.b if is_sum_of_floats(node) else node)
LONGER = rewriting("Longer", tirx.For, lambda own: tirx.For(own.loop_var, own.min, own.extent + 1, own.kind, own.body))
NO_LOOP = rewriting("NoLoop", tirx.For, lambda loop: loop.body)


@module_pass(opt_level=0)
def Raise(mod, _):
    raise ValueError("the pass gives up")


@pytest.fixture
def plant(monkeypatch):
    """Puts a pass in TVM's own pipeline, after the one that is named."""

    def after(name, planted, namespace=passes):
        original = getattr(namespace, name)
        monkeypatch.setattr(namespace, name, lambda *args: Sequential([original(*args), planted]))

    return after


def only_finding(run, **options):
    with irc.tvm.watch(raises=False, **options) as watch:
        run()
    (finding,) = watch.findings
    return finding


def pointed_at(place):
    return linecache.getline(place.file, place.line)[place.column - 1 : place.end_column - 1]


def verify(function):
    return Sequential([passes.BindTarget(CUDA), passes.VerifyMemory()])(module(function))


def test_forgetting_to_bind_is_reported_at_the_python_line():
    with pytest.raises(irc.Error) as caught, irc.tvm.watch():
        verify(add_one)
    write, read = caught.value.diagnostics
    assert (write.code, write.file) == ("unbound-host-access", __file__)
    assert (pointed_at(write), pointed_at(read)) == ("B[v] = A[v] + 1.0", "A[v]")
    assert [pointed_at(label) for label in write.labels] == ["for i in range(16)"]
    assert f"{write.line} │             B[v] = A[v] + 1.0" in str(caught.value)


def test_the_exception_is_still_what_tvm_raised():
    with pytest.raises(RuntimeError) as plain:
        verify(add_one)
    with irc.tvm.watch() as watch, pytest.raises(RuntimeError, match="Did you forget to bind") as caught:
        verify(add_one)
    assert str(caught.value).startswith(str(plain.value).rstrip())
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    # The block has ended with no second exception, since the first was caught inside it.
    assert [finding.refused for finding in watch.findings] == [True]


def test_a_build_that_tvm_accepts_raises_before_it_can_be_run():
    reached = False
    with pytest.raises(irc.Error, match="before any pass") as caught, irc.tvm.watch():
        tvm.compile(overrun, "llvm")
        reached = True
    assert not reached
    assert [pointed_at(error) for error in caught.value.diagnostics] == ["A[i + 1]"]


def test_a_program_with_no_spans_is_shown_as_tvm_prints_it():
    a = te.placeholder((16,), name="a")
    function = te.create_prim_func([a, te.compute((16,), lambda i: a[i] + 1, name="b")])
    finding = only_finding(lambda: tvm.compile(function, CUDA))
    error = finding.diagnostics[0]
    assert (finding.kind, finding.pass_name, error.code) == ("input", None, "unbound-host-access")
    assert finding.after.splitlines()[error.line - 1].strip().startswith("b[v_i] = ")


def test_a_line_in_a_macro_with_wide_characters():
    @T.inline
    def copy(B, Ä, i):
        B[i] = Ä[i] + Ä[i + 2]

    @T.prim_func(s_tir=True)
    def shifted(A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "float32")):
        for i in range(16):
            copy(B, A, i)

    (error,) = only_finding(lambda: passes.RemoveNoOp()(module(shifted))).diagnostics
    assert pointed_at(error) == "Ä[i + 2]"


def test_loops_that_a_later_pass_binds_are_no_mistake():
    with irc.tvm.watch(values=True) as watch:
        bound = passes.BindTarget(CUDA)(module())
        tvm.compile(tvm.s_tir.transform.DefaultGPUSchedule()(bound), CUDA)
    assert watch.summary.compared > 0


@pytest.mark.parametrize("values", [False, True])
@pytest.mark.parametrize("place", ["FlattenBuffer", "UnrollLoop"])
def test_a_pass_that_breaks_a_build_is_named(plant, place, values):
    plant(place, LONGER)
    finding = only_finding(lambda: tvm.compile(add_one, "llvm"), values=values)
    assert (finding.kind, finding.pass_name) == ("broken", "Longer")
    assert {error.code for error in finding.diagnostics} == {"out-of-bounds"}
    assert "+        for i in range(17):" in str(finding)


@pytest.mark.parametrize("place", ["FlattenBuffer", "AnnotateEntryFunc"])
def test_a_pass_whose_result_makes_tvm_fail_later_is_named(plant, place):
    plant(place, NO_LOOP)
    with pytest.raises(irc.Error, match="the pass NoLoop breaks the program") as caught, irc.tvm.watch():
        tvm.compile(add_one, "llvm")
    assert caught.value.findings[0].refused


@pytest.mark.parametrize("place", ["FlattenBuffer", "MakePackedAPI", "LowerTVMBuiltin"])
def test_a_pass_that_changes_a_result_is_named(plant, place):
    plant(place, SUBTRACT)
    finding = only_finding(lambda: tvm.compile(add_one, "llvm"), values=True)
    assert (finding.kind, finding.pass_name) == ("changed", "Subtract")
    assert finding.message.startswith("the pass Subtract changed a result of `add_one`")


def test_a_pass_that_has_only_the_kernels_is_named(plant):
    plant("LowerWarpMemory", SUBTRACT)
    scheduled = tvm.s_tir.transform.DefaultGPUSchedule()(passes.BindTarget(CUDA)(module()))
    assert only_finding(lambda: tvm.compile(scheduled, CUDA), values=True).pass_name == "Subtract"


def test_a_pass_that_drops_a_barrier_is_named(plant):
    with irc.tvm.watch(values=True):
        tvm.compile(reverse, CUDA)
    drop = rewriting("Drop", tirx.Evaluate, lambda own: tirx.Evaluate(0) if "storage_sync" in str(own) else own)
    plant("InferFragment", drop, tvm.s_tir.transform)
    finding = only_finding(lambda: tvm.compile(reverse, CUDA), values=True)
    assert (finding.pass_name, finding.diagnostics[0].code) == ("Drop", "data-race")


def test_a_pass_that_unbinds_a_loop_is_named(plant):
    def serial(loop):
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)

    scheduled = tvm.s_tir.transform.DefaultGPUSchedule()(passes.BindTarget(CUDA)(module()))
    plant("CanonicalizeLoop", rewriting("Unbind", tirx.For, serial), tvm.s_tir.transform)
    finding = only_finding(lambda: tvm.compile(scheduled, CUDA))
    assert (finding.pass_name, finding.diagnostics[0].code) == ("Unbind", "unbound-host-access")


def test_values_are_compared_only_if_asked_and_not_for_a_pass_that_may_change_them():
    pipeline = Sequential([passes.UnrollLoop(), SUBTRACT, tvm.s_tir.transform.ConvertBlocksToOpaque()])
    with irc.tvm.watch() as watch:
        pipeline(module())
    assert (watch.summary.checked, watch.summary.compared) == (2, 0)
    with irc.tvm.watch(values=True, may_change=["Subtract"]) as watch:
        pipeline(module())
    assert (watch.summary.compared, watch.summary.skipped) == (1, {"not compared: Subtract may change results": 1})


def test_ignored_codes():
    with irc.tvm.watch(ignore=["out-of-bounds"]) as watch:
        tvm.compile(overrun, "llvm")
    assert watch.summary.checked == 2


@pytest.mark.parametrize(("planted", "values"), [(LONGER, False), (SUBTRACT, True)])
@pytest.mark.parametrize("style", ["inner", "inner context", "inner on a copy", "own first", "own last", "in place"])
def test_the_innermost_pass_at_fault_is_named(planted, values, style):
    wrong, opaque = planted(module())["add_one"], tvm.s_tir.transform.ConvertBlocksToOpaque()

    @module_pass(opt_level=0)
    def Outer(mod, _):
        if style == "inner":
            return Sequential([Sequential([planted]), opaque])(mod)
        if style == "inner context":
            with PassContext(opt_level=3):
                return planted(mod)
        if style == "inner on a copy":
            part = tvm.IRModule({"copy": mod["add_one"].with_attr("global_symbol", "copy")})
            return module(planted(part)["copy"].with_attr("global_symbol", "add_one"))
        if style == "own first":
            return opaque(module(wrong))
        if style == "own last":
            opaque(mod)
            return module(wrong)
        mod["add_one"] = wrong
        return mod

    finding = only_finding(lambda: Sequential([passes.UnrollLoop(), Outer, opaque])(module()), values=values)
    assert finding.pass_name == (planted.info.name if style.startswith("inner") else "Outer")


def test_a_program_that_a_pass_builds_on_the_side_is_not_taken_for_its_result():
    other = SUBTRACT(module())

    @module_pass(opt_level=0)
    def Aside(mod, _):
        tvm.compile(other, "llvm")
        with pytest.raises(ValueError):
            Sequential([Raise])(mod)
        return tvm.s_tir.transform.ConvertBlocksToOpaque()(mod)

    with irc.tvm.watch(values=True) as watch:
        Aside(module())
    assert (watch.summary.compared, watch.summary.skipped) == (2, {})


def test_a_mistake_in_the_input_is_reported_once_and_blames_no_pass():
    def run():
        tvm.compile(passes.UnrollLoop()(module(overrun)), "llvm")
        tvm.compile(add_one, "llvm")
        tvm.compile(overrun, "llvm")

    finding = only_finding(run, values=True)
    assert (finding.kind, finding.pass_name) == ("input", None)


def test_a_pass_that_only_uncovers_a_mistake_is_not_blamed():
    @T.prim_func(s_tir=True)
    def rare(A: T.Buffer((32,), "float32")):
        for i in T.unroll(32):
            A[T.if_then_else(i == 13, 64, i)] = 1.0

    finding = only_finding(lambda: tvm.compile(rare, "llvm"))
    assert (finding.pass_name, finding.diagnostics[0].code) == (None, "out-of-bounds")


def test_the_context_around_keeps_its_settings_and_instruments():
    events, seen = [], []

    @pass_instrument
    class Own:
        def enter_pass_ctx(self):
            events.append("enter")

        def exit_pass_ctx(self):
            events.append("exit")

        def should_run(self, _, info):
            return info.name != "Longer"

        def run_after_pass(self, _, info):
            events.append(info.name)

    @module_pass(opt_level=3)
    def Look(mod, context):
        seen.append((context.opt_level, dict(context.config), list(context.required_pass)))
        return mod

    timer, config = PassTimingInstrument(), {"tirx.disable_vectorize": True}
    with PassContext(3, ["Needed"], ["Raise"], [Own(), timer], config) as context:
        with irc.tvm.watch() as watch:
            Sequential([Look, Raise, LONGER])(module())
            assert PassContext.current().same_as(context)
        assert "Look" in timer.render()
    assert events == ["enter", "Look", "sequential", "exit"]
    assert seen == [(3, config, ["Needed"])]
    assert watch.summary.passes == 2


def test_a_context_that_is_opened_inside():
    def run():
        with PassContext(opt_level=3, instruments=[PassTimingInstrument()]):
            LONGER(module())

    assert only_finding(run).pass_name == "Longer"


def test_everything_is_put_back_after_an_exception():
    call, context = tvm.transform.Pass.__call__, PassContext.current()
    with pytest.raises(ValueError, match="^the pass gives up$") as caught, irc.tvm.watch() as watch:
        Sequential([passes.RemoveNoOp(), Raise])(module())
    assert type(caught.value) is ValueError
    assert tvm.transform.Pass.__call__ is call
    assert PassContext.current().same_as(context) and not context.instruments
    LONGER(module())
    assert (watch.summary.passes, watch.findings) == (1, [])


def test_another_exception_in_the_block_carries_the_finding_as_a_note():
    with pytest.raises(AssertionError) as caught, irc.tvm.watch():
        LONGER(module())
        raise AssertionError
    assert "the pass Longer breaks the program" in caught.value.__notes__[0]


def test_only_the_innermost_watch_sees_a_pass():
    with irc.tvm.watch() as outer:
        assert only_finding(lambda: LONGER(module())).pass_name == "Longer"
        passes.RemoveNoOp()(module())
    assert outer.summary.passes == 1


def test_a_pool_of_threads_reports_to_the_watch_around_it():
    with pytest.raises(irc.Error, match="out-of-bounds"), irc.tvm.watch() as watch, ThreadPoolExecutor(2) as pool:
        built = list(pool.map(lambda function: tvm.compile(function, "llvm"), [add_one, overrun, add_one]))
    assert (len(built), len(watch.findings)) == (3, 1)


def test_threads_with_their_own_watches_do_not_mix():
    both = threading.Barrier(2, timeout=30)

    def work(planted):
        with irc.tvm.watch(raises=False, values=True) as watch:
            both.wait()
            planted(module())
            both.wait()
        return [finding.pass_name for finding in watch.findings]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [LONGER, SUBTRACT])) == [["Longer"], ["Subtract"]]


def test_a_function_that_cannot_be_read_is_counted_and_the_others_are_checked():
    @I.ir_module
    class Mixed:
        @T.prim_func(s_tir=True, private=True)
        def strange(A: T.Buffer((4,), "float32")):
            T.evaluate(T.webgpu.subgroup_shuffle(A[0], 1))

        @T.prim_func(s_tir=True)
        def plain(A: T.Buffer((4,), "float32")):
            for i in range(4):
                A[i] = 1.0

    with irc.tvm.watch(values=True) as watch:
        passes.UnrollLoop()(tvm.IRModule({"strange": Mixed["strange"]}))
    assert (watch.summary.checked, watch.summary.compared) == (0, 0)
    assert [reason.partition(":")[0] for reason in watch.summary.skipped] == ["not checked"]
    with irc.tvm.watch(raises=False) as watch:
        LONGER(Mixed)
    assert [finding.pass_name for finding in watch.findings] == ["Longer"]
    assert watch.summary.checked == 0
    assert "2 checked in part: " in str(watch.summary)


def test_part_of_a_module_whose_targets_are_strings():
    both = {name: add_one.with_attr({"global_symbol": name, "target": "llvm"}) for name in ("f", "g")}
    with irc.tvm.watch(raises=False) as watch:
        whole = passes.UnrollLoop()(tvm.IRModule(both))
        passes.UnrollLoop()(tvm.IRModule({"f": whole["f"]}))
    assert (watch.summary.passes, {finding.kind for finding in watch.findings}) == (2, {"input"})


def test_a_fault_in_irc_is_counted_and_does_not_stop_the_build(monkeypatch):
    def fail(*_, **__):
        raise irc.InternalError("planted")

    monkeypatch.setattr(irc, "check", fail)
    with irc.tvm.watch() as watch:
        tvm.compile(add_one, "llvm")
    assert (watch.summary.checked, watch.summary.skipped) == (
        0,
        {"not checked: irc failed with InternalError: planted": 1},
    )


def test_the_stages_of_a_build_are_let_go_when_it_ends():
    stages = []

    @module_pass(opt_level=0)
    def Peek(mod, _):
        stages.append(weakref.ref(irc.tvm._hooks._thread.trail.stages[0]))
        return mod

    with irc.tvm.watch():
        tvm.compile(Peek(module()), "llvm")
        gc.collect()
        assert stages[0]() is None
