"""What each format costs, and what it loses."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast.advice import call
from narrowcast.codec.philox import seed_key
from narrowcast.codec.tally import Tally
from narrowcast.commands.survey import excerpt
from narrowcast.commands.survey.candidates import Candidate, candidates
from narrowcast.commands.survey.excerpt import Excerpt
from narrowcast.commands.survey.report import Survey, SurveyRow
from narrowcast.commands.survey.wording import caveats, describe, describe_samples
from narrowcast.comparison import Tolerance, compare_operands
from narrowcast.comparison.statistics import measure
from narrowcast.drivers.threads import Driver
from narrowcast.files.io.progress import Progress
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import DECODING, transfer

_WORST_TENSORS = 5
_ANY_ERROR = Tolerance(atol=math.inf)


class SampleTrial(NamedTuple):
    """One sample in one format."""

    rmse: float
    max_abs: float
    tally: Tally


def survey_source(source: Source, seed: int = 0, progress: Progress | None = None) -> Survey:
    tensors = excerpt.worth_surveying(source)
    samples = excerpt.draw_samples(source, tensors, excerpt.MOST_VALUES, seed_key(seed))
    samples = excerpt.with_ends(samples, tensors, Driver(progress))
    tried = candidates(
        [*tensors.values()], whole_range(samples), is_channels_last=source.format.is_channels_last
    )
    trials = []
    for done, sample in enumerate(samples, 1):
        trials.append([_try(candidate, sample) for candidate in tried])
        if progress:
            progress("Surveying", done, len(samples))

    sizes = _Sizes(source, tensors)
    signals = [root_mean_square(each) for each in samples]
    rows = [
        _row(candidate, samples, signals, own, sizes)
        for candidate, own in zip(tried, zip(*trials, strict=True), strict=True)
    ]
    return Survey(
        str(source.path),
        describe(tensors),
        describe_samples(samples, tensors, seed),
        sizes.before,
        8 * (sizes.before - sizes.kept) / sizes.values,
        None,
        ranked(rows),
        [*source.notes, *caveats(samples)],
    )


def whole_range(samples: Sequence[Excerpt]) -> tuple[float, float] | None:
    if not all((np.rint(each.values) == each.values).all() for each in samples):
        return None
    ends = [end for each in samples for end in each.range]
    return min(ends), max(ends)


def _try(candidate: Candidate, sample: Excerpt) -> SampleTrial:
    actual, expected = Operand.of(np.empty_like(sample.values)), Operand.of(sample.values)
    codes, tally = candidate.encode(expected, sample.ends)
    transfer(codes, actual, DECODING, is_fresh=True)
    error = compare_operands(actual, expected, _ANY_ERROR)
    return SampleTrial(error.rmse, error.max_abs, tally)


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
) -> SurveyRow:
    nbytes, errors = sizes.of(candidate), errors_of(samples, signals, trials)
    return SurveyRow(
        candidate.name,
        call(candidate.verb, **candidate.options),
        bits=8 * nbytes / sizes.values,
        nbytes=nbytes + sizes.kept,
        recall=None,
        search_on_codes=None,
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
    """Largest first, with the best marked."""

    def quality(row: SurveyRow) -> float:
        return -math.inf if row.snr_db is None else row.snr_db

    marked, best = list[SurveyRow](), None
    for row in sorted(sorted(rows, key=quality, reverse=True), key=lambda row: round(row.bits, 2)):
        is_best = best is None or quality(row) > best
        best = quality(row) if is_best else best
        marked.append(dataclasses.replace(row, is_best=is_best))
    return sorted(marked, key=lambda row: -round(row.bits, 2))
