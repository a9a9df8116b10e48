"""JSON from a file that may be damaged."""

import collections
import json
from typing import Any

from narrowcast.errors import Error


def parse_object(what: str, text: str | bytes) -> dict[str, Any]:
    """Parse a JSON object in which no key is repeated."""
    try:
        parsed = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Error(f"{what} is not valid JSON ({error}).") from None
    if not isinstance(parsed, dict):
        raise Error(f"{what} must be a JSON object, but is a {type(parsed).__name__}.")
    return parsed


def is_list_of_counts(value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is int and item >= 0 for item in value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    parsed = dict(pairs)
    if len(parsed) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated")
    return parsed
