"""`narrowcast compare`."""

import dataclasses
from typing import Annotated

from narrowcast.cli import options
from narrowcast.cli.parser import Argument, Option
from narrowcast.cli.printing import printable, progress_bar, say, say_json, say_table
from narrowcast.commands.compare import FileComparison, compare_pairs, pair_files
from narrowcast.commands.plots.error_map import plot_errors
from narrowcast.commands.plots.figure import plotting
from narrowcast.comparison import Comparison, Tolerance
from narrowcast.comparison.result import show
from narrowcast.drivers.threads import Driver
from narrowcast.files.messages import counted, dimensions
from narrowcast.files.read_options import ReadKeywords, ReadOptions

_COLUMNS = ("mismatches", "max_abs", "max_rel", "max_ulp", "rel_l2", "snr_db")
_RULE = "Pass when |actual - expected| <= A + R * |expected|."


@options.reads_files
def command(
    actual: Annotated[str, Argument(metavar="ACTUAL", help="A file, a folder or a pattern.")],
    expected: Annotated[str, Argument(metavar="EXPECTED", help="Of any format and type.")],
    *,
    rtol: Annotated[float | None, Option(metavar="R", help=_RULE)] = None,
    atol: Annotated[float | None, Option(metavar="A", help=_RULE)] = None,
    ulps: Annotated[float | None, Option(metavar="N", help="Pass when at most N apart.")] = None,
    plot: Annotated[str | None, Option(metavar="PNG", help="Draw the errors.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> int:
    """Say how two files differ. By default they may differ by one rounding to nearest."""
    tolerance = Tolerance.checked(rtol, atol, ulps)
    with progress_bar() as progress:
        read_options = dataclasses.replace(ReadOptions.of(**reading), progress=progress)
        pairing, driver = pair_files(actual, expected, read_options), Driver(progress)
        drawn = plot if pairing.pairs else None
        with plotting(drawn, size=(10, 5), overwrite=overwrite, inputs=pairing.paths) as figure:
            found = compare_pairs(pairing, tolerance, driver)
            if figure:
                plot_errors(figure, found, driver)
    if as_json:
        say_json(found.as_dict())
    else:
        _say(found, actual, expected)
    if plot and not drawn:
        say("There is nothing to plot, since no tensor has one shape in both.", to_error=True)
    return 0 if found.ok else 1


def _say(found: FileComparison, actual: str, expected: str) -> None:
    pairing = found.pairing
    for note in pairing.notes:
        say(note)
    if len(found.tensors) > 1:
        rows = [_row(name, each) for name, each in found.tensors.items()]
        say_table(("name", "", *_COLUMNS), rows, left=2)
        say("")
    if (worst := found.worst) is not None:
        say(f"{printable(worst)}: " * (len(found.tensors) > 1) + str(found.tensors[worst]))
    for name, shapes in pairing.other_shapes.items():
        first, second = map(dimensions, shapes)
        say(printable(f"{name} is {first} in {actual}, but {second} in {expected}."))
    for path, names in ((actual, pairing.only_in_actual), (expected, pairing.only_in_expected)):
        for name in names:
            say(printable(f"{name} is only in {path}."))
    unpaired = [*pairing.other_shapes, *pairing.only_in_actual, *pairing.only_in_expected]
    if (count := len(found.tensors) + len(unpaired)) > 1:
        say(f"{sum(map(bool, found.tensors.values())):,} of {counted(count, 'tensor')} pass.")


def _row(name: str, comparison: Comparison) -> list[str]:
    figures = (show(getattr(comparison, column), column) for column in _COLUMNS)
    return [name, "ok" if comparison else "FAIL", *figures]
