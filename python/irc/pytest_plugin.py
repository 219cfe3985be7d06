"""`pytest --irc` runs each test inside `irc.tvm.watch()`. Without the flag it imports neither that nor TVM."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from irc.tvm import Finding

Hook = Generator[None, Any, Any]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("irc", "checking TVM's passes with irc")
    group.addoption("--irc", action="store_true", help="fail a test if a program that TVM's passes see has an error")
    group.addoption("--irc-values", action="store_true", help="as --irc, and also if a pass changes a result")
    group.addoption(
        "--irc-ignore", action="append", default=[], metavar="CODE", help="a diagnostic that fails no test; repeatable"
    )


def pytest_configure(config: pytest.Config) -> None:
    # The markers are declared without the flag too, or --strict-markers would refuse a suite that has them.
    config.addinivalue_line("markers", "irc(values, ignore, may_change): options of irc.tvm.watch() under --irc")
    config.addinivalue_line("markers", "no_irc: do not watch this test under --irc")
    if config.getoption("irc") or config.getoption("irc_values"):
        try:
            config.pluginmanager.register(Watching(config), "irc-watching")
        except ImportError as error:
            raise pytest.UsageError(f"--irc needs apache-tvm: {error}") from error


class Watching:
    """The counts travel on the reports of the tests, which is how they reach the main process under xdist."""

    def __init__(self, config: pytest.Config) -> None:
        from irc.tvm import Summary

        self.config = config
        self.total = Summary()
        self.unwatched = self.expected = 0
        self.key = pytest.StashKey[dict[str, Any]]()

    def _watched(self, item: pytest.Item, when: str) -> Hook:
        __tracebackhide__ = True
        from irc.tvm import watch

        if item.get_closest_marker("no_irc"):
            return (yield)
        options: dict[str, Any] = {"values": self.config.getoption("irc_values")}
        ignore = list(self.config.getoption("irc_ignore"))
        for marker in reversed(list(item.iter_markers("irc"))):
            options.update(marker.kwargs)
            own = options.pop("ignore", [])
            ignore += [own] if isinstance(own, str) else own
        # The test must see just the exceptions that it sees without irc, so the watch only collects.
        watching = watch(raises=False, ignore=ignore, **options)
        try:
            with watching:
                result = yield
        except BaseException:
            if watching.findings:
                item.add_report_section(when, "irc", _text(watching.findings))
            raise
        finally:
            refused = sum(finding.refused for finding in watching.findings)
            item.stash[self.key] = {"summary": watching.summary.to_dict(), "refused": refused}
        # If TVM refused the program and the test still passed, then the test is about that refusal.
        if unexpected := [finding for finding in watching.findings if not finding.refused]:
            pytest.fail(_text(unexpected), pytrace=False)
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Hook:
        return (yield from self._watched(item, "setup"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Hook:
        return (yield from self._watched(item, "call"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Hook:
        report = yield
        if self.key in item.stash:
            report.irc = item.stash[self.key]
            del item.stash[self.key]
        elif call.when == "call":
            report.irc = None
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (plain := getattr(report, "irc", {})) is None:
            self.unwatched += 1
        elif plain:
            self.total.add(self.total.from_dict(plain["summary"]))
            self.expected += plain["refused"] if report.passed else 0

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("irc")
        terminalreporter.line(str(self.total))
        if self.expected:
            terminalreporter.line(f"Findings in tests that expected an exception from TVM: {self.expected}")
        if self.unwatched:
            terminalreporter.line(f"Tests marked no_irc, and so not watched: {self.unwatched}")
        if not self.config.getoption("irc_values"):
            terminalreporter.line("With --irc-values, the results of each stage are compared too.")


def _text(findings: list[Finding]) -> str:
    return "\n\n".join(map(str, findings))
