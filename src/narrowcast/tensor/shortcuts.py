"""Repeated calls on arrays of one type, shape and strides go straight to their kernel.

Checking arguments and finding a plan takes some 20 µs, and casting 256 values 0.02. So a call
that has been checked leaves a shortcut, keyed on everything that the checks looked at.
"""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np

from narrowcast.jit.settings import CACHED_PLANS, on_change
from narrowcast.tensor.pytorch import torch_signature
from narrowcast.tensor.tensor import Tensor

Result = TypeVar("Result")
Shortcut = Callable[..., Result | None]
"""Takes the call's arrays. Returns its result, or None to send it the long way after all."""

_NUMBERS = {int, float, type(None)}
_MOST_SPELLED_BYTES = 16 * 1024


class Shortcuts(Generic[Result]):
    def __init__(self) -> None:
        self._known: dict[Hashable, Shortcut[Result] | None] = {}
        on_change(self._known.clear)

    def find(self, key: Hashable) -> Shortcut[Result] | None:
        try:
            return self._known.get(key)
        except TypeError:  # An option is a list or an array.
            return None

    def offer(self, key: tuple[Hashable, ...], make: Callable[[], Shortcut[Result] | None]) -> None:
        """Keep a shortcut, unless a part of `key` is None: something that cannot be keyed."""
        if not any(part is None for part in key) and _is_hashable(key) and key not in self._known:
            if len(self._known) >= CACHED_PLANS:
                self._known.clear()
            self._known[key] = make()


def signature(x: Any) -> Hashable:
    """All that a plan takes from an array, or None if that is not quick to find."""
    if type(x) is np.ndarray:
        return x.dtype, x.shape, x.strides
    return (x.operand.form,) if type(x) is Tensor else torch_signature(x)


def spell(*options: Any) -> Hashable:
    """Numbers and short arrays by their bits, so that 0.0 is not -0.0. None for anything else."""
    if _NUMBERS.issuperset(map(type, options)):
        return repr(options)
    spelled = tuple(map(_spell_one, options))
    return spelled if all(spelled) else None


def _spell_one(option: Any) -> Hashable:
    if type(option) in _NUMBERS:
        return repr(option)
    is_plain = type(option) is np.ndarray or isinstance(option, np.number)
    is_short = is_plain and option.nbytes <= _MOST_SPELLED_BYTES
    return (option.dtype, option.shape, option.tobytes()) if is_short else None


def _is_hashable(key: object) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True
