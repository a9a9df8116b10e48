"""`narrowcast bench`: time the convolution algorithms, and check their answers."""

import contextlib
import csv
import importlib.metadata
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from narrowcast.advice import option
from narrowcast.commands.layers import options
from narrowcast.commands.layers.networks import Layer, networks, read_layers
from narrowcast.commands.layers.races import ALGORITHMS, Lineup, Race, Timing, race, totals
from narrowcast.commands.layers.samples import DEFAULT_SEED, IntegerChoices, make_sample
from narrowcast.commands.layers.user_kernel import UserKernel
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.plots.races import plot_races
from narrowcast.commands.tables import printable, table
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.options import Limits, read_activation
from narrowcast.convolution.requantization import Rule
from narrowcast.dtypes import DType
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.paths import as_path
from narrowcast.files.io.progress import Progress
from narrowcast.jit import current_target, get_num_threads
from narrowcast.jit.host import usable_cpus
from narrowcast.jit.settings import set_num_threads
from narrowcast.layout import ShapeLike, as_integers


@dataclass(frozen=True)
class Benchmark:
    """Each algorithm's time and verdict on each layer."""

    races: list[Race]
    dtype: DType
    conditions: dict[str, Any]
    """How it was run, as the last columns of each record."""

    @property
    def setting(self) -> str:
        """The same, in words."""
        named = "{layout}, seed {seed}, {target}, threads: {threads}".format_map(self.conditions)
        rule = self.conditions["requantize"]
        return f"{self.dtype}{f' under the {rule} rule' if rule else ''}, {named}"

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[str]:
        """A sentence for each wrong answer, which names its worst element."""
        return [
            printable(f"{timing.algorithm} is wrong on {each.layer.name}: {timing.verdict.worst}.")
            for each in self.races
            for timing in each.timings
            if not timing.verdict.is_right
        ]

    def to_json(self) -> list[dict[str, Any]]:
        """A row for each algorithm on each layer, led by the layer's seven sizes."""
        rows = (_row(each, timing, self.dtype) for each in self.races for timing in each.timings)
        return [row | self.conditions for row in rows]

    def to_csv(self) -> str:
        rows, text = self.to_json(), io.StringIO()
        writer = csv.DictWriter(text, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _as_text(cell) for name, cell in row.items()} for row in rows)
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
    layers: str | os.PathLike[str] | None = None,
    kernel: Callable[..., Any] | str | os.PathLike[str] | None = None,
    algorithm: str | Sequence[str] | None = None,
    threads: int | None = None,
    rounds: int = 5,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Benchmark:
    """Time the convolution algorithms on a layer, and check their answers.

    `sizes` are N, IC, IH, IW, FH, FW and OC. In their place, `suite` names a network, and `layers`
    is a CSV file of them. `kernel` is your own function, which is timed and judged beside ours.
    Integer sums follow the "onnx" rule, or "tflite" with a kernel, unless `requantize` is given.
    """
    given = options.Given(bench, locals())
    if suite is None and layers is None:
        chosen = [
            options.parse_layer(sizes, options.parse_window(stride, padding, dilation, groups))
        ]
    else:
        source = option("suite" if layers is None else "layers")
        window = "sizes", "stride", "padding", "dilation", "groups"
        given.refuse(window, f"{source} gives each layer's sizes and window")
        chosen = _listed_layers(suite, layers)
    format, rule = options.parse_arithmetic(
        dtype, requantize, "onnx" if kernel is None else "tflite"
    )
    if overwrite and plot is None:
        raise Error(f"{option('overwrite')} needs {option('plot')}, the only file that is written.")
    lineup, limits = (
        _lineup(rounds, channel_axis, algorithm, kernel),
        options.parse_activation(activation),
    )
    choices, races = IntegerChoices(is_planted=kernel is not None), list[Race]()
    inches = 8, 1.6 + 0.6 * len(chosen)
    with _using_threads(threads), plotting(plot, size=inches, overwrite=overwrite) as figure:
        conditions = _conditions(lineup, seed, limits, rule if format.is_integer else None)
        for layer in chosen:
            races.append(race(make_sample(layer, format, seed, limits, rule, choices), lineup))
            if progress:
                progress("Timing", len(races), len(chosen))
        found = Benchmark(races, format, conditions)
        if figure:
            plot_races(figure, races, found.setting)
    return found


def _listed_layers(suite: str | None, path: str | os.PathLike[str] | None) -> list[Layer]:
    suites = networks() if path is None else read_layers(as_path(path))
    suite = check_choice(option("suite"), "all" if suite is None else suite, [*suites, "all"])
    return [layer for name, each in suites.items() if suite in (name, "all") for layer in each]


def _lineup(rounds: int, channel_axis: int, algorithm: Any, kernel: Any) -> Lineup:
    if min(as_integers(option("rounds"), [rounds])) < 1:
        raise Error(f"{option('rounds')} must be at least 1, but is {rounds}.")
    is_channels_last = check_choice(option("channel_axis"), channel_axis, (1, -1, 3)) != 1
    if kernel is not None and not is_channels_last:
        raise Error(f"{option('kernel')} is given NHWC arrays. Leave out {option('channel_axis')}.")
    names = algorithm.split(",") if isinstance(algorithm, str) else algorithm or ALGORITHMS
    names = [check_choice(option("algorithm"), name, ALGORITHMS) for name in names]
    return Lineup(
        rounds, is_channels_last, names, None if kernel is None else UserKernel.of(kernel)
    )


@contextlib.contextmanager
def _using_threads(count: int | None) -> Iterator[None]:
    before = get_num_threads()
    if count is not None:
        set_num_threads(count)
    try:
        yield
    finally:
        if count is not None:
            set_num_threads(before)


def _conditions(lineup: Lineup, seed: int, activation: Any, rule: Rule | None) -> dict[str, Any]:
    return {
        "layout": "NHWC" if lineup.is_channels_last else "NCHW",
        "activation": activation and "from {:g} to {:g}".format(*read_activation(activation)),
        "requantize": rule,
        "seed": seed,
        "rounds": lineup.rounds,
        "threads": min(get_num_threads(), usable_cpus()),
        "target": current_target().name,
        "version": importlib.metadata.version("narrowcast"),
        "kernel": lineup.kernel and lineup.kernel.description,
    }


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.startswith(tuple("=+-@")) + printable(cell)


def _row(race: Race, timing: Timing, dtype: DType) -> dict[str, Any]:
    layer, geometry = race.layer, race.layer.geometry
    sizes = (*layer.input_shape, *layer.weight_shape[2:], layer.weight_shape[0])
    return {
        **{name.lower(): size for name, size in zip(options.SIZE_NAMES, sizes, strict=True)},
        "stride": "x".join(map(str, geometry.window.stride)),
        "padding": " ".join(map(str, layer.sides)),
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
