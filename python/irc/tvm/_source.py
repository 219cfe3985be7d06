"""Moves a diagnostic from the stage that TVM printed to the user's Python."""

from __future__ import annotations

from dataclasses import replace

import irc

from ._reading import Reading
from ._spans import Place, Spans

# Each takes a few printings of the stage, and nobody reads further than this.
MOST_MOVED = 20


def _render(error: irc.Diagnostic, primary: Place, others: list[tuple[Place, str]]) -> str:
    """The layout is that of irc's other diagnostics."""
    marks = [(primary, "^", error.here), *((place, "-", text) for place, text in others)]
    width = max(len(str(place.line)) for place, _, _ in marks)
    margin = " " * width
    lines = [
        f"{error.severity}[{error.code}]: {error.message}",
        f"{margin} ┌─ {primary.file}:{primary.line}:{primary.column}",
        f"{margin} │",
    ]
    last = None
    for place, mark, text in sorted(marks, key=lambda each: (each[0].line, each[0].column)):
        if last is not None and place.line > last + 1:
            lines.append(f"{margin} ·")
        if place.line != last:
            lines.append(f"{place.line:>{width}} │ {place.text.expandtabs(4)}")
        start, end = (len(place.text[: column - 1].expandtabs(4)) for column in (place.column, place.end_column))
        lines.append(f"{margin} │ {' ' * start}{mark * max(end - start, 1)} {text}".rstrip())
        last = place.line
    if notes := [f"note: {note}" for note in error.notes] + ([f"help: {error.help}"] if error.help else []):
        lines += [f"{margin} │", *(f"{margin} = {note}" for note in notes)]
    return "\n".join(lines) + "\n"


def _moved(error: irc.Diagnostic, spans: Spans) -> irc.Diagnostic:
    primary = spans.place(error.line, error.column)
    if primary is None:
        return error
    places = ((spans.place(label.line, label.column), label.text) for label in error.labels)
    others = [(place, text) for place, text in places if place is not None and place.file == primary.file]
    return replace(
        error,
        file=primary.file,
        line=primary.line,
        column=primary.column,
        end_line=primary.line,
        end_column=primary.end_column,
        labels=tuple(irc.Label(at.file, at.line, at.column, at.line, at.end_column, text) for at, text in others),
        rendered=_render(error, primary, others),
    )


def at_source(errors: list[irc.Diagnostic], reading: Reading) -> list[irc.Diagnostic]:
    """An error whose statement has no span, or whose file is gone, stays in the printed stage."""
    if not errors:
        return []
    spans = Spans(reading.module, reading.text)
    moved = [_moved(error, spans) for error in errors[:MOST_MOVED]] + errors[MOST_MOVED:]
    # The copies of an unrolled statement all come from one line.
    return list({str(error): error for error in moved}.values())
