"""What `convert` and `quantize` do for a model that llama.cpp will run."""

import dataclasses
from collections.abc import Collection

from narrowcast.advice import command, option
from narrowcast.casting import Cast
from narrowcast.commands.steps.cast_step import CastStep
from narrowcast.dtypes import FLOAT16, FLOAT32, DType
from narrowcast.errors import Error
from narrowcast.files.messages import about, listed
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.config import dtype_in
from narrowcast.models.folders import Model
from narrowcast.models.gguf import mixes
from narrowcast.models.gguf.translation import as_gguf

# The version of ggml's block layouts, which has not changed since 2023.
_QUANTIZATION_VERSION = 2


def in_float_type(source: Source, asked: DType | None) -> tuple[Source, DType | None]:
    """The model with only the matrices picked that take the type, and that type."""
    _check_readable(source)
    dtype = asked or (_own_type(source) if isinstance(source, Model) else None)
    if dtype is None:
        return source, None
    if dtype.name not in mixes.FLOAT_FILE_TYPES:
        raise Error(
            f"llama.cpp runs no model in {dtype}. Use {', '.join(mixes.FLOAT_FILE_TYPES)}, or "
            f"{command('quantize')} with {option('to', 'q8_0')}."
        )
    source = as_gguf(source) if isinstance(source, Model) else source
    names = [name for name, each in source.picked.items() if mixes.is_quantized(name, each.shape)]
    return _picking(source, names, mixes.FLOAT_FILE_TYPES[dtype.name]), dtype


def in_mix(source: Source, to: object, *, has_importance: bool) -> tuple[Source, dict[str, str]]:
    """The model with only the matrices picked that the mix changes, and the type of each."""
    _check_readable(source)
    mix = mixes.find_mix(to)
    if mix is None:
        raise Error(
            f"For llama.cpp, {option('to')} must be one of {', '.join(mixes.MIXES)}, "
            f"but is {str(to)!r}. For a type of floats, use {command('convert')}."
        )
    source = as_gguf(source) if isinstance(source, Model) else source
    shapes = {name: tensor.shape for name, tensor in source.tensors.items()}
    with about(source.path):
        types = mixes.choose_types(mix, shapes, source.metadata, has_importance=has_importance)
    source = _picking(source, types, mix.file_type)
    return source.noting(*_notes(source, mix)), {name: types[name] for name in source.picked}


def float16_step(subject: str, tensor: StoredTensor, allows_underflow: bool) -> CastStep:
    """For a matrix whose rows fit no block."""
    cast = Cast(FLOAT16, overflow="raise", is_counted=True)
    return CastStep(subject, tensor, False, allows_underflow, cast, takes_scale=False)


def _own_type(model: Model) -> DType:
    largest = max(model.tensors.values(), key=lambda each: each.codes.size, default=None)
    dtype = largest.dtype if largest and largest.is_plain else dtype_in(model.config)
    return dtype if dtype and dtype.name in mixes.FLOAT_FILE_TYPES else FLOAT32


def _check_readable(source: Source) -> None:
    if source.unread:
        raise Error(
            f"{source.path}: {listed(source.unread, 3)} cannot be read, so the new model would "
            f"lack that. The first {next(iter(source.unread.values()))}."
        )


def _picking(source: Source, names: Collection[str], file_type: int) -> Source:
    picked = {name: each for name, each in source.picked.items() if name in names and each.is_real}
    if not picked:
        raise Error(
            f"{source.path}: llama.cpp takes only weight matrices in another type, and there is "
            f"none among {listed(source.picked, 3) or 'the tensors'}."
        )
    labels = {"general.quantization_version": _QUANTIZATION_VERSION, "general.file_type": file_type}
    return dataclasses.replace(source, picked=picked, metadata={**source.metadata, **labels})


def _notes(source: Source, mix: mixes.Mix) -> list[str]:
    notes, tensors = [], source.picked.values()
    if coarse := sorted({each.dtype.name for each in tensors if each.dtype.bits < 16}):
        notes.append(
            f"The input is already quantized ({', '.join(coarse)}), so two errors add up. "
            "The original would give a better model."
        )
    if odd := sum(not mixes.fits(mix.usual, each.shape[-1]) for each in tensors):
        notes.append(
            f"{odd:,} of {len(tensors):,} matrices have rows that are not whole blocks of "
            f"{mix.usual}. They get the types that llama-quantize falls back to."
        )
    return notes
