"""Reading, checking and transforming programs."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, cast

from . import _irc
from ._diagnostics import Diagnostic, Error
from ._executable import Executable
from ._highlight import highlight


class Scriptable(Protocol):
    """An object that prints itself as TVMScript, such as TVM's `PrimFunc` or `IRModule`."""

    def script(self) -> str: ...


Source = str | Scriptable


def _text(source: Source) -> str:
    if isinstance(source, str):
        return source
    if not callable(getattr(source, "script", None)):
        kind = type(source).__name__
        raise TypeError(f"a program is its text or an object with `.script()`, and not a `{kind}`")
    text = source.script()
    if "Metadata omitted" in text:
        # TVM leaves out the constants of a Relax module unless it is asked for them.
        text = cast(Any, source).script(show_meta=True)
    return text


def _target(target: object) -> str | None:
    # TVM's `Target` prints as the JSON or the options that irc reads.
    return None if target is None else str(target)


def parse(source: Source, *, name: str = "<program>", entry: str | None = None) -> "Module":
    """Reads a program, or raises `Error`.

    `name` appears in diagnostics. If it ends in `.tir`, `.relax`, `.relay` or `.py` it gives the language, or else
    the text does. `entry` picks one function, with those that it calls, or one module of a Python file.
    """
    return Module(_irc.parse(name, _text(source), entry))


def check(source: Source, *, name: str = "<program>", target: object = None) -> list[Diagnostic]:
    """Every problem that `irc check` finds. `target` is for the functions that name none."""
    return _irc.check(name, _text(source), _target(target))


class Module:
    """A well-formed program, from `parse`. It never changes: each transformation gives a new one."""

    __module__ = "irc"

    def __init__(self, program: _irc.Program, warnings: Iterable[Diagnostic] = ()) -> None:
        if not isinstance(program, _irc.Program):
            raise TypeError("a Module comes from `irc.parse`")
        self._program = program
        self.warnings: list[Diagnostic] = list(warnings)
        """What the passes or the schedule that made it warned of."""

    @property
    def language(self) -> str:
        """The language that it prints in: `"TIR"` or `"Relay"`."""
        return self._program.language()

    def run_passes(self, passes: str | Iterable[str], *, validate: bool = False) -> "Module":
        """Runs passes, each written as for `irc run-pass --pass`.

        With `validate`, the program is run around each pass, and one that changes a result is an error.
        """
        return Module(*self._program.run_passes(passes if isinstance(passes, str) else ",".join(passes), validate))

    def schedule(
        self, trace: object = None, *, target: object = None, name: str = "<trace>", validate: bool = False
    ) -> "Module":
        """Applies a trace, which is its text or TVM's `Trace`. `name` is the trace's in diagnostics.

        With no trace, irc's rules choose the steps for `target`, or else for each function's own.
        """
        if trace is None:
            return Module(*self._program.schedule_by_rules(_target(target), validate))
        if target is not None:
            raise TypeError("`target` is for the steps that irc chooses, so it does not go with a trace")
        return Module(*self._program.schedule(name, str(trace), validate))

    def compile(
        self, target: object = None, *, opt_level: int = 2, params: Mapping[str, object] | None = None
    ) -> Executable:
        """Compiles the entry for `target`, or else for the program's own, or else for this machine's CPU.

        The tensors in `params` are copied, and become constants of a graph.
        """
        if not 0 <= opt_level <= 4:
            raise Error(f"the levels are 0 to 4, and not {opt_level}")
        return Executable(self._program.compile(_target(target), opt_level, list((params or {}).items())))

    def is_equivalent(self, other: "Module") -> bool:
        """Whether the two are the same up to local names, as `irc diff` decides."""
        return self._program.is_equivalent(other._program)

    def script(self) -> str:
        """The text that `irc print` gives, which is also its `str()`. With this, a `Module` is a `Source` too."""
        return self._program.text()

    def __repr__(self) -> str:
        return self.script()

    def _repr_html_(self) -> str:
        return highlight(self.script(), self.language)
