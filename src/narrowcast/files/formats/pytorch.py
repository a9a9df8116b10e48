"""What `torch.save` writes, read without PyTorch: a pickle of views, and the storages they view.

Since PyTorch 1.6 the file is a zip archive, with `data.pkl` and a member for each storage. Before,
it was five pickles in a row, and then each storage after its count of elements.
"""

import dataclasses
import functools
import io
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from narrowcast.dtypes import UINT8, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, StoredArray
from narrowcast.files.formats import PYTORCH, Backend, pickles, zips
from narrowcast.files.formats.pytorch_objects import TorchContents, TorchView, read_contents
from narrowcast.files.io.input import Input
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.messages import about, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.layout import Shape, dense_strides
from narrowcast.operand.chunk import Chunk
from narrowcast.walk.transfer import transfer

MAX_PICKLE_BYTES = 100_000_000
_PICKLE = "data.pkl"
_LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")

ViewReader = Callable[[TorchView, DType], StoredArray]


@dataclass(frozen=True, eq=False)
class StridedArray(StoredArray):
    """A view whose values do not follow one another, such as a transposed matrix."""

    storage: DenseArray
    """From the view's first value on."""
    strides: Shape

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        storage, dtype = self.storage, self.dtype
        first = sum(at * stride for at, stride in zip(chunk.origin, self.strides, strict=True))
        count = _reach(chunk.shape, self.strides)
        data = storage.file.map_part(storage.offset + dtype.nbytes(first), dtype.nbytes(count))
        steps = [dtype.bits * s * (n > 1) for n, s in zip(chunk.shape, self.strides, strict=True)]
        values = over(data, dtype, (count,)).restrided(chunk.shape, steps)
        transfer(values, over(out, dtype, chunk.shape), is_fresh=True)
        if storage.is_big_endian:
            out.view(dtype.storage).byteswap(inplace=True)


def is_pytorch(file: Input) -> bool:
    """Whether a .bin is PyTorch's. A DiskANN file of 67,324,752 rows starts as a zip does."""
    start = file.peek(0, 512)
    if start.startswith(b"PK\3\4"):
        return _PICKLE.encode() in start or zipfile.is_zipfile(file.for_library())
    return _is_legacy(start)


def read(file: Input, options: ReadOptions) -> Source:
    is_legacy = _is_legacy(file.peek(0, 32))
    contents, read_view = _read_legacy(file) if is_legacy else _read_zip(file, options)
    read_view = functools.cache(read_view)  # Tied weights are then one array under two names.
    arrays, unread = {}, {}
    for name, view in contents.views.items():
        if view.type.dtype is None:
            unread[name] = f"has the type {view.type.name!r}, which narrowcast lacks"
        elif view.is_lazy:
            unread[name] = "was saved as a negated view, before resolve_neg()"
        else:
            with about(f"the tensor {name!r}"):
                arrays[name] = read_view(view, view.type.dtype)
    notes = [f"Left out what is not a tensor: {listed(contents.plain)}."] if contents.plain else []
    return dataclasses.replace(Source.of(file, arrays, notes, unread=unread), format=PYTORCH)


def _is_legacy(start: bytes) -> bool:
    return start.startswith(b"\x80") and _LEGACY_MAGIC in start[:32]


def _read_zip(file: Input, options: ReadOptions) -> tuple[TorchContents, ViewReader]:
    if file.peek(0, 1) == b"\x80":
        raise Error("this is a plain pickle, which torch.save did not write. It is never read.")
    members = {each.filename.partition("/")[2]: each for each in zips.members(file)}
    if _PICKLE not in members:
        raise Error(f"this zip archive has no {_PICKLE}. If NumPy wrote it, name it .npz.")

    def whole(member: zipfile.ZipInfo) -> bytes:
        if member.file_size > MAX_PICKLE_BYTES:
            raise Error(f"{member.filename!r} is over the limit of {MAX_PICKLE_BYTES:,} bytes.")
        if member.compress_type == zipfile.ZIP_STORED:
            stored = _stored(file, member)
            return stored.file.peek(stored.offset, stored.nbytes)
        return zips.unpacked(file, member, options).peek(0, member.file_size)

    is_big_endian = "byteorder" in members and whole(members["byteorder"]) == b"big"
    stored_once = functools.cache(functools.partial(_stored, file))

    def read_view(view: TorchView, dtype: DType) -> StoredArray:
        if (member := members.get(f"data/{view.storage.key}")) is None:
            raise Error("its storage is not in the archive.")
        if member.compress_type == zipfile.ZIP_STORED:
            return _array(view, dtype, stored_once(member), is_big_endian)

        def unpack() -> StoredArray:
            storage = DenseArray(
                (member.file_size,), UINT8, zips.unpacked(file, member, options), 0
            )
            return _array(view, dtype, storage, is_big_endian)

        return zips.CompressedMember(unpack().shape, dtype, unpack)

    return read_contents(io.BytesIO(whole(members[_PICKLE]))), read_view


def _stored(file: Input, member: zipfile.ZipInfo) -> DenseArray:
    """PyTorch can be told to write no checksums, and then leaves zeros."""
    checked = zips.stored(file, member)
    return checked if member.CRC else dataclasses.replace(checked, file=file)


def _read_legacy(file: Input) -> tuple[TorchContents, ViewReader]:
    stream = io.BytesIO(file.map_part(0, file.size_up_to(MAX_PICKLE_BYTES)).data)
    for _ in ("magic number", "version", "the writer's machine"):
        pickles.read_pickle(stream, {}, bool)
    contents = read_contents(stream)
    keys = pickles.read_pickle(stream, {}, bool)
    storages, end = dict[str, DenseArray](), stream.tell()
    for key in keys if type(keys) is list else ():
        if not isinstance(key, str) or key not in contents.storages:
            raise Error("it lists a storage that no tensor has, so it is damaged.")
        storage = contents.storages[key]
        storages[key] = DenseArray((storage.size * storage.type.itemsize,), UINT8, file, end + 8)
        end += 8 + storages[key].nbytes
    file.check_not_far_past(end)
    if file.size != end or len(storages) != len(contents.storages):
        hint = "If it was cut short, fetch it again."
        raise Error(f"its pickle describes {end:,} bytes, but it has {file.size:,}.\n{hint}")
    return contents, functools.partial(_array_among, storages)


def _array_among(storages: Mapping[str, DenseArray], view: TorchView, dtype: DType) -> StoredArray:
    return _array(view, dtype, storages[view.storage.key], is_big_endian=False)


def _array(view: TorchView, dtype: DType, storage: DenseArray, is_big_endian: bool) -> StoredArray:
    """A view of a storage's bytes."""
    shape, reach = view.shape, _reach(view.shape, view.strides)
    if reach and (needed := dtype.nbytes(view.offset + reach)) > storage.nbytes:
        raise Error(f"it needs {needed:,} bytes of its storage, which has {storage.nbytes:,}.")
    start = storage.offset + dtype.nbytes(view.offset if reach else 0)
    dense = DenseArray(shape, dtype, storage.file, start, is_big_endian)
    steps = zip(shape, view.strides, dense_strides(shape), strict=True)
    if not reach or all(size == 1 or own == usual for size, own, usual in steps):
        return dense
    return StridedArray(shape, dtype, dataclasses.replace(dense, shape=(reach,)), view.strides)


def _reach(shape: Shape, strides: Shape) -> int:
    """How many elements lie from a view's first to its last."""
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return last + 1 if all(shape) else 0


BACKEND = Backend(read)
