"""The formats that a survey tries on vectors, simplest first, and what each makes of a sample."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.tally import Tally
from narrowcast.commands.steps.rules import is_shifted, why_unsearchable
from narrowcast.commands.survey.candidates import Candidate
from narrowcast.commands.survey.recall import unit_rows
from narrowcast.dtypes import BINARY, INT8, UINT8, DType
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization.centering import RowSums
from narrowcast.search.metrics import HAMMING
from narrowcast.search.vectors import as_rows
from narrowcast.walk.transfer import DECODING, copy, transfer

_FLOAT16, _BINARY = Candidate("float16", is_cast=True), Candidate("binary")
_SEARCHED = [Candidate(to, search=True) for to in ("int8", "int4")]
_AT_FULL_WIDTH = (
    _FLOAT16,
    Candidate("bfloat16", is_cast=True),
    *map(Candidate, ("int8", "uint8", "int4")),
    *_SEARCHED,
    Candidate("int8", percentile=99.99),
    Candidate("int4", percentile=99),
    *(Candidate(to, search=True) for to in ("uint4", "uint2")),
    *(Candidate(to, axis=1) for to in ("uint8", "uint4")),
    _BINARY,
)
_WHEN_CUT = (_FLOAT16, *_SEARCHED, _BINARY)


class WantedSearch(NamedTuple):
    """The metric of the search that is wanted, and what else will find the same neighbours."""

    metric: str
    is_unit: bool
    """Whether every vector of the base has the length 1."""

    @property
    def allows_l2(self) -> bool:
        return self.metric != "dot" or self.is_unit


class Coded(NamedTuple):
    """A sample in one format."""

    base: NDArray[Any]
    queries: NDArray[Any]
    """With `base`, the raw codes if an index can search those, and else their real values."""
    search_on_codes: str | None
    before: Operand
    after: Operand
    """The base's real values, just before they were coded and once they are decoded."""
    tally: Tally


class VectorFormat(NamedTuple):
    candidate: Candidate
    dimensions: int | None = None
    normalize: bool = False
    center: bool = False

    @property
    def name(self) -> str:
        cut = f", first {self.dimensions}" if self.dimensions else ""
        return self.candidate.name + ", centred" * self.center + cut

    def apply(
        self,
        base: NDArray[Any],
        queries: NDArray[Any],
        wanted: WantedSearch,
        ends: tuple[float, float] | None,
    ) -> Coded:
        """The queries are coded like the base. `ends` are those of the whole file."""
        base, queries = (np.ascontiguousarray(x[:, : self.dimensions]) for x in (base, queries))
        if self.normalize:
            base, queries = unit_rows(base), unit_rows(queries)
        before = Operand.of(base)
        if self.center:
            mean = RowSums.of(base).mean(len(base), before.dtype)
            base, queries = base - mean, queries - mean
        is_as_stored = not (self.dimensions or self.normalize or self.center)
        codes, tally = self.candidate.encode(Operand.of(base), ends if is_as_stored else None)
        sides = codes, self.candidate.encode_like(codes, Operand.of(queries))
        after = _real(codes, before.dtype)
        metric = self._search_on(codes, wanted)
        first, second = (_searched(side, before.dtype, is_raw=bool(metric)) for side in sides)
        if self.center:
            after += mean
        return Coded(first, second, metric, before, Operand.of(after), tally)

    def _search_on(self, codes: Operand, wanted: WantedSearch) -> str | None:
        """The metric by which an index, which never reads scales, finds the wanted neighbours."""
        if codes.dtype is BINARY:
            return "hamming"
        if codes.scaling is None:
            return wanted.metric
        count, is_moved = codes.scaling.scale.form.size, is_shifted(codes.scaling.zero_point)
        for metric in (wanted.metric, *["l2"] * wanted.allows_l2):
            if not why_unsearchable(count, is_moved, metric, is_centered=self.center):
                return metric
        return None


def _real(codes: Operand, dtype: DType) -> NDArray[Any]:
    values = Operand.empty(Form.dense(dtype, codes.shape))
    transfer(codes, values, DECODING, is_fresh=True)
    return values.to_numpy()


def _searched(codes: Operand, real: DType, *, is_raw: bool) -> NDArray[Any]:
    if codes.dtype is BINARY:
        return as_rows(codes, HAMMING)
    if is_raw and codes.dtype.is_integer and codes.dtype.bits <= 8:
        byte = INT8 if codes.dtype.is_signed else UINT8
        return copy(codes.scaled(None), Form.dense(byte, codes.shape)).to_numpy()
    return _real(codes, real)


def vector_formats(
    plain: Sequence[Candidate], dimensions: Sequence[int], wanted: WantedSearch
) -> Iterator[VectorFormat]:
    """`plain` are integer types that hold the values as they are."""
    yield from map(VectorFormat, plain)
    for cut, center in itertools.product((None, *dimensions), (False, True)):
        for each in _WHEN_CUT if cut else _AT_FULL_WIDTH:
            # A cast has no room for a mean, and a zero point for each column already is one.
            can_center = not each.is_cast and each.axis is None and each.to != "uint8"
            if center and not (can_center and (wanted.allows_l2 or each is _BINARY)):
                continue
            is_uneven = bool(cut) or not (wanted.is_unit or each.is_cast)
            normalize = is_uneven and (wanted.is_unit or wanted.metric == "cosine")
            yield VectorFormat(each, cut, normalize, center)
