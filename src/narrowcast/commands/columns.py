"""The option `columns`, which shortens the vectors of a source and leaves its other arrays be."""

from dataclasses import replace

from narrowcast.advice import option
from narrowcast.commands.steps.roles import roles_of
from narrowcast.errors import Error
from narrowcast.files.column_slices import with_columns
from narrowcast.files.messages import about, listed
from narrowcast.files.read_options import ReadOptions, resolve_span
from narrowcast.files.source import Source
from narrowcast.models.folders import Model


def in_columns(source: Source, span: slice, options: ReadOptions) -> Source:
    cut = {}
    for name in _vectors(source, options):
        with about(source.subject(name)):
            tensor = source.picked[name]
            if not (columns := resolve_span("columns", span, tensor.shape[-1])):
                raise Error(f"{option('columns')} must take at least one column.")
        cut[name] = with_columns(tensor, columns)
    return replace(source, tensors={**source.tensors, **cut}, picked={**source.picked, **cut})


def _vectors(source: Source, options: ReadOptions) -> list[str]:
    if isinstance(source, Model) and not options.names:
        raise Error(f"{source.path} is a model. Give {option('columns')} a {option('name')} too.")
    names = [name for name, each in source.picked.items() if each.shape]
    if len(source.picked) > 1 or (source.table and len(source.table.names) > 1):
        roles = roles_of(source, options)
        names = [name for name in names if len(source.picked[name].shape) > 1]
        names = [name for name in names if roles[name].has_values or len(source.picked) == 1]
    if not names:
        raise Error(
            f"{option('columns')} shortens vectors, but {source.path} has none among "
            f"{listed(source.picked) or 'its arrays'}. Pick an array with {option('name')}."
        )
    if source.table and len(names) > 1 and not (options.include or options.names):
        raise Error(
            f"{source.path}: {listed(names)} may each be vectors. Name those to shorten, as in "
            f"{option('include', source.default or names[0])}."
        )
    return names
