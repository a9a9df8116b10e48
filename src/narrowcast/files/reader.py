"""One file, opened: its tensors by name, each with the scales that narrowcast stored for it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from narrowcast.dtypes import BINARY, UINT8, DType
from narrowcast.errors import Error
from narrowcast.files import stored_scales
from narrowcast.files.arrays import UNNAMED, Contents, StoredArray
from narrowcast.files.formats import FileName, Format
from narrowcast.files.io.input import Input, InputFile, Unpacked
from narrowcast.files.io.progress import Meter
from narrowcast.files.messages import Loss, about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.sidecar import Sidecar
from narrowcast.files.tensors import StoredTensor


@dataclass(frozen=True)
class Opened:
    """What one file holds, or several together."""

    format: Format
    tensors: Mapping[str, StoredTensor]
    paths: Sequence[Path]
    """Every file that is read, and that no output may therefore replace."""
    metadata: Mapping[str, str]
    notes: Sequence[str]
    default: str | None = None


def open_file(path: Path, options: ReadOptions) -> Opened:
    plain = InputFile(path)
    name = FileName.of(path)
    file = _gunzipped(plain, options) if name.is_gzipped else plain
    sidecar = None if name.format.has_room_for_scales else Sidecar.beside(path)
    with about(path):
        if sidecar and (not options.wants_codes or sidecar.is_fresh(file)):
            return _open_with_sidecar(file, name.format, sidecar, options)
        contents = name.format.read(file, options)
        records, _ = stored_scales.from_metadata(contents.metadata)
        arrays = contents.arrays
        if options.dtype and not name.format.takes_type:
            arrays = {key: _retyped(key, array, options) for key, array in arrays.items()}
        return _opened(file, name.format, contents, stored_scales.attach_all(arrays, records))


def _open_with_sidecar(
    file: Input, format: Format, sidecar: Sidecar, options: ReadOptions
) -> Opened:
    first_name, first = next(iter(sidecar.records.items()))
    if options.dtype not in (None, first.codes.dtype):
        raise Error(
            f"{sidecar.path.name} says that the codes are {first.codes.dtype}, "
            f"but --from is {options.dtype}. Leave --from out."
        )
    if not options.salvage:
        sidecar.check_fresh(file)
    stored = stored_scales.in_bytes(first.codes) if first.codes.dtype is BINARY else first.codes
    told = dataclasses.replace(options, dtype=stored.dtype, shape=stored.shape, rows=None)
    contents = format.read(file, told)
    tensors = {name: StoredTensor(array) for name, array in contents.arrays.items()}
    names = {name: name for name in sidecar.records} if format.has_names else {UNNAMED: first_name}
    is_cut = any(
        tensors[name].codes.nbytes < sidecar.records[recorded].codes.nbytes
        for name, recorded in names.items()
        if name in tensors
    )
    if options.salvage and not is_cut:
        sidecar.check_fresh(file)
    for name in names.keys() & tensors.keys():
        tensors[name] = sidecar.attach(names[name], tensors[name].codes)
    return _opened(file, format, contents, tensors, sidecar.path)


def _opened(
    file: Input,
    format: Format,
    contents: Contents,
    tensors: Mapping[str, StoredTensor],
    *more: Path,
) -> Opened:
    metadata = {key: text for key, text in contents.metadata.items() if key != stored_scales.KEY}
    notes = list(contents.notes)
    if isinstance(file, Unpacked) and file.was_cut and not notes:
        notes.append(Loss(f"{file.path} is cut short: kept what could be unpacked."))
    return Opened(format, tensors, (file.path, *more), metadata, notes, contents.default)


def _gunzipped(file: InputFile, options: ReadOptions) -> Unpacked:
    import gzip

    meter = Meter(options.progress, "Unpacking", file.size)

    def stream() -> gzip.GzipFile:
        return gzip.GzipFile(fileobj=file.stream(meter.advance))

    return Unpacked(file.path, options.spool_folder, stream, options.salvage)


def _retyped(name: str, array: StoredArray, options: ReadOptions) -> StoredArray:
    """`--from` on a file that names its types. It can only tell what bare bit patterns mean."""
    wanted = options.dtype
    assert wanted is not None
    is_picked = name in options.names if options.names and name != UNNAMED else options.picks(name)
    if array.dtype is wanted or not is_picked:
        return array
    if not _may_hold_bits_of(array.dtype, wanted) or (wanted.is_packed and not array.shape):
        raise Error(
            f"the file says that {'it' if name == UNNAMED else repr(name)} holds {array.dtype}, "
            f"so it cannot be read as {wanted}. Leave the type out, and convert or cast it."
        )
    last = [size * array.dtype.bits // wanted.bits for size in array.shape[-1:]]
    return array.seen_as((*array.shape[:-1], *last), wanted)


def _may_hold_bits_of(stored: DType, wanted: DType) -> bool:
    if wanted.is_packed:
        return stored is UINT8 and 8 % wanted.bits == 0
    return stored.is_integer and stored.bits == wanted.bits and not wanted.in_numpy
