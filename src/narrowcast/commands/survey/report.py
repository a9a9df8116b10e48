"""What a survey found, and how it is printed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from narrowcast.commands.tables import printable, table
from narrowcast.files.messages import readable_size

_TENSORS_SHOWN = 3


@dataclass(frozen=True)
class SurveyRow:
    name: str
    command: str
    bits: float
    """For each value, with the scales."""
    nbytes: int
    """Of all the file's tensors, with those that were not surveyed as they are."""
    snr_db: float | None
    """None for `binary`, which keeps only signs. So is `max_abs`."""
    max_abs: float | None
    clipped: float
    """The share of all values, as is `flushed`."""
    flushed: float
    recall: float | None
    search_on_codes: str | None
    """The metric by which an index can search the raw codes, if any."""
    worst_tensors: Mapping[str, float]
    """The signal-to-noise ratios of the tensors that suffer most, if there are several."""
    is_best: bool = False
    """Whether it is better than all that are no larger."""


@dataclass(frozen=True)
class Survey:
    path: str
    subject: str
    sample: str
    nbytes: int
    bits: float
    """For each value that was surveyed, as it is stored now."""
    metric: str | None
    rows: Sequence[SurveyRow]
    notes: Sequence[str]

    def __str__(self) -> str:
        heading = ["", "command", "bits", "size", "snr_db", "max_abs", "clipped", "flushed"]
        lines = [
            *self.notes,
            f"{printable(self.path)}: {self.subject}, {readable_size(self.nbytes)}",
            f"Measured on {self.sample}.\n",
            table(heading, map(_cells, self.rows), left=2) + "\n",
            "* Better than every format that is no larger.",
        ]
        if worst := _worst_tensors(self.rows):
            lines += ["\nThe tensors that suffer most:", worst]
        return "\n".join(lines)


def _cells(row: SurveyRow) -> list[str]:
    cells = ["*" * row.is_best, row.command, f"{row.bits:.2f}", readable_size(row.nbytes)]
    cells += ["-", "-"] if row.snr_db is None else [f"{row.snr_db:.1f}", f"{row.max_abs:.3g}"]
    cells += map(_share, (row.clipped, row.flushed))
    return cells


def _share(share: float) -> str:
    return f"{share:.2%}" if share >= 5e-5 else "<0.01%" if share else "0"


def _worst_tensors(rows: Sequence[SurveyRow]) -> str:
    cells = [
        ("" if place else row.name, name, f"{snr_db:.1f}")
        for row in rows
        if row.is_best and row.max_abs
        for place, (name, snr_db) in enumerate(list(row.worst_tensors.items())[:_TENSORS_SHOWN])
    ]
    return table(("format", "tensor", "snr_db"), cells, left=2) if cells else ""
