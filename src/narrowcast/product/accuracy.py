"""The accuracy rule of every float product: how far a float32 sum may be from the float64 one."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

TOLERANCE = 2e-5


def error_bound(
    magnitudes: ArrayLike, weight_sums: ArrayLike, bias: ArrayLike, tolerance: float = TOLERANCE
) -> NDArray[np.float64]:
    """c * (M * sum|w| + |bias|), where M is the largest |x| among an output's inputs."""
    with np.errstate(invalid="ignore"):
        products = np.multiply(magnitudes, weight_sums, dtype=np.float64)
    return np.asarray(tolerance * (products + np.abs(bias, dtype=np.float64)))


def largest_magnitudes(x: NDArray[Any]) -> NDArray[np.float64]:
    """Along the last axis."""
    return np.asarray(np.maximum(-x.min(-1, initial=0).astype(np.float64), x.max(-1, initial=0)))
