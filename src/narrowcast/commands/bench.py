"""`narrowcast bench`: time the convolution algorithms, and check their answers."""

import csv
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrowcast.advice import option
from narrowcast.commands.layers import options
from narrowcast.commands.layers.networks import Layer, networks
from narrowcast.commands.layers.races import Race, Timing, race, totals
from narrowcast.commands.layers.samples import DEFAULT_SEED, make_sample
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.plots.races import plot_races
from narrowcast.commands.tables import table
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.options import Limits
from narrowcast.convolution.requantization import Rule
from narrowcast.dtypes import DType
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.progress import Progress
from narrowcast.jit import current_target, get_num_threads
from narrowcast.layout import ShapeLike, as_integers


@dataclass(frozen=True)
class Benchmark:
    """Each algorithm's time and verdict on each layer."""

    races: list[Race]
    dtype: DType
    setting: str
    """The type, memory order, seed, CPU target and thread count, in words."""

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[str]:
        """A sentence for each wrong answer, which names its worst element."""
        return [
            f"{timing.algorithm} is wrong on {each.layer.name}: {timing.verdict.worst}."
            for each in self.races
            for timing in each.timings
            if not timing.verdict.is_right
        ]

    def to_json(self) -> list[dict[str, Any]]:
        """A row for each algorithm on each layer, led by the layer's seven sizes."""
        return [_row(each, timing, self.dtype) for each in self.races for timing in each.timings]

    def to_csv(self) -> str:
        rows, text = self.to_json(), io.StringIO()
        writer = csv.DictWriter(text, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    def __str__(self) -> str:
        unit = "GOP/s" if self.dtype.is_integer else "GFLOP/s"
        heading = "layer", "algorithm", "median ms", "spread", unit, "max error", "of allowed"
        rows = [_cells(each, timing) for each in self.races for timing in each.timings]
        lines = [table((*heading, "verdict"), rows, left=2), ""]
        lines.append(f"{self.setting}. * is what auto picks.")
        if len(self.races) > 1:
            sums = (f"{name} {1e3 * time:.2f} ms" for name, time in totals(self.races).items())
            lines.append(f"All layers, each as often as it occurs: {', '.join(sums)}.")
        lines += dict.fromkeys(note for each in self.races for note in each.notes)
        return "\n".join(lines)


def bench(
    sizes: ShapeLike | str | None = None,
    *,
    stride: ShapeLike | str = 1,
    padding: PaddingLike | str = 0,
    dilation: ShapeLike | str = 1,
    groups: int = 1,
    channel_axis: int = -1,
    activation: str | Limits | None = None,
    dtype: object = "float32",
    seed: int = DEFAULT_SEED,
    requantize: Rule | None = None,
    suite: str | None = None,
    rounds: int = 5,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Benchmark:
    """Time the convolution algorithms on a layer, and check their answers.

    `sizes` are N, IC, IH, IW, FH, FW and OC. `suite` names a network, whose layers run instead.
    Integer layers are requantized by the "onnx" rule unless `requantize` names another.
    """
    layers = _layers(sizes, options.parse_window(stride, padding, dilation, groups), suite)
    is_channels_last = check_choice(option("channel_axis"), channel_axis, (1, -1, 3)) != 1
    format, rule = options.parse_arithmetic(dtype, requantize, "onnx")
    if min(as_integers(option("rounds"), [rounds])) < 1:
        raise Error(f"{option('rounds')} must be at least 1, but is {rounds}.")
    if overwrite and plot is None:
        raise Error(f"{option('overwrite')} needs {option('plot')}, the only file that is written.")
    limits, races = options.parse_activation(activation), list[Race]()
    setting = (
        f"{format}, {'NHWC' if is_channels_last else 'NCHW'}, seed {seed}, "
        f"{current_target().name}, threads: {get_num_threads()}"
    )
    path, inches = None if plot is None else Path(plot), (8, 1.6 + 0.55 * len(layers))
    with plotting(path, size=inches, overwrite=overwrite) as figure:
        for layer in layers:
            sample = make_sample(layer, format, seed, limits, rule)
            races.append(race(sample, rounds, is_channels_last=is_channels_last))
            if progress:
                progress("Timing", len(races), len(layers))
        if figure:
            plot_races(figure, races, setting)
    return Benchmark(races, format, setting)


def _layers(
    sizes: ShapeLike | str | None, window: dict[str, Any], suite: str | None
) -> list[Layer]:
    if suite is None:
        return [options.parse_layer(sizes, window)]
    if sizes or window not in (options.parse_window(1, padding, 1, 1) for padding in (0, "0")):
        raise Error(
            f"{option('suite')} gives each layer's sizes, stride, padding, dilation and groups. "
            "Leave those out."
        )
    check_choice(option("suite"), suite, [*networks(), "all"])
    return [layer for name, each in networks().items() if suite in (name, "all") for layer in each]


def _row(race: Race, timing: Timing, dtype: DType) -> dict[str, Any]:
    layer, geometry = race.layer, race.layer.geometry
    sizes = (*layer.input_shape, *layer.weight_shape[2:], layer.weight_shape[0])
    return {
        **{name.lower(): size for name, size in zip(options.SIZE_NAMES, sizes, strict=True)},
        "stride": "x".join(map(str, geometry.window.stride)),
        "padding": " ".join(str(side) for pair in geometry.padding for side in pair),
        "dilation": "x".join(map(str, geometry.window.dilation)),
        "groups": layer.groups,
        "dtype": dtype.name,
        "layer": layer.name,
        "count": layer.count,
        "algorithm": timing.algorithm,
        "is_auto": timing.algorithm == race.auto,
        "median_ms": float(f"{1e3 * timing.seconds:.4g}"),
        "spread": round(timing.spread, 3),
        "gflops": float(f"{timing.gflops:.4g}"),
        "max_error": float(f"{timing.verdict.max_error:.3g}"),
        "share_of_allowed": float(f"{timing.verdict.share_of_allowed:.3g}"),
        "verdict": str(timing.verdict),
    }


def _cells(race: Race, timing: Timing) -> list[object]:
    return [
        race.layer.name if timing is race.timings[0] else "",
        timing.algorithm + " *" * (timing.algorithm == race.auto),
        f"{1e3 * timing.seconds:.3f}",
        f"{timing.spread:.0%}",
        f"{timing.gflops:.1f}",
        f"{timing.verdict.max_error:.2g}",
        f"{timing.verdict.share_of_allowed:.1%}",
        timing.verdict,
    ]
