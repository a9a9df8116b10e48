"""NumPy's .npz: a zip archive of .npy files. A member's checksum is checked when it is read."""

import dataclasses
import io
import re
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from narrowcast.dtypes import UINT8
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, Spec, StoredArray
from narrowcast.files.formats import Backend, Metadata, diagnosis, npy
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input, Unpacked
from narrowcast.files.io.parallel import PerProcess
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.operand.chunk import Chunk

# A member's own header: its flags, its stored size, and the lengths of its name and extra fields.
_LOCAL_HEADER = struct.Struct("<6xH10xI4xHH")
# The extra field of ZIP64: its tag and length, the unpacked size, and the stored size.
_ZIP64_SIZES = re.compile(rb"\x01\x00\x10\x00.{8}(.{8})", re.DOTALL)
_SIZES_FOLLOW_DATA = 8
_checking = PerProcess(threading.Lock)


class StoredMember(Input):
    """The archive, as read for one uncompressed member. The first read verifies its checksum."""

    def __init__(self, archive: Input, name: str, data: DenseArray, checksum: int) -> None:
        self.path, self._archive, self._name = archive.path, archive, name
        self._data, self._checksum, self._is_checked = data, checksum, False

    def size_up_to(self, limit: float) -> int:
        return self._archive.size_up_to(limit)

    def read_into(self, offset: int, out: Bytes) -> None:
        self._check()
        self._archive.read_into(offset, out)

    def map_part(self, offset: int, count: int) -> Bytes:
        self._check()
        return self._archive.map_part(offset, count)

    def map(self, offset: int, count: int) -> Bytes:
        self._check()
        return self._archive.map(offset, count)

    def __getstate__(self) -> dict[str, Any]:
        self._check()  # Once here, and not again for each task on a cluster.
        return vars(self)

    def _check(self) -> None:
        with _checking.get():
            if not self._is_checked:
                checksum = 0
                for _, data in self._data.stream():
                    checksum = zlib.crc32(data.data, checksum)
                if checksum != self._checksum:
                    raise Error(
                        f"{self.path}: {self._name!r} fails its checksum, so it is damaged."
                    )
                self._is_checked = True


@dataclass(frozen=True, eq=False)
class CompressedMember(StoredArray):
    """One thread unpacks it, into a temporary file that goes when the thread has moved on."""

    unpack: Callable[[], StoredArray]

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        scratch.keep(self, self.unpack).read_into(chunk, out, scratch)

    @property
    def seek_points(self) -> Sequence[int]:
        return (0,)

    def __reduce__(self) -> NoReturn:
        raise Error("A compressed .npz cannot be read in parts. Convert it on one machine.")


def read(file: Input, options: ReadOptions) -> Source:
    if file.is_lazy and (end := _end_of_members(file)) is not None:
        file.check_not_far_past(end)
    try:
        with zipfile.ZipFile(file.for_library()) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        is_zip = file.peek(0, 2) == b"PK"
        hint = "It may be cut short." if is_zip else diagnosis.signature_hint(file)
        raise Error(f"this is not a whole zip archive ({error}). {hint}") from None
    arrays, unread = {}, dict[str, str]()
    for member in members:
        name = member.filename.removesuffix(".npy")
        if not member.filename.endswith(".npy") or name.startswith("__MACOSX/"):
            unread |= {} if member.is_dir() else {member.filename: "is not a .npy file"}
            continue
        if name in arrays or member.header_offset < 0:
            raise Error(f"the member {name!r} is repeated or misplaced, so the archive is damaged.")
        try:
            with about(f"{file.path}, {name!r}"):
                arrays[name] = _read_member(file, member, options)
        except npy.NotNumbersError as error:
            unread[name] = error.why
    return Source.of(file, arrays, unread=unread)


def _end_of_members(file: Input) -> int | None:
    """Where the directory starts, which bounds what a .gz unpacks to. None if sizes are lacking."""
    end, fixed = 0, _LOCAL_HEADER.size
    while len(header := file.peek(end, fixed)) == fixed and header.startswith(b"PK\3\4"):
        flags, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
        if flags & _SIZES_FOLLOW_DATA:  # It was written to a stream.
            return None
        end += fixed + name_bytes
        if size == 2**32 - 1 and (wide := _ZIP64_SIZES.search(file.peek(end, extra_bytes))):
            size = int.from_bytes(wide[1], "little")
        end += extra_bytes + size
    return end


def _read_member(file: Input, member: zipfile.ZipInfo, options: ReadOptions) -> StoredArray:
    header = file.peek(member.header_offset, _LOCAL_HEADER.size)
    if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK") or member.flag_bits & 1:
        raise Error("the member is damaged or encrypted.")
    start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header)[2:])

    def open_member() -> io.BufferedIOBase:
        """Not through `ZipFile`, whose one file position and lock a fork would inherit."""
        stream = file.stream().detach()  # A buffer would read on into other members.
        stream.seek(start)
        return zipfile.ZipExtFile(stream, "r", member)

    def unpacked() -> Unpacked:
        return Unpacked(file.path, options.spool_folder, open_member)

    dtype, array = npy.read_header(unpacked(), options)
    array = dataclasses.replace(array, file=file)  # Let the spool go, since it holds a descriptor.
    if array.offset + array.nbytes != member.file_size:
        raise Error(f"the header says {array}, but the member has {member.file_size:,} bytes.")
    if member.compress_type != zipfile.ZIP_STORED:
        return CompressedMember(
            array.shape,
            dtype,
            lambda: npy.holding(dtype, dataclasses.replace(array, file=unpacked())),
        )
    if start + member.file_size > file.size:
        raise Error(f"{array} reaches past the end of the archive's {file.size:,} bytes.")
    data = DenseArray((member.file_size,), UINT8, file, start)
    stored = StoredMember(file, member.filename, data, member.CRC)
    return npy.holding(dtype, dataclasses.replace(array, file=stored, offset=start + array.offset))


def check(specs: Mapping[str, Spec]) -> None:
    for name in specs:
        parts = name.replace("\\", "/").split("/")
        if ".." in parts or not parts[0] or not name.isprintable() or "\\" in name:
            raise Error(f"{name!r} is not safe as a name in a zip archive. Write .safetensors.")


def export(draft: Draft, arrays: Mapping[str, StoredArray], metadata: Metadata) -> None:
    with zipfile.ZipFile(draft.path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(npy.header_of(array))
                for _, data in array.stream():
                    member.write(data.data)


BACKEND = Backend(read, export=export, check=check)
