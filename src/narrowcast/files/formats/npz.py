"""NumPy's .npz: a zip archive of .npy files. A member is unpacked, and checked, as it is read."""

import dataclasses
import io
import zipfile
from collections.abc import Mapping
from typing import cast

from narrowcast.errors import Error
from narrowcast.files.arrays import Contents, Spec, StoredArray
from narrowcast.files.drafts import Draft
from narrowcast.files.formats import diagnosis, npy
from narrowcast.files.inputs import Input, Unpacked
from narrowcast.files.messages import about
from narrowcast.files.options import ReadOptions


def read(file: Input, options: ReadOptions) -> Contents:
    try:
        archive = zipfile.ZipFile(file.for_library())
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        is_zip = file.peek(0, 2) == b"PK"
        hint = "It may be cut short." if is_zip else diagnosis.signature_hint(file)
        raise Error(f"this is not a whole zip archive ({error}). {hint}") from None
    arrays, notes = {}, []
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if name in arrays or member.header_offset < 0:
            raise Error(f"the member {name!r} is repeated or misplaced, so the archive is damaged.")
        try:
            with about(f"{file.path}, {name!r}"):
                arrays[name] = _read_member(file, archive, member, options)
        except npy.NotNumbersError as error:
            notes.append(f"Left out {error}")
    return Contents(arrays, notes=notes)


def _read_member(
    file: Input, archive: zipfile.ZipFile, member: zipfile.ZipInfo, options: ReadOptions
) -> StoredArray:
    def unpacked() -> Unpacked:
        return Unpacked(
            file.path, options.spool_folder, lambda: cast(io.BufferedIOBase, archive.open(member))
        )

    array = npy.read_header(unpacked(), options)
    if array.offset + array.nbytes != member.file_size:
        raise Error(f"the header says {array}, but the member has {member.file_size:,} bytes.")
    # A fresh one holds no temporary file until it is read, so an archive may have any number.
    return dataclasses.replace(array, file=unpacked())


def check(specs: Mapping[str, Spec]) -> None:
    for name in specs:
        parts = name.replace("\\", "/").split("/")
        if ".." in parts or not parts[0] or not name.isprintable() or "\\" in name:
            raise Error(f"{name!r} is not safe as a name in a zip archive. Write .safetensors.")


def export(draft: Draft, arrays: Mapping[str, StoredArray], metadata: Mapping[str, str]) -> None:
    with zipfile.ZipFile(draft.path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(npy.header_of(array))
                for _, data in array.stream():
                    member.write(data.data)
