"""The file rules, which are stricter than `cast` because nobody looks at the values."""

from typing import Literal

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import real_values

Metric = Literal["l2", "dot", "ip", "cosine", "none"]


def is_most(count: float, total: int) -> bool:
    """Whether a loss is large enough to stop a run."""
    return 2 * count > total


def why_unsearchable(
    scale_count: int, has_zero_point: bool, metric: str | None, *, is_centered: bool = False
) -> str | None:
    """Why a search index, which reads codes and no scales, would find the wrong neighbors.

    A `metric` of None stands for any.
    """
    if scale_count > 1:
        return f"have {scale_count:,} scales, which a search index never reads"
    if is_centered and metric != "l2":
        return "have their mean taken out, so an index can search them only by L2 distance"
    if has_zero_point and metric != "l2":
        return "have a zero point, so an index can search them only by L2 distance"
    return None


def is_shifted(zero_point: Operand | None) -> bool:
    return zero_point is not None and bool(real_values(zero_point).any())


def refuse_given(reason: str, **options: object) -> None:
    """Refuse any of these options that was given, since for this `reason` it would do nothing."""
    given = [name for name, value in options.items() if value is not None and value is not False]
    if given:
        raise Error(f"{reason}, so leave out {' and '.join(map(option, given))}.")
