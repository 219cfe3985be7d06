"""TIR programs of about a given number of lines. Each grows in one direction, and gives some passes real work."""

import textwrap
from collections.abc import Callable

from measure import ROOT

VECTOR = 'T.Buffer((1024,), "float32")'
HEAD = f"@T.prim_func\ndef main(A: {VECTOR}, B: {VECTOR}, n: T.int32):\n"


def repeated(template: str, lines: int, indent: int = 4) -> str:
    """Copies of a template, in which `{k}` is the number of the copy and `{j}` that of the one before."""
    template = textwrap.dedent(template).lstrip("\n")
    copies = range(1, max(1, lines // template.count("\n")) + 1)
    return textwrap.indent("".join(template.format(k=k, j=k - 1, small=k % 61 + 1) for k in copies), " " * indent)


def functions(lines: int) -> str:
    """Many scheduled GPU kernels, each a function."""
    source = (ROOT / "examples/tiled_matmul.tir").read_text(encoding="utf-8")
    head, function = source.split("@T.prim_func")
    copies = range(lines // function.count("\n"))
    return head + "".join("@T.prim_func" + function.replace("def matmul", f"def matmul_{k}") for k in copies)


def calls(lines: int) -> str:
    """Many private functions, all called by one."""
    helper = """
    @T.prim_func(private=True)
    def step_{k}(data: T.handle("float32"), n: T.int32):
        X = T.decl_buffer((1024,), "float32", data=data)
        X[n % 1024] = X[{small}] + T.float32({k})
    """
    count = lines // 5
    main = textwrap.indent(HEAD + repeated("Module.step_{k}(A.data, n)\n", count), "    ")
    return "@I.ir_module\nclass Module:\n" + repeated(helper, count * 4) + main


def stages(lines: int) -> str:
    """One CPU function with a long chain of blocks and buffers."""
    stage = """
    X{k} = T.alloc_buffer((1024,))
    H{k} = T.alloc_buffer((1024,), "bfloat16")
    for a in T.parallel(T.int64(128)):
        for b in T.vectorized(T.int64(8)):
            with T.block("narrow{k}"):
                i = T.axis.spatial(T.int64(1024), a * T.int64(8) + b)
                H{k}[i] = T.Cast("bfloat16", X{j}[i]) * T.bfloat16({small})
    for a in range(1024):
        for b in T.unroll(3):
            with T.block("window{k}"):
                i, r = T.axis.remap("SR", [a, b])
                with T.init():
                    X{k}[i] = T.float32(0)
                X{k}[i] += T.if_then_else(i + r < 1024, T.Cast("float32", H{k}[i + r]), T.float32(0))
    for a in range(n):
        if T.likely(a < {small}):
            if n > {k}:
                with T.block("keep{k}"):
                    V = T.match_buffer(B[a], ())
                    V[()] = V[()] + X{k}[a]
    """
    first = "    X0 = T.alloc_buffer((1024,))\n    for a in range(1024):\n        X0[a] = A[a]\n"
    return HEAD + first + repeated(stage, lines)


def unbound(lines: int) -> str:
    """One function with many loops, none of them bound to a thread."""
    loop = """
    for a in range(1024):
        with T.block("step{k}"):
            i = T.axis.remap("S", [a])
            B[i] = B[i] + A[i] * T.float32({k})
    """
    return HEAD + repeated(loop, lines)


def launches(lines: int) -> str:
    """One function that launches many kernels, each with its own buffers."""
    launch = """
    X{k} = T.alloc_buffer((1024,))
    S{k} = T.alloc_buffer((1024,), scope="shared")
    for block in T.thread_binding(16, thread="blockIdx.x"):
        for virtual in T.thread_binding(2, thread="vthread.x"):
            for thread in T.thread_binding(32, thread="threadIdx.x"):
                with T.block("stage{k}"):
                    i = T.axis.spatial(1024, block * 64 + virtual * 32 + thread)
                    S{k}[i] = {source}[i]
                with T.block("turn{k}"):
                    i = T.axis.spatial(1024, block * 64 + virtual * 32 + thread)
                    X{k}[i] = S{k}[block * 64 + virtual * 32 + 31 - thread]
                    B[i] = X{k}[i]
    """
    return HEAD + repeated(launch.replace("{source}", "X{j}"), lines).replace("X0[", "A[")


KERNEL = HEAD + '    block = T.launch_thread("blockIdx.x", 16)\n    t = T.launch_thread("threadIdx.x", 64)\n'


def statements(lines: int) -> str:
    """One kernel with a long body of lets, branches and exchanges through shared memory."""
    step = """
    v{k}: T.float32 = A[block * 64 + t] * T.float32({k}) + v{j}
    place{k} = (t + {small}) % 64
    S[t] = v{k} + A[(t * {small} + n) % 1024]
    if t < {small}:
        B[block * 64 + t] = S[place{k}] + A[(t * {small} + n) % 1024]
    B[block * 64 + t] += T.Select(n > {k}, S[(t + {k}) % 64], v{k})
    """
    first = '    S = T.decl_buffer((64,), "float32", scope="shared")\n    v0: T.float32 = A[t]\n'
    return KERNEL + first + repeated(step, lines)


def reductions(lines: int) -> str:
    """One kernel with many reductions across its threads, and many small buffers."""
    step = """
    R{k} = T.alloc_buffer((1,), scope="local")
    D{k} = T.alloc_buffer((32,), scope="shared.dyn")
    W{k} = T.alloc_buffer((32,), scope="warp")
    for t in T.thread_binding(32, thread="threadIdx.x"):
        D{k}[t] = A[block * 32 + t]
    for t in T.thread_binding(32, thread="threadIdx.x"):
        W{k}[t] = D{k}[31 - t]
    for t in T.thread_binding(32, thread="threadIdx.x"):
        with T.block("sum{k}"):
            r = T.axis.reduce(32, t)
            with T.init():
                R{k}[0] = T.float32(0)
            R{k}[0] = R{k}[0] + W{k}[r]
    for t in T.thread_binding(32, thread="threadIdx.x"):
        B[block * 32 + t] += R{k}[0]
    """
    loop = '    for block in T.thread_binding(16, thread="blockIdx.x"):\n        with T.block("all"):\n'
    return HEAD + loop + repeated(step, lines, indent=12)


# Each with the target that it is lowered for.
SHAPES: dict[str, tuple[Callable[[int], str], str]] = {
    "functions": (functions, "cuda"),
    "calls": (calls, "llvm"),
    "stages": (stages, "llvm"),
    "unbound": (unbound, "llvm"),
    "launches": (launches, "cuda"),
    "statements": (statements, "cuda"),
    "reductions": (reductions, "cuda"),
}
