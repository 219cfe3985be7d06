"""Comparing two programs by running them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ._diagnostics import Diagnostic
from ._module import Module, Source, parse


@dataclass(frozen=True)
class Comparison:
    """What came of running two programs on the same inputs. It is true only if they are the same."""

    verdict: Literal["same", "different", "not compared"]
    is_partial: bool
    """Whether the verdict is "same" for only some of the functions, because the rest could not be run."""
    diagnostics: tuple[Diagnostic, ...]
    """For a difference, the errors that show it. Otherwise, warnings that say what was not compared, and why."""

    @property
    def reason(self) -> str:
        """The first diagnostic's message, or nothing if there is none."""
        return self.diagnostics[0].message if self.diagnostics else ""

    def __bool__(self) -> bool:
        return self.verdict == "same"

    def __str__(self) -> str:
        return "\n".join([self.verdict + (" in part" if self.is_partial else ""), *map(str, self.diagnostics)])


def compare(before: Source, after: Source, *, synchronized: Iterable[str] = ()) -> Comparison:
    """Interprets both on the same made-up inputs, as `irc bisect` does with two stages of TVM's dump.

    Floats may differ by rounding. If `after` has only host code or only kernels, it runs with the rest of `before`.
    Shared memory is taken to have the barriers that it needs, except in the scopes that are `synchronized`: `"shared"`
    or `"shared.dyn"`. There a race that only `after` has is a difference.
    """
    scopes = [synchronized] if isinstance(synchronized, str) else list(synchronized)
    if not set(scopes) <= {"shared", "shared.dyn"}:
        raise ValueError(f"only `shared` and `shared.dyn` have barriers, but the scopes are {scopes}")
    old = before if isinstance(before, Module) else parse(before, name="<before>")
    new = after if isinstance(after, Module) else parse(after, name="<after>")
    verdict, is_partial, diagnostics = old._program.compare(new._program, scopes)
    return Comparison(verdict, is_partial, tuple(diagnostics))
