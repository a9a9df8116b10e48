"""A survey of one matrix of vectors: what each format costs a search."""

import math
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import call, option
from narrowcast.codec.philox import seed_key
from narrowcast.commands.neighbors.sides import StoredVectors
from narrowcast.commands.steps.rules import is_most
from narrowcast.commands.survey import excerpt, recall
from narrowcast.commands.survey.candidates import plain_integers
from narrowcast.commands.survey.measuring import whole_range
from narrowcast.commands.survey.recall import NEIGHBOURS, RecallProbe
from narrowcast.commands.survey.vector_formats import (
    Coded,
    VectorFormat,
    WantedSearch,
    vector_formats,
)
from narrowcast.commands.survey.vector_report import (
    Measured,
    VectorRow,
    VectorSurvey,
    marked_rows,
    recommendations,
)
from narrowcast.commands.survey.wording import caveats, describe, describe_samples
from narrowcast.comparison import Tolerance, compare_operands
from narrowcast.drivers.threads import Driver
from narrowcast.dtypes import BINARY
from narrowcast.errors import Error
from narrowcast.files.io.progress import Meter, Progress
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.operand import Operand
from narrowcast.quantization.normalizing import row_lengths

# With fewer vectors, most of them are among the nearest whatever the format.
FEWEST_VECTORS = 5 * NEIGHBOURS
# Each format's search costs a multiplication for each of these values and each query.
_MOST_SEARCHED = 1 << 22
# Unit vectors that were stored in bfloat16 are this far from the length 1.
_UNIT_TOLERANCE = 0.004
# The whole file may flush somewhat more values than its sample does.
_FLUSH_MARGIN = 1.2
_ANY_ERROR = Tolerance(atol=math.inf)


class SearchOptions(NamedTuple):
    metric: str
    queries: StoredVectors | None
    dimensions: tuple[int, ...]
    seed: int


def are_vectors(tensors: Mapping[str, StoredTensor]) -> bool:
    shape = next(iter(tensors.values())).shape
    is_matrix = len(tensors) == 1 and len(shape) == 2 and shape[0] >= FEWEST_VECTORS
    return is_matrix and 1 < shape[1] <= _MOST_SEARCHED // (2 * FEWEST_VECTORS)


def survey_vectors(
    source: Source, search: SearchOptions, reading: Mapping[str, Any], progress: Progress | None
) -> VectorSurvey:
    """`reading` are the reading options as they were given, for the commands that are advised."""
    tensors, seed = excerpt.worth_surveying(source), seed_key(search.seed)
    ((name, tensor),) = tensors.items()
    width = tensor.shape[1]
    dimensions = _checked_dimensions(search.dimensions, width)
    most_values = min(excerpt.MOST_VECTORS * width, _MOST_SEARCHED)
    samples = excerpt.draw_samples(source, tensors, most_values, seed)
    (sample,) = samples = excerpt.with_ends(samples, tensors, Driver(progress))
    base, (queries, own_rows) = sample.values, _queries(search.queries, sample.values, seed)
    probe = RecallProbe(base, queries, search.metric, seed, own_rows)
    lengths = row_lengths(Operand.of(base))
    wanted = WantedSearch(search.metric, bool((abs(lengths - 1) < _UNIT_TOLERANCE).all()))
    formats = vector_formats(plain_integers(whole_range(samples)), dimensions, wanted)
    tried = [each for each in formats if each.candidate.codes.bits <= tensor.dtype.bits]
    meter, measured = Meter(progress, "Surveying", len(tried)), []
    for each in tried:
        coded = each.apply(base, queries, wanted, sample.ends)
        recalls = probe.recalls(coded.base, coded.queries, coded.search_on_codes or search.metric)
        options = _options(each, source, reading)
        is_flushed = is_most(_FLUSH_MARGIN * coded.tally.flushed, coded.tally.nonzero)
        row = _row(each, options, tensor, coded, recalls)
        measured.append(Measured(each, options, row, recalls, is_flushed))
        meter.advance(1)

    asked = f"{len(queries):,} of them as queries"
    if search.queries:
        noun = "queries" if len(queries) > 1 else "query"
        asked = f"{len(queries):,} {noun} from {search.queries.name}"
    again = {key: value for key, value in reading.items() if key not in ("include", "exclude")}
    again["name"] = name if len(source.tensors) > 1 or reading.get("name") else None
    return VectorSurvey(
        str(source.path),
        describe(tensors),
        f"{describe_samples(samples, tensors, seed, are_vectors=True)}, with {asked}",
        tensor.spec.nbytes,
        8 * tensor.spec.nbytes / tensor.codes.size,
        search.metric,
        marked_rows(measured),
        [*source.notes, *caveats(samples, is_preprocessed=True)],
        recommendations(measured, source, width, again),
    )


def _checked_dimensions(given: tuple[int, ...], width: int) -> list[int]:
    if not all(0 < each <= width for each in given):
        raise Error(f"{option('dims')} must each be from 1 to {width:,}, the vectors' width.")
    return sorted(set(given) - {width}, reverse=True)


def _queries(
    given: StoredVectors | None, base: NDArray[Any], seed: int
) -> tuple[NDArray[Any], NDArray[np.int64] | None]:
    """The queries, and their rows in the base if they were drawn from it."""
    if given is None:
        rows = np.array(excerpt.spread(len(base), recall.QUERIES, random.Random(seed)))
        return base[rows], rows
    width = base.shape[1]
    if given.tensor.shape[1:] != (width,) or not given.tensor.shape[0]:
        raise Error(f"The queries must be rows of {width:,}, but {given.name} is {given.tensor}.")
    tensors = {"queries": given.tensor}
    (sample,) = excerpt.draw_samples(given.source, tensors, recall.QUERIES * width, seed)
    if sample.nonfinite:
        raise Error(f"{given.name} holds NaN or infinity, so those queries have no neighbours.")
    return sample.values[: recall.QUERIES].astype(base.dtype), None


def _options(format: VectorFormat, source: Source, reading: Mapping[str, Any]) -> dict[str, Any]:
    flags = {"normalize": format.normalize or None, "center": format.center or None}
    if format.dimensions is None:
        return format.candidate.options | flags
    given = ReadOptions.of(**reading).columns
    start = source.first_field if given is None else given.start or 0
    columns = f"{start or ''}:{start + format.dimensions}"
    return {**format.candidate.options, "columns": columns, **flags}


def _row(
    format: VectorFormat,
    options: Mapping[str, Any],
    tensor: StoredTensor,
    coded: Coded,
    recalls: recall.Recalls,
) -> VectorRow:
    candidate, (count, width), real = format.candidate, tensor.shape, coded.before.dtype
    kept, size = format.dimensions or width, coded.before.form.size
    has_magnitudes, vector_bytes = candidate.codes is not BINARY, candidate.codes.nbytes(kept)
    nbytes = candidate.nbytes((count, kept), real) if has_magnitudes else count * vector_bytes
    nbytes += format.center * real.nbytes(kept)
    error = compare_operands(coded.after, coded.before, _ANY_ERROR) if has_magnitudes else None
    return VectorRow(
        format.name,
        call(candidate.verb, **options),
        bits=8 * nbytes / tensor.codes.size,
        nbytes=nbytes,
        snr_db=None if error is None else error.snr_db,
        max_abs=None if error is None else error.max_abs,
        clipped=coded.tally.clipped / size,
        flushed=coded.tally.flushed / size,
        recall=float(recalls.raw.mean()),
        search_on_codes=coded.search_on_codes,
        worst_tensors={},
        dimensions=kept,
        vector_bytes=vector_bytes,
        recall_noise=recalls.noise,
        rescored_recall=float(recalls.rescored.mean()),
    )
