"""Relay programs of about `n` nodes, each large in its own way, for measuring how the passes scale."""

from collections.abc import Callable

IMAGE = "Tensor[(1, 4, 4, 4), float32]"
ROWS = "Tensor[(2, 4), float32]"
BATCH = "Tensor[(2, 4, 4), float32]"


def vector(seed: int) -> str:
    return f"const([{', '.join(str(1 + (seed + k) % 7 / 8) for k in range(4))}], float32)"


def weight(seed: int, shape: str) -> str:
    """Constant, but only once it is folded."""
    return f"broadcast_to(reshape({vector(seed)}, newshape=[4, 1{', 1' * (shape.count(',') - 1)}]), shape=[{shape}])"


def main(params: str, lines: list[str], result: str) -> str:
    return "\n".join([f"def @main({params}) {{", *lines, f"  {result}", "}\n"])


def residual(n: int) -> str:
    """A deep network: convolutions with biases, batch norms and shortcuts."""
    lines = ["  %b0 = %x;"]
    blocks = max(1, n // 20)
    for k in range(blocks):
        lines += [
            f"  %c{k} = nn.conv2d(%b{k} * 0.5f, {weight(k, '4, 4, 3, 3')}, padding=[1, 1]);",
            f"  %a{k} = nn.bias_add(%c{k}, {vector(k)});",
            f"  %n{k} = nn.batch_norm(%a{k}, {', '.join(vector(k + j) for j in range(4))}).0;",
            f"  %b{k + 1} = tanh(nn.dropout(nn.relu(%n{k})).0 + %b{k});",
        ]
    return main(f"%x: {IMAGE}", lines, f"%b{blocks}")


def fan_out(n: int) -> str:
    """Branches that all read the same inputs, and meet only in the result."""
    lines = ['  %wide = cast(%half, dtype="float32");']
    branches = max(3, n // 20)
    for k in range(branches):
        lines += [
            f"  %c{k} = nn.relu(nn.conv2d(%x, {weight(k, '4, 4, 1, 1')})) * %wide;",
            f"  %d{k} = exp(nn.dense(%rows, {weight(k, '4, 4')}) + {vector(k)});",
            f"  %m{k} = nn.batch_matmul(%batch, %batch + {k}f);",
        ]
    params = f"%x: {IMAGE}, %half: {IMAGE.replace('32', '16')}, %rows: {ROWS}, %batch: {BATCH}"
    return main(params, lines, f"({', '.join(f'%c{k}, %d{k}, %m{k}' for k in range(branches))})")


def lets(n: int) -> str:
    """One chain of lets with repeated, constant and unused values, tuples, branches and closures."""
    lines = ["  let %v0 = %x;"]
    steps = max(1, n // 32)
    for k in range(steps):
        lines += [
            f"  let %k{k} = {vector(k)} + {k}f;",
            f"  let %dead{k} = negative(%v{k});",
            f"  let %t{k} = (sigmoid(%v{k}) * %k{k}, transpose(transpose(sigmoid(%v{k}))));",
            f"  let %f{k} = fn (%p{k}: {ROWS}) {{ %p{k} - %k{k} }};",
            f"  %s{k} = %t{k}.0 + %t{k}.1;",
            f"  let %v{k + 1} = if (sum(%s{k}) < 0f) {{ %f{k}(%s{k}) }} else {{ %s{k} }};",
        ]
    return main(f"%x: {ROWS}", lines, f"%v{steps}")


def devices(n: int) -> str:
    """A chain that goes back and forth between a CPU and a GPU."""
    lines = ["  %v0 = %x;"]
    steps = max(1, n // 4)
    for k in range(steps):
        lines.append(f"  %v{k + 1} = on_device(tanh(%v{k} + {vector(k)}), device_type={1 + k % 2});")
    return main(f"%x: {ROWS}", lines, f"%v{steps}")


def functions(n: int) -> str:
    """Functions that each call the one before: one chain to inline, one to keep, and some that nothing calls."""
    parts = [f"def @{name}0(%x: {ROWS}{flag}) {{ %x }}" for name, flag in [("small", ", Inline=1"), ("layer", "")]]
    count = max(1, n // 24)
    for k in range(1, count + 1):
        parts += [
            f"def @small{k}(%x: {ROWS}, Inline=1) {{ tanh(@small{k - 1}(%x)) }}",
            f"def @layer{k}(%x: {ROWS}) {{ @layer{k - 1}(nn.relu(nn.dense(%x, {weight(k, '4, 4')}) * {vector(k)})) }}",
            f"def @unused{k}(%x: {ROWS}) {{ @layer{k}(%x) }}",
        ]
    return "\n".join([*parts, main(f"%x: {ROWS}", [], f"@layer{count}(@small{count}(%x))")])


def kernels(n: int) -> str:
    """Layers whose sizes all differ, so that no two share a kernel."""
    lines = ["  %v0 = %x;"]
    steps = max(1, n // 8)
    for k in range(steps):
        padded = f"nn.pad(%v{k}, 0f, pad_width=[[0, 0], [0, {k + 1}]])"
        lines.append(f"  %v{k + 1} = tanh(%v{k} + sum(exp({padded}), axis=[1], keepdims=True) * 0.5f);")
    return main(f"%x: {ROWS}", lines, f"%v{steps}")


SHAPES: dict[str, Callable[[int], str]] = {
    "residual": residual,
    "fan_out": fan_out,
    "lets": lets,
    "devices": devices,
    "functions": functions,
    "kernels": kernels,
}
