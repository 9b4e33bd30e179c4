"""The pytest hooks that watch collection: which cases there are, and which files could not be imported."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from pluggy import PluginValidationError

from triton_compat.harness import recorder
from triton_compat.harness.plugin import arguments, modules, observer
from triton_compat.harness.plugin.leftovers import Leftovers
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.filenames import spelt
from triton_compat.harness.protocol.job import Job

_ID = pytest.StashKey[str]()
_SECONDS = "compat_seconds"  # the mark with which a test gives its own guess
_INDUCTOR_SECONDS = 10.0  # a guess for a case that calls `torch.compile`, until a run has timed it


class Collection:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._test_files: dict[str, str] = {}
        self._imported: set[str] = set()
        self._hook_error: BaseException | None = None
        self._leftovers = Leftovers()
        self._importing: Path | None = None
        self._left: dict[Path, dict[str, ModuleType]] = {}  # by the test file whose failed import left them
        arguments.take_literally({entry.partition("::")[0] for entry in job.select})

    def announce(self, session: pytest.Session, plan_fixtures: Callable[[Any], Any]) -> dict[str, pytest.Item]:
        """Tell the run which cases there are."""
        chosen = dict.fromkeys((Path(path), name) for path, _, name in (it.partition("::") for it in self._job.select))
        items: dict[str, pytest.Item] = {}
        matched: set[tuple[Path, str]] = set()
        for item in session.items:
            case, own = _id_of(item), chosen.keys() & _selectors(item)
            matched |= own
            if own and items.setdefault(case, item).path != item.path:
                raise pytest.UsageError(
                    f"tests in {items[case].path} and {item.path} have the same id, {case}: "
                    "give pytest a --rootdir that holds both"
                )
        files = {Path(path): node for node, path in self._test_files.items() if node in self._imported}
        for path, name in chosen:
            if name and path in files and (path, name) not in matched:
                recorder.emit(events.Uncollected(f"{files[path]}::{name}"))
        modules.tell_new()
        from triton_compat.harness import inductor
        from triton_compat.harness.plugin import parameters, sampling

        total = len(items)
        items = sampling.sample(items, self._job.cases) if self._job.cases else items
        beyond = inductor.out_of_reach(self._job, items)
        root, orders = str(session.config.rootpath), parameters.orders(session.items)
        found = events.Collected(root, list(items), beyond, orders, plan_fixtures(items), total - len(items))
        found.seconds = {case: mark.args[0] for case, item in items.items() for mark in item.iter_markers(_SECONDS)}
        found.seconds.update(dict.fromkeys(inductor.likely_users(items), _INDUCTOR_SECONDS))
        recorder.emit(found)
        return items

    def refuse(self, escaped: Exception | None) -> None:
        """Say why pytest has returned, or raised, without offering any case."""
        error = self._hook_error or escaped
        if error is not None and not isinstance(error, PluginValidationError):
            observer.explain(error)
            recorder.emit(events.Refused("import", recorder.describe(error, "import")))
        else:
            message = str(error or recorder.log_since(0)).strip()
            recorder.emit(events.Refused("usage", events.Raised("import", [("pytest", message)], [])))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> observer.Wrapper:
        failure = (yield).excinfo
        if failure and not isinstance(failure[1], pytest.UsageError):
            self._hook_error = failure[1].__cause__ or failure[1]

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._hook_error = excinfo.value

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> observer.Wrapper:
        """Turn off the options that spread cases or leave some out, since the run spreads them and sees them all."""
        vars(config.option).update(
            numprocesses=0, dist="no", tx=[], forked=False, maxfail=0, usepdb=False, lf=False, stepwise=False
        )
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> observer.Wrapper:
        arguments.refuse_other_paths(session.config, self._job.select)
        yield
        self._turn_to(None)

    @pytest.hookimpl(hookwrapper=True, specname="pytest_make_collect_report")
    def pytest_make_collect_report_with_unique_ids(self) -> observer.Wrapper:
        """Number the cases that share an id, as `a-b` with `c` and `a` with `b-c` do. The second is `test[a-b-c]#2`."""
        report = (yield).get_result()
        seen: Counter[str] = Counter()
        for node in report.result if report else ():
            if isinstance(node, pytest.Item):
                seen[node.nodeid] += 1
                if seen[node.nodeid] > 1:
                    node.stash[_ID] = f"{node.nodeid}#{seen[node.nodeid]}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> observer.Wrapper:
        with self._leftovers.around_case(self._left.get(item.path, {})):
            yield

    def _turn_to(self, test_file: Path | None) -> None:
        if self._importing is not None:
            modules.tell_new()
            self._left.setdefault(self._importing, {}).update(self._leftovers.put_away())
        self._importing = test_file
        observer.forget_limits()
        self._leftovers.watch()

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        path = str(collector.path)
        if not isinstance(collector, pytest.Class):
            self._turn_to(collector.path if isinstance(collector, pytest.File) else None)
        if spelt(path) in self._job.avoid:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if isinstance(collector, pytest.File):
            self._test_files[collector.nodeid] = path
        if not isinstance(collector, (pytest.Session, pytest.Class)):
            recorder.emit(events.Collecting(collector.nodeid, path, recorder.log_offset()))
        return None

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: object) -> None:
        if isinstance(report, pytest.CollectReport) and call.excinfo is not None:
            error = call.excinfo.value
            if type(error).__name__ in ("CollectError", "ConftestImportFailure"):
                error = error.__cause__ or error
            observer.explain(error)
            recorder.emit(events.Uncollected(report.nodeid, raised=recorder.describe(error, "import")))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.passed:
            self._imported.add(report.nodeid)
        elif report.skipped:
            recorder.emit(events.Uncollected(report.nodeid, skipped=observer.skip_reason(report)))


def _id_of(item: pytest.Item) -> str:
    return spelt(item.stash.get(_ID, item.nodeid))


def _selectors(item: pytest.Item) -> list[tuple[Path, str]]:
    """Return each path and name that chooses the item.

    pytest is given the paths alone: given `file::name`, it would give up on all files if that one failed.
    """
    own = _id_of(item).partition("::")[2]
    names = ["", own, *(own[: found.start()] for found in re.finditer(r"\[|::|#", own))]
    return [*((folder, "") for folder in item.path.parents), *((item.path, name) for name in names)]
