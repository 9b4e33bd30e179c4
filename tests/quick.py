"""With this plugin, `pytest --quick` runs only the tests that stay inside pytest's own process.

No environment can be planned, built or used without another process or a connection to an index. So both are refused,
a test that asked for one is skipped whatever it did next, and nobody has to mark it.
"""

import logging
import sys

import pytest

# These are the names of Python's audit events.
LEAVING = {"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system", "socket.getaddrinfo", "socket.connect"}
REASON = "starts a process or opens a connection"


class Refused(Exception):
    """It is an ordinary exception so that libraries clean up after it, and no OSError so that none tries again."""


class Quick:
    def __init__(self):
        self._in_a_test = self._refused = False
        self._refused_fixtures = set()  # each by its name, and by the module or other node that shares it
        sys.addaudithook(self._refuse)
        # Without a handler, asyncio prints each refusal that a future still holds when Python exits.
        logging.getLogger("asyncio").addHandler(logging.NullHandler())

    def _refuse(self, event, _arguments):
        if self._in_a_test and event in LEAVING:
            self._refused = True
            raise Refused(event)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef, request):
        try:
            return (yield)
        finally:
            if self._refused:
                self._refused_fixtures.add((fixturedef.argname, request.node))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        """Watch a test's setup or its call. A shared fixture is refused only once, and skips all its tests."""
        fixtures = ((name, node) for name in item.fixturenames for node in item.listchain())
        self._in_a_test, self._refused = True, not self._refused_fixtures.isdisjoint(fixtures)
        try:
            return (yield)
        finally:
            self._in_a_test = False
            if self._refused:
                pytest.skip(REASON)

    pytest_runtest_call = pytest_runtest_setup
