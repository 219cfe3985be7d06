"""Prints a stage and checks it, leaving out the functions that irc cannot read."""

from __future__ import annotations

import os
import re
import threading
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import tvm

import irc

from ._stages import Functions

# What TVM prints is valid Python, so a syntax error in it is a gap in irc too.
UNREAD = frozenset({"unsupported", "missing-metadata", "limit-exceeded", "syntax-error"})
FUNCTION = re.compile(r"^    @.*\n    def (\w+)", re.MULTILINE)


@dataclass
class Reading:
    """As much of a stage as irc can read."""

    # The module that was printed, which is `None` if nothing could be read.
    module: Any = None
    functions: Functions = field(default_factory=dict)
    text: str = ""
    errors: list[irc.Diagnostic] = field(default_factory=list)
    # Why the first function that was left out could not be read.
    gap: str | None = None


def is_unread(error: irc.Diagnostic) -> bool:
    return error.code in UNREAD or error.message.endswith("is not a builtin")


def module_of(functions: Functions, like: Any = None) -> Any:
    shared = {} if like is None else {"attrs": like.attrs, "global_infos": like.global_infos}
    return tvm.IRModule(dict(functions.values()), **shared)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _left_out(text: str, unread: list[irc.Diagnostic]) -> set[str]:
    """The functions with one of these errors, and those that call them."""
    found = list(FUNCTION.finditer(text))
    ends = [match.start() for match in found[1:]] + [len(text)]
    bodies = [(match[1], text[match.start() : end]) for match, end in zip(found, ends, strict=False)]
    starts = [1 + text.count("\n", 0, found[0].start())] if found else []
    for _, body in bodies[:-1]:
        starts.append(starts[-1] + body.count("\n"))
    places = (bisect_right(starts, error.line) for error in unread)
    names = {bodies[place - 1][0] for place in places if place > 0}
    callees = {name: set(re.findall(r"\b(?:cls|Module)\.(\w+)", body)) for name, body in bodies}
    while callers := {name for name, called in callees.items() if name not in names and called & names}:
        names |= callers
    return names


def read(functions: Functions, like: Any, name: str) -> Reading:
    """Each failure takes away some functions, or else the module's own attributes, and the rest is tried again."""
    gap = None
    kernels = {own: pair for own, pair in functions.items() if isinstance(pair[1], tvm.tirx.PrimFunc)}
    if len(kernels) < len(functions):
        # Running Relax needs its constants, and to print those at each stage would cost more than the build.
        gap, functions, like = "watching Relax is not supported", kernels, None
    while functions:
        try:
            module = module_of(functions, like)
            text = module.script()
        except Exception as error:  # noqa: BLE001
            return Reading(gap=f"TVM cannot print it: {first_line(error)}")
        found = irc.check(text, name=name)
        errors = [problem for problem in found if problem.severity == "error"]
        unread = [error for error in errors if is_unread(error)]
        if not unread:
            return Reading(module, functions, text, errors, gap)
        left_out = _left_out(text, unread) & functions.keys()
        if left_out or like is None:
            gap = gap or unread[-1].message
        if not left_out and like is None:
            break
        functions, like = {own: pair for own, pair in functions.items() if own not in left_out}, None
    return Reading(gap=gap)


def read_ahead(functions: Functions, like: Any, name: str) -> Callable[[], Reading]:
    """Reads on a thread of its own, and gives what waits for that. TVM's printer and irc both release the GIL."""
    future: Future[Reading] = Future()
    # Functions never change, but a pass may change the module's other fields while the thread reads them.
    like, process = module_of({}, like), os.getpid()

    def work() -> None:
        try:
            future.set_result(read(functions, like, name))
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    try:
        threading.Thread(target=work, name="irc.tvm").start()
    except RuntimeError:
        work()
    # A child of `fork` has no such thread.
    return lambda: future.result() if future.done() or os.getpid() == process else read(functions, like, name)
