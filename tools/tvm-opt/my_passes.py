"""Two passes in Python that turn a division by a power of two into a shift. One of them is wrong on purpose."""

from typing import Any

import tvm_ffi
from tvm import tirx


def _to_shifts(name: str, division: type) -> Any:
    def rewrite(node: Any) -> Any:
        if isinstance(node.b, tirx.IntImm) and node.b.value > 0 and node.b.value.bit_count() == 1:
            return node.a >> (node.b.value.bit_length() - 1)
        return node

    def run(function: Any, _module: Any, _context: Any) -> Any:
        return tvm_ffi.structural_map(function, (division, rewrite))

    return tirx.transform.prim_func_pass(run, opt_level=0, name=name)


def ShiftFloorDivisions() -> Any:
    """Rewrites `a // b`, which rounds down as a shift does."""
    return _to_shifts("ShiftFloorDivisions", tirx.FloorDiv)


def ShiftDivisions() -> Any:
    """Rewrites `T.truncdiv(a, b)`. That rounds towards zero, so this is wrong where `a` is negative."""
    return _to_shifts("ShiftDivisions", tirx.Div)
