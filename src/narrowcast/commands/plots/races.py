"""`narrowcast bench --plot`: a group of bars for each layer."""

from typing import Any

from narrowcast.commands.layers.races import CONTESTANTS, Race
from narrowcast.commands.plots.figure import BLUE, GREEN, GREY, ORANGE, RED, literal

_COLOURS = dict(zip(CONTESTANTS, (ORANGE, BLUE, GREEN, GREY), strict=True))


def plot_races(figure: Any, races: list[Race], title: str) -> None:
    axes, thickness = figure.subplots(), 0.8 / len(CONTESTANTS)
    legend = {}
    for row, race in enumerate(races):
        for place, timing in enumerate(race.timings):
            height = row + (place - (len(race.timings) - 1) / 2) * thickness
            bars = axes.barh(height, timing.gflops, thickness, color=_COLOURS[timing.algorithm])
            is_right = timing.verdict.is_right
            label = f"{timing.gflops:.3g}" if is_right else str(timing.verdict)
            axes.bar_label(bars, [label], padding=2, size=7, color="black" if is_right else RED)
            legend[timing.algorithm] = bars
    axes.set_yticks(range(len(races)), [literal(race.layer.name) for race in races])
    axes.set_ylim(len(races) - 0.5, -0.5)
    axes.set_xlabel("10⁹ operations a second, counted as for a direct convolution")
    axes.set_title(title)
    axes.grid(axis="x")
    figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=len(legend))
