"""The one exception that narrowcast raises, and the checks that many modules share."""

from collections.abc import Collection
from typing import TypeVar

Choice = TypeVar("Choice")


class Error(ValueError):
    """A refusal. The message gives the rule, the offending value and place, and the way out."""


def check_choice(option: str, value: Choice, choices: Collection[Choice]) -> Choice:
    """Return `value` if it is one of `choices`, or refuse it with the list."""
    if value not in tuple(choices):
        listed = ", ".join(map(str, choices))
        raise Error(f"{option} must be one of {listed}, but is {value!r}.")
    return value
