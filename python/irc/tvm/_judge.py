"""Chooses the stages to look at, and finds the first pass at fault."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import tvm_ffi

import irc

from ._reading import Reading, first_line, read, read_ahead
from ._report import Finding, Summary, count
from ._source import at_source
from ._stages import Stage, Trail, short

# A schedule that a later pass applies may still mend these, so they are no errors until a gate has been reached.
MENDABLE = frozenset({"unbound-host-access", "gpu-limit"})
# It shows what a target makes of the input, and changes nothing else.
BIND_TARGET = "BindTarget"
# The names of TVM's own passes start so.
STOCK = ("tirx.", "s_tir.")
# The name of a stage's text starts so in a diagnostic.
PRINTED = "<TVM's "
# TVM's pipeline runs ThreadSync once for each scope of memory, and does not say which a run is for.
THREAD_SYNCS = 3
# No more threads than this are started at once to read stages.
MOST_AHEAD = 3
# A program whose passes took fewer seconds than this is so small that a thread costs more than it saves.
WORTH_A_THREAD = 0.01
ACCESS = re.compile(r"`(\w+)\[")


@dataclass(frozen=True)
class Options:
    values: bool
    ignore: frozenset[str]
    may_change: frozenset[str]


def _is_unchanged(before: Stage, after: Stage) -> bool:
    old, new = before.functions, after.functions
    return old.keys() == new.keys() and all(
        old[name][1].same_as(function) or tvm_ffi.structural_equal(old[name][1], function)
        for name, (_, function) in new.items()
    )


def _name(stage: Stage) -> str:
    return f"{PRINTED}module after {stage.made_by}>" if stage.made_by else f"{PRINTED}input>"


def _syncs(stage: Stage) -> int:
    return sum(short(each.made_by) == "ThreadSync" for each in stage.lineage())


def _synchronized(stage: Stage) -> list[str]:
    return ["shared", "shared.dyn"] if _syncs(stage) >= THREAD_SYNCS else []


class Judge:
    """Has the trail of one program, and gives one verdict on it."""

    def __init__(self, options: Options) -> None:
        self.trail, self.options = Trail(self.at_gate), options
        self.summary = Summary()
        self.is_built = False
        self.started = time.perf_counter()
        self.readings: dict[Stage, Callable[[], Reading]] = {}
        self.checked: set[Stage] = set()
        # For a stage that could not be compared, this has the latest one before it that could.
        self.anchors: dict[Stage, Stage] = {}
        # A program that takes too long to run does so at every stage, so it is tried only once.
        self.too_long: dict[Stage, str] = {}

    def _foresee(self, paths: list[list[Stage]]) -> None:
        """Starts to read the stages that will be checked on other threads, while TVM goes on."""
        if time.perf_counter() - self.started < WORTH_A_THREAD:
            return
        for stage in self._checkpoints(paths)[:MOST_AHEAD]:
            if stage not in self.readings:
                self.readings[stage] = read_ahead(stage.functions, stage.module, _name(stage))

    def at_gate(self, gate: Stage) -> None:
        self._foresee([list(gate.lineage())[::-1]])

    def at_end(self) -> None:
        self._foresee(self._paths())

    def verdict(self) -> Finding | None:
        self.summary.passes = self.trail.passes
        try:
            return self._verdict()
        except Exception as error:  # noqa: BLE001
            # A fault of irc's own must not stop a build that would have worked without it.
            self.summary.skipped[f"not checked: irc failed with {first_line(error)}"] += 1
            return None
        finally:
            # The trail refers back to this, and the stages should not have to wait for the collector of cycles.
            del self.trail

    def _verdict(self) -> Finding | None:
        paths = self._paths()
        broken = next(filter(None, map(self._search, self._checkpoints(paths))), None)
        if broken and (clean := broken[0].parent):
            # The pass may have the error from one that it called on such a module.
            inner = (path[-1] for path in paths if clean.number < path[0].number and path[-1].number < broken[0].number)
            broken = next((found for found in map(self._search, inner) if found and found[0].parent), broken)
        if self.options.values:
            end = broken[0].number if broken else len(self.trail.stages)
            paths = [[stage for stage in path if stage.number < end] for path in paths]
            unsure = {stage for path in paths if not self._ends_agree(path) for stage in path}
            for stage in sorted(unsure, key=lambda own: own.number):
                if changed := self._compare(stage):
                    return changed
        return broken[1] if broken else None

    def _paths(self) -> list[list[Stage]]:
        """The stages from an input to each result that no pass went on from."""
        parents = {stage.parent for stage in self.trail.stages}
        paths = [list(end.lineage())[::-1] for end in self.trail.stages if end not in parents]
        for path in paths:
            while len(path) > 1 and path[-1].made_by is None:
                path.pop()
        return paths

    def _checkpoints(self, paths: list[list[Stage]]) -> list[Stage]:
        """Each program's input, its gate, which is the last stage with the shapes of its buffers, and its end."""
        chosen: set[Stage] = set()
        for path in paths:
            gate = next((at for at, stage in enumerate(path) if stage.is_gate), None)
            # A module that a pass hands to another may be half made, so it is no program unless it gets built.
            if gate is None and path[0].made_by is not None:
                continue
            has_target = len(path) > 1 and short(path[1].made_by) == BIND_TARGET
            chosen |= {path[has_target], path[-1 if gate is None else gate]}
            # The end of a build costs more than the other two together, and its code generator has accepted it.
            is_stock = all((stage.made_by or STOCK[0]).startswith(STOCK) for stage in path[(gate or 0) + 1 :])
            if self.options.values or not (self.is_built and is_stock):
                chosen.add(path[-1])
        return sorted(chosen, key=lambda stage: stage.number)

    def _read(self, stage: Stage) -> Reading:
        if stage not in self.readings:
            reading = read(stage.functions, stage.module, _name(stage))
            self.readings[stage] = lambda: reading
        return self.readings[stage]()

    def _errors(self, stage: Stage, excused: frozenset[str]) -> list[irc.Diagnostic]:
        reading = self._read(stage)
        if stage not in self.checked and stage.functions:
            self.checked.add(stage)
            if reading.gap is None:
                self.summary.checked += 1
            else:
                self.summary.skipped[f"{'checked in part' if reading.functions else 'not checked'}: {reading.gap}"] += 1
        return [error for error in reading.errors if error.code not in excused]

    def _search(self, checkpoint: Stage) -> tuple[Stage, Finding] | None:
        """Goes back from a stage with errors, to the first of the stages that have had errors ever since."""
        is_final = any(stage.is_gate for stage in checkpoint.lineage())
        excused = self.options.ignore | (frozenset() if is_final else MENDABLE)
        errors = self._errors(checkpoint, excused)
        if not errors:
            return None
        excused |= MENDABLE - {error.code for error in errors}
        first, unread = checkpoint, 0
        for later in checkpoint.lineage():
            stage = later.parent
            if stage is None:
                break
            if _is_unchanged(stage, later):
                first = stage if first is later else first
            elif self._errors(stage, excused):
                first, unread = stage, 0
            elif self._hides(stage, first):
                unread += 1
            else:
                return first, self._broken(first, stage, unread, excused)
        return first, self._broken(first, None, unread, excused)

    def _hides(self, earlier: Stage, wrong: Stage) -> bool:
        """Whether the errors may be in an earlier stage too, in a function that irc could not read."""
        left_out = earlier.functions.keys() - self._read(earlier).functions.keys()
        return not self._read(earlier).functions or bool(left_out & self._read(wrong).functions.keys())

    def _broken(self, stage: Stage, clean: Stage | None, unread: int, excused: frozenset[str]) -> Finding:
        reading, name = self._read(stage), stage.made_by
        errors = at_source(self._errors(stage, excused), reading)
        if name is None or (short(name) == BIND_TARGET and not unread):
            return Finding("input", "the program has this mistake before any pass.", None, errors, None, reading.text)
        if unread:
            doubt = f"irc could not read the {count(unread, 'stage')} before, so it may be older."
            message = f"the program has an error after the pass {name}. {doubt}"
            return Finding("broken", message, None, errors, None, reading.text)
        if clean is None:
            return Finding("broken", f"the pass {name} made a program with an error.", name, errors, None, reading.text)
        before = self._read(clean).text
        if _fails_alike(before, errors):
            doubt = "The program before it fails in that way when it is run, so the pass may only have uncovered it."
            message = f"this error first shows after the pass {name}. {doubt}"
            return Finding("broken", message, None, errors, None, reading.text)
        return Finding("broken", f"the pass {name} breaks the program.", name, errors, before, reading.text)

    def _may_change(self, stage: Stage) -> bool:
        return bool({stage.made_by, short(stage.made_by)} & self.options.may_change)

    def _ends_agree(self, path: list[Stage]) -> bool:
        """Whether the end has the results of the input, which spares running the stages between."""
        if len(path) < 3 or any(map(self._may_change, path)) or _is_unchanged(path[0], path[-1]):
            return False
        before, after = self._read(path[0]), self._read(path[-1])
        if before.gap or after.gap or not after.functions:
            return False
        try:
            comparison = irc.compare(before.text, after.text, synchronized=_synchronized(path[-1]))
        except irc.Error:
            return False
        is_same = bool(comparison) and not comparison.is_partial
        self.summary.compared += is_same
        return is_same

    def _compare(self, stage: Stage) -> Finding | None:
        parent, name = stage.parent, stage.made_by
        if parent is None:
            return None
        # A barrier that is missing there is the fault of ThreadSync, even if that has changed nothing.
        ends_syncs = short(name) == "ThreadSync" and _syncs(stage) == THREAD_SYNCS
        if _is_unchanged(parent, stage) and not (ends_syncs and '"shared' in self._read(stage).text):
            if parent in self.anchors:
                self.anchors[stage] = self.anchors[parent]
            return None
        if self._may_change(stage):
            self.summary.skipped[f"not compared: {name} may change results"] += 1
            return None
        anchor, reason = self.anchors.get(parent, parent), self.too_long.get(stage.root())
        for base in dict.fromkeys([] if reason else [anchor, parent]):
            before, after, reason = self._comparable(base, stage)
            if not (before.functions and after.functions):
                continue
            try:
                comparison = irc.compare(before.text, after.text, synchronized=_synchronized(stage))
            except irc.Error as error:
                reason = error.diagnostics[0].message if error.diagnostics else first_line(error)
                continue
            if comparison.verdict == "different":
                self.summary.compared += 1
                return _changed(stage, base is parent, comparison, before, after)
            if comparison.verdict == "same":
                if reason or comparison.is_partial:
                    self.summary.skipped[f"compared in part: {reason or comparison.reason}"] += 1
                else:
                    self.summary.compared += 1
                return None
            reason = comparison.reason
            if any(note.code == "limit-exceeded" for note in comparison.diagnostics):
                self.too_long[stage.root()] = reason
                break
        self.anchors[stage] = anchor
        self.summary.skipped[f"not compared: {reason}"] += 1
        return None

    def _comparable(self, earlier: Stage, later: Stage) -> tuple[Reading, Reading, str | None]:
        """The parts of two stages that must agree, and why the rest is left out."""
        before, after = self._read(earlier), self._read(later)
        gap = before.gap or after.gap
        if gap is None:
            return before, after, None
        # A function may get other parameters along with callers that irc cannot read, and still be right.
        old, new = before.functions, after.functions
        names = [
            name
            for name in old.keys() & new.keys()
            if tvm_ffi.structural_equal(old[name][1].ty, new[name][1].ty, map_free_vars=True)
        ]
        if all(old[name][1].same_as(new[name][1]) for name in names):
            return Reading(), Reading(), gap
        before, after = (read({name: own[name] for name in sorted(names)}, None, PRINTED) for own in (old, new))
        return before, after, gap


def _fails_alike(text: str, errors: list[irc.Diagnostic]) -> bool:
    """A check follows only some iterations of a loop, so unrolling can bring out a mistake that was there before."""
    try:
        # With a scope to judge, irc runs the program although the two sides are the same.
        faults = irc.compare(text, text, synchronized=["shared"]).diagnostics
    except irc.Error:
        return False
    buffers = {(error.code, buffer) for error in errors for buffer in ACCESS.findall(error.message)}
    return any((fault.code, buffer) in buffers for fault in faults for buffer in ACCESS.findall(fault.message))


def _changed(stage: Stage, is_next: bool, comparison: irc.Comparison, before: Reading, after: Reading) -> Finding:
    # irc's sentence has a subject of its own, since it does not know the pass.
    message = f"the pass {stage.made_by} {re.sub(r'^the [a-z]+ ', '', comparison.reason)}"
    if not is_next:
        message += "\nThe stage before it could not be compared, so an earlier pass may be at fault."
    errors = [error for error in comparison.diagnostics[1:] if error.severity == "error"]
    return Finding("changed", message, stage.made_by, at_source(errors, after), before.text, after.text)
