"""Records the programs that TVM's passes give, and which was made from which. Nothing is printed here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tvm.target import Target

# A function's name, with its global variable and its definition.
Functions = dict[str, tuple[Any, Any]]

# Once one of these starts, no later pass will bind a loop to a thread or shrink a buffer.
GATES = ("VerifyMemory", "SplitHostDevice")
# A module that was put together outside any pass is looked for among this many of the latest stages.
RECENT = 16


def short(name: str | None) -> str | None:
    """The name of a pass without its namespace, which differs between TVM's versions."""
    return name and name.rpartition(".")[2]


def by_name(functions: Any) -> Functions:
    return {str(variable.name_hint): (variable, function) for variable, function in functions.items()}


def is_on_device(function: Any) -> bool:
    target = function.attrs.get("target") if function.attrs is not None else None
    # Nothing stops a user from giving the attribute as a string.
    return isinstance(target, Target) and target.host is None and "cpu" not in target.keys


@dataclass(eq=False)
class Stage:
    """A program between two passes."""

    module: Any
    # A pass in Python may change its module in place. That copies this map, as long as it is held here.
    held: Any
    number: int
    parent: Stage | None = None
    # With no parent, this is the pass inside which the program first appeared, if there is one.
    made_by: str | None = None
    # TVM's last passes take the host code and the kernels separately. This is the half that `held` lacks.
    rest: Functions = field(default_factory=dict)
    is_gate: bool = False

    @cached_property
    def functions(self) -> Functions:
        return {**self.rest, **by_name(self.held)}

    def lineage(self) -> Iterator[Stage]:
        """This stage, and each that it comes from."""
        stage: Stage | None = self
        while stage is not None:
            yield stage
            stage = stage.parent

    def root(self) -> Stage:
        *_, root = self.lineage()
        return root


@dataclass
class Running:
    """A pass that has started."""

    info: Any
    name: str
    given: Stage | None
    # The stages from this number on were made while it ran.
    first: int


class Trail:
    """The stages of one program, and of any that its passes compile on the side."""

    def __init__(self, at_gate: Callable[[Stage], None]) -> None:
        self.at_gate = at_gate
        self.stages: list[Stage] = []
        self.running: list[Running] = []
        self.passes = 0
        # Each map is kept beside its stage, so that its address cannot be given to another.
        self._known: dict[int, tuple[Any, Stage]] = {}

    def _add(self, module: Any, held: Any, parent: Stage | None, made_by: str | None) -> Stage:
        stage = Stage(module, held, len(self.stages), parent, made_by, parent.rest if parent else {})
        self.stages.append(stage)
        self._known[held.__chandle__()] = (held, stage)
        return stage

    def find(self, module: Any, held: Any) -> Stage | None:
        """The stage that has these very functions, alone or as its host code or its kernels."""
        if known := self._known.get(held.__chandle__()):
            return known[1]
        own = by_name(held) if self.stages else {}
        for stage in reversed(self.stages[-RECENT:] if own else []):
            whole = stage.functions
            if not all(name in whole and whole[name][1].same_as(function) for name, (_, function) in own.items()):
                continue
            rest = {name: pair for name, pair in whole.items() if name not in own}
            if not rest and not stage.rest:
                self._known[held.__chandle__()] = (held, stage)
                return stage
            if any(all(is_on_device(function) for _, function in half.values()) for half in (rest, own)):
                part = self._add(module, held, stage, None)
                part.rest = rest
                return part
        return None

    def _find_or_start(self, module: Any, held: Any) -> Stage | None:
        stage = self.find(module, held)
        if stage is None and len(held) > 0:
            stage = self._add(module, held, None, self.running[-1].name if self.running else None)
        return stage

    def before(self, module: Any, info: Any) -> None:
        name, given = str(info.name), self._find_or_start(module, module.functions)
        if given is not None and name.endswith(GATES) and not any(stage.is_gate for stage in given.lineage()):
            given.is_gate = True
            self.at_gate(given)
        self.running.append(Running(info, name, given, len(self.stages)))

    def after(self, module: Any, info: Any) -> None:
        # An inner pass that raised has had no end, and the pass around it may have caught the error.
        while self.running and not self.running[-1].info.same_as(info):
            self.running.pop()
        if not self.running:
            return
        ended, held = self.running.pop(), module.functions
        self.passes += 1
        if short(ended.name) == "Filter":
            # It only selects functions, and `find` tells the next pass where they are from.
            return
        if known := self._known.get(held.__chandle__()):
            root = known[1].root() if known[1] is not ended.given else None
            if root is not None and root.number >= ended.first:
                # What looked like a program on the side is the pass's own result.
                root.parent, root.made_by = self._source(ended, root.held, root.number), ended.name
        elif ended.given is not None or len(held) > 0:
            self._add(module, held, self._source(ended, held, len(self.stages)), ended.name)

    def _source(self, ended: Running, held: Any, end: int) -> Stage | None:
        """What a pass made `held` from: its input, or what the passes that it called had made of that."""
        for stage in reversed(self.stages[ended.first : end]):
            is_descendant = any(earlier is ended.given for earlier in stage.lineage())
            if is_descendant and by_name(stage.held).keys() == by_name(held).keys():
                return stage
        return ended.given
