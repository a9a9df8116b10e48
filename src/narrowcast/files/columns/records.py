"""The columns of a text file, set aside in a spool while its vectors are parsed."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from narrowcast.errors import Error
from narrowcast.files.columns.table import OpenedTable, Records, import_arrow, overlaps, unified
from narrowcast.files.io.input import Spool
from narrowcast.files.messages import about


class RecordTable(OpenedTable):
    """Runs of rows are appended as bytes, which `decode` makes records of on demand."""

    def __init__(
        self,
        path: Path,
        folder: Path | None,
        decode: Callable[[bytes], Records],
        names: Sequence[str],
        parsed: Sequence[str] = (),
    ) -> None:
        self.names, self.parsed, self.rows = names, frozenset(parsed), 0
        self._spool, self._decode = Spool(path, folder), decode
        self._places: list[tuple[int, int]] = []
        self._counts: list[int] = []
        self._types: dict[str, Any] = {}

    def append(self, data: bytes, count: int) -> None:
        self._places.append((self._spool.size, len(data)))
        self._counts.append(count)
        self._spool.append(data)
        self.rows += count

    def records(self, names: Sequence[str], rows: range) -> Iterator[Records]:
        for number, own in overlaps(rows, self._counts):
            with about(self._spool.path):
                records = self._decode(self._spool.peek(*self._places[number]))
            yield records[own.start : own.stop]

    def schema(self, names: Sequence[str]) -> Any:
        """Text declares no types, so every row has a say."""
        arrow = import_arrow()
        if new := [name for name in names if name not in self._types]:
            schema = arrow.schema((name, arrow.null()) for name in new)
            for records in self.records(new, range(self.rows)):
                own = arrow.schema((name, self._column(records, name).type) for name in new)
                with about(self._spool.path):
                    schema = unified([schema, own], "rows")
            self._types |= zip(schema.names, schema.types, strict=True)
        return arrow.schema((name, self._types[name]) for name in names)

    def batches(self, schema: Any, rows: range) -> Iterator[Any]:
        for records in self.records(schema.names, rows):
            columns = [self._column(records, field.name, field.type) for field in schema]
            yield import_arrow().record_batch(columns, schema=schema)

    def _column(self, records: Records, name: str, kind: Any = None) -> Any:
        arrow, values = import_arrow(), [record.get(name) for record in records]
        try:
            try:
                return arrow.array(values, kind)
            except OverflowError:  # Hashes serve as ids, and use all 64 bits.
                return arrow.array(values, kind or arrow.uint64())
        except (arrow.ArrowException, OverflowError, UnicodeError) as error:
            raise Error(
                f"{self._spool.path}: no type of Arrow's holds all of {name!r} ({error}). "
                "Write .jsonl, which needs none."
            ) from None
