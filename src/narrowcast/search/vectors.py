"""Any array as rows that the search's kernels read, and the refusal of those that they cannot."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.dtypes import BINARY, BOOL, FLOAT32, FLOAT64, INT8, UINT8, DType, work_dtype
from narrowcast.errors import Error
from narrowcast.layout import Shape, as_integers
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.search.metrics import HAMMING, SQUARED_LENGTHS, Metric
from narrowcast.walk.transfer import DECODING, copy, real_dtype, transfer

# The most of an array that is searched as one, in place or as a copy. Rows are visited out of order
# within it, so a mapped file's must fit in memory.
_IN_PLACE_BYTES, _COPIED_VALUES = 1 << 30, 4 << 20
READ_IN_PLACE = (FLOAT32, FLOAT64, INT8, UINT8)


class SearchSide(NamedTuple):
    """The base or the queries, as far as is known without reading them."""

    name: str
    shape: Shape
    dtype: DType
    is_scaled: bool = False

    def coordinates(self, metric: Metric) -> int:
        """The width of the vectors, which under hamming is in bits."""
        name, shape, dtype, is_scaled = self
        if len(shape) != 2 or not shape[1]:
            raise Error(f"{name} must have a vector in each row, but has the shape {shape}.")
        if metric is not HAMMING or dtype in (BINARY, BOOL):
            return shape[1]
        if is_scaled or dtype not in (UINT8, INT8):
            raise Error(
                f"{option('metric', 'hamming')} compares bits, as booleans, binary codes or packed "
                f"bytes, but {name} holds {dtype}{' with scales' * is_scaled}. "
                "Quantize it to binary first."
            )
        return 8 * shape[1]


class Question(NamedTuple):
    """What is asked of a search, once it has been checked."""

    queries: NDArray[Any]
    k: int
    metric: Metric
    base_name: str
    queries_name: str

    @classmethod
    def of(
        cls, base: SearchSide, name: str, queries: Operand, k: object, metric: Metric
    ) -> "Question":
        """`name` is what messages call the queries."""
        asking = SearchSide(name, queries.shape, queries.dtype, bool(queries.scaling))
        widths = base.coordinates(metric), asking.coordinates(metric)
        if widths[0] != widths[1]:
            raise Error(
                f"The vectors of {base.name} have a width of {widths[0]:,}, but those of {name} "
                f"have {widths[1]:,}."
            )
        if (wanted := as_k(k)) > base.shape[0]:
            raise Error(
                f"{option('k', wanted)} is more than the {base.shape[0]:,} vectors of {base.name}."
            )
        return cls(as_rows(queries, metric), wanted, metric, base.name, name)


def as_k(k: Any) -> int:
    if isinstance(k, bool) or np.ndim(k) or as_integers(option("k"), k)[0] < 1:
        raise Error(f"{option('k')} is a number of neighbours, from 1 up, but is {k!r}.")
    return int(k)


def as_rows(vectors: Operand, metric: Metric) -> NDArray[Any]:
    """The real values, exactly; or under hamming, the bits in bytes. A view, if that will do."""
    if is_read_in_place(vectors.form):
        return vectors.to_numpy().view(np.uint8) if metric is HAMMING else vectors.to_numpy()
    if metric is not HAMMING:
        rows = Operand.empty(Form.dense(work_dtype(real_dtype(vectors.form)), vectors.shape))
        transfer(vectors, rows, DECODING, is_fresh=True)
        return rows.to_numpy()
    codes = vectors.scaled(None)
    if codes.dtype is BINARY and codes.shape[1] % 8 == 0:
        packed = Form.dense(BINARY, codes.shape, packs=True)
        codes = codes if codes.form == packed else copy(codes, packed)
        as_bytes = Form.dense(UINT8, (codes.shape[0], codes.shape[1] // 8))
        return codes._replace(form=as_bytes).to_numpy()
    if codes.dtype in (BINARY, BOOL):
        return np.packbits(copy(codes, Form.dense(INT8, codes.shape)).to_numpy() > 0, axis=1)
    return np.ascontiguousarray(codes.to_numpy()).view(np.uint8)


def windows(vectors: Operand, metric: Metric) -> Iterator[tuple[int, NDArray[Any]]]:
    """`as_rows`, a piece at a time, each with the number of its first row."""
    count, width = vectors.shape
    is_in_place = is_read_in_place(vectors.form)
    values = _IN_PLACE_BYTES // vectors.dtype.itemsize if is_in_place else _COPIED_VALUES
    step = max(values // width, 1)
    for first in range(0, count, step):
        rows = range(first, min(first + step, count))
        yield (
            first,
            as_rows(view(vectors, [rows, range(width)]) if count > step else vectors, metric),
        )


def is_read_in_place(form: Form) -> bool:
    is_plain = form.dtype in READ_IN_PLACE and not (form.scaling or form.is_swapped)
    return is_plain and form.strides[1] == form.dtype.bits


def check_rows(name: str, rows: NDArray[Any], metric: Metric, first: int = 0) -> None:
    """Refuse the first row that can make a distance NaN or infinite."""
    least, most = SQUARED_LENGTHS
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    is_fit = (squares < most / 2) & ((squares > 2 * least) | (not metric.is_angular))
    if is_fit.all():
        return
    row = rows[number := int(is_fit.argmin())]
    if not np.isfinite(row).all():
        column = int(np.isfinite(row).argmin())
        fault = f"has {'NaN' if np.isnan(row[column]) else 'an infinity'} in column {column:,}"
        fault += ", so it has no distance. Replace or remove it"
    elif not row.any():
        fault = (
            f"is a zero vector, which has no cosine. Remove it, or use another {option('metric')}"
        )
    else:
        fault = f"has a largest value of {abs(row).max():.3g}, too extreme for float64. Rescale it"
    raise Error(f"Row {first + number:,} of {name} {fault}.")
