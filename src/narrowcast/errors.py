"""The one exception that narrowcast raises, and the checks that many modules share."""

from collections.abc import Collection, Hashable
from typing import TypeVar

Choice = TypeVar("Choice")


class Error(ValueError):
    """A refusal. The message gives the rule, the offending value and place, and the way out."""


class FillWarning(UserWarning):
    """Values that a file lacks were filled in. A command's report says so too."""


def check_choice(option: str, value: object, choices: Collection[Choice]) -> Choice:
    """The one of `choices` that equals `value`, or a refusal with the list."""
    for choice in choices:
        if isinstance(value, Hashable) and choice == value:
            return choice
    raise Error(f"{option} must be one of {', '.join(map(str, choices))}, but is {value!r}.")
