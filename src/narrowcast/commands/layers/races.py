"""Timing the convolution algorithms on one layer, and checking what each of them computed."""

import contextlib
import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from narrowcast.advice import option
from narrowcast.commands.layers import onednn, user_kernel
from narrowcast.commands.layers.networks import Layer
from narrowcast.commands.layers.samples import CHANNELS_LAST, LayerSample
from narrowcast.commands.layers.timing import time_rounds
from narrowcast.commands.layers.verdicts import Verdict, judge
from narrowcast.convolution.planner import ConvPlan
from narrowcast.errors import Error
from narrowcast.operand.form import Form
from narrowcast.tensor import Tensor, as_operand
from narrowcast.walk.transfer import copy

CONTESTANTS = ("im2col", "direct", "winograd", onednn.NAME, user_kernel.NAME)
ALGORITHMS = ("auto", *CONTESTANTS[:-1])


class Lineup(NamedTuple):
    """Who takes part in each race, and how it is run."""

    rounds: int
    is_channels_last: bool = True
    algorithms: Sequence[str] = ALGORITHMS
    kernel: user_kernel.UserKernel | None = None


@dataclass(frozen=True)
class Timing:
    algorithm: str
    seconds: float
    """The median of the rounds."""
    spread: float
    """The slowest round less the fastest, as a share of the median."""
    gflops: float
    """The operations of a direct convolution, whatever the algorithm really did."""
    verdict: Verdict
    gflops_range: tuple[float, float]
    """In the slowest round, and in the fastest."""


@dataclass(frozen=True)
class Race:
    layer: Layer
    timings: list[Timing]
    auto: str
    """The algorithm that `auto` picks."""
    notes: list[str]


def race(sample: LayerSample, lineup: Lineup) -> Race:
    """Time each algorithm. Preparing its weights is not timed, but allocating its output is."""
    layer = sample.layer
    plan = sample.conv().plan(layer.input_shape, sample.dtype)
    with contextlib.ExitStack() as stack:
        calls, notes = _contestants(sample, lineup, plan, stack)
        if lineup.kernel:
            calls[user_kernel.NAME] = own = lineup.kernel.contestant(sample)
            user_kernel.channels_first(own(), sample)
        if not calls:
            raise Error(f"No {option('algorithm')} can run {layer.name}. {' '.join(notes)}")
        seconds = time_rounds(calls, lineup.rounds)
        outputs = {name: call() for name, call in calls.items()}
        if lineup.kernel:
            outputs[user_kernel.NAME] = user_kernel.channels_first(
                outputs[user_kernel.NAME], sample
            )
        verdicts = judge(sample, {name: _as_array(output) for name, output in outputs.items()})
    timings, work = [], layer.operations / 1e9
    for name, times in seconds.items():
        median, rates = statistics.median(times), (work / max(times), work / min(times))
        spread = (max(times) - min(times)) / median
        timings.append(Timing(name, median, spread, work / median, verdicts[name], rates))
    if timings[0].verdict.is_sampled:
        notes.append(
            "The reference ran on a sample, and all outputs were compared with each other."
        )
    return Race(layer, timings, plan.algorithm, notes)


def _contestants(
    sample: LayerSample, lineup: Lineup, plan: ConvPlan, stack: contextlib.ExitStack
) -> tuple[dict[str, Callable[[], Any]], list[str]]:
    """Those that were asked for and can run, and a note on each that cannot."""
    x = _channels_last(sample.x) if lineup.is_channels_last else sample.x
    wanted = {plan.algorithm if name == "auto" else name for name in lineup.algorithms}
    calls: dict[str, Callable[[], Any]] = {}
    notes = []
    for name in filter(wanted.__contains__, (*CONTESTANTS, "reference")):
        if name == onednn.NAME and (obstacle := onednn.obstacle(sample)):
            notes.append(f"{name} did not run, since {obstacle}.")
        elif name == onednn.NAME:
            calls[name] = stack.enter_context(onednn.contestant(sample, x))
        elif name in plan.algorithms:
            calls[name] = functools.partial(sample.conv(algorithm=name), x)
        else:
            notes.append(f"{name.capitalize()} is left out where it does not apply.")
    return calls, notes


def totals(races: list[Race]) -> dict[str, float]:
    """A network's seconds under `auto`, and under each contestant that ran every layer."""
    times = [{timing.algorithm: timing.seconds for timing in each.timings} for each in races]
    for each, layer_times in zip(races, times, strict=True):
        if each.auto in layer_times:
            layer_times["auto"] = layer_times[each.auto]
    names = [name for name in ("auto", *CONTESTANTS) if all(name in each for each in times)]
    counts = [each.layer.count for each in races]
    return {name: float(np.dot(counts, [each[name] for each in times])) for name in names}


def _channels_last(x: Any) -> Any:
    """The same shape and values, with the channels innermost in memory."""
    source = as_operand(x)
    codes = copy(source.scaled(None), Form.dense(source.dtype, source.shape, CHANNELS_LAST))
    moved = Tensor(codes.scaled(source.scaling))
    return moved if source.scaling else moved.codes


def _as_array(output: Any) -> Any:
    return np.asarray(Tensor.from_codes(output))
