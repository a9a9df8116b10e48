"""What a run does to one tensor."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from narrowcast.advice import option
from narrowcast.codec.tally import Tally
from narrowcast.commands.steps import rules
from narrowcast.commands.steps.summary import Action
from narrowcast.drivers.threads import Driver, Pass, Result
from narrowcast.dtypes import work_dtype
from narrowcast.errors import Error
from narrowcast.files.arrays import EVERYWHERE, StoredArray
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import about
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor, TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.operand.form import Block
from narrowcast.operand.operand import Operand

if TYPE_CHECKING:
    from narrowcast.comparison.noise import Noise

_NO_TALLY = Tally()


class Outcome(NamedTuple):
    """What happened to the values of some chunks. Those of chunks add up."""

    tally: Tally = _NO_TALLY
    zero_rows: int = 0
    noise: Noise | None = None
    flushed_in_reading: int = 0
    """How many of the flushed values were already zero once text was read in a narrow type."""

    def __add__(self, other: Outcome) -> Outcome:  # type: ignore[override]
        if self is NOTHING or other is NOTHING:
            return other if self is NOTHING else self
        noise = (
            self.noise + other.noise if self.noise and other.noise else self.noise or other.noise
        )
        flushed = self.flushed_in_reading + other.flushed_in_reading
        return Outcome(self.tally + other.tally, self.zero_rows + other.zero_rows, noise, flushed)

    @property
    def counts(self) -> dict[str, Any]:
        """By their names in a summary."""
        clipped, flushed, nonfinite, _ = self.tally
        return {
            "clipped": clipped,
            "flushed": flushed,
            "nonfinite": nonfinite,
            "zero_rows": self.zero_rows,
        }

    @property
    def snr_db(self) -> float | None:
        return None if self.noise is None else self.noise.snr_db


NOTHING = Outcome()


@dataclass(frozen=True)
class Step(abc.ABC):
    subject: str
    """How messages refer to the tensor."""
    tensor: StoredTensor

    @property
    @abc.abstractmethod
    def action(self) -> Action: ...

    @property
    @abc.abstractmethod
    def spec(self) -> TensorSpec:
        """What is written."""

    def next_pass(self) -> Pass[Any] | None:
        """A pass that must yet come before writing, if there is one."""
        return None

    def after(self, measured: Any) -> Step:
        """The step, once it knows the result of its `next_pass`."""
        return self

    def among(self, prepared: Mapping[str, Step]) -> Step:
        """The step, once every step of the run has made its earlier passes."""
        return self

    @abc.abstractmethod
    def passes(self, slot: TensorSlot) -> list[Pass[Outcome]]: ...

    def check(self, outcome: Outcome, driver: Driver) -> None:  # noqa: B027
        """Refuse the finished tensor, if a file rule says so."""


class Copy(Step):
    """Codes and scales, bit for bit."""

    action: Action = "copied"

    @property
    def spec(self) -> TensorSpec:
        return self.tensor.spec

    def passes(self, slot: TensorSlot) -> list[Pass[Outcome]]:
        return list(map(copy_pass, self.tensor.parts, slot.parts))


def copy_pass(array: StoredArray, slot: Slot) -> Pass[Outcome]:
    work = functools.partial(_copy_chunk, array, slot)
    return Pass(
        work,
        array.chunks(),
        array.seek_points,
        [slot.draft.path],
        is_copy=array.seek_points == EVERYWHERE,
    )


def _copy_chunk(array: StoredArray, slot: Slot, chunk: Chunk, scratch: Scratch) -> Outcome:
    with slot.filling_bytes(chunk, scratch) as data:
        array.read_into(chunk, data, scratch)
    return NOTHING


def copies_of(source: Source, name: str) -> dict[str, Step]:
    """Copy a tensor as it is stored. A checkpoint's codes and scales keep their own names."""
    tensor = source.tensors[name]
    stored = {each: StoredTensor(array) for each, array in tensor.originals.items()}
    return {
        each: Copy(source.subject(name), part) for each, part in (stored or {name: tensor}).items()
    }


@dataclass(frozen=True)
class ValueStep(Step):
    """A step that reads the tensor's real values."""

    is_normalized: bool
    allows_underflow: bool

    def read(self, chunk: Chunk, scratch: Scratch) -> tuple[Operand, Outcome]:
        """A chunk's values, and what reading and normalizing did to them."""
        scratch.flushed, zero_rows = 0, 0
        with about(self.subject):
            values = self.tensor.read(chunk, scratch)
            if self.is_normalized:
                values, zero_rows = self._normalized(values, chunk, scratch)
        if not (scratch.flushed or zero_rows):
            return values, NOTHING
        tally = Tally(flushed=scratch.flushed, nonzero=scratch.flushed)
        return values, Outcome(tally, zero_rows, flushed_in_reading=tally.flushed)

    def _normalized(self, values: Operand, chunk: Chunk, scratch: Scratch) -> tuple[Operand, int]:
        from narrowcast.quantization.normalizing import normalize_rows  # `convert` starts sooner.

        if len(chunk.shape) < 2:
            raise Error(
                f"{option('normalize')} works on rows, but this is {self.tensor}. "
                f"If it is one vector, give {option('shape', (1, -1))}."
            )
        rows = scratch.operand(work_dtype(self.tensor.real_dtype), chunk.shape)
        return rows, normalize_rows(values, rows, chunk.origin[0])

    def check(self, outcome: Outcome, driver: Driver) -> None:
        flushed, nonzero = outcome.tally.flushed, outcome.tally.nonzero
        if self.allows_underflow or not rules.is_most(flushed, nonzero):
            return
        if rules.is_most(outcome.flushed_in_reading, flushed):
            dtype, way_out = self.tensor.dtype, f"Leave {option('from_')} out, or give a wider type"
        else:
            dtype, way_out = self.spec.codes.dtype, self.way_out_of_underflow(outcome.tally, driver)
        raise Error(
            f"{self.subject}: {flushed:,} of its {nonzero:,} nonzero values would become zero in "
            f"{dtype}.\n{way_out}, or accept the loss with {option('allow_underflow', True)}."
        )

    @abc.abstractmethod
    def way_out_of_underflow(self, tally: Tally, driver: Driver) -> str: ...

    def pass_of(
        self,
        work: Callable[[Chunk, Scratch], Result],
        *bits: int,
        block: Block = (),
        slot: TensorSlot | None = None,
    ) -> Pass[Result]:
        """A pass that makes values of `bits`, under scales for each `block`, and fills `slot`."""
        tensor = self.tensor
        widths = (tensor.read_bits, tensor.dtype.bits, *bits, 32 if self.is_normalized else 8)
        chunks = Chunks.of(
            tensor.shape, *widths, block=block or tensor.block, whole_rows=self.is_normalized
        )
        writes = {part.draft.path for part in slot.parts} if slot else ()
        return Pass(work, chunks, tensor.codes.seek_points, tuple(writes))
