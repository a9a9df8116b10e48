"""What a survey of vectors found, and the commands that it advises."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from narrowcast.advice import command_line
from narrowcast.commands.survey.recall import NEIGHBOURS, RESCORED, Recalls
from narrowcast.commands.survey.report import Survey, SurveyRow
from narrowcast.commands.survey.vector_formats import VectorFormat
from narrowcast.commands.tables import printable, table
from narrowcast.files.messages import counted, readable_size
from narrowcast.files.source import Source

RATIOS = (4, 8, 32)
# With few queries any gap is within the noise, but advice never gives up more recall than this.
_MOST_LOST = 0.02
_SUFFIXES = {"int8": ".i8bin", "uint8": ".u8bin", "binary": ".u8bin", "float16": ".f16bin"}
_LEGEND = f"""\
* Better, by more than the noise, than every smaller format whose raw codes can be searched.
rescored: recall@{NEIGHBOURS} once the best {RESCORED} are put in order by the original vectors.
raw codes: the metric by which an index can search them without the scales."""


@dataclass(frozen=True, kw_only=True)
class VectorRow(SurveyRow):
    dimensions: int
    vector_bytes: int
    """Of one vector's codes."""
    recall_noise: float
    """Two standard errors of `recall`."""
    rescored_recall: float


@dataclass(frozen=True)
class Recommendation:
    ratio: int
    """How many times smaller than float32 the vectors are, at least."""
    row: VectorRow
    command: str


@dataclass(frozen=True)
class VectorSurvey(Survey):
    rows: Sequence[VectorRow]
    advice: Sequence[Recommendation]

    def __str__(self) -> str:
        heading = ["", "command", "bytes", "size", "snr_db", f"recall@{NEIGHBOURS}", "+-"]
        lines = [
            *self.notes,
            f"{printable(self.path)}: {self.subject}, {readable_size(self.nbytes)}",
            f"Measured on {self.sample}, by {self.metric}.\n",
            table([*heading, "rescored", "raw codes"], map(_cells, self.rows), left=2) + "\n",
            _LEGEND + "\n" * bool(self.advice),
        ]
        for each in self.advice:
            row = each.row
            lines += [
                f"For {each.ratio}x less than float32: {counted(row.vector_bytes, 'byte')}, "
                f"searched by {row.search_on_codes}, with recall {row.recall:.3f}, "
                f"and {row.rescored_recall:.3f} rescored.",
                f"  {printable(each.command)}",
            ]
        return "\n".join(lines)


def _cells(row: VectorRow) -> list[str]:
    figures = (f"{each:.3f}" for each in (row.recall, row.recall_noise, row.rescored_recall))
    return [
        *("*" * row.is_best, row.command, f"{row.vector_bytes:,}", readable_size(row.nbytes)),
        *("-" if row.snr_db is None else f"{row.snr_db:.1f}", *figures),
        row.search_on_codes or "no",
    ]


class Measured(NamedTuple):
    format: VectorFormat
    options: Mapping[str, Any]
    """Those of its command."""
    row: VectorRow
    recalls: Recalls
    is_mostly_flushed: bool

    @property
    def is_deployable(self) -> bool:
        overflows = self.format.candidate.is_cast and self.row.clipped > 0
        return self.row.search_on_codes is not None and not overflows


def _choice(measured: Sequence[Measured], most_bytes: int, most_lost: float = 1) -> Measured | None:
    """Of those that fit, the smallest and then simplest that the best does not clearly beat."""
    fitting = [m for m in measured if m.is_deployable and m.row.vector_bytes <= most_bytes]
    if not fitting:
        return None
    best = max(fitting, key=lambda each: each.recalls.raw.mean())
    as_good = (each for each in fitting if not best.recalls.beats(each.recalls))
    least = best.recalls.raw.mean() - most_lost
    as_good = (each for each in as_good if each.recalls.raw.mean() >= least)
    return min(as_good, key=lambda each: each.row.vector_bytes)


def marked_rows(measured: Sequence[Measured]) -> list[VectorRow]:
    """Largest first. A size has a mark only if it gains something over the smaller ones."""
    sizes = {each.row.vector_bytes for each in measured}
    choices = [(size, _choice(measured, size)) for size in sizes]
    best = {each.row.name for size, each in choices if each and each.row.vector_bytes == size}
    rows = (replace(each.row, is_best=each.row.name in best) for each in measured)
    return sorted(rows, key=lambda row: (-row.vector_bytes, -(row.recall or 0)))


def recommendations(
    measured: Sequence[Measured], source: Source, width: int, reading: Mapping[str, Any]
) -> list[Recommendation]:
    """`reading` are the options that pick the same vectors again."""
    found = []
    for ratio in RATIOS:
        if choice := _choice(measured, -(-4 * width // ratio), _MOST_LOST):
            found.append(
                Recommendation(ratio, choice.row, _command(choice, source, ratio, reading))
            )
    return found


def _command(choice: Measured, source: Source, ratio: int, reading: Mapping[str, Any]) -> str:
    candidate, metric = choice.format.candidate, choice.row.search_on_codes
    has_whole_bytes = choice.row.dimensions * candidate.codes.bits % 8 == 0
    suffix = _SUFFIXES.get(candidate.to, ".bin" if has_whole_bytes else ".safetensors")
    needs_metric = not candidate.is_cast and metric != "hamming" and suffix != ".safetensors"
    options = {
        **reading,
        **{key: value for key, value in choice.options.items() if value is not None},
        "metric": metric if needs_metric else None,
        "allow_underflow": choice.is_mostly_flushed or None,
    }
    name = os.path.basename(os.path.abspath(source.path))  # noqa: PTH100, PTH119
    stem = name.partition(".")[0].strip("*?[]_- ") or "vectors"
    files = str(source.path), f"{stem}-{ratio}x{suffix}"
    return command_line(candidate.verb, files, **options)
