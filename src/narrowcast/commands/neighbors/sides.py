"""The base and the queries of a search, in their files."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.advice import option
from narrowcast.commands.opening import open_source
from narrowcast.commands.steps.roles import BASES, QUERIES
from narrowcast.errors import Error
from narrowcast.files.arrays import StoredArray
from narrowcast.files.derived import RealArray
from narrowcast.files.formats import FileName
from narrowcast.files.io.paths import as_path
from narrowcast.files.messages import Loss, about
from narrowcast.files.read_options import ReadOptions, resolve_span
from narrowcast.files.reader import shared_among
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.search.metrics import HAMMING, METRICS, OWN_NAMES, Metric
from narrowcast.search.vectors import SearchSide

_PLAIN = ReadOptions()


class StoredVectors(NamedTuple):
    source: Source
    name: str
    """What messages call them."""
    tensor: StoredTensor

    @property
    def side(self) -> SearchSide:
        return SearchSide(
            self.name, self.tensor.shape, self.tensor.dtype, bool(self.tensor.scaling)
        )

    @property
    def own_metric(self) -> Metric:
        """The one that an ann-benchmarks file names, and else l2."""
        named = str(self.source.metadata.get("distance", "l2"))
        if (name := OWN_NAMES.get(named, named)) not in METRICS:
            raise Error(
                f"{self.source.path} names the distance {named!r}, which is not known here. "
                f"Give a {option('metric')}: {', '.join(METRICS)}."
            )
        return METRICS[name]

    def under(self, metric: Metric) -> "StoredVectors":
        """Hamming distance is between the bits, to which no mean is added."""
        return self._replace(tensor=self.tensor.residual) if metric is HAMMING else self

    @property
    def array(self) -> StoredArray:
        """The values, or the bits of binary codes, with no scales to go with them."""
        return _array_of(self.tensor)

    @property
    def losses(self) -> list[str]:
        return [note for note in self.source.notes if isinstance(note, Loss)]


def open_base(path: PathLike, options: ReadOptions = _PLAIN) -> StoredVectors:
    return _open(path, options, BASES)


def open_queries(path: PathLike, options: ReadOptions = _PLAIN) -> StoredVectors:
    return _open(path, options, QUERIES)


def open_both(
    base: PathLike, queries: PathLike, options: ReadOptions, query_name: str | None
) -> tuple[StoredVectors, StoredVectors]:
    for_base, for_queries = options_of_both(base, queries, options, query_name)
    return open_base(base, for_base), open_queries(queries, for_queries)


def options_of_both(
    base: PathLike, queries: PathLike, options: ReadOptions, query_name: str | None
) -> tuple[ReadOptions, ReadOptions]:
    """What picks arrays or rows is for the base. What tells how to read is for either file."""
    for_base, for_queries = shared_among([base, queries], options)
    for_queries = for_queries.without("names", "include", "exclude", "rows")
    for_queries = dataclasses.replace(for_queries, names=(query_name,) if query_name else ())
    if not _lacks_type(queries):
        for_queries = for_queries.without("dtype")
    elif not _lacks_type(base):
        for_base = for_base.without("dtype")
    if options.shape:
        for_queries = dataclasses.replace(for_queries, shape=(-1, *options.shape[1:]))
    return for_base, for_queries


def _array_of(tensor: StoredTensor) -> StoredArray:
    if tensor.dtype.is_block or len(tensor.parts) > 1:
        return RealArray(tensor.shape, tensor.real_dtype, tensor)
    return tensor.codes


def _lacks_type(path: PathLike) -> bool:
    name = FileName.by_suffix(as_path(path))
    return name is None or (name.format.takes_type and name.dtype is None)


def _open(path: PathLike, options: ReadOptions, usual_names: Sequence[str]) -> StoredVectors:
    # Other arrays of the file may be too short for the rows. Of a lone one, the rest can go unread.
    file = FileName.by_suffix(as_path(path))
    crops_later = file is None or file.format.has_names
    source = open_source(path, options.without("rows") if crops_later else options)
    usual = next((name for name in usual_names if name in source.picked), None)
    one = source.holding({usual: source.picked[usual]}) if usual else source.narrowed()
    ((name, tensor),) = one.tensors.items()
    if len(tensor.shape) != 2 and tensor.shape:
        # Images are searched flat, and a lone vector is one row.
        array = _array_of(tensor)
        matrix = array.matrix if len(array.shape) > 2 else (1, array.size)
        tensor = StoredTensor(array.seen_as(matrix, array.dtype))
    if crops_later and options.rows is not None and tensor.shape:
        with about(source.subject(name)):
            tensor = tensor.cropped(resolve_span("rows", options.rows, tensor.shape[0]))
    return StoredVectors(source, source.subject(name), tensor)
