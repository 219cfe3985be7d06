"""Finds the line of the user's Python that a place in a printed stage came from."""

from __future__ import annotations

import linecache
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import tvm
import tvm_ffi

MARK = re.compile(r"# irc@(\d+)$")
# Telling loads apart takes one printing for each, so a statement with more than this is pointed at as a whole.
MOST_LOADS = 16


@dataclass(frozen=True)
class Place:
    """Part of one line of a file. Lines and columns count from 1, and the end is just past the last character."""

    file: str
    line: int
    column: int
    end_column: int
    text: str


def _place(span: Any) -> Place | None:
    if isinstance(span, tvm.ir.SequentialSpan):
        # These are the call of a macro and then the line inside it.
        return next(filter(None, map(_place, reversed(list(span.spans)))), None)
    if span is None or span.source_name is None:
        return None
    file = str(span.source_name.name)
    text = linecache.getline(file, span.line).rstrip()
    if not text:
        return None

    def column(of_bytes: int) -> int:
        return len(text.encode()[: max(of_bytes - 1, 0)].decode(errors="ignore")) + 1

    end = column(span.end_column) if span.end_line == span.line else len(text.removesuffix(":")) + 1
    return Place(file, span.line, column(span.column), end, text)


def _nodes(root: Any, kind: Any) -> list[Any]:
    found: dict[int, Any] = {}

    def visit(node: Any) -> None:
        if node.span is not None:
            found[node.__chandle__()] = node

    tvm_ffi.structural_walk(root, (kind, visit))
    return list(found.values())


class Spans:
    """TVM's printer can mark the text of a node, which is the only way back from a line to the node's span."""

    def __init__(self, module: Any, text: str) -> None:
        self.module, self.lines = module, text.splitlines()
        self.statements: dict[int, Any] = {}
        nodes = [node for function in module.functions.values() for node in _nodes(function, tvm.tirx.Stmt)]
        if not nodes:
            return
        marked = module.script(obj_to_annotate={node: f"irc@{number}" for number, node in enumerate(nodes)})
        number = 1
        for line in marked.splitlines():
            mark = MARK.search(line)
            if mark:
                self.statements.setdefault(number, nodes[int(mark[1])])
            # A statement with a body has its mark on a line of its own, above it.
            number += not (mark and line.lstrip() == mark[0])
        if number - 1 != len(self.lines):
            self.statements.clear()

    def _load(self, statement: Any, line: int, column: int) -> Any:
        """The load that is printed at this place."""
        word = re.match(r"\w+(?=\[)", self.lines[line - 1][column - 1 :])
        if word is None or not self.lines[line - 1][: column - 1].strip():
            return None
        loads = [load for load in _nodes(statement, tvm.ir.TensorLoad) if word[0].startswith(load.source.name)]
        for load in loads if len(loads) <= MOST_LOADS else []:
            marked = self.module.script(obj_to_underline=[load]).splitlines()
            for text, under in pairwise(marked):
                if text == self.lines[line - 1] and under[column - 2 : column] == " ^" and not under.strip(" ^"):
                    return load
        return None

    def place(self, line: int, column: int) -> Place | None:
        if (statement := self.statements.get(line)) is None:
            return None
        load = self._load(statement, line, column)
        return (_place(load.span) if load is not None else None) or _place(statement.span)
