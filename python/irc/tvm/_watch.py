"""The context manager, which decides when a program is judged and how a finding reaches the user."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, final

import irc

from . import _hooks
from ._judge import PRINTED, Judge, Options
from ._report import Finding, Summary
from ._stages import Trail

# A program that has been through this many stages is judged, so that a loop of passes does not hold them all.
MOST_STAGES = 2000


def _error(kind: Any, findings: list[Finding], start: str = "") -> BaseException:
    # The constructor of TVM's exception, or of the user's, may take anything, so it is not called.
    error = kind.__new__(kind)
    error.args = (start + "\n\n".join(map(str, findings)),)
    error.diagnostics = [diagnostic for finding in findings for diagnostic in finding.diagnostics]
    error.findings = findings
    return error  # type: ignore[no-any-return]


def _explained(original: Exception, findings: list[Finding]) -> BaseException:
    """An exception that is both what was raised and an `irc.Error`, and whose message is TVM's and then irc's."""
    kind = type(original)

    def as_original(error: BaseException) -> object:
        # Another process could not find the combined class by its name.
        return (kind.__new__, (kind, *error.args), {"args": error.args})

    try:
        members = {"__module__": kind.__module__, "__str__": BaseException.__str__, "__reduce__": as_original}
        both = type(kind.__name__, (kind, irc.Error) if kind is not Exception else (irc.Error,), members)
        error = _error(both, findings, f"{str(original).rstrip()}\n\n")
    except (TypeError, AttributeError):
        # Some classes cannot be combined with another, and the user's handler for this one matters most.
        notes = [*getattr(original, "__notes__", []), *map(str, findings)]
        original.__notes__ = notes
        return original
    # TVM's own record of the error is left behind, or it would raise that again if this passed through its C++.
    vars(error).update({key: value for key, value in vars(original).items() if key != "__tvm_ffi_error__"})
    return error.with_traceback(original.__traceback__)


@final
class Watch:
    """What `watch()` gives. Its `findings` and `summary` are complete once the block has ended."""

    def __init__(self, options: Options, raises: bool) -> None:
        self.findings: list[Finding] = []
        self.summary = Summary()
        self._options, self._raises = options, raises
        self._is_open = False
        self._lock = threading.Lock()
        # A thread takes its own out of here while it runs a pass, so nothing judges a trail that is growing.
        self._waiting: dict[int, list[Judge]] = {}
        self._unraised: list[Finding] = []

    def __enter__(self) -> Watch:
        if self._is_open:
            raise RuntimeError("this watch is already open")
        _hooks.add(self)
        self._is_open = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        _hooks.remove(self)
        with self._lock:
            self._is_open = False
            waiting, self._waiting = [judge for own in self._waiting.values() for judge in own], {}
        if error is not None and not isinstance(error, Exception):
            # Whoever interrupts does not want to wait for a verdict.
            self.summary.skipped.update("not checked: the block was interrupted" for _ in waiting)
            return
        self._settle(waiting)
        findings, self._unraised = self._unraised, []
        if self._raises and findings:
            if error is None:
                raise _error(irc.Error, findings)
            error.__notes__ = [*getattr(error, "__notes__", []), *map(str, findings)]

    def _take(self) -> list[Judge]:
        with self._lock:
            return self._waiting.pop(threading.get_ident(), [])

    def _keep(self, judges: list[Judge]) -> None:
        with self._lock:
            if self._is_open and len(judges[-1].trail.stages) < MOST_STAGES:
                self._waiting[threading.get_ident()] = judges
                return
        self._settle(judges)

    def _settle(self, judges: list[Judge], is_refused: bool = False) -> list[Finding]:
        """Gives the finding on the last program, if there is one. That is the program that TVM may have refused."""
        found = [self._record(judge, is_refused and judge is judges[-1]) for judge in judges]
        return [finding for finding in found[-1:] if finding is not None]

    def _record(self, judge: Judge, is_refused: bool) -> Finding | None:
        finding = judge.verdict()
        with self._lock:
            self.summary.add(judge.summary)
            if finding is None:
                return None
            # The same mistake is met again when a later build starts from a program that has it.
            earlier = next((other for other in self.findings if _is_repeat(other, finding)), None)
            if earlier is None:
                self.findings.append(finding)
                self.summary.findings += 1
            finding = earlier or finding
            finding.refused = is_refused
            self._unraised = [other for other in self._unraised if other is not finding]
            self._unraised += [] if is_refused else [finding]
            return finding

    def _attempt(self, judges: list[Judge], run: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        try:
            return run()
        except Exception as error:
            findings = self._settle(judges, is_refused=True)
            if not (findings and self._raises) or isinstance(error, irc.Error):
                raise
            raise _explained(error, findings) from error.__cause__

    def _run_pass(self, module: Any, run: Callable[[Trail], Any]) -> Any:
        __tracebackhide__ = True
        judges, held = self._take(), module.functions
        if not judges or (len(held) > 0 and judges[-1].trail.find(module, held) is None):
            # This is another program. The last one is read while its passes run, and judged along with it.
            self._settle(judges[:-1])
            for judge in judges[-1:]:
                judge.at_end()
            judges = [*judges[-1:], Judge(self._options)]
        result = self._attempt(judges, lambda: run(judges[-1].trail))
        self._keep(judges)
        return result

    def _generate(self, run: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        judges = self._take()
        result = self._attempt(judges, run)
        for judge in judges[-1:]:
            judge.is_built = True
        findings = self._settle(judges)
        if findings and self._raises and _hooks.is_own(self):
            # The next line may run the kernel, and one that reads a GPU's memory on the host ends the process.
            with self._lock:
                self._unraised = [other for other in self._unraised if other is not findings[0]]
            raise _error(irc.Error, findings)
        return result


def _is_repeat(earlier: Finding, later: Finding) -> bool:
    def places(finding: Finding) -> list[tuple[object, ...]]:
        return [(each.code, each.message, each.file, each.line, each.column) for each in finding.diagnostics]

    if later.kind == "input" and later.after == earlier.after:
        return True
    # Two programs may have like errors at like places of their printed stages, so only the user's lines tell.
    is_in_python = bool(later.diagnostics) and not any(each.file.startswith(PRINTED) for each in later.diagnostics)
    is_same_cause = later.kind == "input" or later.message == earlier.message
    return is_same_cause and is_in_python and places(earlier) == places(later)


def watch(
    *, values: bool = False, raises: bool = True, ignore: Iterable[str] = (), may_change: Iterable[str] = ()
) -> Watch:
    """Checks the programs that go through TVM's passes inside a `with` block, and names the pass that breaks one.

    Args:
        values: Also run each stage in irc's interpreter, and name the first pass that changes a result.
        raises: Raise `irc.Error` for a finding. With `False` they are only collected, and no exception is changed.
        ignore: Codes of diagnostics that are no finding, such as `"data-race"`.
        may_change: Names of passes that are meant to change results, such as one that quantizes.
    """

    def names(given: Iterable[str]) -> frozenset[str]:
        return frozenset([given] if isinstance(given, str) else given)

    return Watch(Options(values, names(ignore), names(may_change)), raises)
