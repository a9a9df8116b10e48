"""The members of a zip archive, as .npz and PyTorch files are. A read checks their checksums."""

import io
import re
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from narrowcast.dtypes import UINT8
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, StoredArray
from narrowcast.files.formats import diagnosis
from narrowcast.files.io.input import Input, Unpacked
from narrowcast.files.io.parallel import PerProcess
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.read_options import ReadOptions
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
        raise Error("A compressed zip cannot be read in parts. Convert it on one machine.")


def members(file: Input) -> list[zipfile.ZipInfo]:
    if file.is_lazy and (end := _end_of_members(file)) is not None:
        file.check_not_far_past(end)
    try:
        with zipfile.ZipFile(file.for_library()) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        is_zip = file.peek(0, 2) == b"PK"
        hint = "It may be cut short." if is_zip else diagnosis.signature_hint(file)
        raise Error(f"this is not a whole zip archive ({error}). {hint}") from None


def stored(file: Input, member: zipfile.ZipInfo) -> DenseArray:
    """The bytes of a member that is not compressed."""
    data = DenseArray((member.file_size,), UINT8, file, _start_of(file, member))
    if data.offset + data.nbytes > file.size:
        raise Error(
            f"{member.filename!r} reaches past the end of the archive's {file.size:,} bytes."
        )
    checked = StoredMember(file, member.filename, data, member.CRC)
    return DenseArray(data.shape, UINT8, checked, data.offset)


def unpacked(file: Input, member: zipfile.ZipInfo, options: ReadOptions) -> Unpacked:
    start = _start_of(file, member)

    def open_member() -> io.BufferedIOBase:
        """Not through `ZipFile`, whose one file position and lock a fork would inherit."""
        stream = file.stream().detach()  # A buffer would read on into other members.
        stream.seek(start)
        return zipfile.ZipExtFile(stream, "r", member)

    return Unpacked(file.path, options.spool_folder, open_member)


def _start_of(file: Input, member: zipfile.ZipInfo) -> int:
    header = (
        file.peek(member.header_offset, _LOCAL_HEADER.size) if member.header_offset >= 0 else b""
    )
    if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK") or member.flag_bits & 1:
        raise Error("the member is damaged or encrypted.")
    lengths: tuple[int, ...] = _LOCAL_HEADER.unpack(header)[2:]
    return member.header_offset + _LOCAL_HEADER.size + sum(lengths)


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
