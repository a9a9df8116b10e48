"""GGUF's metadata has types. Every other format, and every report, takes it in a plainer form."""

import json
from typing import Any

import numpy as np

from narrowcast.files.formats import Metadata


def plain(value: Any) -> Any:
    """Python's own numbers and lists. A float32 gets the shortest digits that identify it.

    >>> plain([np.float32(1e-5), np.uint8([1, 2])])
    [1e-05, [1, 2]]
    """
    if isinstance(value, list):
        return [item if isinstance(item, str) else plain(item) for item in value]
    if isinstance(value, np.float32):
        return float(str(value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def all_as_text(metadata: Metadata) -> dict[str, str]:
    """Text as it is, and anything else as JSON."""
    return {
        key: value if isinstance(value, str) else json.dumps(plain(value))
        for key, value in metadata.items()
    }
