"""The way in: a file, a folder or a pattern, opened as named tensors under the reading options."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from narrowcast.errors import Error
from narrowcast.files import shards
from narrowcast.files.arrays import UNNAMED, fitted_shape
from narrowcast.files.formats import Format
from narrowcast.files.messages import Loss, Unread, about, dimensions, listed
from narrowcast.files.read_options import ReadOptions, matches, resolve_span
from narrowcast.files.reader import open_file
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Source:
    path: Path
    format: Format
    tensors: Mapping[str, StoredTensor]
    """Those that `--name` chose, or else all."""
    picked: Mapping[str, StoredTensor]
    """Those of `tensors` that `--include` and `--exclude` let through."""
    paths: Sequence[Path] = ()
    metadata: Mapping[str, str]
    notes: Sequence[str] = ()
    """What the user must be told: rows that were salvaged, columns left behind, shard order."""
    default: str | None = None

    def narrowed(self) -> Source:
        """The source with only its one picked tensor, for a caller that cannot take several."""
        if not self.picked:
            raise Error(f"{self.path} holds no array of numbers. {' '.join(self.notes)}".strip())
        name = self.default if self.default in self.picked else next(iter(self.picked))
        assert name is not None
        others = [other for other in self.picked if other != name]
        if others and name != self.default:
            raise Error(f"{self.path} holds {listed(self.picked)}. Pick one with --name.")
        unread = [note for note in self.notes if isinstance(note, Unread)]
        if unread and len(self.picked[name].shape) < 2:
            raise Error(
                f"{self.path}: only {name!r} can be read, and as {self.picked[name]} it may be "
                f"ids or labels. If you mean it, pick it with --name.\n{' '.join(unread)}"
            )
        notes = [Loss(f"Left behind {listed(others)}: extract one with --name.")] if others else []
        # Alone, a checkpoint's tensor is no longer stored under that checkpoint's names.
        only = {name: dataclasses.replace(self.picked[name], originals={})}
        return dataclasses.replace(self, tensors=only, picked=only).noting(*notes)

    def subject(self, name: str) -> str:
        """How a message refers to one of the tensors."""
        return f"{self.path}, {name!r}" if self.format.has_names else str(self.path)

    def noting(self, *notes: str) -> Self:
        return dataclasses.replace(self, notes=[*self.notes, *notes])

    def also_reading(self, *paths: Path) -> Source:
        return dataclasses.replace(self, paths=[*self.paths, *paths])

    def one(self) -> StoredTensor:
        (tensor,) = self.narrowed().tensors.values()
        return tensor


def open_files(path: Path, options: ReadOptions) -> Source:
    """A file, or a folder or pattern of shards. This checks the headers, and reads no more."""
    is_many = path.is_dir() or shards.is_pattern(path)
    opened = shards.open_shards(path, options) if is_many else open_file(path, options)
    return Source(
        path=path,
        format=opened.format,
        tensors=opened.tensors,
        picked=opened.tensors,
        paths=opened.paths,
        metadata=opened.metadata,
        notes=opened.notes,
        default=opened.default,
    )


def select(source: Source, options: ReadOptions) -> Source:
    """Apply the options `name`, `include`, `exclude`, `rows` and `shape`."""
    with about(source.path):
        tensors = _named(source, options)
        is_cut = options.salvage and any(isinstance(note, Loss) for note in source.notes)
        picked = {
            name: _shaped(tensors[name], options, is_cut=is_cut)
            for name in _picked(tensors, options)
        }
    is_named = options.names or options.include
    notes = [str(note) if is_named and isinstance(note, Unread) else note for note in source.notes]
    if options.wants_codes and any(tensors[name].scaling for name in picked):
        notes.append("The bias and scale act on the raw codes, without the stored scales.")
    return dataclasses.replace(source, tensors={**tensors, **picked}, picked=picked, notes=notes)


def _named(source: Source, options: ReadOptions) -> Mapping[str, StoredTensor]:
    tensors = source.tensors
    if not source.format.has_names and list(tensors) == [UNNAMED] and len(options.names) == 1:
        return {options.names[0]: tensors[UNNAMED]}  # It has no name, so it takes the one given.
    for name in options.names:
        if name not in tensors:
            raise Error(f"there is no {name!r}. It holds {listed(tensors) or 'no array'}.")
    return {name: tensors[name] for name in options.names or tensors}


def _picked(tensors: Mapping[str, StoredTensor], options: ReadOptions) -> list[str]:
    for option, patterns in (("--include", options.include), ("--exclude", options.exclude)):
        for pattern in patterns:
            if not any(matches(name, pattern) for name in tensors):
                raise Error(
                    f"{option} {pattern!r} matches none of {listed(tensors, 3)}. "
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
        if codes.size != tensor.codes.size or (tensor.scaling and shape != tensor.shape):
            raise Error(f"--shape {dimensions(options.shape)} does not fit {tensor}.")
        tensor = dataclasses.replace(tensor, codes=codes)
    if options.rows is not None:
        if not tensor.shape:
            raise Error("--rows cannot apply to a scalar. Pick other arrays with --name.")
        tensor = tensor.cropped(resolve_span("--rows", options.rows, tensor.shape[0]))
    return tensor
