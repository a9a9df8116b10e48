"""Marks for tests of what Windows does not have."""

import os

import pytest

posix_only = pytest.mark.skipif(
    os.name != "posix", reason="needs forks, signals, symbolic links, file modes or limits"
)
