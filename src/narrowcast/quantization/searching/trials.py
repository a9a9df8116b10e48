"""Which scales are tried for a small block. Ten times as many gain under 0.1 dB on real weights."""

import itertools
from typing import NamedTuple

from narrowcast.dtypes import BFLOAT16, DType
from narrowcast.operand.form import Scaling

Rows = tuple[tuple[float, ...], ...]

# With more bits a code, float32 sums cannot tell the candidates' errors apart.
FITTED_BITS = 6
# In a longer block the extremes lie far from most values, so clipping them hard can pay.
SHORT_BLOCK = 64
# With a zero point, trials come in pairs. Unweighted, the far ones gain nothing up to this size.
SHORT_ASYMMETRIC_BLOCK = 128
# The group of most 4-bit models. Its error changes so smoothly with the scale that a third of the
# trials come within 0.002 dB of them all.
USUAL_GROUP = 128


class Trials(NamedTuple):
    first: Rows = ()
    """Without a zero point, a stretch: the scale that clips nothing is divided by it. With one,
    two margins: by how many steps the lowest and the highest value pass the end levels."""
    rounds: tuple[Rows, ...] = ()
    """Then, around the best so far: a stretch, and a shift of any zero point."""
    neighbours: tuple[int, ...] = (0,)
    """Last, around the best scale once it is rounded: steps in the scale's own type."""
    is_fitted: bool = False
    """Whether a candidate gives way to the least-squares scale for the levels that it picks."""


def trials_for(codes: DType, scaling: Scaling[DType], size: int, *, is_weighted: bool) -> Trials:
    """Weights call for more trials, since it can then pay to suit just a few values closely."""
    if scaling.scale.bits == 8:
        # There are so few scales that all in reach can be tried.
        reach = range(-7, 12) if is_weighted else range(-2, 8)
        return Trials(neighbours=tuple(reach) if scaling.scale.has_zero else (-2, -1, 1))
    rounds: tuple[Rows, ...]
    is_whole = codes.is_integer and not (scaling.zero_point and scaling.zero_point.is_float)
    if is_whole and codes.bits == 4 and size == USUAL_GROUP and not is_weighted:
        margins = [-0.2, 0.6, 1.6]
        first, rounds = _product([0.92, 1, 1.08, 1.16, 1.25, 1.38]), (_product([0.975, 1, 1.025]),)
        if scaling.zero_point:
            first, rounds = _product(margins, margins), (_product([0.97, 1, 1.03], [0]),)
    elif scaling.zero_point:
        is_long = size > (SHORT_BLOCK if is_weighted else SHORT_ASYMMETRIC_BLOCK) or codes.bits == 2
        first, rounds = _with_zero_point(codes, is_long, is_weighted)
    else:
        first, rounds = _symmetric(codes, size > SHORT_BLOCK or codes.bits == 2, is_weighted)
    neighbours = (-1, 0, 1) if scaling.scale is BFLOAT16 else (0,)
    return Trials(first, rounds, neighbours, codes.bits <= FITTED_BITS)


def _symmetric(codes: DType, is_long: bool, is_weighted: bool) -> tuple[Rows, tuple[Rows, ...]]:
    is_fitted, count = codes.bits <= FITTED_BITS, 28 if is_weighted else 14
    if codes.is_float:
        # Each binade looks the same, so any scale up to twice the least may suit the values best.
        near, gap = _spaced(0.55, 1.25 if is_fitted else 1.05, count), 0.02
    elif is_fitted:
        near, gap = _spaced(0.65, 1.35, count) if is_weighted else _spaced(0.8, 1.3, 10), 0.025
    else:
        near, gap = _spaced(1 - 6 / codes.max, 1 + 1.5 / codes.max, count + 2), 0.2 / codes.max
    far = [1.42, 1.6] if is_fitted else [1.03, 1.1, 1.25, 1.5]
    if is_fitted and (is_long or is_weighted):
        far += [1.5, 1.8, 2.1, 2.5, 3.2, 4.5]
    rounds = [_product([1 - gap, 1, 1 + gap])]
    if is_long:
        wide = 0.06 if is_fitted else 0.02
        rounds.insert(0, _product([1 - wide, 1 + wide]))
    return _product(near + far), tuple(rounds)


def _with_zero_point(
    codes: DType, is_long: bool, is_weighted: bool
) -> tuple[Rows, tuple[Rows, ...]]:
    is_fitted, steps = codes.bits <= FITTED_BITS, codes.max - codes.min
    # The usual distance between levels near an end.
    step = codes.max * codes.eps / 2 if codes.is_float else 1
    near = [-0.7, 0, 0.7] if is_fitted else [-2, -1, 0, 0.5]
    near += [-2.3, -1.6, -0.3, 0.4, 1.2] if is_weighted else []
    far = (0.1, 0.25, 0.6) if is_long else (0.12, 0.2) if is_weighted else (0.12,)
    margins = [step * each for each in near]
    margins += [steps * (each if is_fitted else each / 4) for each in far]
    gap = 0.5 * step / steps
    rounds = [_product([1 - gap, 1, 1 + gap], [-1, 0, 1])]
    if is_long:
        rounds.insert(0, _product([1 - 3 * gap, 1, 1 + 3 * gap], [-1, 0, 1]))
    return _product(margins, margins), tuple(rounds)


def _spaced(first: float, last: float, count: int) -> list[float]:
    return [first + (last - first) * index / (count - 1) for index in range(count)]


def _product(*choices: list[float]) -> Rows:
    return tuple(itertools.product(*choices))
