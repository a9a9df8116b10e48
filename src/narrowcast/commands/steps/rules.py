"""The file rules, which are stricter than `cast` because nobody looks at the values."""

import contextlib
from collections.abc import Iterator

from narrowcast.codec.tally import RefusedValueError, Tally
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import spell_index
from narrowcast.walk.transfer import real_values


def loses_most(tally: Tally) -> bool:
    """Whether rounding turned over half of the values that were not zero into zero."""
    return 2 * tally.flushed > tally.nonzero


def underflow_error(tally: Tally, dtype: DType, way_out: str) -> Error:
    return Error(
        f"{tally.flushed:,} of its {tally.nonzero:,} nonzero values would become zero in {dtype}.\n"
        f"{way_out}, or accept the loss with --allow-underflow."
    )


def search_note(tensor: StoredTensor) -> str | None:
    """What a search index would get wrong in codes that are carried over as they are."""
    if tensor.scaling is None:
        return None
    if (count := tensor.scaling.scale.size) > 1:
        return (
            f"The codes have {count:,} scales, which a search index never reads, so it would find "
            "the wrong neighbors. To search them, use quantize, with one scale."
        )
    point = tensor.scaling.zero_point
    if point and real_values(point.load()).any():
        return "The codes have a zero point, so a search index can search them only by L2 distance."
    return None


@contextlib.contextmanager
def in_terms_of_options(dtype: DType, *, is_computed: bool = False) -> Iterator[None]:
    """Reword the refusal of a value, so that the way out is one that a command has."""
    try:
        yield
    except RefusedValueError as refused:
        index = spell_index(refused.index)
        place = f"{refused.value!r} at index {index}" + (" (before bias and scale)" * is_computed)
        messages = {
            "nan": f"{dtype} has no NaN, so it cannot take {place}. Give --nan a value for it.",
            "overflow": f"{dtype} holds {dtype.min} to {dtype.max}, so {place} overflows.\n"
            "Use a wider type, clamp with --overflow saturate, or find a scale with quantize.",
            "inexact": f"{dtype} cannot hold {place} exactly.\nTo map real values onto a narrow "
            "type, use quantize. To round them as they are, give --rounding nearest_even.",
            "too_wide": f"bias and scale work in float64, which cannot hold {place}.",
        }
        raise Error(messages[refused.reason]) from None
