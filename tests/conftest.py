import dataclasses
import functools
import os

import pytest

from narrowcast.jit import host, settings
from narrowcast.jit.targets import TARGETS, runnable_targets

# ONNX Runtime, an oracle, reads this on import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--emulate-avx512",
        action="store_true",
        help="test with AVX-512's vector width and masks, in this CPU's own instructions",
    )


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        is_emulated = metafunc.config.getoption("--emulate-avx512")
        metafunc.parametrize(
            "target", ["wide"] if is_emulated else runnable_targets(), indirect=True
        )


@pytest.fixture
def target(request, monkeypatch):
    """Run the test on each CPU target that this machine can run."""
    if request.param == "wide":
        shape = {
            field: getattr(TARGETS[0], field)
            for field in ("vector_bytes", "registers", "masked_bits", "has_masked_stores")
        }
        wide = dataclasses.replace(settings.current_target(), name="wide", extras=(), **shape)
        monkeypatch.setitem(runnable_targets(), "wide", wide)
    settings.set_target(request.param)
    yield settings.current_target()
    settings.set_target(None)


@pytest.fixture
def set_threads(monkeypatch):
    """`narrowcast.set_num_threads`, undone after the test. The count is used on any machine."""
    before = settings.get_num_threads()
    monkeypatch.setattr(host, "usable_cpus", functools.cache(lambda: settings.MAX_THREADS))
    yield settings.set_num_threads
    settings.set_num_threads(before)


@pytest.fixture
def small_chunks(monkeypatch):
    """Cut files into chunks of 1 kB, so that a small one has many."""
    monkeypatch.setattr("narrowcast.operand.chunking.CHUNK_BYTES", 1024)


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
