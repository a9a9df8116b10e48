"""NumPy's .npz: a zip archive of .npy files."""

import dataclasses
import functools
import zipfile
from collections.abc import Mapping

from narrowcast.errors import Error
from narrowcast.files.arrays import Spec, StoredArray
from narrowcast.files.formats import Backend, Metadata, npy, zips
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source


def read(file: Input, options: ReadOptions) -> Source:
    arrays, unread = {}, dict[str, str]()
    for member in zips.members(file):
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


def _read_member(file: Input, member: zipfile.ZipInfo, options: ReadOptions) -> StoredArray:
    unpacked = functools.partial(zips.unpacked, file, member, options)
    dtype, array = npy.read_header(unpacked(), options)
    array = dataclasses.replace(array, file=file)  # Let the spool go, since it holds a descriptor.
    if array.offset + array.nbytes != member.file_size:
        raise Error(f"the header says {array}, but the member has {member.file_size:,} bytes.")
    if member.compress_type != zipfile.ZIP_STORED:
        return zips.CompressedMember(
            array.shape,
            dtype,
            lambda: npy.holding(dtype, dataclasses.replace(array, file=unpacked())),
        )
    data = zips.stored(file, member)
    placed = dataclasses.replace(array, file=data.file, offset=data.offset + array.offset)
    return npy.holding(dtype, placed)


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
