"""Files from Python: `load`, `save`, and the commands `convert` and `quantize` as functions."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from narrowcast.codec.encoder import Overflow
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.commands.convert import Conversion, convert_source, save_source
from narrowcast.commands.opening import open_source
from narrowcast.commands.steps.run import Run
from narrowcast.commands.steps.summary import Summary
from narrowcast.drivers.threads import Driver
from narrowcast.errors import Error
from narrowcast.files import stored_scales
from narrowcast.files.arrays import UNNAMED
from narrowcast.files.derived import in_memory
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import Loss
from narrowcast.files.read_options import LoadKeywords, ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.files.writer import output_name
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.scales import BlockLike

if TYPE_CHECKING:  # `convert` starts sooner without these.
    from narrowcast.commands.quantize import Metric
    from narrowcast.quantization.recipes import Mode, ScaleRule


def load(
    path: PathLike,
    name: str | None = None,
    *,
    dtype: object = None,
    **reading: Unpack[LoadKeywords],
) -> Any:
    """One array, mapped read-only where the format allows. A `Tensor` if packed or scaled.

    `dtype` and `shape` say what the file itself does not. `path` may be a folder or a pattern of
    shards, whose rows are joined.
    """
    options = ReadOptions.of(from_=dtype, name=name, **reading)
    source = open_source(path, options, allows_unknown_scheme=True).narrowed()
    _warn_of_losses(source)
    return _as_array(source.one())


def load_all(
    path: PathLike, *, dtype: object = None, **reading: Unpack[LoadKeywords]
) -> Mapping[str, Any]:
    """Every array of a file or a model folder, by name. Each is loaded when it is asked for."""
    options = ReadOptions.of(from_=dtype, **reading)
    source = open_source(path, options, allows_unknown_scheme=True)
    _warn_of_losses(source)
    return LazyArrays(source)


class LazyArrays(Mapping[str, Any]):
    def __init__(self, source: Source) -> None:
        self._tensors = source.picked
        self.metadata = dict(source.metadata)

    def __getitem__(self, name: str) -> Any:
        return _as_array(self._tensors[name])

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"{{{', '.join(f'{name!r}: <{each}>' for name, each in self._tensors.items())}}}"


def save(
    path: PathLike,
    array_or_mapping: Any,
    *,
    overwrite: bool = False,
    metadata: Mapping[str, str] | None = None,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    nan: float | None = None,
    allow_underflow: bool = False,
) -> Summary:
    """Write an array, or a mapping of names to arrays, in the format that the suffix names.

    A suffix that names a type, such as .fbin, converts to it under the file rules.
    """
    arrays = array_or_mapping
    named = arrays if isinstance(arrays, Mapping) else {UNNAMED: arrays}
    format = output_name(Path(path)).format
    if metadata and not format.has_metadata:
        raise Error(
            f"{path}: the {format.title} format has no room for metadata. "
            "Leave it out, or write .safetensors or .hdf5."
        )
    if metadata is None:
        metadata = arrays.metadata if isinstance(arrays, LazyArrays) else {}
    for text in (*named, *metadata, *metadata.values()):
        if not isinstance(text, str):
            raise Error(f"Names and metadata must be text, but one is {text!r}.")
    if stored_scales.KEY in metadata:
        raise Error(f"The metadata key {stored_scales.KEY!r} is reserved for scales. Use another.")
    tensors = {name: in_memory(as_operand(x, f"The array {name!r}")) for name, x in named.items()}
    source = Source(
        path=Path(path), format=format, tensors=tensors, picked=tensors, metadata=metadata
    )
    conversion = Conversion(
        rounding=rounding, overflow=overflow, nan=nan, allow_underflow=allow_underflow
    )
    return save_source(source, conversion, Run(Driver(), overwrite))


def convert(
    source: PathLike,
    target: PathLike,
    *,
    to: object = None,
    bias: Any = None,
    scale: Any = None,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    nan: float | None = None,
    seed: Seed = None,
    normalize: bool = False,
    allow_underflow: bool = False,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> Summary:
    """`narrowcast convert`: stream a file, shards or a model folder into another type or format.

    `from_` is the command's `--from`. `cluster` is a Dask scheduler's address, or a `Client`.
    """
    conversion = Conversion(
        to, bias, scale, rounding, overflow, nan, seed, normalize, allow_underflow
    )
    options = _options_for(target, progress, reading, wants_codes=conversion.is_computed)
    with _driver(cluster, progress) as driver:
        run = Run(driver, overwrite)
        return convert_source(open_source(source, options), target, conversion, run)


def quantize_file(
    source: PathLike,
    target: PathLike,
    to: object = None,
    *,
    axis: int | None = None,
    block: BlockLike = None,
    mode: "Mode | None" = None,
    percentile: float | None = None,
    scale: Any = None,
    zero_point: Any = None,
    like: PathLike | Tensor | None = None,
    rounding: Rounding = "nearest_even",
    scale_rule: "ScaleRule" = "floor",
    seed: Seed = None,
    normalize: bool = False,
    metric: "Metric | None" = None,
    allow_underflow: bool = False,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> Summary:
    """`narrowcast quantize`: the codes that `quantize` would give, streamed, with their scales.

    `like` is a base's file, whose scales and `normalize` are repeated, or a `Tensor`.
    """
    from narrowcast.commands.quantize import Quantization, quantize_source

    scales = {"axis": axis, "block": block, "mode": mode, "percentile": percentile}
    given = {"scale": scale, "zero_point": zero_point}
    rounded = {"rounding": rounding, "scale_rule": scale_rule, "seed": seed}
    quantization = Quantization(
        to, like, normalize, metric, allow_underflow, {**scales, **given, **rounded}
    )
    options = _options_for(target, progress, reading)
    with _driver(cluster, progress) as driver:
        run = Run(driver, overwrite)
        return quantize_source(
            open_source(source, options), Path(target), quantization, run, options
        )


def _options_for(
    target: PathLike, progress: Progress | None, reading: ReadKeywords, *, wants_codes: bool = False
) -> ReadOptions:
    """Text and compressed input is unpacked beside the output, since /tmp may be small."""
    folder = Path(target).resolve().parent
    spool_folder = folder if folder.is_dir() else None
    return dataclasses.replace(
        ReadOptions.of(**reading),
        wants_codes=wants_codes,
        spool_folder=spool_folder,
        progress=progress,
    )


def _driver(cluster: Any, progress: Progress | None) -> contextlib.AbstractContextManager[Driver]:
    if cluster is None:
        return contextlib.nullcontext(Driver(progress))
    from narrowcast.drivers.cluster import connected

    return connected(cluster, progress)


def _as_array(tensor: StoredTensor) -> Any:
    operand = tensor.load()
    if tensor.scaling or tensor.dtype.is_packed:
        return Tensor(operand)
    return operand.to_numpy().view(tensor.dtype.numpy)


def _warn_of_losses(source: Source) -> None:
    """`load` has no summary in which to say that it left something out."""
    for note in source.notes:
        if isinstance(note, Loss):
            warnings.warn(note, stacklevel=3)
