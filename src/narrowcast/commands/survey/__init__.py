"""`survey`: which format should I use?

A seeded `excerpt` of the file is put through each of the `candidates` and back, and `measuring`
says what that costs. A matrix of `vectors` and a `model` folder each get formats of their own.
"""

from dataclasses import replace
from typing import Unpack

from narrowcast.advice import option
from narrowcast.commands.neighbors import sides
from narrowcast.commands.opening import open_source
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.steps.roles import BASES, QUERIES
from narrowcast.commands.survey.excerpt import worth_surveying
from narrowcast.commands.survey.measuring import survey_source
from narrowcast.commands.survey.plot import plot_survey
from narrowcast.commands.survey.recall import METRICS
from narrowcast.commands.survey.report import Survey
from narrowcast.commands.survey.vectors import (
    FEWEST_VECTORS,
    SearchOptions,
    are_vectors,
    survey_vectors,
)
from narrowcast.commands.survey.wording import describe
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.progress import Progress
from narrowcast.files.read_options import ReadKeywords, ReadOptions, parse_sizes
from narrowcast.files.source import PathLike, Source
from narrowcast.layout import ShapeLike
from narrowcast.models.folders import Model
from narrowcast.search.metrics import OWN_NAMES


def survey(
    path: PathLike,
    *,
    metric: str | None = None,
    queries: PathLike | None = None,
    dims: ShapeLike | str | None = None,
    seed: int = 0,
    plot: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> Survey:
    """Measure what each format would cost on a file's values, in size and in quality.

    One matrix is taken as vectors, and gets the recall of `queries` under `metric`. Those are by
    default the file's own, or else some of its rows and l2. `dims` are shorter widths to try too.
    A model folder gets the schemes that loaders run.
    """
    options = for_queries = replace(ReadOptions.of(**reading), progress=progress)
    if queries is not None:
        options, for_queries = sides.options_of_both(path, queries, options, None)
    source = open_source(path, options)
    is_whole = metric is None and not (options.names or options.rows or options.shape)
    search = None
    if _is_searched(source, metric, queries, dims):
        asked = (
            _own_queries(source, options)
            if queries is None
            else sides.open_queries(queries, for_queries)
        )
        widths = () if dims is None else parse_sizes(option("dims"), dims)
        search = SearchOptions(_metric(source, metric), asked, widths, seed)
        source = source.also_reading(*asked.source.paths) if asked else source
    with plotting(plot, size=(9, 5.5), overwrite=overwrite, inputs=source.paths) as figure:
        if search:
            given = {key: each for key, each in reading.items() if _is_kept(key, options)}
            found: Survey = survey_vectors(source, search, given, progress)
        elif isinstance(source, Model) and source.config and is_whole:
            from narrowcast.commands.survey.model import survey_model

            found = survey_model(source, options, seed, progress)
        else:
            found = survey_source(source, seed, progress)
        if figure:
            plot_survey(figure, found)
    return found


def _is_kept(keyword: str, options: ReadOptions) -> bool:
    """Whether a reading option acts on the base, and not on the queries alone."""
    field = {"from_": "dtype", "name": "names"}.get(keyword, keyword)
    return bool(getattr(options, field) != getattr(ReadOptions, field))


def _is_searched(source: Source, metric: str | None, queries: object, dims: object) -> bool:
    given = {"queries": queries, "dims": dims, "metric": metric}
    asked = [option(name) for name, value in given.items() if value is not None]
    if metric is not None and check_choice(option("metric"), metric, METRICS) == "none":
        if len(asked) > 1:
            raise Error(f"{option('metric', 'none')} means no search, so leave out {asked[0]}.")
        return False
    if isinstance(source, Model) and not asked:
        return False
    tensors = worth_surveying(source)
    if asked and not are_vectors(tensors):
        raise Error(
            f"{asked[0]} needs one matrix of at least {FEWEST_VECTORS} vectors, but "
            f"{source.path} holds {describe(tensors)}. Pick one with {option('name')}, "
            f"or leave {asked[0]} out."
        )
    return are_vectors(tensors)


def _metric(source: Source, given: str | None) -> str:
    named = given or str(source.metadata.get("distance", "l2"))
    if (metric := OWN_NAMES.get(named, named)) not in METRICS or metric == "none":
        raise Error(
            f"{source.path} names the distance {named!r}, which a survey cannot measure. "
            f"Give a {option('metric')}: {', '.join(METRICS)}."
        )
    return metric


def _own_queries(source: Source, options: ReadOptions) -> sides.StoredVectors | None:
    """Those beside the base in its file, whichever arrays and rows the options picked."""
    if not source.format.has_names or next(iter(worth_surveying(source))) not in BASES:
        return None
    _, whole = sides.options_of_both(source.path, source.path, options, None)
    names = open_source(source.path, whole.without("columns", "shape")).tensors
    name = next((each for each in QUERIES if each in names), None)
    return sides.open_queries(source.path, replace(whole, names=(name,))) if name else None
