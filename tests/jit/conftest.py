import pytest

from narrowcast.jit import cache


@pytest.fixture
def uncached(monkeypatch):
    """The cache knows nothing of a test's closures, so their kernels must stay out of it."""
    monkeypatch.setattr(cache, "read", lambda name: None)
    monkeypatch.setattr(cache, "write", lambda name, code: None)
