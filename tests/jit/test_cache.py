"""No edit to the source lets an old kernel run."""

import os
import time
from types import SimpleNamespace

import pytest

from narrowcast.jit import cache


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "source" / "inner").mkdir(parents=True)
    monkeypatch.setenv("NARROWCAST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_SOURCE", tmp_path / "source")
    module = tmp_path / "source" / "inner" / "module.py"
    module.write_text("x = 1")
    return module


@pytest.fixture
def digest(monkeypatch):
    """That of a process which imports the package, and asks, so many seconds from now."""

    def of_process(imports_in, asks_in):
        now = time.time()
        monkeypatch.setattr(cache, "_IMPORTED_AT", now + imports_in)
        monkeypatch.setattr(cache, "time", SimpleNamespace(time=lambda: now + asks_in))
        return cache._source_digest.__wrapped__()

    return of_process


def test_unchanged_source_is_not_read_again(module, digest, monkeypatch):
    first = digest(10, 10)
    monkeypatch.delattr("pathlib.Path.read_bytes")
    assert digest(10, 10) == first


def test_the_digest_follows_the_text_and_not_the_times(module, digest):
    first = digest(10, 10)
    os.utime(module, (0, 0))
    assert digest(10, 10) == first
    module.write_text("x = 2")
    assert digest(10, 10) != first


def test_times_are_not_trusted_until_the_clock_has_moved_on(module, digest, tmp_path):
    digest(0.1, 0.1)
    assert not (tmp_path / "cache").exists()


def test_a_process_whose_source_changed_under_it_shares_no_kernels(module, digest):
    assert digest(-10, 10) not in (digest(-10, 10), digest(10, 10))
