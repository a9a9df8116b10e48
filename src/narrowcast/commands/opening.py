"""The way in for every command: open the files, let a scheme claim tensors, and select."""

import dataclasses

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.formats import GGUF, PYTORCH, SAFETENSORS
from narrowcast.files.io.paths import as_path
from narrowcast.files.messages import Loss, about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_files
from narrowcast.files.source import PathLike, Source, select
from narrowcast.models.folders import Checkpoint, is_model, open_model


def open_source(
    path: PathLike,
    options: ReadOptions,
    *,
    allows_unknown_scheme: bool = False,
    like_folder: bool = False,
) -> Source:
    """Check the headers, and read no more. A checkpoint's codes come with their scales.

    A checkpoint in a scheme that we do not know is refused, unless the caller only hands on or
    lists its arrays as they are. `like_folder` gives a GGUF model transformers' names and rows.
    """
    source = open_unselected(path, options, allows_unknown_scheme=allows_unknown_scheme)
    if like_folder and source.format is GGUF:
        from narrowcast.models.gguf.translation import as_folder

        source = as_folder(source)
    return selected(source, options)


def selected(whole: Source, options: ReadOptions) -> Source:
    """`select`, and then the option `columns`, which must know what each array is for."""
    source = select(whole, options)
    if options.columns is None or source.has_cut_columns:
        return source
    from narrowcast.commands.columns import in_columns

    return in_columns(source, options.columns, options)


def open_unselected(
    path: PathLike, options: ReadOptions, *, allows_unknown_scheme: bool = False
) -> Source:
    path = as_path(path)
    source = open_model(path, options) if is_model(path) else open_files(path, options)
    if source.format in (SAFETENSORS, PYTORCH):
        with about(path):
            source = _decoded(source, options, allows_unknown_scheme=allows_unknown_scheme)
    return source


def _decoded(source: Source, options: ReadOptions, *, allows_unknown_scheme: bool) -> Source:
    # Commands on vector files start sooner without the schemes.
    from narrowcast.models.claiming import claimed

    checkpoint = source if isinstance(source, Checkpoint) else Checkpoint(**vars(source))
    try:
        checkpoint = claimed(checkpoint)
    except Error as error:
        if not allows_unknown_scheme:
            raise
        note = f"These are the arrays as stored, and not all are real values: {error}"
        return source.noting(Loss(note))
    if options.wants_codes:
        _check_no_quantized_weight(checkpoint, options)
    if options.names:  # What is asked for by name is never dropped as a marker.
        return dataclasses.replace(checkpoint, marker_arrays=frozenset())
    return checkpoint


def _check_no_quantized_weight(source: Source, options: ReadOptions) -> None:
    for name, tensor in source.tensors.items():
        if tensor.originals and name in (options.names or [name]) and options.picks(name):
            raise Error(
                f"{name!r} has scales of its own, which {option('bias')} and {option('scale')} "
                "would pass over. Leave them out to dequantize it, and apply them to the result."
            )
