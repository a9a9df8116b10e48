"""The way in for every command: open the files, let the schemes claim tensors, and select."""

import dataclasses
from pathlib import Path

from narrowcast.files.formats import SAFETENSORS
from narrowcast.files.messages import Loss, about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_files
from narrowcast.files.source import PathLike, Source, select
from narrowcast.models.config import quantization_of
from narrowcast.models.folders import Model, is_model, open_model, read_config
from narrowcast.models.schemes import UndecodableError, with_scales


def open_source(
    path: PathLike, options: ReadOptions, *, allows_unknown_scheme: bool = False
) -> Source:
    """Check the headers, and read no more. A checkpoint's codes come with their scales.

    A checkpoint in a scheme that we do not know is refused, unless the caller only hands on or
    lists its arrays as they are.
    """
    path = Path(path)
    source = open_model(path, options) if is_model(path) else open_files(path, options)
    with about(path):
        try:
            source = _with_checkpoint_scales(source)
        except UndecodableError as error:
            if not allows_unknown_scheme:
                raise
            note = Loss(f"These are the arrays as stored, and not all are real values: {error}")
            source = source.noting(note)
    return select(source, options)


def _with_checkpoint_scales(source: Source) -> Source:
    if source.format is not SAFETENSORS:
        return source
    if isinstance(source, Model):
        config = source.config
    else:
        config = read_config(source.paths[0].parent, is_needed=False)
    is_whole = isinstance(source, Model)
    tensors = with_scales(source.tensors, quantization_of(config), is_whole=is_whole)
    return dataclasses.replace(source, tensors=tensors)
