"""Tells of each test of a watched pytest. It is loaded through PYTEST_PLUGINS, in xdist's workers too."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from attnbench._model.message import Message
from attnbench._model.programs import Happened
from attnbench._model.protocol import Failure
from attnbench._model.result import Status
from attnbench._worker import base_tree
from attnbench._worker.programs import startup
from attnbench._worker.programs.journal import journal, skipped

# A pytest that one of the tests starts is that test's business.
_NESTED = bool(journal().test)
# The first phase of the present test that did not pass.
_outcome: dict[str, Any] = {}


def _id(item: Any) -> str:
    return base_tree.as_in_working_tree(item.nodeid)


def pytest_addoption(parser: Any, pluginmanager: Any) -> None:
    if pluginmanager.is_blocked("cacheprovider"):  # pytest would warn of the setting, or refuse it
        parser.addini("cache_dir", "set by attnbench")


def pytest_configure(config: Any) -> None:
    if _NESTED:
        config.pluginmanager.unregister(sys.modules[__name__])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    if wanted := set(journal().watch.tests):
        config.hook.pytest_deselected(items=[item for item in items if _id(item) not in wanted])
        items[:] = [item for item in items if _id(item) in wanted]


def pytest_collection_finish(session: Any) -> None:
    journal().say(Happened.COLLECTED, tests=[_id(item) for item in session.items])
    startup.say_imports()


def pytest_collectreport(report: Any) -> None:
    journal().busy()
    if report.skipped:  # a whole file, as by `importorskip`
        journal().say(Happened.NOT_COLLECTED, tests=[report.nodeid], failure=skipped(_reason_to_skip(report)))


def pytest_exception_interact(call: Any, report: Any) -> None:
    if isinstance(report, pytest.CollectReport):
        error = call.excinfo.value
        details = journal().of_error(error.__cause__ or error)
        journal().say(Happened.RAISED, **details)
        journal().say(Happened.NOT_COLLECTED, tests=[report.nodeid], **details)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: Any) -> Generator[None, Any, None]:
    journal().enter(_id(item))
    journal().say(Happened.TEST_STARTED)
    startup.seed_again()
    if raised := (yield).excinfo:  # such as by `pytest.exit`, after which there is no report
        journal().say(Happened.TEST_ENDED, **journal().of_error(raised[1]))
    journal().enter("")
    if _outcome.get("failure") and _gpu_is_lost():  # every later test would fail, so they get a new process
        os._exit(pytest.ExitCode.TESTS_FAILED)


def _gpu_is_lost() -> bool:
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer() -> bool | None:
    """True keeps pytest-timeout from setting its own. With no GPU it would time the interpreter."""
    return True if journal().watch.target else None


def pytest_sessionfinish(session: Any) -> None:
    if journal().watch.tests and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK  # a script must go on to the pytest that has the wanted ones
    journal().say(Happened.TESTS_ENDED)


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any) -> Generator[None, None, None]:
    """What a fixture of wider scope computes, later tests get too."""
    if fixturedef.scope == "function":
        yield
        return
    test, spoilt = journal().test, journal().spoilt_in_test
    journal().enter("")
    yield
    journal().enter(test)
    journal().spoilt_in_test = spoilt


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(call: Any) -> Generator[None, Any, None]:
    """Outermost, so that pytest has applied `xfail` and unittest's outcomes."""
    report = (yield).get_result()
    if call.when == "setup":  # again, if a plugin repeats the test
        _outcome.clear()
    failure = _outcome.get("failure")
    if report.failed and not (failure and failure.status.failed):
        said = Failure(Status.ERROR, Message(report.longreprtext.partition("\n")[0]))
        unexplained = {"failure": said, "from_values": True}  # as when a strict xfail passes
        _outcome.update(journal().of_error(call.excinfo.value, report.capstderr) if call.excinfo else unexplained)
    elif report.skipped and not failure:
        _outcome.update(failure=skipped(_reason_to_skip(report)))
    if call.when == "teardown":
        journal().say(Happened.TEST_ENDED, **_outcome)


def _reason_to_skip(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"xfail: {report.wasxfail}".removesuffix(": ")
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr)
