"""Puts the instrument in every pass context, on every thread, for as long as a watch is open."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import tvm
from tvm.ir.instrument import pass_instrument
from tvm.ir.transform import Pass, PassContext

from ._stages import Trail

SETTINGS = ("opt_level", "required_pass", "disabled_pass", "config")


class Watcher(Protocol):
    def _run_pass(self, module: Any, run: Callable[[Trail], Any]) -> Any:
        """Calls `run`, which runs a pass that is inside no other."""

    def _generate(self, run: Callable[[], Any]) -> Any:
        """Calls `run`, which is the code generation that ends a build."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.watchers: list[Watcher] = []
        # It is set while a pass runs.
        self.trail: Trail | None = None


_thread = _Thread()
_lock = threading.Lock()
_open: list[Watcher] = []
# Each is an owner, the name of its attribute, what that was, and what it is now.
_replaced: list[tuple[Any, str, Any, Any]] = []


class Irc:
    """The instrument only takes notes. One that raised would change how TVM goes on."""

    def run_before_pass(self, module: Any, info: Any) -> None:
        if (trail := _thread.trail) is not None:
            trail.before(module, info)

    def run_after_pass(self, module: Any, info: Any) -> None:
        if (trail := _thread.trail) is not None:
            trail.after(module, info)


_instrument = pass_instrument(Irc)()


@contextmanager
def _instrumented() -> Iterator[None]:
    """Enters a twin of the current context, which has one more instrument."""
    current = PassContext.current()
    instruments = list(current.instruments)
    if any(_instrument.same_as(other) for other in instruments):
        yield
        return
    # The user's instruments are there only between the entry and the exit, so they see neither. Otherwise they would
    # take each for that of their own context, and TVM's timer would forget its times.
    with PassContext() as twin:
        for name in SETTINGS:
            getattr(PassContext, name).set(twin, getattr(current, name))
        PassContext.instruments.set(twin, [*instruments, _instrument])
        try:
            yield
        finally:
            PassContext.instruments.set(twin, [])


def _watcher() -> Watcher | None:
    """A thread with no watch of its own, such as one of a pool, belongs to the latest that is open."""
    return next(iter(_thread.watchers[-1:] or _open[-1:]), None)


def _around_pass(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def watched(self: Any, mod: Any) -> Any:
        __tracebackhide__ = True

        def run(trail: Trail) -> Any:
            __tracebackhide__ = True
            outer, depth, _thread.trail = _thread.trail, len(trail.running), trail
            try:
                with _instrumented():
                    return call(self, mod)
            finally:
                _thread.trail = outer
                del trail.running[depth:]

        if _thread.trail is not None:
            return run(_thread.trail)
        watcher = _watcher()
        if watcher is None or not isinstance(mod, tvm.IRModule):
            return call(self, mod)
        return watcher._run_pass(mod, run)

    return watched


def _around_generation(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def watched(*args: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        watcher = _watcher()
        if watcher is None or _thread.trail is not None:
            return call(*args, **keywords)
        return watcher._generate(lambda: call(*args, **keywords))

    return watched


def add(watcher: Watcher) -> None:
    """Wraps the call of a pass, since a context does not inherit instruments, and none is told of an exception."""
    if not hasattr(getattr(PassContext, "instruments", None), "set"):
        raise RuntimeError(f"irc.tvm.watch() works with apache-tvm 0.27, but this is {tvm.__version__}")
    with _lock:
        if not _open:
            places = [(Pass, "__call__", _around_pass)]
            # The function `tvm.tirx.build` hides the module of that name.
            places.append((sys.modules.get("tvm.tirx.build"), "tir_to_runtime", _around_generation))
            for owner, name, wrap in places:
                if (original := getattr(owner, name, None)) is not None:
                    _replaced.append((owner, name, original, wrap(original)))
                    setattr(owner, name, _replaced[-1][3])
        _open.append(watcher)
    _thread.watchers.append(watcher)


def remove(watcher: Watcher) -> None:
    if watcher in _thread.watchers:
        _thread.watchers.remove(watcher)
    with _lock:
        _open.remove(watcher)
        while _replaced and not _open:
            owner, name, original, wrapper = _replaced.pop()
            # If someone has wrapped it since, ours stays inside theirs, where it does nothing with no watch open.
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)


def is_own(watcher: Watcher) -> bool:
    """Whether this thread opened the watch."""
    return watcher in _thread.watchers
