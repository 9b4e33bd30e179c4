"""This plugin says, at the end of a run, which test files took the most time."""

from collections import Counter

MOST_FILES = 10


class TimeByFile:
    def __init__(self):
        self._seconds = Counter()

    def pytest_runtest_logreport(self, report):
        """Count a test's setup, call or teardown. Under xdist, the controller gets the reports of every worker."""
        self._seconds[report.nodeid.partition("::")[0]] += report.duration

    def pytest_terminal_summary(self, terminalreporter):
        if len(self._seconds) < 2:
            return
        total, rows = self._seconds.total(), self._seconds.most_common(MOST_FILES)
        if others := len(self._seconds) - len(rows):
            rows.append((f"{others} more", total - sum(seconds for _, seconds in rows)))
        terminalreporter.section(f"time by file, of {total:,.0f} s in all")
        for file, seconds in rows:
            terminalreporter.line(f"{seconds:7.1f} s {seconds / total:4.0%}  {file}")
