"""What a watch found, and how much it looked at."""

from __future__ import annotations

import difflib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import irc

DIFF_LINES = 40
REASONS = 8


def count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number} {noun}{'' if number == 1 else plural}"


@dataclass
class Finding:
    """The first thing that went wrong with one program."""

    kind: Literal["input", "broken", "changed"]
    """The mistake was there before any pass, a pass left an error, or a pass changed a result."""
    message: str
    pass_name: str | None
    """The pass at fault. There is none for a mistake in the input, or if the error may be older than it looks."""
    diagnostics: list[irc.Diagnostic]
    before: str | None
    """The program before the pass, as TVM prints it."""
    after: str
    """The first program that is wrong."""
    refused: bool = False
    """Whether TVM also raised an exception on this program."""

    def diff(self) -> str:
        if self.before is None:
            return ""
        sides = (self.before.splitlines(), self.after.splitlines(), "before", f"after {self.pass_name}")
        lines = list(difflib.unified_diff(*sides, n=2, lineterm=""))
        more = [f"... and {count(len(lines) - DIFF_LINES, 'more line')}"] if len(lines) > DIFF_LINES else []
        return "\n".join(lines[:DIFF_LINES] + more)

    def __str__(self) -> str:
        parts = [f"irc: {self.message}", *(str(diagnostic) for diagnostic in self.diagnostics), self.diff()]
        return "\n\n".join(part for part in parts if part)


@dataclass
class Summary:
    """A stage counts as checked or compared only if all of it was. Any other that was tried is among the skipped."""

    passes: int = 0
    checked: int = 0
    compared: int = 0
    findings: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """How many stages were skipped, wholly or in part, for each reason."""

    def add(self, other: Summary) -> None:
        self.passes += other.passes
        self.checked += other.checked
        self.compared += other.compared
        self.findings += other.findings
        self.skipped.update(other.skipped)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "skipped": dict(self.skipped)}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Summary:
        return cls(**{**plain, "skipped": Counter(plain["skipped"])})

    def __str__(self) -> str:
        stages = f"{count(self.checked, 'stage')} checked, {self.compared} compared, {self.skipped.total()} skipped"
        lines = [f"irc watched {count(self.passes, 'pass', 'es')}: {stages}, {count(self.findings, 'finding')}"]
        reasons = self.skipped.most_common()
        lines += [f"  {number} {reason}" for reason, number in reasons[:REASONS]]
        if others := reasons[REASONS:]:
            lines.append(f"  {sum(number for _, number in others)} for {count(len(others), 'other reason')}")
        return "\n".join(lines)
