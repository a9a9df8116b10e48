"""The plot of a survey: quality against size, for the formats that are smaller than the file."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from narrowcast.commands.plots.figure import BLUE, GREY, literal
from narrowcast.commands.survey.recall import NEIGHBOURS
from narrowcast.commands.survey.report import Survey, SurveyRow

_DARK_GREY = "#555555"
# Where a label may stand from its point: to a side, and up or down, in points.
_PLACES = list(itertools.product((6, -6, 20, -20, 45, -45), range(-64, 65, 4)))


def plot_survey(figure: Any, survey: Survey) -> None:
    axes = figure.subplots()
    qualities = {row.name: row.recall if survey.metric else row.snr_db for row in survey.rows}
    points = [
        (row, quality)
        for row in survey.rows
        if row.bits < survey.bits
        and (quality := qualities[row.name]) is not None
        and math.isfinite(quality)
    ]
    best = [(row.bits, quality) for row, quality in points if row.is_best]
    others = [(row.bits, quality) for row, quality in points if not row.is_best]
    axes.plot(*_columns(best), "o-", color=BLUE, lw=1, ms=5, label="best at its size", zorder=3)
    axes.plot(*_columns(others), "o", color=GREY, ms=4, label="others")

    exact = [row.name for row in survey.rows if row.snr_db == math.inf and row.bits < survey.bits]
    lossless = f"\nLossless: {'; '.join(exact[::-1][:4])}." * bool(exact)
    figure.suptitle(literal(f"{Path(survey.path).name}: {survey.subject}"))
    axes.set_title(
        f"Measured on {survey.sample}.{lossless}", loc="center", size=8, color=_DARK_GREY
    )
    measure = f"recall@{NEIGHBOURS} ({survey.metric})" if survey.metric else "signal-to-noise (dB)"
    axes.set(xlabel="bits a value, with scales", ylabel=measure)
    _set_bits_axis(axes, [row.bits for row, _ in points] or [8])
    axes.margins(y=0.12)
    axes.grid()
    axes.legend(loc="lower right")
    _label(axes, sorted(points, key=lambda point: (not point[0].is_best, -point[1])))


def _columns(points: Sequence[tuple[float, float]]) -> list[list[float]]:
    return [[point[axis] for point in points] for axis in (0, 1)]


def _set_bits_axis(axes: Any, bits: Sequence[float]) -> None:
    ticks = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64)
    axes.set_xscale("log")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_xlim(min(bits) / 1.15, max(bits) * 1.2)


def _places(*, on_left: bool) -> list[tuple[int, int]]:
    """Nearest first. There is most room above the line of the best, and below it for the rest."""
    return sorted(_PLACES, key=lambda place: math.hypot(*place) + 8 * ((place[0] < 0) != on_left))


def _label(axes: Any, points: Sequence[tuple[SurveyRow, float]]) -> None:
    """Give each point the nearest place for its name that is still free."""
    from matplotlib.transforms import Bbox

    figure = axes.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    pixels, frame = figure.dpi / 72, axes.get_window_extent()
    spots = [axes.transData.transform((row.bits, quality)) for row, quality in points]
    taken = [Bbox([spot, spot]).padded(3 * pixels) for spot in spots]
    line = [spot for spot, (row, _) in zip(spots, points, strict=True) if row.is_best]
    for start, end in itertools.pairwise(line):
        taken += [Bbox([spot, spot]).padded(1) for spot in np.linspace(start, end, 60)]
    for (row, quality), (x, y) in zip(points, spots, strict=True):
        look = {"fontsize": 7.5, "color": BLUE if row.is_best else _DARK_GREY, "va": "center"}
        ruler = axes.text(0, 0, row.name, transform=None, **look)
        width, height = ruler.get_window_extent().size
        ruler.remove()
        for across, up in _places(on_left=row.is_best):
            left = x + across * pixels - width * (across < 0)
            box = Bbox.from_bounds(left, y + up * pixels - height / 2, width, height)
            if all(frame.contains(*end) for end in box.get_points()) and not box.count_overlaps(
                taken
            ):
                break
        taken.append(box.padded(pixels))
        foot = (0 if across > 0 else 1, 0.5)
        leader = {"arrowstyle": "-", "color": "#BBBBBB", "lw": 0.5, "relpos": foot, "shrinkA": 0}
        axes.annotate(
            row.name,
            (row.bits, quality),
            (across, up),
            textcoords="offset points",
            ha="left" if across > 0 else "right",
            arrowprops=leader if math.hypot(across, up) > 9 else None,
            **look,
        )
