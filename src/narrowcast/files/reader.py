"""The way in: a file, or a folder or pattern of shards, opened with the scales stored for it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from narrowcast.advice import option
from narrowcast.dtypes import BINARY, UINT8, DType
from narrowcast.errors import Error
from narrowcast.files import dataset_folders, shards, stored_scales
from narrowcast.files.arrays import UNNAMED, NoRowsError, StoredArray
from narrowcast.files.formats import (
    DISKANN,
    FORMAT_OPTIONS,
    FORMATS,
    GGUF,
    PYTORCH,
    FileName,
    Format,
)
from narrowcast.files.io.input import Input, Unpacked
from narrowcast.files.io.paths import as_path, input_at
from narrowcast.files.io.progress import Meter
from narrowcast.files.messages import Loss, about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.sidecar import Sidecar, check_no_scales_are_hidden
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor


def open_files(path: Path, options: ReadOptions) -> Source:
    """Check the headers, and read no more."""
    if str(path) == "-":
        raise Error("narrowcast does not read standard input. Name a file.")
    if not shards.are_many(path):
        return _open_gguf([path], options) if _is_gguf(path, options) else _open_file(path, options)
    paths, notes = shards.find(path, options.format)
    if _is_gguf(paths[0], options):
        return _open_gguf(paths, options)
    notes += shards.check_complete(paths, options)
    opened, empty = [], []
    for shard in paths:
        own = options.without("rows")
        format = FileName.of(shard, options.format).format
        if shards.numbered_set(shard) and "salvage" not in format.options:
            own = own.without("salvage")  # It has acted already, by allowing gaps in the set.
        try:
            opened.append(_open_file(shard, own))
        except NoRowsError as error:
            empty.append(error)
    if not opened:
        raise empty[0]
    keys = dataset_folders.partitions(path, [each.path for each in opened])
    joined = shards.join(opened, keys, options)
    notes += [*joined.notes, *(Loss(f"Passed over {error}") for error in empty)]
    files = list(dict.fromkeys([*paths, *joined.paths]))
    return dataclasses.replace(joined, path=path, paths=files, notes=notes)


def _is_gguf(path: Path, options: ReadOptions) -> bool:
    name = FileName.by_suffix(path, options.format)
    return name is not None and name.format is GGUF


def _open_gguf(paths: Sequence[Path], options: ReadOptions) -> Source:
    from narrowcast.files.formats.gguf.splits import open_whole

    return open_whole(paths, lambda path: _open_file(path, options), options.salvage)


def shared_among(paths: Sequence[PathLike], options: ReadOptions) -> list[ReadOptions]:
    """The options for each input of a command that has several.

    An option that suits only some formats goes to the inputs on which it acts. If it acts on none,
    all keep it, and so it is refused.
    """
    if options.format and len(paths) > 1:  # It is for those whose own suffix says nothing.
        named = [FileName.by_suffix(as_path(path)) for path in paths]
        own = [options.without("format") if name and not all(named) else options for name in named]
    else:
        own = [options] * len(paths)
    taken = [_options_taken(as_path(path), each) for path, each in zip(paths, own, strict=True)]
    used = {name for names in taken for name in names}
    return [each.without(*used - names) for each, names in zip(own, taken, strict=True)]


def _options_taken(path: Path, options: ReadOptions) -> set[str]:
    files = path.iterdir() if path.is_dir() else [path]
    names = (FileName.by_suffix(file, options.format) for file in files)
    formats = [name.format for name in names if name] or [DISKANN]
    return {name for format in formats for name in format.options}


def open_input(path: Path, options: ReadOptions) -> tuple[Input, FileName]:
    """A file's bytes, unpacked if it is gzipped, and its format."""
    plain = input_at(path)
    name = FileName.of(path, options.format)
    file = _gunzipped(plain, name.format, options) if name.is_gzipped else plain
    file.format = options.format
    return file, name


def _open_file(path: Path, options: ReadOptions) -> Source:
    file, name = open_input(path, options)
    name = _told_by_contents(name, file)
    sidecar = None if name.format.has_room_for_scales else Sidecar.beside(path)
    with about(path):
        _check_options(name.format, options)
        if sidecar and not name.format.has_names:
            # The fingerprint unpacks everything. No format takes over 16 bytes for a code.
            file.check_not_far_past(16 * sum(each.codes.size for each in sidecar.records.values()))
        if sidecar and (not options.wants_codes or sidecar.is_fresh(file)):
            source = _with_sidecar(file, name.format, sidecar, options)
        else:
            source = _with_own_scales(name.format.read(file, options), options)
    if isinstance(file, Unpacked) and file.was_cut and not source.notes:
        source = source.noting(Loss(f"{path} is cut short: kept what could be unpacked."))
    if not (sidecar or name.format.has_room_for_scales or options.dtype or options.wants_codes):
        with about(path):
            check_no_scales_are_hidden(path, source.tensors)
    metadata = {key: text for key, text in source.metadata.items() if key != stored_scales.KEY}
    return dataclasses.replace(source, metadata=metadata)


def _told_by_contents(name: FileName, file: Input) -> FileName:
    """Both DiskANN and PyTorch use the suffix .bin."""
    if name.suffix == ".bin" and file.peek(0, 2).startswith((b"PK", b"\x80")):
        from narrowcast.files.formats.pytorch import is_pytorch

        return dataclasses.replace(name, format=PYTORCH) if is_pytorch(file) else name
    return name


def _check_options(format: Format, options: ReadOptions) -> None:
    for name in FORMAT_OPTIONS:
        if name not in format.options and getattr(options, name) != getattr(ReadOptions, name):
            others = ", ".join(row.title for row in FORMATS if name in row.options)
            raise Error(
                f"{option(name)} does nothing for the {format.title} format, so leave it out. "
                f"It is for these: {others}."
            )


def _with_own_scales(source: Source, options: ReadOptions) -> Source:
    if options.dtype and not source.format.takes_type:
        retyped = {
            name: dataclasses.replace(tensor, codes=_retyped(name, tensor.codes, options.dtype))
            for name, tensor in source.tensors.items()
            if (name in options.names if options.names and name != UNNAMED else options.picks(name))
        }
        source = source.holding({**source.tensors, **retyped})
    records, _ = stored_scales.from_metadata(source.metadata)
    return source.holding(stored_scales.attach_all(source.arrays, records)) if records else source


def _with_sidecar(file: Input, format: Format, sidecar: Sidecar, options: ReadOptions) -> Source:
    first_name, first = next(iter(sidecar.records.items()))
    if options.dtype not in (None, first.codes.dtype):
        raise Error(
            f"{sidecar.path.name} says that the codes are {first.codes.dtype}, "
            f"not {options.dtype}. Leave {option('from_')} out."
        )
    # A fingerprint unpacks everything, so check a compressed file's header before it.
    is_checked_first = not options.salvage and not file.is_lazy
    if is_checked_first:
        sidecar.check_fresh(file)
    stored = first.in_bytes if first.codes.dtype is BINARY else first.codes
    # We wrote this file, so its first line is a row even if it counts 0, 1, 2.
    told = dataclasses.replace(
        options.without("rows", "columns"),
        dtype=stored.dtype,
        shape=stored.shape,
        header=options.header or 0,
    )
    source = format.read(file, told)
    tensors: dict[str, StoredTensor] = dict(source.tensors)
    names = _recorded_names(source, sidecar) if format.has_names else {UNNAMED: first_name}
    is_cut = any(
        tensors[name].codes.nbytes < sidecar.records[recorded].in_bytes.nbytes
        for name, recorded in names.items()
        if name in tensors
    )
    if not is_checked_first and not (options.salvage and is_cut):
        sidecar.check_fresh(file)
    for name in names.keys() & tensors.keys():
        tensors[name] = sidecar.attach(names[name], tensors[name].codes)
    return source.holding(tensors).also_reading(sidecar.path)


def _recorded_names(source: Source, sidecar: Sidecar) -> dict[str, str]:
    """What the scales call each array. The text of COPY keeps no names, so it may hold one."""
    names = {name: name for name in sidecar.records}
    if source.table is None or names.keys() <= set(source.table.names):
        return names
    if len(names) == 1 and UNNAMED in source.table.names:
        return {UNNAMED: next(iter(names))}
    raise Error(
        f"it does not name its columns, so the scales in {sidecar.path.name} cannot be paired "
        "with them. Remove those to read the raw codes."
    )


def _gunzipped(file: Input, format: Format, options: ReadOptions) -> Unpacked:
    import gzip

    meter = Meter(options.progress, "Unpacking", file.size)

    def stream() -> gzip.GzipFile:
        return gzip.GzipFile(fileobj=file.stream(meter.advance))

    salvage = bool(options.salvage) if "salvage" in format.options else None
    return Unpacked(file.path, options.spool_folder, stream, salvage)


def _retyped(name: str, array: StoredArray, wanted: DType) -> StoredArray:
    """In a file that names its types, a given type can only say what bare bit patterns mean."""
    if array.dtype is wanted:
        return array
    if wanted.is_packed:
        are_bits = array.dtype is UINT8 and 8 % wanted.bits == 0 and bool(array.shape)
    else:
        are_bits = (
            array.dtype.is_integer and array.dtype.bits == wanted.bits and not wanted.in_numpy
        )
    if not are_bits:
        raise Error(
            f"the file says that {'it' if name == UNNAMED else repr(name)} holds {array.dtype}, "
            f"so it cannot be read as {wanted}. Leave the type out, and convert or cast it."
        )
    last = [size * array.dtype.bits // wanted.bits for size in array.shape[-1:]]
    return array.seen_as((*array.shape[:-1], *last), wanted)
