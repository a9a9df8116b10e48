import os

import pytest

from narrowcast.jit import settings
from narrowcast.jit.targets import runnable_targets


@pytest.fixture(params=list(runnable_targets()))
def target(request):
    """Run the test on each CPU target that this machine can run."""
    settings.set_target(request.param)
    yield settings.current_target()
    settings.set_target(None)


@pytest.fixture
def set_threads():
    """`narrowcast.set_num_threads`, undone after the test."""
    before = settings.get_num_threads()
    yield settings.set_num_threads
    settings.set_num_threads(before)


@pytest.fixture
def small_chunks(monkeypatch):
    """Cut files into chunks of 1 kB, so that a small one has many."""
    monkeypatch.setattr("narrowcast.files.chunks.CHUNK_BYTES", 1024)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    """CI installs every optional package, so there a skip means that something went untested."""
    if report.skipped and os.environ.get("NARROWCAST_FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skips are forbidden: {report.longrepr}"
    return report
