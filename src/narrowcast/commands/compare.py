"""`compare_files`: how two files differ, tensor by tensor and chunk by chunk."""

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

from narrowcast.commands.pairing import Pairing, pair_files
from narrowcast.commands.plots.error_map import plot_errors
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.tables import printable, table
from narrowcast.comparison import Comparison, Tolerance, compare_operands
from narrowcast.comparison.result import show
from narrowcast.drivers.threads import Driver
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import counted, dimensions
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand

_COLUMNS = ("mismatches", "max_abs", "max_rel", "max_ulp", "rel_l2", "snr_db")


@dataclass(frozen=True)
class FileComparison:
    """A `Comparison` for each tensor that both files have. It is true if `ok`."""

    pairing: Pairing
    tensors: Mapping[str, Comparison]

    @property
    def ok(self) -> bool:
        """Whether every tensor has a partner of its shape, and passes."""
        return not any(self._unpaired()) and all(self.tensors.values())

    def __bool__(self) -> bool:
        return self.ok

    @property
    def worst(self) -> str | None:
        """The name of the failing tensor, or else of any, with the largest relative error."""
        ranks = {name: (not each.ok, each.rel_l2) for name, each in self.tensors.items()}
        return max(ranks, key=ranks.__getitem__, default=None)

    def to_json(self) -> dict[str, Any]:
        names = ("other_shapes", "only_in_actual", "only_in_expected", "notes")
        rest = {name: getattr(self.pairing, name) for name in names}
        tensors = {name: each.as_dict() for name, each in self.tensors.items()}
        return {"ok": self.ok, "tensors": tensors, **rest}

    def __str__(self) -> str:
        lines, has_several = list(self.pairing.notes), len(self.tensors) > 1
        if has_several:
            rows = [_row(name, each) for name, each in self.tensors.items()]
            lines += [table(("name", "", *_COLUMNS), rows, left=2), ""]
        if (worst := self.worst) is not None:
            lines.append(f"{printable(worst)}: " * has_several + str(self.tensors[worst]))
        lines += (unpaired := list(map(printable, self._unpaired())))
        if (count := len(self.tensors) + len(unpaired)) > 1:
            passed = sum(map(bool, self.tensors.values()))
            lines.append(f"{passed:,} of {counted(count, 'tensor')} pass.")
        return "\n".join(lines)

    def _unpaired(self) -> Iterator[str]:
        pairing = self.pairing
        for name, shapes in pairing.other_shapes.items():
            first, second = map(dimensions, shapes)
            yield f"{name} is {first} in {pairing.actual}, but {second} in {pairing.expected}."
        yield from (f"{name} is only in {pairing.actual}." for name in pairing.only_in_actual)
        yield from (f"{name} is only in {pairing.expected}." for name in pairing.only_in_expected)


def compare_files(
    actual: PathLike,
    expected: PathLike,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ulps: float | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> FileComparison:
    """Say how two files differ, as `compare` does for arrays. Stored scales are applied."""
    tolerance, driver = Tolerance.checked(rtol, atol, ulps), Driver(progress)
    options = replace(ReadOptions.of(**reading), progress=progress)
    pairing = pair_files(os.fspath(actual), os.fspath(expected), options)
    with plotting(plot, size=(10, 5), overwrite=overwrite, inputs=pairing.paths) as figure:
        work = functools.partial(_compare_chunk, tolerance)
        results = driver.run("Comparing", [pair.pass_of(work) for pair in pairing.pairs.values()])
        each = (Comparison.of_nothing(tolerance) if one is None else one for one in results)
        found = FileComparison(pairing, dict(zip(pairing.pairs, each, strict=True)))
        if figure and found.worst is None:
            figure.suptitle("No tensor has the same name and shape in both files.")
        elif figure and found.worst is not None:
            plot_errors(figure, found.tensors, found.worst, pairing.pairs[found.worst], driver)
    return found


def _compare_chunk(
    tolerance: Tolerance, actual: Operand, expected: Operand, chunk: Chunk
) -> Comparison:
    return compare_operands(actual, expected, tolerance, chunk)


def _row(name: str, comparison: Comparison) -> list[str]:
    figures = (show(getattr(comparison, column), column) for column in _COLUMNS)
    return [name, "ok" if comparison else "FAIL", *figures]
