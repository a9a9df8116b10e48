"""Every column of an opened table, to be read in order."""

from __future__ import annotations

import abc
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.messages import import_extra

if TYPE_CHECKING:
    from narrowcast.files.arrays import Spec

Records = list[dict[str, Any]]

ID_NAME = re.compile(r"(^|[_./])(ids?|idx|index|indices|labels?|mask|tokens)$", re.IGNORECASE)
_UNIT_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


def import_arrow(module: str = "pyarrow") -> Any:
    return import_extra(module, "parquet")


class OpenedTable(abc.ABC):
    """It is read as Arrow's batches or as Python's values. Text needs no pyarrow for the latter."""

    names: Sequence[str]
    rows: int
    parsed: frozenset[str] = frozenset()
    """The columns that were taken out of text, and that only the source's arrays hold."""

    @abc.abstractmethod
    def schema(self, names: Sequence[str]) -> Any:
        """Arrow's schema of those columns, with the table's metadata."""

    @abc.abstractmethod
    def batches(self, schema: Any, rows: range) -> Iterator[Any]:
        """The columns of a `schema` that this table gave, as Arrow's record batches."""

    def records(self, names: Sequence[str], rows: range) -> Iterator[Records]:
        """Runs of rows as Python's values. Times are text, since Python's lack nanoseconds."""
        for batch in self.batches(self.schema(names), rows):
            columns = [_python_values(batch[name], name) for name in names]
            yield [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _python_values(column: Any, name: str) -> Any:
    arrow = import_arrow()
    try:
        if arrow.types.is_duration(column.type):
            return _in_seconds(column.cast(arrow.int64()).to_pylist(), column.type.unit)
        is_time = arrow.types.is_temporal(column.type)
        return (column.cast(arrow.string()) if is_time else column).to_pylist()
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise Error(
            f"{name!r} holds {str(column.type)[:60]!r}, which cannot be written as text ({error}). "
            f"Write .parquet or .arrow, or pick the other columns with {option('name')}."
        ) from None


def _in_seconds(counts: Sequence[int | None], unit: str) -> list[str | None]:
    """Arrow spells a duration as a bare count, which PostgreSQL would take for seconds."""
    from decimal import Decimal  # Every command imports this module, and few meet a duration.

    return [
        None if count is None else f"{Decimal(f'{count}e-{_UNIT_PLACES[unit]}'):f} seconds"
        for count in counts
    ]


class Carried(NamedTuple):
    """The part of a table that goes into an output. `names` has the vectors' place too."""

    table: OpenedTable
    names: Sequence[str]
    rows: range
    stored_bytes: int | None = None
    """The size of the input's files, if all that they hold goes into the output."""


@dataclass(eq=False)
class JoinedTable(OpenedTable):
    """The rows of shards. A column that some lack is null there."""

    parts: Sequence[OpenedTable]
    partitions: Sequence[Mapping[str, Any]]
    """For each part, the columns whose one value the names of its folders give."""

    def __post_init__(self) -> None:
        own = dict.fromkeys(name for part in self.parts for name in part.names)
        self._keys = [key for key in self.partitions[0] if key not in own]
        self.names = [*own, *self._keys]
        self.rows = sum(part.rows for part in self.parts)
        self.parsed = frozenset().union(*(part.parsed for part in self.parts))

    def schema(self, names: Sequence[str]) -> Any:
        arrow = import_arrow()
        schemas = [part.schema(_among(names, part.names)) for part in self.parts]
        keys = arrow.schema(
            (key, arrow.array([each[key] for each in self.partitions]).type)
            for key in _among(names, self._keys)
        )
        joined = unified([*schemas, keys], "shards")
        partial = {name for name in names for part in self.parts if name not in part.names}
        fields = (joined.field(name) for name in names)
        return arrow.schema(
            (each.with_nullable(True) if each.name in partial else each for each in fields),
            joined.metadata,
        )

    def batches(self, schema: Any, rows: range) -> Iterator[Any]:
        arrow = import_arrow()
        for at, own_rows in overlaps(rows, (part.rows for part in self.parts)):
            part, partition = self.parts[at], self.partitions[at]
            # A batch needs one column to have a length.
            names = _among(schema.names, part.names) or part.names[:1]
            for batch in part.batches(part.schema(names), own_rows):
                columns = [
                    batch[field.name]
                    if field.name in names
                    else arrow.repeat(
                        arrow.scalar(partition.get(field.name), field.type), len(batch)
                    )
                    for field in schema
                ]
                yield arrow.record_batch(columns, schema=schema)

    def records(self, names: Sequence[str], rows: range) -> Iterator[Records]:
        for at, own_rows in overlaps(rows, (part.rows for part in self.parts)):
            part = self.parts[at]
            keys = {key: self.partitions[at][key] for key in _among(names, self._keys)}
            for records in part.records(_among(names, part.names) or part.names[:1], own_rows):
                yield [record | keys for record in records] if keys else records


def _among(names: Iterable[str], present: Sequence[str]) -> list[str]:
    return [name for name in names if name in present]


def overlaps(rows: range, counts: Iterable[int]) -> Iterator[tuple[int, range]]:
    """Of runs that have these counts of rows, those that `rows` reaches, and their rows in it.

    >>> list(overlaps(range(3, 6), [2, 2, 5]))
    [(1, range(1, 2)), (2, range(0, 2))]
    """
    first = 0
    for number, count in enumerate(counts):
        if own := range(max(rows.start - first, 0), min(rows.stop - first, count)):
            yield number, own
        first += count


def unified(schemas: Sequence[Any], parts: str) -> Any:
    """A schema that holds the values of all, with the metadata of the first."""
    arrow = import_arrow()
    try:
        return arrow.unify_schemas(schemas, promote_options="permissive")
    except arrow.ArrowException as error:
        raise Error(f"a column must have one type in all {parts} ({error}).") from None


def are_integers(texts: Iterable[str]) -> bool:
    """Whether text of no declared type is numbers that would be written the same, unlike 007."""
    return all(_INTEGER.fullmatch(each) and -(2**63) <= int(each) < 2**64 for each in texts)


def possible_vectors(arrays: Mapping[str, Spec]) -> list[str]:
    """The columns that may be a table's vectors. Of several, only the user can say which are.

    Lists of wide integers are more often tokens or tags, and count only if no others are as long.
    """
    lists = {name: each for name, each in arrays.items() if len(each.shape) > 1}
    lists = {name: each for name, each in lists.items() if not ID_NAME.search(name)} or lists
    likely = [name for name, each in lists.items() if each.dtype.is_float or each.dtype.bits <= 16]
    longest = max((lists[name].matrix[1] for name in likely), default=-1)
    return [name for name, each in lists.items() if name in likely or each.matrix[1] > longest]


def only_vectors(arrays: Mapping[str, Spec]) -> str | None:
    names = possible_vectors(arrays)
    return names[0] if len(names) == 1 else None
