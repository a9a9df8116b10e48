"""`narrowcast bench --plot`: a group of bars for each layer."""

from typing import Any

from narrowcast.commands.layers.races import CONTESTANTS, Race
from narrowcast.commands.plots.figure import BLUE, GREEN, GREY, ORANGE, RED, literal

_COLOURS = dict(zip(CONTESTANTS, (ORANGE, BLUE, GREEN, GREY, "#CC79A7"), strict=True))


def plot_races(figure: Any, races: list[Race], title: str) -> None:
    axes, thickness = figure.subplots(), 0.8 / max(3, *(len(race.timings) for race in races))
    legend = {}
    for row, race in enumerate(races):
        for place, timing in enumerate(race.timings):
            height = row + (place - (len(race.timings) - 1) / 2) * thickness
            colour, is_right = _COLOURS.get(timing.algorithm, GREY), timing.verdict.is_right
            legend[timing.algorithm] = axes.barh(height, timing.gflops, thickness, color=colour)
            axes.plot(timing.gflops_range, [height] * 2, "|-", color="black", lw=0.8, ms=3)
            label = f"{timing.gflops:,.{int(timing.gflops < 100)}f}" if is_right else timing.verdict
            axes.annotate(
                f"{label}{' (auto)' * (timing.algorithm == race.auto)}",
                (timing.gflops_range[1], height),
                (3, 0),
                textcoords="offset points",
                va="center",
                size=7,
                color="black" if is_right else RED,
            )
    axes.margins(x=0.15)
    axes.set_yticks(range(len(races)), [literal(race.layer.name) for race in races])
    axes.set_ylim(len(races) - 0.5, -0.5)
    axes.set_xlabel(
        "10⁹ operations a second, counted as for a direct convolution\n"
        "Bars are medians. Lines run from the slowest round to the fastest."
    )
    axes.set_title(title)
    axes.grid(axis="x")
    figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=len(legend))
