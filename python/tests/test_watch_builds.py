"""Correct builds of many kinds must give no finding, and the same code as they do with no watch."""

import re

import irc
import numpy as np
import pytest

tvm = pytest.importorskip("tvm")

import tvm_ffi
from tvm import relax, te, tirx, topi
from tvm.relax.frontend import nn
from tvm.s_tir import dlight

LIMITS = {"max_shared_memory_per_block": 49152, "max_threads_per_block": 1024}
TARGETS = {
    "llvm": tvm.target.Target({"kind": "llvm", "num-cores": 2}),
    "cuda": tvm.target.Target({"kind": "cuda", "arch": "sm_80", **LIMITS}, host="llvm"),
}
KERNELS = {
    "open add": (topi.add, "float32", (tirx.Var("n", "int32"),), (1,)),
    "half": (topi.multiply, "float16", (40,), (40,)),
    "softmax": (topi.nn.softmax, "float32", (4, 40)),
    "matmul": (topi.nn.matmul, "float32", (16, 16), (16, 24)),
}


def kernel(name):
    formula, dtype, *shapes = KERNELS[name]
    inputs = [te.placeholder(shape, dtype) for shape in shapes]
    return tvm.IRModule({"main": te.create_prim_func([*inputs, formula(*inputs)])})


def by_dlight(module, target):
    if target.kind.name == "llvm":
        return module
    with target:
        rules = [dlight.gpu.Matmul(), dlight.gpu.GeneralReduction(), dlight.gpu.Fallback()]
        return dlight.ApplyDefaultSchedule(*rules)(module)


def code(built):
    # TVM names LLVM's alias sets by addresses, which differ between any two builds, so they are numbered in order.
    numbers = {}

    def number(address):
        return f'!"{numbers.setdefault(address[0], len(numbers))}'

    return [re.sub(r'!"0x[0-9a-f]+', number, each.inspect_source()) for each in [built, *built.imports]]


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_built_as_it_is_without_a_watch(name, kind):
    def build():
        with tvm.transform.PassContext(config={"tirx.UnrollLoop": {"auto_max_step": 4}}):
            return code(tirx.build(by_dlight(kernel(name), TARGETS[kind]), TARGETS[kind]))

    with irc.tvm.watch(values=True) as watch:
        watched = build()
    assert watched == build()
    assert watch.summary.checked >= 3 and watch.summary.compared >= 1 and not watch.summary.skipped


def test_the_values_of_a_bfloat16_kernel():
    a = te.placeholder((8,), "bfloat16")
    with irc.tvm.watch(values=True):
        tvm.compile(te.create_prim_func([a, a * a]), "llvm")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_sampled_schedule_with_shared_memory(seed):
    schedule = tvm.s_tir.Schedule(kernel("matmul"), seed=seed)
    block = schedule.get_child_blocks(schedule.get_sblock("root"))[0]
    (i0, i1), (j0, j1), (k0, k1) = (
        schedule.split(loop, schedule.sample_perfect_tile(loop, 2)) for loop in schedule.get_loops(block)
    )
    schedule.reorder(i0, j0, k0, k1, i1, j1)
    schedule.bind(i0, "blockIdx.x")
    schedule.bind(j0, "threadIdx.x")
    schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), j0)
    for operand in (0, 1):
        copy = schedule.cache_read(block, operand, "shared")
        schedule.compute_at(copy, k0)
        _, threads = schedule.split(schedule.fuse(*schedule.get_loops(copy)[3:]), [None, schedule.get(j0).extent])
        schedule.bind(threads, "threadIdx.x")
    schedule.decompose_reduction(block, k0)
    with irc.tvm.watch(values=True) as watch:
        tvm.compile(schedule.mod, TARGETS["cuda"])
    assert watch.summary.compared == 1 and not watch.summary.skipped


class Model(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(8, 4)

    def forward(self, x):
        return nn.relu(self.layer(x) + nn.Tensor.from_const(np.ones(4, "float32")) * 2.0)


def model():
    return Model().export_tvm({"forward": {"x": nn.spec.Tensor(("n", 8), "float32")}})[0]


@pytest.mark.parametrize("kind", TARGETS)
def test_a_relax_model_has_its_tir_checked(kind):
    def build():
        target = TARGETS[kind]
        built = relax.build(model(), target, relax_pipeline=relax.get_default_pipeline(target))
        return [built.as_text(), *code(built.mod.imports[0])]

    with irc.tvm.watch(values=True) as watch:
        watched = build()
    assert watched == build()
    assert watch.summary.checked >= 3 and watch.summary.compared >= 1
    # Whatever is skipped, it is only for what irc does not read.
    assert all("is not supported" in reason for reason in watch.summary.skipped)


def test_a_pass_that_changes_the_tir_of_a_relax_model_is_named():
    @tirx.transform.prim_func_pass(opt_level=0)
    def Minimum(function, *_):
        return tvm_ffi.structural_map(function, (tirx.Max, lambda node: tirx.Min(node.a, node.b)))

    with pytest.raises(irc.Error, match="the pass Minimum changed a result of `relu`"), irc.tvm.watch(values=True):
        tvm.transform.Sequential([relax.transform.LegalizeOps(), Minimum, relax.transform.ToNonDataflow()])(model())
