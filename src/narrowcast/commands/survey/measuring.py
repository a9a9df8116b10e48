"""What each format costs, and what it loses."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast.advice import option
from narrowcast.codec.philox import seed_key
from narrowcast.codec.tally import Tally
from narrowcast.commands.survey import excerpt
from narrowcast.commands.survey.candidates import Candidate, candidates
from narrowcast.commands.survey.excerpt import Excerpt
from narrowcast.commands.survey.recall import METRICS, NEIGHBOURS, RecallProbe
from narrowcast.commands.survey.report import Survey, SurveyRow
from narrowcast.commands.survey.wording import caveats, describe, describe_samples
from narrowcast.comparison import Tolerance, compare_operands
from narrowcast.comparison.statistics import measure
from narrowcast.drivers.threads import Driver
from narrowcast.dtypes import BINARY
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.progress import Progress
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.folders import Model
from narrowcast.operand.operand import Operand

_WORST_TENSORS = 5
# With fewer vectors, most of them are among the nearest whatever the format.
_FEWEST_VECTORS = 5 * NEIGHBOURS
# Each format's search costs 200 multiplications for each of these values.
_MOST_SEARCHED = 1 << 22
_ANY_ERROR = Tolerance(atol=math.inf)


class SampleTrial(NamedTuple):
    """One sample in one format."""

    rmse: float
    max_abs: float
    tally: Tally
    recall: float | None


def survey_source(
    source: Source, metric: str | None = None, seed: int = 0, progress: Progress | None = None
) -> Survey:
    """`metric` is l2 by default, if the file is one matrix of vectors."""
    tensors = excerpt.worth_surveying(source)
    metric, most_values = _search_options(source, tensors, metric)
    samples = excerpt.draw_samples(source, tensors, most_values, seed_key(seed))
    samples = excerpt.with_ends(samples, tensors, Driver(progress))
    search = RecallProbe(samples[0].values, metric, seed) if metric else None
    tried = candidates(
        [*tensors.values()], is_vectors=bool(search), whole_range=_whole_range(samples)
    )
    trials = []
    for done, sample in enumerate(samples, 1):
        trials.append([_try(candidate, sample, search) for candidate in tried])
        if progress:
            progress("Surveying", done, len(samples))

    sizes = _Sizes(source, tensors)
    signals = [root_mean_square(each) for each in samples]
    rows = [
        _row(candidate, samples, signals, own, sizes, metric)
        for candidate, own in zip(tried, zip(*trials, strict=True), strict=True)
    ]
    return Survey(
        str(source.path),
        describe(tensors),
        describe_samples(samples, tensors, search, seed),
        sizes.before,
        8 * (sizes.before - sizes.kept) / sizes.values,
        metric,
        ranked(rows),
        [*source.notes, *caveats(samples)],
    )


def _search_options(
    source: Source, tensors: Mapping[str, StoredTensor], asked: str | None
) -> tuple[str | None, int]:
    """The metric, if there is to be a search, and how many values to read."""
    shape = next(iter(tensors.values())).shape
    is_matrix = len(tensors) == 1 and len(shape) == 2 and shape[0] >= _FEWEST_VECTORS
    is_searchable = is_matrix and 1 < shape[1] <= _MOST_SEARCHED // (2 * _FEWEST_VECTORS)
    if (
        asked is not None
        and check_choice(option("metric"), asked, METRICS) != "none"
        and not is_searchable
    ):
        raise Error(
            f"{option('metric')} needs one matrix of at least {_FEWEST_VECTORS} vectors, but "
            f"{source.path} holds {describe(tensors)}. Pick one with {option('name')}, "
            f"or leave {option('metric')} out."
        )
    if asked == "none" or not is_searchable or (isinstance(source, Model) and not asked):
        return None, excerpt.MOST_VALUES
    return asked or "l2", min(excerpt.MOST_VECTORS * shape[1], _MOST_SEARCHED)


def _whole_range(samples: Sequence[Excerpt]) -> tuple[float, float] | None:
    if not all((np.rint(each.values) == each.values).all() for each in samples):
        return None
    ends = [end for each in samples for end in each.range]
    return min(ends), max(ends)


def _try(candidate: Candidate, sample: Excerpt, search: RecallProbe | None) -> SampleTrial:
    decoded = np.empty_like(sample.values)
    actual, expected = Operand.of(decoded), Operand.of(sample.values)
    tally = candidate.round_trip(expected, actual, sample.ends)
    error = compare_operands(actual, expected, _ANY_ERROR)
    return SampleTrial(error.rmse, error.max_abs, tally, search.recall(decoded) if search else None)


def root_mean_square(sample: Excerpt) -> float:
    found = measure(Operand.of(sample.values), sample.values.flat[0]).statistics()
    return math.hypot(found.mean or 0, found.std or 0)


class _Sizes:
    def __init__(self, source: Source, tensors: Mapping[str, StoredTensor]) -> None:
        self._kinds = collections.Counter(
            (each.shape, each.real_dtype) for each in tensors.values()
        )
        self.values = sum(each.codes.size for each in tensors.values())
        stored = tensors if excerpt.usual_array(source) in tensors else source.tensors
        self.before = sum(each.spec.nbytes for each in stored.values())
        self.kept = self.before - sum(each.spec.nbytes for each in tensors.values())

    def of(self, candidate: Candidate) -> int:
        return sum(count * candidate.nbytes(*kind) for kind, count in self._kinds.items())


def _row(
    candidate: Candidate,
    samples: Sequence[Excerpt],
    signals: Sequence[float],
    trials: Sequence[SampleTrial],
    sizes: _Sizes,
    metric: str | None,
) -> SurveyRow:
    nbytes, errors = sizes.of(candidate), errors_of(samples, signals, trials)
    if candidate.codes is BINARY:
        errors |= {"snr_db": None, "max_abs": None}
    return SurveyRow(
        candidate.name,
        candidate.command,
        bits=8 * nbytes / sizes.values,
        nbytes=nbytes + sizes.kept,
        recall=trials[0].recall,
        search_on_codes=candidate.search_on_codes(metric, samples[0].range[0]) if metric else None,
        **errors,
    )


def errors_of(
    samples: Sequence[Excerpt], signals: Sequence[float], trials: Sequence[SampleTrial]
) -> dict[str, Any]:
    """A row's figures of error. Each sample stands for its tensor, so large ones count for more."""
    weights = np.array([each.size for each in samples]) / sum(each.size for each in samples)
    noises = [each.rmse for each in trials]
    signal, noise = (math.hypot(*(np.sqrt(weights) * each)) for each in (signals, noises))
    counts = np.array([(each.tally.clipped, each.tally.flushed) for each in trials])
    clipped, flushed = (weights / [each.values.size for each in samples] @ counts).tolist()
    by_tensor = sorted(
        zip(map(_decibels, signals, noises), (each.name for each in samples), strict=True)
    )
    worst = by_tensor[: _WORST_TENSORS * (len(samples) > 1)]
    return {
        "snr_db": _decibels(signal, noise),
        "max_abs": max(each.max_abs for each in trials),
        "clipped": clipped,
        "flushed": flushed,
        "worst_tensors": {name: snr for snr, name in worst},
    }


def _decibels(signal: float, noise: float) -> float:
    if not (signal and noise):
        return -math.inf if noise else math.inf
    return 20 * (math.log10(signal) - math.log10(noise))


def ranked(rows: Sequence[SurveyRow]) -> list[SurveyRow]:
    """Largest first, with the best marked. Recall decides if there is one, and else the noise."""

    def quality(row: SurveyRow) -> tuple[float, float]:
        return row.recall or 0, -math.inf if row.snr_db is None else row.snr_db

    marked, best = list[SurveyRow](), None
    for row in sorted(sorted(rows, key=quality, reverse=True), key=lambda row: round(row.bits, 2)):
        is_best = best is None or quality(row) > best
        best = quality(row) if is_best else best
        marked.append(dataclasses.replace(row, is_best=is_best))
    return sorted(marked, key=lambda row: -round(row.bits, 2))
