"""The file rules, which are stricter than `cast` because nobody looks at the values."""

import contextlib
from collections.abc import Iterator

from narrowcast.dtypes import DType
from narrowcast.elementwise.tally import RefusedValueError, Tally
from narrowcast.errors import Error


def loses_most(tally: Tally) -> bool:
    """Whether rounding turned over half of the values that were not zero into zero."""
    return 2 * tally.flushed > tally.nonzero


def underflow_error(tally: Tally, dtype: DType, way_out: str) -> Error:
    return Error(
        f"{tally.flushed:,} of its {tally.nonzero:,} nonzero values would become zero in {dtype}.\n"
        f"{way_out}, or accept the loss with --allow-underflow."
    )


@contextlib.contextmanager
def in_terms_of_options(dtype: DType, *, is_computed: bool = False) -> Iterator[None]:
    """Reword the refusal of a value, so that the way out is one that a command has."""
    try:
        yield
    except RefusedValueError as refused:
        index = refused.index[0] if len(refused.index) == 1 else refused.index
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
