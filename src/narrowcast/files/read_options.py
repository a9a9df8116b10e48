"""The options of everything that reads a file."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.progress import Progress
from narrowcast.layout import ShapeLike, as_integers

Names = str | Iterable[str] | None
Span = str | slice | range | tuple[int | None, int | None] | None


class LoadKeywords(TypedDict, total=False):
    """The options as callers give them. docs/file-formats.md says what each does."""

    format: str | None
    shape: ShapeLike | str | None
    include: Names
    exclude: Names
    rows: Span
    salvage: bool
    header: int | None
    columns: Span
    decimal: str | None
    delimiter: str | None


class ReadKeywords(LoadKeywords, total=False):
    from_: object
    name: Names


@dataclass(frozen=True)
class ReadOptions:
    dtype: dtypes.DType | None = None
    shape: tuple[int, ...] | None = None
    names: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rows: slice | None = None
    salvage: bool = False
    header: int | None = None
    columns: slice | None = None
    decimal: str | None = None
    delimiter: str | None = None
    format: str | None = None
    # Whether stored scales are passed over, because the caller has a bias or scale of its own.
    wants_codes: bool = False
    # Where text and compressed input is unpacked. None is the system's temporary folder.
    spool_folder: Path | None = None
    progress: Progress | None = None

    @classmethod
    def of(cls, **given: Unpack[ReadKeywords]) -> ReadOptions:
        for keyword in given:
            if keyword not in ReadKeywords.__optional_keys__:
                raise TypeError(f"unexpected keyword argument {keyword!r}")
        dtype, shape, header = given.get("from_"), given.get("shape"), given.get("header")
        if header is not None and as_integers(option("header"), header)[0] < 0:
            raise Error(f"{option('header')} is a number of lines, but is {header}.")
        if (decimal := given.get("decimal")) is not None:
            check_choice(option("decimal"), decimal, (".", ","))
        return cls(
            dtype=None if dtype is None else dtypes.dtype(dtype),
            shape=None if shape is None else parse_sizes(option("shape"), shape),
            names=_as_names(given.get("name")),
            include=_as_names(given.get("include")),
            exclude=_as_names(given.get("exclude")),
            rows=_as_span(option("rows"), given.get("rows")),
            salvage=given.get("salvage", False),
            header=header,
            columns=_as_span(option("columns"), given.get("columns")),
            decimal=decimal,
            delimiter=_as_delimiter(given.get("delimiter")),
            format=given.get("format"),
        )

    def without(self, *names: str) -> ReadOptions:
        return dataclasses.replace(self, **{name: getattr(ReadOptions, name) for name in names})

    @property
    def rows_needed(self) -> int | None:
        """How many of a file's first rows will do, if `rows` says. The rest can stay unread."""
        if self.rows is None or self.shape is not None or (self.rows.start or 0) < 0:
            return None
        return self.rows.stop if (self.rows.stop or 0) > 0 else None

    def picks(self, name: str) -> bool:
        """Whether `include` and `exclude` let the tensor `name` through."""
        is_included = not self.include or any(matches(name, each) for each in self.include)
        return is_included and not any(matches(name, each) for each in self.exclude)


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def parse_sizes(what: str, sizes: ShapeLike | str) -> tuple[int, ...]:
    """
    >>> parse_sizes("shape", "-1,128"), parse_sizes("block", "128x128")
    ((-1, 128), (128, 128))
    """
    if not isinstance(sizes, str):
        return as_integers(what, sizes)
    try:
        return tuple(map(int, sizes.strip("()[] ").replace("x", ",").removesuffix(",").split(",")))
    except ValueError:
        raise Error(f"{what} takes whole numbers, as in 1000,128, but is {sizes!r}.") from None


def resolve_span(keyword: str, span: slice, length: int) -> range:
    """The indices that `span` picks of `length`. Unlike a slice, it may not reach past the end."""
    ends = (span.start or 0, length if span.stop is None else span.stop)
    first, stop = (end + length if end < 0 else end for end in ends)
    if not 0 <= first <= stop <= length:
        asked = ":".join("" if end is None else str(end) for end in (span.start, span.stop))
        raise Error(f"{option(keyword, asked)} does not lie within the {length:,} that there are.")
    return range(first, stop)


def _as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))


def _as_delimiter(given: str | None) -> str | None:
    if given is None or given in ("\t", " "):
        return given
    chosen = check_choice(option("delimiter"), given, (",", ";", "|", ":", "tab", "space"))
    return {"tab": "\t", "space": " "}.get(chosen, chosen)


def _as_span(what: str, span: Span) -> slice | None:
    if span is None:
        return None
    try:
        if isinstance(span, str):
            first, stop = (int(end) if end.strip() else None for end in span.split(":"))
        elif isinstance(span, slice | range):
            first, stop = span.start, span.stop
            check_choice("The step", span.step, (None, 1))
        else:
            first, stop = span
        as_integers(what, [first or 0, stop or 0])
    except (TypeError, ValueError):
        raise Error(f"{what} takes a start and an end, as in 0:1000, but is {span!r}.") from None
    return slice(first, stop)
