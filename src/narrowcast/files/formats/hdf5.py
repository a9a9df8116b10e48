"""HDF5, through h5py. A dataset that lies in one piece is then read and written as plain bytes."""

import contextlib
import itertools
import math
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import DTYPES
from narrowcast.errors import Error, FillWarning
from narrowcast.files.arrays import DenseArray, Spec, StoredArray, checked_shape
from narrowcast.files.formats import Backend, Metadata, diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input, Spool
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import import_extra, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.layout import Shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import CHUNK_BYTES, rows_of
from narrowcast.operand.form import grid_shape

# Room for one band of tiles, so that a compressed tile is not unpacked again for each chunk.
_CACHED_BYTES = 192 << 20
# The largest band that each of several threads may hold, and the smallest tile worth a call.
_BAND_BYTES, _LEAST_TILE_BYTES = 32 << 20, 16 << 10
_DEFLATE, _SHUFFLE = 1, 2
_SIGNATURE = b"\x89HDF"
_FAULTS = (OSError, RuntimeError, KeyError, ValueError, TypeError, zlib.error)


@dataclass(frozen=True, eq=False)
class LibraryArray(StoredArray):
    """A dataset that only h5py can read. h5py holds one lock, so one thread reads all of it."""

    file: Input
    link: bytes

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        values = out.view(self.dtype.storage).reshape(chunk.shape)
        with _library_faults(self.file):
            dataset = scratch.keep(self, lambda: _open(self.file, _CACHED_BYTES)[self.link])
            # If told never to fill, the library leaves alone what was never written.
            values[...] = dataset.fillvalue
            dataset.read_direct(values, chunk.slices)

    @property
    def seek_points(self) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True, eq=False)
class TiledArray(LibraryArray):
    """Tiles that are plain or gzipped, which threads unpack side by side, a band of rows each.

    h5py would unpack them under its one lock, which takes 1.6 times as long even on two cores.
    """

    tile: Shape
    filters: tuple[int, ...]

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        values, rows = out.view(self.dtype.storage).reshape(chunk.shape), chunk.ranges[0]
        height = self.tile[0]
        with _library_faults(self.file):
            dataset, held = scratch.keep(
                self, lambda: (_open(self.file)[self.link], dict[int, Any]())
            )
            for top in range(rows.start - rows.start % height, rows.stop, height):
                if top not in held:
                    held.clear()
                    held[top] = self._band(dataset, top)
                first, stop = max(top, rows.start), min(top + height, rows.stop)
                wanted = held[top][first - top : stop - top][:, *chunk.slices[1:]]
                values[first - rows.start : stop - rows.start] = wanted

    @property
    def seek_points(self) -> Sequence[int]:
        return range(0, self.size or 1, self.tile[0] * self.matrix[1])

    def _corners(self) -> Iterable[Shape]:
        """Where each tile of a band starts, along all axes but the first."""
        return itertools.product(*map(range, itertools.repeat(0), self.shape[1:], self.tile[1:]))

    def _band(self, dataset: Any, top: int) -> Any:
        band = np.empty((self.tile[0], *self.shape[1:]), self.dtype.storage)
        for corner in self._corners():
            place = band[Chunk(band.shape, (0, *corner), self.tile).slices]
            tile = self._tile(dataset, (top, *corner))
            place[: len(tile)] = tile[tuple(map(slice, place.shape))]
        return band

    def _tile(self, dataset: Any, origin: Shape) -> Any:
        skipped_filters, data = dataset.id.read_direct_chunk(origin)
        if skipped_filters:
            return dataset[Chunk(self.shape, origin, self.tile).slices]
        nbytes = self.dtype.nbytes(math.prod(self.tile))
        if _DEFLATE in self.filters:
            data = zlib.decompressobj().decompress(data, nbytes + 1)
        if _SHUFFLE in self.filters:
            planes = np.frombuffer(data, np.uint8).reshape(self.dtype.itemsize, -1)
            data = np.stack(list(planes), axis=1)
        return np.frombuffer(data, dataset.dtype).reshape(self.tile)


@dataclass(frozen=True, eq=False)
class TallArray(TiledArray):
    """Bands too large for memory, as when a tile is a column. Each goes to a temporary file."""

    spool_folder: Path | None

    @property
    def seek_points(self) -> Sequence[int]:
        return (0,)

    def _band(self, dataset: Any, top: int) -> "_SpooledBand":
        spool, tiles = Spool(self.file.path, self.spool_folder), []
        for corner in self._corners():
            place = Chunk(self.shape, (top, *corner), self.tile).slices
            values = np.ascontiguousarray(dataset[place], self.dtype.storage)
            tiles.append((place[1:], DenseArray(values.shape, self.dtype, spool, spool.size)))
            spool.append(values.reshape(-1).view(np.uint8))
        return _SpooledBand(self, tiles)


@dataclass(frozen=True)
class _SpooledBand:
    whole: Spec
    tiles: Sequence[tuple[tuple[slice, ...], DenseArray]]
    """Each with its place in a row."""

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        storage, scratch = self.whole.dtype.storage, Scratch()
        values = np.empty((rows.stop - rows.start, *self.whole.shape[1:]), storage)
        for place, tile in self.tiles:
            part = rows_of(tile.shape, range(rows.start, rows.stop))
            values[:, *place] = tile.read_bytes(part, scratch).view(storage).reshape(part.shape)
            scratch.recycle()
        return values


def read(file: Input, options: ReadOptions) -> Source:
    _check_size(file)
    arrays, unread, attributes, notes = {}, {}, [], []
    with _library_faults(file), _open(file) as root:
        links: list[bytes] = []
        root.id.links.visit(links.append)
        for link in links:
            name = link.decode(errors="backslashreplace")
            try:
                item = _own_item(root, link)
            except _FAULTS as error:
                unread[name] = str(error) if isinstance(error, Error) else f"is odd ({error})"
                continue
            is_wanted = name in options.names if options.names else options.picks(name)
            attributes += [f"{name}/{key}" for key in item.attrs if is_wanted]
            if hasattr(item, "shape"):
                arrays[name] = _stored_array(file, link, item, options)
                notes += _unwritten(f"{file.path}, {name!r}", item) if is_wanted else []
        metadata = {key: kept for key in root.attrs if (kept := _attribute(root, key)) is not None}
        attributes += [key for key in root.attrs if key not in metadata]
    for note in notes:
        warnings.warn(note, FillWarning, stacklevel=2)
    if attributes:
        rule = "only the root's text and integers are kept"
        notes.append(f"Left out the attributes {listed(attributes)}: {rule}.")
    return Source.of(file, arrays, notes, metadata=metadata, unread=unread)


def _check_size(file: Input) -> None:
    """The superblock says where the file ends, which bounds what a .gz is unpacked to."""
    start = file.peek(0, 52) if file.is_lazy else b""
    if len(start) == 52 and start.startswith(_SIGNATURE):
        at = {0: 40, 1: 44}.get(start[8], 28)  # by the version of the superblock
        file.check_not_far_past(int.from_bytes(start[at : at + 8], "little"))


def _own_item(root: Any, link: bytes) -> Any:
    """The group or the dataset of numbers at a link. Other files are never read."""
    h5py = import_extra("h5py", "hdf5")
    if root.id.links.get_info(link).type not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
        raise Error("is kept in another file")
    item = root[link]
    if isinstance(item, h5py.Group):
        return item
    if not isinstance(item, h5py.Dataset) or item.shape is None or item.dtype.name not in DTYPES:
        raise Error("does not hold real numbers")
    if item.is_virtual or item.external or item.file != root:
        raise Error("is kept in another file")
    return item


def _attribute(root: Any, key: str) -> str | int | None:
    with contextlib.suppress(*_FAULTS):
        if isinstance(value := root.attrs[key], np.integer):
            return int(value)
        return value if isinstance(value, str) else None
    return None


def _unwritten(subject: str, dataset: Any) -> list[str]:
    """A note on the values that have no place in the file, as when a writer was stopped."""
    shape, tile = dataset.shape, dataset.chunks
    written = dataset.size if dataset.id.get_storage_size() else 0
    if tile and 0 < dataset.id.get_num_chunks() < math.prod(grid_shape(shape, tile)):
        origins: list[Shape] = []
        dataset.id.chunk_iter(lambda found: origins.append(found.chunk_offset))
        written = int(np.minimum(np.subtract(shape, origins), tile).prod(axis=1).sum())
    count = dataset.size - written
    note = f"{subject}: {count:,} of its {dataset.size:,} values were never written"
    return [f"{note}, and are read as its fill value, {dataset.fillvalue}."] if count else []


def _stored_array(file: Input, link: bytes, dataset: Any, options: ReadOptions) -> StoredArray:
    shape, dtype = checked_shape(dataset.shape), DTYPES[dataset.dtype.name]
    offset = dataset.id.get_offset()
    is_plain = dataset.id.get_type() == import_extra("h5py", "hdf5").h5t.py_create(dataset.dtype)
    if offset is None or not is_plain or not dataset.id.get_storage_size():
        array = LibraryArray(shape, dtype, file, link)
        return _tiled(array, dataset, options) if is_plain and dataset.chunks else array
    dense = DenseArray(shape, dtype, file, offset, dataset.dtype.byteorder == ">")
    if offset + dense.nbytes > file.size:
        raise Error(
            f"{dataset.name!r}, {dense}, reaches past the end of the file's {file.size:,} bytes."
        )
    return dense


def _tiled(array: LibraryArray, dataset: Any, options: ReadOptions) -> LibraryArray:
    """The array as a `TiledArray`, if its tiles suit."""
    tile, settings = dataset.chunks, dataset.id.get_create_plist()
    filters = tuple(settings.get_filter(number)[0] for number in range(settings.get_nfilters()))
    fields = array.shape, array.dtype, array.file, array.link, tile, filters
    tile_bytes, row_bytes = map(array.dtype.nbytes, (math.prod(tile), array.matrix[1]))
    band_bytes = tile_bytes * math.prod(grid_shape(array.shape, tile)[1:])
    if dataset.id.get_num_chunks() < math.prod(grid_shape(array.shape, tile)):
        return array
    if band_bytes > _CACHED_BYTES and row_bytes <= CHUNK_BYTES:
        return TallArray(*fields, options.spool_folder)
    is_suited = (
        filters in ((), (_DEFLATE,), (_SHUFFLE, _DEFLATE))
        and _LEAST_TILE_BYTES <= tile_bytes <= band_bytes <= _BAND_BYTES
    )
    return TiledArray(*fields) if is_suited else array


def _open(file: Input, cached_bytes: int = 0) -> Any:
    return import_extra("h5py", "hdf5").File(
        file.for_library(), "r", rdcc_nbytes=cached_bytes, rdcc_nslots=100_003
    )


def _library_faults(file: Input) -> contextlib.AbstractContextManager[None]:
    return diagnosis.library_faults(file, "h5py", _FAULTS, _SIGNATURE)


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    h5py = import_extra("h5py", "hdf5")
    # HDF5 crashes on a full disk, so reserve the room before it writes.
    draft.begin(b"", sum(spec.nbytes + 1024 for spec in specs.values()) + 4096)
    slots = {}
    with h5py.File(draft.path, "w", track_order=True) as root:
        try:
            root.attrs.update(metadata)
        except _FAULTS as error:
            raise Error(f"the metadata cannot be kept as HDF5 attributes ({error}).") from None
        for name, spec in specs.items():
            placed_now = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            placed_now.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            placed_now.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            try:
                # h5py ignores the properties of a scalar, which gets its place by being written.
                options = {"dcpl": placed_now} if spec.shape else {"data": 0}
                dataset = root.create_dataset(name, spec.shape, spec.dtype.storage, **options)
            except (ValueError, TypeError) as error:
                raise Error(f"{name!r} cannot name an HDF5 dataset here ({error}).") from None
            slots[name] = Slot(draft, dataset.id.get_offset() or 0, spec)
    draft.begin(b"", draft.path.stat().st_size)
    return slots


BACKEND = Backend(read, lay_out)
