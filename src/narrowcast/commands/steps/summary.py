"""What a run over files did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

from narrowcast.files.messages import counted, dimensions, readable_size
from narrowcast.layout import Shape

if TYPE_CHECKING:
    from narrowcast.comparison.noise import Noise

Action = Literal["converted", "dequantized", "quantized", "copied"]


class _Decibels:
    """A field that may be given a `Noise`, and works out its figure only if that is read.

    The exact logarithm takes longer than coding a small tensor, and the printed report needs none.
    """

    def __get__(self, summary: TensorSummary | None, owner: object = None) -> float | None:
        given = vars(summary)["snr_db"] if summary else None
        return cast(float | None, getattr(given, "snr_db", given))

    def __set__(self, summary: TensorSummary, given: Noise | float | None) -> None:
        vars(summary)["snr_db"] = given


@dataclass(frozen=True)
class TensorSummary:
    name: str
    shape: Shape
    from_dtype: str
    to_dtype: str
    action: Action
    clipped: int = 0
    flushed: int = 0
    nonfinite: int = 0
    zero_rows: int = 0
    snr_db: _Decibels = _Decibels()


@dataclass(frozen=True)
class Summary:
    """What `convert`, `quantize_file` or `save` did. It prints as a short report."""

    target: str
    tensors: Sequence[TensorSummary]
    bytes_before: int
    """Of the values and any scales, without headers, or of a table's files if all of it is kept."""
    bytes_after: int
    """The same, or the file's own size in a format that encodes values, such as Parquet or text."""
    clipped: int
    """Values that were out of the new type's range."""
    flushed: int
    """Values that were not zero, but were rounded to zero."""
    nonfinite: int
    """NaN and infinities in the input."""
    zero_rows: int
    """Rows that `normalize` left as they were, since they have no direction."""
    snr_db: float | None
    """Over all that was quantized."""
    removed: Sequence[str]
    """The scales that a dequantized checkpoint no longer has."""
    seconds: float
    notes: Sequence[str]

    def __str__(self) -> str:
        sizes = f"{readable_size(self.bytes_before)} to {readable_size(self.bytes_after)}"
        counts = [
            f"{self.clipped:,} clipped",
            f"{self.flushed:,} flushed to zero",
            f"{self.nonfinite:,} not finite",
            *([counted(self.zero_rows, "zero row")] if self.zero_rows else []),
            *([f"signal-to-noise {self.snr_db:.1f} dB"] if self.snr_db is not None else []),
        ]
        heading = f"{self.target}: {self._what()}, {sizes}, in {self.seconds:.2f} s"
        return "\n".join([*self.notes, heading, ", ".join(counts)])

    def _what(self) -> str:
        if len(self.tensors) == 1:
            (only,) = self.tensors
            change = f" to {only.to_dtype}" if only.action != "copied" else ", copied"
            return f"{dimensions(only.shape)} {only.from_dtype}{change}"
        kinds = [
            each.action + ("" if each.action == "copied" else f" to {each.to_dtype}")
            for each in self.tensors
        ]
        parts = (f"{kinds.count(kind):,} {kind}" for kind in sorted(set(kinds)))
        return f"{counted(len(kinds), 'tensor')} ({', '.join(parts)})"
