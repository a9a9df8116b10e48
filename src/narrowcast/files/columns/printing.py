"""A table as lines of text: what the writers of JSON Lines and of pgvector's text share."""

import base64
import contextlib
import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from narrowcast.errors import Error
from narrowcast.files.columns.new_table import NewTable
from narrowcast.files.columns.table import Records
from narrowcast.files.formats.text.writing import printed
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.parallel import ordered_map

_RUN_BYTES = 256 << 10


def write_lines(
    draft: Draft, table: NewTable, lines_of: Callable[[range, Records], Iterable[bytes]]
) -> None:
    if not table.rows:
        raise Error(f"{draft.name}: text cannot keep the columns of no rows. Write .parquet.")

    def text_of(run: tuple[range, Records]) -> bytes:
        return b"\n".join([*lines_of(*run), b""])

    texts = ordered_map(text_of, table.records(_RUN_BYTES))
    with draft.path.open("wb") as file, contextlib.closing(texts):
        file.writelines(texts)


def number_cells(table: NewTable, name: str, rows: range) -> list[bytes]:
    """An array's rows: each a number, or a list in brackets. NaN is spelled as by `json`."""
    array, values = table.arrays[name], table.values(name, rows)
    text = printed(values, array.matrix[1], ",").tobytes()
    if not np.isfinite(values).all():
        text = text.replace(b"nan", b"NaN").replace(b"inf", b"Infinity")
    cells = text.split(b"\n")[:-1]
    return [b"[%b]" % cell for cell in cells] if len(array.shape) > 1 else cells


def _plain(value: Any) -> Any:
    """What JSON has no type for. Bytes are in Base64, and decimals and times are text."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.item() if isinstance(value, np.generic) else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
# Python's `splitlines` would end a line at these too.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def as_json(value: Any) -> bytes:
    text = _encode(value)
    if not text.isascii() and len(text.splitlines()) > 1:
        text = text.translate(_LINE_BREAKS)
    return text.encode(errors="backslashreplace")  # That is JSON's own way with a lone surrogate.
