"""`narrowcast bench`."""

import csv
import sys
from typing import Annotated, Any

from narrowcast.cli import layer_options, options
from narrowcast.cli.parser import Option
from narrowcast.cli.printing import complain, progress_bar, say, say_json, say_table
from narrowcast.commands.bench import Race, Timing, race, totals
from narrowcast.commands.layers.networks import Layer, network, networks
from narrowcast.commands.layers.samples import DEFAULT_SEED, make_sample
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.plots.races import plot_races
from narrowcast.convolution.requantization import RULES
from narrowcast.errors import Error, check_choice
from narrowcast.jit import current_target, get_num_threads

_SUITE_HELP = f"The layers of {', '.join(networks())}, or all."
_PLAIN_WINDOW = layer_options.window_options("1", "0", "1", 1)


def command(
    sizes: layer_options.Sizes = None,
    *,
    stride: layer_options.Stride = "1",
    padding: layer_options.Padding = "0",
    dilation: layer_options.Dilation = "1",
    groups: layer_options.Groups = 1,
    channel_axis: Annotated[int, Option(metavar="AXIS", help="-1 for NHWC, 1 for NCHW.")] = -1,
    activation: layer_options.Activation = None,
    dtype: layer_options.Type = "float32",
    seed: layer_options.Seed = DEFAULT_SEED,
    requantize: layer_options.Requantize = "onnx",
    suite: Annotated[str | None, Option(metavar="NETWORK", help=_SUITE_HELP)] = None,
    rounds: Annotated[int, Option(metavar="N", help="How often each is timed.")] = 5,
    as_csv: Annotated[bool, Option("--csv", help="Print the results as CSV.")] = False,
    plot: Annotated[str | None, Option(metavar="PNG", help="Draw the rates.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> int:
    """Time the convolution algorithms on a layer, and check their answers."""
    layers = _layers(sizes, layer_options.window_options(stride, padding, dilation, groups), suite)
    is_channels_last = check_choice("--channel-axis", channel_axis, (1, -1, 3)) != 1
    rule = check_choice("--requantize", requantize, RULES)
    if rounds < 1:
        raise Error(f"--rounds must be at least 1, but is {rounds}.")
    limits, races = layer_options.parse_activation(activation), list[Race]()
    size = (8, 1.6 + 0.55 * len(layers))
    with plotting(plot, size=size, overwrite=overwrite) as figure, progress_bar() as progress:
        for layer in layers:
            sample = make_sample(layer, dtype, seed, limits, rule)
            races.append(race(sample, rounds, is_channels_last=is_channels_last))
            if progress:
                progress("Timing", len(races), len(layers))
        setting = f"{sample.dtype}, {'NHWC' if is_channels_last else 'NCHW'}, seed {seed}, "
        setting += f"{current_target().name}, threads: {get_num_threads()}"
        if figure:
            plot_races(figure, races, setting)

    records = [
        _record(each, timing, sample.dtype.name) for each in races for timing in each.timings
    ]
    if as_json:
        say_json(records)
    elif as_csv:
        writer = csv.DictWriter(sys.stdout, records[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
    else:
        _say(races, setting, "GOP/s" if sample.dtype.is_integer else "GFLOP/s")
    for each in races:
        for timing in each.wrong:
            complain(f"{timing.algorithm} is wrong on {each.layer.name}: {timing.verdict.worst}.")
    return int(any(each.wrong for each in races))


def _layers(sizes: list[int] | None, window: dict[str, Any], suite: str | None) -> list[Layer]:
    if suite is None:
        return [layer_options.parse_layer(sizes, window)]
    if sizes or window != _PLAIN_WINDOW:
        raise Error("--suite gives each layer's sizes, stride, padding, dilation and groups.")
    return [
        layer for name in (networks() if suite == "all" else [suite]) for layer in network(name)
    ]


def _record(race: Race, timing: Timing, dtype: str) -> dict[str, object]:
    layer, geometry = race.layer, race.layer.geometry
    sizes = (*layer.input_shape, *layer.weight_shape[2:], layer.weight_shape[0])
    return {
        **{name.lower(): size for name, size in zip(layer_options.SIZE_NAMES, sizes, strict=True)},
        "stride": "x".join(map(str, geometry.window.stride)),
        "padding": " ".join(str(side) for pair in geometry.padding for side in pair),
        "dilation": "x".join(map(str, geometry.window.dilation)),
        "groups": layer.groups,
        "dtype": dtype,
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


def _say(races: list[Race], setting: str, unit: str) -> None:
    rows = [
        [
            "" if place else each.layer.name,
            timing.algorithm + " *" * (timing.algorithm == each.auto),
            f"{1e3 * timing.seconds:.3f}",
            f"{timing.spread:.0%}",
            f"{timing.gflops:.1f}",
            f"{timing.verdict.max_error:.2g}",
            f"{timing.verdict.share_of_allowed:.1%}",
            timing.verdict,
        ]
        for each in races
        for place, timing in enumerate(each.timings)
    ]
    heading = (
        "layer",
        "algorithm",
        "median ms",
        "spread",
        unit,
        "max error",
        "of allowed",
        "verdict",
    )
    say_table(heading, rows, left=2)
    say(f"\n{setting}. * is what auto picks.")
    if len(races) > 1:
        summed = (f"{name} {1e3 * seconds:.2f} ms" for name, seconds in totals(races).items())
        say(f"All layers, each as often as it occurs: {', '.join(summed)}.")
    for note in dict.fromkeys(note for each in races for note in each.notes):
        say(note)
