"""Makes the tests that pytest collects the cases of a suite."""

from collections.abc import Callable, Sequence

import pytest

from conformance._frame import Shard


class _Cases:
    def __init__(self, shard: Shard, name: Callable[[pytest.Item], str]) -> None:
        self.shard, self.name = shard, name
        self.names: dict[str, str] = {}
        self.verdict = ("passed", "")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self.names = {item.nodeid: self.name(item) for item in items}
        chosen = set(self.shard.choose(self.names.values()))
        items[:] = [item for item in items if self.names[item.nodeid] in chosen]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.shard.end(report.nodeid, "failed", report.longreprtext)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.verdict = ("passed", "")
        self.shard.begin(self.names[nodeid])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed and self.verdict[0] != "failed":
            self.verdict = (report.outcome, report.longreprtext)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.shard.end(self.names[nodeid], *self.verdict)


def run_pytest(
    shard: Shard,
    arguments: Sequence[str],
    plugins: Sequence[object] = (),
    name: Callable[[pytest.Item], str] = lambda item: item.nodeid,
) -> None:
    """Runs this shard's share of what `pytest ARGUMENTS` collects, in this process and in silence."""
    quiet = ["-p", "no:cacheprovider", "-p", "no:terminal", "-p", "no:faulthandler", "--capture=sys"]
    status = pytest.main([*quiet, "--continue-on-collection-errors", *arguments], [_Cases(shard, name), *plugins])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise SystemExit(status)
