"""The weight of each column in the error that a scale search lowers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.layout import Shape, spell_index, unravel
from narrowcast.tensor import as_operand
from narrowcast.walk.transfer import real_values


def column_weights(importance: Any, shape: Shape) -> NDArray[np.float32]:
    """Checked weights that broadcast to `shape`: [K], or [E, 1, K] for a stack of matrices.

    Only their ratios matter, so the largest becomes 1. Where all are 0, as for an expert that
    calibration never reached, all count the same.

    >>> column_weights([1, 4, 2], (5, 3))
    array([0.25, 1.  , 0.5 ], dtype=float32)
    """
    given = real_values(as_operand(importance, "importance", allows_grad=True)).astype(np.float64)
    if not shape or given.shape not in (shape[-1:], (*shape[:-2], shape[-1])):
        raise Error(
            f"{option('importance')} needs one value for each index of the last axis of {shape}, "
            f"but has the shape {given.shape}."
        )
    if not (is_valid := np.isfinite(given) & (given >= 0)).all():
        index = unravel(int(is_valid.argmin()), given.shape)
        raise Error(
            f"{option('importance')} must be finite and not negative, but is {given[index]} at "
            f"index {spell_index(index)}."
        )
    largest = given.max(axis=-1, keepdims=True, initial=0)
    weights: NDArray[Any] = np.divide(given, largest, out=np.ones(given.shape), where=largest > 0)
    return (weights if given.ndim == 1 else weights[..., None, :]).astype(np.float32)
