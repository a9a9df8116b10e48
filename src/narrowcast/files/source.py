"""What was opened, as named tensors, and the options that select among them."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, StoredArray, fitted_shape
from narrowcast.files.columns.table import Carried, OpenedTable
from narrowcast.files.formats import FileName, Format, Metadata
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss, about, dimensions, listed
from narrowcast.files.read_options import ReadOptions, matches, resolve_span
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.tensor.coding import NO_PREPROCESSING

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Source:
    """One file, or several that are read as one."""

    path: Path
    format: Format
    tensors: Mapping[str, StoredTensor]
    """Those that the option `name` chose, or else all."""
    picked: Mapping[str, StoredTensor]
    """Those of `tensors` that the options `include` and `exclude` let through."""
    paths: Sequence[Path] = ()
    """Every file that is read, and that no output may therefore replace."""
    metadata: Metadata = field(default_factory=dict)
    notes: Sequence[str] = ()
    """What the user must be told: rows that were salvaged, columns left behind, shard order."""
    default: str | None = None
    """The tensor that is meant when one is wanted and none is named."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """The arrays that cannot be read, each with why, in words that follow its name."""
    has_cut_columns: bool = False
    """Whether the format has applied the option `columns`, as text does to its fields."""
    first_field: int = 0
    """Where the values start in a line of text, after any ids."""
    table: OpenedTable | None = None
    """Every column and every row, if it is a table. No option narrows this."""
    carried: Carried | None = None
    """The columns that a command takes into its output, beside `tensors`."""

    @classmethod
    def of(
        cls,
        file: Input,
        arrays: Mapping[str, StoredArray | StoredTensor],
        notes: Sequence[str] = (),
        *,
        metadata: Metadata | None = None,
        default: str | None = None,
        unread: Mapping[str, str] | None = None,
        table: OpenedTable | None = None,
    ) -> Self:
        """What a format found in a file."""
        tensors = {
            name: each if isinstance(each, StoredTensor) else StoredTensor(each)
            for name, each in arrays.items()
        }
        return cls(
            path=file.path,
            format=FileName.of(file.path, file.format).format,
            tensors=tensors,
            picked=tensors,
            paths=[file.path],
            metadata=metadata or {},
            notes=notes,
            default=default,
            unread=unread or {},
            table=table,
        )

    @property
    def arrays(self) -> dict[str, StoredArray]:
        return {name: tensor.codes for name, tensor in self.tensors.items()}

    def holding(self, tensors: Mapping[str, StoredTensor]) -> Self:
        return dataclasses.replace(self, tensors=tensors, picked=tensors)

    def narrowed(self) -> Source:
        """The source with only its one picked tensor, for a caller that cannot take several."""
        if not self.picked:
            raise Error(f"{self.path} holds no array of numbers. {' '.join(self.notes)}".strip())
        name = self.default if self.default in self.picked else next(iter(self.picked))
        assert name is not None
        others = [other for other in self.picked if other != name]
        if others and name != self.default:
            raise Error(f"{self.path} holds {listed(self.picked)}. Pick one with {option('name')}.")
        if self.unread and len(self.picked[name].shape) < 2:
            raise Error(
                f"{self.path}: only {name!r} can be read, and as {self.picked[name]} it may be ids "
                f"or labels. If you mean it, give {option('name', name)}.\n{_unread_note(self)}"
            )
        if len(self.tensors) == 1 and not self.picked[name].originals:
            return self
        # Alone, a checkpoint's tensor is no longer stored under that checkpoint's names.
        only = self.holding({name: dataclasses.replace(self.picked[name], originals={})})
        note = Loss(f"Left behind {listed(others)}: extract one with {option('name')}.")
        return only.noting(note) if others else only

    def subject(self, name: str) -> str:
        """How a message refers to one of the tensors."""
        return f"{self.path}, {name!r}" if self.format.has_names else str(self.path)

    def noting(self, *notes: str) -> Self:
        return dataclasses.replace(self, notes=[*self.notes, *notes]) if notes else self

    def also_reading(self, *paths: Path) -> Self:
        return dataclasses.replace(self, paths=[*self.paths, *paths])

    def one(self) -> StoredTensor:
        (tensor,) = self.narrowed().tensors.values()
        return tensor


AnySource = TypeVar("AnySource", bound=Source)


def select(source: Source, options: ReadOptions) -> Source:
    """Apply the options `name`, `include`, `exclude`, `rows` and `shape`."""
    with about(source.path):
        tensors = _named(source, options)
        is_cut = options.salvage and any(isinstance(note, Loss) for note in source.notes)
        picked = {
            name: _shaped(tensors[name], options, is_cut=is_cut)
            for name in _picked(tensors, source.unread, options)
        }
    notes = list(source.notes)
    if source.table and (others := [name for name in source.tensors if name not in tensors]):
        notes.append(f"Left behind the columns {listed(others)}.")
    # An array that cannot be read is no loss to a caller who did not want it.
    unread = (
        {} if options.names else {n: why for n, why in source.unread.items() if options.picks(n)}
    )
    if source.unread:
        notes.append(Loss(_unread_note(source)) if unread else _unread_note(source))
    if options.wants_codes and any(tensors[name].scaling for name in picked):
        notes.append("The bias and scale act on the raw codes, without the stored scales.")
    tensors = {**tensors, **picked}
    return dataclasses.replace(source, tensors=tensors, picked=picked, notes=notes, unread=unread)


def _unread_note(source: Source) -> str:
    reasons = "; ".join(f"{name!r} {why}" for name, why in list(source.unread.items())[:3])
    if len(whys := set(source.unread.values())) == 1 and len(source.unread) > 1:
        reasons = f"each {whys.pop()}"
    return f"Left out {listed(source.unread)} of {source.path}, since {reasons}."


def _named(source: Source, options: ReadOptions) -> Mapping[str, StoredTensor]:
    tensors = source.tensors
    if not source.format.has_names and list(tensors) == [UNNAMED] and len(options.names) == 1:
        return {options.names[0]: tensors[UNNAMED]}  # It has no name, so it takes the one given.
    for name in options.names:
        if name in source.unread and name not in tensors:
            raise Error(f"{name!r} cannot be read, since it {source.unread[name]}.")
        if name not in tensors:
            raise Error(f"there is no {name!r}. It holds {listed(tensors) or 'no array'}.")
    return {name: tensors[name] for name in options.names or tensors}


def _picked(
    tensors: Mapping[str, StoredTensor], unread: Mapping[str, str], options: ReadOptions
) -> list[str]:
    for keyword, patterns in (("include", options.include), ("exclude", options.exclude)):
        for pattern in patterns:
            if not any(matches(name, pattern) for name in (*tensors, *unread)):
                raise Error(
                    f"{option(keyword, pattern)} matches none of {listed(tensors, 3)}. "
                    "A pattern must match a whole name, as '*norm*' does."
                )
    return [name for name in tensors if options.picks(name)]


def _has_fewer_rows(shape: Shape, asked: Shape) -> bool:
    return shape[1:] == asked[1:] and shape[:1] < asked[:1]


def _shaped(tensor: StoredTensor, options: ReadOptions, *, is_cut: bool) -> StoredTensor:
    if options.wants_codes:
        tensor = StoredTensor(tensor.codes)
    if options.shape is not None and not (is_cut and _has_fewer_rows(tensor.shape, options.shape)):
        shape = fitted_shape(options.shape, tensor.codes.size)
        codes = tensor.codes.seen_as(shape, tensor.dtype)
        if codes.size != tensor.codes.size or (
            (tensor.scaling or tensor.center) and shape != tensor.shape
        ):
            raise Error(f"the shape {dimensions(options.shape)} does not fit {tensor}.")
        done = tensor.preprocessing if shape == tensor.shape else NO_PREPROCESSING
        tensor = dataclasses.replace(tensor, codes=codes, preprocessing=done)
    if options.rows is not None:
        if not tensor.shape:
            raise Error(f"a scalar has no rows. Pick other arrays with {option('name')}.")
        tensor = tensor.cropped(resolve_span("rows", options.rows, tensor.shape[0]))
    return tensor
