"""Sums up what was skipped, with one line for each reason. In CI, a skip is a failure."""

import os
from collections import defaultdict
from pathlib import PurePath

import pytest

_MOST_FILES_NAMED = 3


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("HEADRACE_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped here: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    by_reason = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", ()):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        by_reason[reason].append(PurePath(report.nodeid.partition("::")[0]).stem)
    if by_reason:
        terminalreporter.section("skipped")
    for reason, files in sorted(by_reason.items(), key=lambda group: (-len(group[1]), group[0])):
        names = sorted(set(files))
        more = f" and {len(names) - _MOST_FILES_NAMED} more" if names[_MOST_FILES_NAMED:] else ""
        terminalreporter.line(
            f"{len(files):>4}  {reason} ({', '.join(names[:_MOST_FILES_NAMED])}{more})"
        )
