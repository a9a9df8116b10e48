"""The plot of `compare`: a histogram of one tensor's errors, and a map of where they lie."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.commands.pairing import TensorPair
from narrowcast.commands.plots.figure import BLUE, GREY, RED, literal
from narrowcast.comparison import Comparison
from narrowcast.drivers.threads import Driver
from narrowcast.dtypes import FLOAT64
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import copy

# Odd, so that exact values have the middle bar to themselves.
_BARS = 101
_MOST_CELLS = 200


class Errors(NamedTuple):
    """The errors of some chunks. Adding two of these joins their chunks."""

    counts: NDArray[np.int64]
    largest: NDArray[np.float64]
    """For each cell of the map. It is NaN where a NaN or an infinity is unmatched."""

    def __add__(self, other: "Errors") -> "Errors":  # type: ignore[override]
        return Errors(self.counts + other.counts, np.maximum(self.largest, other.largest))


def plot_errors(
    figure: Any, tensors: Mapping[str, Comparison], name: str, pair: TensorPair, driver: Driver
) -> None:
    """Read the tensor `name` again to draw it. With several, also draw how each one fares."""
    comparison = tensors[name]
    matrix, limit = pair.actual.codes.matrix, _limit(comparison)
    work = functools.partial(gather_errors, matrix, limit)
    (errors,) = driver.run("Plotting", [pair.pass_of(work)])

    panels = figure.subplot_mosaic("hm;hm;tt" if len(tensors) > 1 else "hm")
    verdict = f"{comparison.mismatches:,} of {comparison.size:,} values fail"
    figure.suptitle(f"{literal(name)}: {verdict} ({comparison.tolerance})")
    if errors is not None:
        _draw_histogram(panels["h"], errors.counts, limit)
        _draw_map(panels["m"], errors.largest, matrix)
    if "t" in panels:
        _draw_tensors(panels["t"], list(tensors.values()))


def _limit(comparison: Comparison) -> float:
    """The end of the axes, within the range that Matplotlib can draw."""
    return float(np.clip(float(comparison.finite.max_abs) or 1, 1e-280, 1e300))


def gather_errors(
    matrix: tuple[int, int], limit: float, actual: Operand, expected: Operand, chunk: Chunk
) -> Errors:
    """One chunk's share, if the tensor is seen as a `matrix` and its errors reach `limit`."""
    form = Form.dense(FLOAT64, chunk.shape)
    first, second = (copy(side, form).to_numpy().reshape(-1) for side in (actual, expected))
    is_finite = np.isfinite(first) & np.isfinite(second)
    is_matched = (first == second) | np.isnan(first) & np.isnan(second)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.clip(first - second, -limit, limit)
    counts, _ = np.histogram(errors[is_finite] / limit, _BARS, (-1, 1))
    magnitudes = np.where(is_finite, abs(errors), np.where(is_matched, 0, np.nan))

    # A chunk is whole rows, or a part of one.
    magnitudes = magnitudes.reshape(-1, min(matrix[1], chunk.size))
    largest, cells = np.zeros(np.minimum(matrix, _MOST_CELLS)), []
    for axis, start in enumerate(divmod(chunk.position, matrix[1])):
        cell = (start + np.arange(magnitudes.shape[axis])) * largest.shape[axis] // matrix[axis]
        magnitudes = np.maximum.reduceat(
            magnitudes, np.flatnonzero(np.diff(cell, prepend=-1)), axis
        )
        cells.append(slice(cell[0], cell[-1] + 1))
    largest[tuple(cells)] = magnitudes
    return Errors(counts, largest)


def _draw_histogram(axes: Any, counts: NDArray[np.int64], limit: float) -> None:
    axes.stairs(counts, np.linspace(-limit, limit, _BARS + 1), fill=True, color=BLUE)
    axes.set(title="Errors", xlabel="actual - expected", ylabel="values")
    axes.set(ylim=(0.5, 2 * max(counts.max(), 1)), yscale="log")
    axes.ticklabel_format(axis="x", scilimits=(-2, 4))


def _draw_map(axes: Any, largest: NDArray[np.float64], matrix: tuple[int, int]) -> None:
    from matplotlib import colormaps

    extent = (-0.5, matrix[1] - 0.5, matrix[0] - 0.5, -0.5)
    image = axes.imshow(
        largest,
        colormaps["Blues"].with_extremes(bad=RED),
        vmin=0,
        vmax=np.nan_to_num(largest).max() or 1,
        aspect="auto",
        extent=extent,
        interpolation="nearest",
    )
    axes.figure.colorbar(image, ax=axes, label="largest |error|")
    title = "Where they lie" + " (red: NaN or infinity)" * bool(np.isnan(largest).any())
    axes.set(title=title, xlabel="position in the row", ylabel="row")
    axes.locator_params(integer=True, min_n_ticks=1, nbins=6)


def _draw_tensors(axes: Any, comparisons: list[Comparison]) -> None:
    errors = [min(each.finite.rel_l2, 1e300) for each in comparisons]
    axes.bar(range(len(errors)), errors, 1, color=[GREY if each else RED for each in comparisons])
    axes.set(title="Every tensor, in order (red: fails)", ylabel="rel_l2")
    axes.locator_params("x", integer=True)
