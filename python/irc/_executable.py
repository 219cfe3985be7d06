"""Compiled code."""

import os
from dataclasses import dataclass
from typing import Any

from . import _irc
from ._diagnostics import Diagnostic


@dataclass(frozen=True)
class Parameter:
    """A tensor or a number that an executable takes. A size is `None` if it is left open."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    is_written: bool


class Executable:
    """One compiled function, from `Module.compile` or `load`. Several threads may call it at once."""

    __module__ = "irc"

    def __init__(self, compiled: _irc.Executable) -> None:
        if not isinstance(compiled, _irc.Executable):
            raise TypeError("an Executable comes from `Module.compile` or `irc.load`")
        self._compiled = compiled

    def __call__(self, /, *args: object, **named: object) -> Any:
        """Runs it on numbers, and on contiguous tensors in the CPU's memory that have `__dlpack__`.

        A TIR function writes its buffers in place, and gives the number that it returns or `None`. A graph gives a
        `Tensor`, or a tuple of its results.
        """
        return self._compiled.call(args, named)

    @property
    def parameters(self) -> list[Parameter]:
        """What it takes, in order."""
        return [Parameter(name, dtype, tuple(shape), flag) for name, dtype, shape, flag in self._compiled.parameters()]

    @property
    def warnings(self) -> list[Diagnostic]:
        """What compiling it warned of."""
        return self._compiled.warnings()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.ircx` file, which `load` and `irc run` take."""
        self._compiled.save(path)

    def __repr__(self) -> str:
        def described(own: Parameter) -> str:
            sizes = ", ".join("?" if size is None else str(size) for size in own.shape)
            return f"{own.name}: {own.dtype}" + (f"[{sizes}]" if sizes else "")

        return f"<irc.Executable ({', '.join(map(described, self.parameters))})>"


def load(path: str | os.PathLike[str]) -> Executable:
    """Reads an `.ircx` file. It holds machine code, so load only one that you would trust as a program."""
    return Executable(_irc.load(path))
