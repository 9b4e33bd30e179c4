"""Puts the worker's dispatcher in the place of pytest's own loop over the tests."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

import pytest
from _pytest import faulthandler

from triton_compat.harness.plugin.collection import Collection
from triton_compat.harness.plugin.fixtures import SharedFixtures


class Loop:
    def __init__(
        self, collection: Collection, fixtures: SharedFixtures, serve: Callable[[Callable[[str], None]], NoReturn]
    ) -> None:
        self._collection = collection
        self._fixtures = fixtures
        self._serve = serve

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        """Keep pytest's progress marks out of the cases' logs."""
        return "", "", ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        items = self._collection.announce(session, self._fixtures.plan)
        self._serve(lambda case: _run(items[case]))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Any:
        """Send what pytest's `faulthandler_timeout` writes to the case's log, and not to the worker's."""
        key: Any = getattr(faulthandler, "fault_handler_stderr_fd_key", None)
        if key in item.config.stash:
            os.dup2(2, item.config.stash[key], inheritable=False)
        yield


def _run(item: pytest.Item) -> None:
    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
