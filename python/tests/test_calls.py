"""Calling compiled code on other libraries' tensors."""

import gc
import json
import multiprocessing
import struct
import sys
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import irc
import numpy as np
import pytest

AXPY = """\
@T.prim_func
def axpy(a: T.float32, x: T.handle, y: T.handle):
    T.func_attr({"tir.noalias": True})
    n = T.int32()
    X = T.match_buffer(x, (n,), "float32")
    Y = T.match_buffer(y, (n,), "float32")
    for i in range(n):
        with T.block("Y"):
            vi = T.axis.spatial(n, i)
            Y[vi] = a * X[vi] + Y[vi]
"""

DENSE = """\
def @main(%x: Tensor[(?, 8), float32], %w: Tensor[(4, 8), float32]) {
  %0 = nn.dense(%x, %w);
  (nn.relu(%0), (sum(%0, axis=[1]), %x))
}
"""


def floats(*shape: int, seed: int = 0) -> Any:
    """Small whole numbers, so that every order of adding them gives the same sum."""
    return np.random.default_rng(seed).integers(-8, 8, shape).astype("float32")


def kernel(params: str, *body: str, returns: str = "") -> irc.Executable:
    return irc.parse(f"@T.prim_func\ndef f({params}){returns}:\n    " + "\n    ".join(body)).compile()


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


class Exporter:
    def __init__(self, export: Callable[..., object]) -> None:
        self.__dlpack__ = export


@pytest.fixture(scope="module")
def axpy() -> irc.Executable:
    return irc.parse(AXPY).compile()


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_a_kernel_writes_its_buffers_in_place(target: str) -> None:
    run = irc.parse(AXPY).schedule(target=target).compile(target)
    assert run.parameters == [
        irc.Parameter("a", "float32", (), False),
        irc.Parameter("X", "float32", (None,), False),
        irc.Parameter("Y", "float32", (None,), True),
    ]
    for seed, size in enumerate([1000, 1000, 1, 0, 77]):
        x, y = read_only(floats(size, seed=seed)), floats(size, seed=9)
        expected = 3 * x + y
        assert run(3, x, Y=y) is None
        np.testing.assert_array_equal(y, expected)


def test_a_kernel_is_given_the_callers_own_memory() -> None:
    address = kernel('A: T.Buffer((4,), "int8")', 'return T.reinterpret("uint64", A.data)', returns=" -> T.uint64")
    array = np.zeros(8, "int8")[3:7]
    assert address(array) == array.ctypes.data


def test_vector_code_takes_any_alignment_of_elements() -> None:
    buffers = 'A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "float32")'
    double = kernel(buffers, "for i in T.vectorized(16):", "    B[i] = A[i] * 2.0")
    for start in range(16):
        a, b = floats(32)[start : start + 16], np.zeros(32, "float32")
        double(a, b[start : start + 16])
        np.testing.assert_array_equal(b, np.pad(2 * a, (start, 16 - start)))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", "float16", "float64"])
def test_each_type_goes_in_and_comes_out(dtype: str) -> None:
    given = np.arange(6).reshape(2, 3).astype(dtype)
    result = irc.parse(f"def @main(%x: Tensor[(2, 3), {dtype}]) {{ transpose(%x) }}").compile()(given)
    assert (result.dtype, result.shape) == (dtype, (3, 2))
    np.testing.assert_array_equal(np.from_dlpack(result), given.T, strict=True)


def test_numbers_go_in_and_come_out() -> None:
    add = kernel("a: T.int8, b: T.int64", "return a + b", returns=" -> T.int64")
    assert add(-3, 2**40) == 2**40 - 3
    assert add(np.int8(1), np.array(2)) == add(np.True_, 2) == 3
    for wrong in [128, 1.5, 2**200]:
        with pytest.raises(irc.Error, match="`a` must be"):
            add(wrong, 0)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros(4), floats(4), r"`X` must be .*float32.*, but the one given is .*float64"),
        (floats(2, 2), floats(4), r"`X` must be .*, but the one given is `Tensor\[\(2, 2\)"),
        (floats(5), floats(4), "`Y` must have the size n"),
        (floats(8)[::2], floats(4), "`X` is given a tensor that is not contiguous"),
        (floats(4)[::-1], floats(4), "not contiguous"),
        (np.broadcast_to(np.float32(1), (4,)), floats(4), "not contiguous"),
        (floats(4), read_only(floats(4)), "`Y` may be written, but the tensor given is read-only"),
        (np.zeros(17, "uint8")[1:].view("float32"), floats(4), "`X` is not aligned to the 4 bytes"),
        (np.zeros(4, "complex64"), floats(4), "`X` is given a type that irc lacks"),
        (np.zeros(4, ">f4"), floats(4), "`X` is given a tensor that will not be exported"),
        ([1.0] * 4, floats(4), "`X` is given no tensor: `list` has no `__dlpack__`"),
        (None, floats(4), "`X` is given no tensor: `NoneType`"),
        (1.0, floats(4), "`X` must be .*, but is given a number"),
        (Exporter(lambda **_: 7), floats(4), "gives no unused DLPack capsule"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(
    axpy: irc.Executable, x: object, y: Any, message: str
) -> None:
    before = y.copy()
    with pytest.raises(irc.Error, match=message) as caught:
        axpy(2.0, x, y)
    assert caught.value.diagnostics[0].file == "<program>"
    np.testing.assert_array_equal(y, before)


def test_a_written_tensor_may_share_no_memory(axpy: irc.Executable) -> None:
    both = floats(8)
    for x in [both[:4], both[3:7]]:
        with pytest.raises(irc.Error, match="`Y` is written, and shares memory with `X`"):
            axpy(1, x, both[:4])
    expected = both[:4] + both[4:]
    axpy(1, both[4:], both[:4])
    np.testing.assert_array_equal(both[:4], expected)


@pytest.mark.parametrize(
    "view",
    [
        ['B = T.decl_buffer((4,), "int32", data=A.data)', "B[1] = 1"],
        ['with T.block("row"):', '    B = T.match_buffer(A[1, 0:2], (2,), "int32", offset_factor=1)', "    B[1] = 1"],
    ],
)
def test_a_write_through_a_view_counts(view: list[str]) -> None:
    fill = kernel('A: T.Buffer((2, 2), "int32")', *view)
    with pytest.raises(irc.Error, match="read-only"):
        fill(read_only(np.zeros((2, 2), "int32")))


def test_the_wrong_number_of_arguments_is_a_type_error(axpy: irc.Executable) -> None:
    x, y = floats(4), floats(4)
    for args, named, message in [
        ((1, x), {}, "is not given `Y`"),
        ((1, x, y, y), {}, "is given more"),
        ((1, x, y), {"X": x}, "is given `X` twice"),
        ((1, x), {"y": y}, "has no `y`"),
    ]:
        with pytest.raises(TypeError, match=rf"takes \(a, X, Y\), and {message}"):
            axpy(*args, **named)


@pytest.mark.parametrize("layout", ["strides=(8, 1)", "elem_offset=4"])
def test_a_layout_that_would_reach_past_the_tensor_is_refused(layout: str) -> None:
    fill = kernel("a: T.handle", f'A = T.match_buffer(a, (4, 4), "int32", {layout})', "A[3, 3] = 1")
    with pytest.raises(irc.Error, match="`A` has strides or an offset"):
        fill(np.zeros((4, 4), "int32"))


def test_open_strides_are_those_of_the_tensor() -> None:
    declared = 'A = T.match_buffer(a, (4, 3), "int32", strides=(s, 1), offset_factor=1)'
    array = np.zeros((4, 3), "int32")
    kernel("a: T.handle", "s = T.int32()", declared, "A[2, 1] = 1")(array)
    assert np.argwhere(array).tolist() == [[2, 1]]


def test_an_access_out_of_bounds_is_an_error_at_its_line_and_the_next_call_works() -> None:
    store, array = kernel('A: T.Buffer((4,), "int32"), i: T.int32', "A[i] = 1"), np.zeros(8, "int32")
    with pytest.raises(irc.Error) as caught:
        store(array[:4], 4)
    assert [(found.code, found.line) for found in caught.value.diagnostics] == [("out-of-bounds", 3)]
    store(array[:4], 2)
    assert array.tolist() == [0, 0, 1, 0, 0, 0, 0, 0]


def test_a_producer_from_before_versions_is_taken_and_nothing_is_kept(axpy: irc.Executable) -> None:
    x, y = np.ones(4, "float32"), np.zeros(4, "float32")
    counts = sys.getrefcount(x), sys.getrefcount(y)
    axpy(2, Exporter(lambda: x.__dlpack__()), y)
    assert (y == 2).all()
    assert (sys.getrefcount(x), sys.getrefcount(y)) == counts


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_a_graph_gives_tensors_that_outlive_it(target: str) -> None:
    w = floats(4, 8, seed=1)
    run = irc.parse(DENSE).compile(target, opt_level=3, params={"w": w})
    inputs = [read_only(floats(rows, 8, seed=seed)) for seed, rows in enumerate([3, 3, 5])]
    results = [run(x=x) for x in inputs]
    arrays = [(relu.numpy(), np.asarray(sums), np.from_dlpack(same)) for relu, (sums, same) in results]
    del run, results
    gc.collect()
    for x, (relu, sums, same) in zip(inputs, arrays, strict=True):
        np.testing.assert_array_equal(relu, np.maximum(x @ w.T, 0))
        np.testing.assert_array_equal(sums, (x @ w.T).sum(1))
        np.testing.assert_array_equal(same, x)


def test_a_result_is_shared_unless_a_copy_is_asked_for_and_can_be_passed_on() -> None:
    run = irc.parse("def @main(%t: (Tensor[(4), float32], float32)) { multiply(%t.0, %t.1) }").compile()
    result = run((np.ones(4, "float32"), 2))
    np.from_dlpack(result)[0] = 5
    np.from_dlpack(result, copy=True)[1] = 7
    assert run(result, **{"t.1": 3}).numpy().tolist() == [15, 6, 6, 6]


def test_a_result_that_is_no_tensor_is_refused_by_name() -> None:
    run = irc.parse("type Box { Full(int32) }\ndef @main(%x: int32) { Full(%x) }", name="box.relay").compile()
    with pytest.raises(irc.Error, match="the result has a `Full`"):
        run(1)


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_threads_share_an_executable(target: str) -> None:
    run, w = irc.parse(DENSE).compile(target), floats(4, 8)

    def is_right(seed: int) -> bool:
        x = floats(1 + seed % 7, 8, seed=seed)
        return bool(np.array_equal(run(x, w)[0], np.maximum(x @ w.T, 0)))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


@pytest.mark.parametrize("action", ["call", "parse"])
def test_the_gil_is_released(axpy: irc.Executable, action: str) -> None:
    x, y, gate, seen = floats(1 << 16), floats(1 << 16), threading.Lock(), list[bool]()
    act = (lambda: axpy(0, x, y)) if action == "call" else (lambda: irc.parse(AXPY))
    act()
    gate.acquire()
    thread, interval = threading.Thread(target=lambda: seen.append(gate.acquire())), sys.getswitchinterval()
    # Python now never takes the GIL from this thread, so the other one runs only if irc lets go of it.
    sys.setswitchinterval(1e4)
    try:
        thread.start()
        gate.release()
        for _ in range(100_000):
            if seen:
                break
            act()
        assert seen
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_runs_parallel_loops() -> None:
    fill = kernel('A: T.Buffer((4096,), "int32")', "for i in T.parallel(4096):", "    A[i] = i")

    def work() -> None:
        array = np.zeros(4096, "int32")
        fill(array)
        assert (array == np.arange(4096)).all()

    work()
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_saved_executable_runs_and_a_damaged_one_is_refused(axpy: irc.Executable, tmp_path: Path) -> None:
    path = tmp_path / "axpy.ircx"
    axpy.save(path)
    whole, loaded = path.read_bytes(), irc.load(path)
    loaded.save(str(path))
    assert path.read_bytes() == whole and loaded.parameters == axpy.parameters
    for damaged, message in [(whole[:-9], "cut short"), (whole[:-1] + b"?", "checksum"), (b"x" * 99, "not an exec")]:
        path.write_bytes(damaged)
        with pytest.raises(irc.Error, match=message):
            irc.load(path)
    y = np.ones(3, "float32")
    loaded(2, np.ones(3, "float32"), y)
    assert (y == 3).all()
    with pytest.raises(irc.Error, match="cannot read .*no such file"):
        irc.load(tmp_path / "missing.ircx")
    with pytest.raises(irc.Error, match="cannot write"):
        axpy.save(tmp_path / "missing" / "axpy.ircx")


def test_a_file_that_does_not_say_what_it_writes_is_run_on_copies(tmp_path: Path) -> None:
    path = tmp_path / "old.ircx"
    kernel('A: T.Buffer((1,), "uint64")', 'A[0] = T.reinterpret("uint64", A.data)').save(path)
    data = bytearray(path.read_bytes())
    (size,) = struct.unpack_from("<Q", data, 24)
    description = json.loads(data[32 : 32 + size])
    del description["executable"]["interface"]["written"]
    data[32 : 32 + size] = json.dumps(description, separators=(",", ":")).encode().ljust(size)
    struct.pack_into("<I", data, 12, zlib.crc32(data[16:]))
    path.write_bytes(data)
    array = np.zeros(1, "uint64")
    irc.load(path)(array)
    assert array[0] not in (0, array.ctypes.data) and array[0] % 64 == 0


def test_what_cannot_be_compiled_is_refused() -> None:
    module = irc.parse(AXPY)
    with pytest.raises(irc.Error, match="cannot run `vulkan`"):
        module.compile("vulkan")
    with pytest.raises(irc.Error, match="levels are 0 to 4"):
        module.compile(opt_level=-1)
    with pytest.raises(irc.Error) as caught:
        module.compile("opencl")
    assert caught.value.diagnostics[0].code == "unbound-host-access"
