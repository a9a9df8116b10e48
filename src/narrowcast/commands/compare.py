"""`compare_files`: how two files differ, tensor by tensor and chunk by chunk."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

from narrowcast.advice import option
from narrowcast.commands.model_costs import DEFAULT_TOKENS, TotalError, cost_on_text
from narrowcast.commands.pairing import Pairing, pair_files
from narrowcast.commands.plots.error_map import plot_errors
from narrowcast.commands.plots.figure import plotting
from narrowcast.commands.tables import printable, table
from narrowcast.comparison import Comparison, Tolerance, compare_and_explain, compare_operands
from narrowcast.comparison.result import show
from narrowcast.drivers.threads import Driver
from narrowcast.errors import Error
from narrowcast.files.io.paths import as_path
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import counted, dimensions
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike
from narrowcast.models.parameters import holds_model
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand

if TYPE_CHECKING:
    from narrowcast.models.inference.divergence import Divergence

_WORST_OF_A_MODEL = 10
_COLUMNS = ("mismatches", "max_abs", "max_rel", "max_ulp", "rel_l2", "snr_db")


@dataclass(frozen=True)
class FileComparison:
    """A `Comparison` for each tensor that both files have. It is true if `ok`."""

    pairing: Pairing
    tensors: Mapping[str, Comparison]
    is_report: bool = False
    """Whether the figures are wanted, and not the verdict."""
    text: Divergence | None = None

    @property
    def total(self) -> TotalError:
        return TotalError.of(self.pairing, self.tensors)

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
        return {"ok": self.ok, "total": self.total, "text": self.text, "tensors": tensors, **rest}

    def __str__(self) -> str:
        lines, has_several = list(self.pairing.notes), len(self.tensors) > 1
        if self.text or (has_several and any(map(holds_model, self.pairing.sources))):
            lines = [*self._model_lines(), *lines]
        elif has_several or self.is_report:
            lines += [self._table(self.tensors), ""]
        if self.is_report:
            return "\n".join([*lines, *map(printable, self._unpaired())])
        if (worst := self.worst) is not None:
            lines.append(f"{printable(worst)}: " * has_several + str(self.tensors[worst]))
        lines += (unpaired := list(map(printable, self._unpaired())))
        if (count := len(self.tensors) + len(unpaired)) > 1:
            passed = sum(map(bool, self.tensors.values()))
            lines.append(f"{passed:,} of {counted(count, 'tensor')} pass.")
        return "\n".join(lines)

    def _model_lines(self) -> list[str]:
        lines = [str(each) for each in (self.text, self.total) if each]
        ranks = {
            name: (not (self.is_report or each.ok), each.rel_l2)
            for name, each in self.tensors.items()
            if each.max_abs
        }
        if worst := sorted(ranks, key=ranks.__getitem__, reverse=True)[:_WORST_OF_A_MODEL]:
            lines += ["", "The tensors that differ most:", self._table(worst), ""]
        return lines

    def _table(self, names: Iterable[str]) -> str:
        if self.is_report:
            rows = ([name, *_figures(self.tensors[name])[1:]] for name in names)
            return table(("name", *_COLUMNS[1:]), rows)
        verdicts = {name: "ok" if self.tensors[name] else "FAIL" for name in names}
        rows = ([name, word, *_figures(self.tensors[name])] for name, word in verdicts.items())
        return table(("name", "", *_COLUMNS), rows, left=2)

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
    report: bool = False,
    text: PathLike | None = None,
    tokens: int | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> FileComparison:
    """Say how two files differ, as `compare` does for arrays. Stored scales are applied.

    If just one of the files names no type, `from_` applies to that one. A format for matrices
    matches a tensor whose rows flatten to it. `plot` draws the worst tensor's errors and where they
    lie. `report` gives the figures and no verdict.

    `text` is a file, on whose first `tokens` two language models' predictions are compared. It
    implies `report`, unless there is a tolerance. `expected` must then be a folder with its
    tokenizer. Both models are held in memory: in float32 up to 1.8 billion parameters, and else in
    bfloat16. Activations are quantized only where a compressed-tensors scheme asks for it.
    """
    if text is None and tokens is not None:
        raise Error(f"{option('tokens')} counts those of a text. Give {option('text')} too.")
    if text is not None and reading:
        raise Error(f"{option('text')} runs whole models, so leave out {option(min(reading))}.")
    tolerance, driver = Tolerance.checked(rtol, atol, ulps), Driver(progress)
    options = replace(ReadOptions.of(**reading), progress=progress)
    pairing = pair_files(actual, expected, options)
    is_report = report or (text is not None and tolerance.is_default)
    with plotting(plot, size=(10, 5), overwrite=overwrite, inputs=pairing.paths) as figure:
        divergence = None
        if text is not None:
            count = DEFAULT_TOKENS if tokens is None else tokens
            divergence, notes = cost_on_text(pairing, as_path(text), count, progress)
            pairing = replace(pairing, notes=[*pairing.notes, *notes])
        explains = not is_report and not any(map(holds_model, pairing.sources))
        work = functools.partial(_compare_chunk, tolerance, explains)
        results = driver.run("Comparing", [pair.pass_of(work) for pair in pairing.pairs.values()])
        each = (Comparison.of_nothing(tolerance) if one is None else one for one in results)
        tensors = dict(zip(pairing.pairs, each, strict=True))
        found = FileComparison(pairing, tensors, is_report, divergence)
        if figure and found.worst is None:
            figure.suptitle("No tensor has the same name and shape in both files.")
        elif figure and found.worst is not None:
            plot_errors(figure, found.tensors, found.worst, pairing.pairs[found.worst], driver)
    return found


def _compare_chunk(
    tolerance: Tolerance, explains: bool, actual: Operand, expected: Operand, chunk: Chunk
) -> Comparison:
    compare = compare_and_explain if explains else compare_operands
    return compare(actual, expected, tolerance, chunk)


def _figures(comparison: Comparison) -> list[str]:
    return [show(getattr(comparison, column), column) for column in _COLUMNS]
