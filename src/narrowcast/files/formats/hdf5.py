"""HDF5, through h5py. A dataset that lies in one piece is then read and written as plain bytes."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from narrowcast.dtypes import DTYPES
from narrowcast.elementwise.chunk import Chunk
from narrowcast.errors import Error
from narrowcast.files.arrays import (
    Contents,
    DenseArray,
    Spec,
    StoredArray,
    checked_shape,
)
from narrowcast.files.drafts import Draft, Slot
from narrowcast.files.formats import diagnosis
from narrowcast.files.inputs import Input
from narrowcast.files.messages import import_extra, listed
from narrowcast.files.options import ReadOptions
from narrowcast.files.scratch import Bytes, Scratch

# Room for one band of tiles, so that a compressed tile is not unpacked again for each chunk.
_TILE_CACHE = {"rdcc_nbytes": 64 << 20, "rdcc_nslots": 100_003}
_FAULTS = (OSError, RuntimeError, KeyError, ValueError, TypeError)


@dataclass(frozen=True, eq=False)
class TiledArray(StoredArray):
    """A dataset that only the library can read: in tiles, compressed, or never written."""

    file: Input
    name: str
    tile_rows: int

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        with _library_faults(self.file):
            dataset = scratch.keep(self, lambda: _open(self.file)[self.name])
            values = out.view(dataset.dtype.newbyteorder("=")).reshape(chunk.shape)
            dataset.read_direct(values, chunk.slices)

    @property
    def seams(self) -> range:
        """One thread takes each band of tiles."""
        return range(0, self.size, max(self.tile_rows * math.prod(self.shape[1:]), 1))


def read(file: Input, options: ReadOptions) -> Contents:
    h5py = import_extra("h5py", "hdf5")
    arrays, left_out = {}, []
    with _library_faults(file), _open(file) as root:
        for name, link in _links(root):
            item = None if isinstance(link, h5py.ExternalLink) else root.get(name)
            if isinstance(item, h5py.Dataset) and _holds_own_numbers(item, root):
                arrays[name] = _stored_array(file, name, item)
            elif not isinstance(item, h5py.Group):
                left_out.append(name)
        metadata = {key: value for key, value in root.attrs.items() if isinstance(value, str)}
    note = f"Left out {listed(left_out)} of {file.path}: not numbers, or kept in another file."
    return Contents(arrays, metadata, [note] if left_out else [])


def _links(root: Any) -> list[tuple[str, Any]]:
    links: list[tuple[str, Any]] = []
    root.visititems_links(lambda name, link: links.append((name, link)))
    return links


def _holds_own_numbers(dataset: Any, root: Any) -> bool:
    """A dataset can name other files as its storage. Those are never followed."""
    is_elsewhere = dataset.is_virtual or dataset.external or dataset.file != root
    return not is_elsewhere and dataset.shape is not None and dataset.dtype.name in DTYPES


def _stored_array(file: Input, name: str, dataset: Any) -> StoredArray:
    shape, dtype = checked_shape(dataset.shape), DTYPES[dataset.dtype.name]
    offset = dataset.id.get_offset()
    is_plain = dataset.id.get_type() == import_extra("h5py", "hdf5").h5t.py_create(dataset.dtype)
    if offset is None or not is_plain or not dataset.id.get_storage_size():
        return TiledArray(shape, dtype, file, name, dataset.chunks[0] if dataset.chunks else 1)
    array = DenseArray(shape, dtype, file, offset, dataset.dtype.byteorder == ">")
    if offset + array.nbytes > file.size:
        raise Error(f"{name!r}, {array}, reaches past the end of the file's {file.size:,} bytes.")
    return array


def _open(file: Input) -> Any:
    return import_extra("h5py", "hdf5").File(file.for_library(), "r", **_TILE_CACHE)


@contextlib.contextmanager
def _library_faults(file: Input) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        if isinstance(error, Error) or getattr(error, "errno", None):
            raise
        hint = "" if file.peek(1, 3) == b"HDF" else diagnosis.signature_hint(file)
        raise Error(f"{file.path}: h5py cannot read it ({error}). {hint}") from None


def lay_out(
    draft: Draft, specs: Mapping[str, Spec], metadata: Mapping[str, str]
) -> Mapping[str, Slot]:
    h5py = import_extra("h5py", "hdf5")
    # The library does not survive a full disk, so find out first.
    draft.begin(b"", sum(spec.nbytes + 1024 for spec in specs.values()) + 4096)
    slots = {}
    with h5py.File(draft.path, "w", track_order=True) as root:
        root.attrs.update(metadata)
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
