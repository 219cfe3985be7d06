"""Problems in a program, and the exceptions that carry them. The extension makes these by position."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Label:
    """Another place that explains a diagnostic, and what is said under it."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str


@dataclass(frozen=True, repr=False)
class Diagnostic:
    """A problem in a program. `str()` gives the message with the lines that it points at.

    Lines and columns count from 1, columns count characters, and the end is just past the last character.
    """

    code: str
    severity: Literal["error", "warning", "note"]
    message: str
    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    here: str
    labels: tuple[Label, ...]
    notes: tuple[str, ...]
    help: str | None
    rendered: str

    def __str__(self) -> str:
        return self.rendered.rstrip("\n")

    def __repr__(self) -> str:
        return f"<{self.file}:{self.line}:{self.column}: {self.severity}[{self.code}]: {self.message}>"


class Error(Exception):
    """Why irc could not do what was asked. `diagnostics` is empty unless the problem has a place in the program."""

    __module__ = "irc"

    def __init__(self, message: str, diagnostics: Iterable[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics: list[Diagnostic] = list(diagnostics)


class InternalError(Error):
    """A fault in irc, and not in the program."""

    __module__ = "irc"
