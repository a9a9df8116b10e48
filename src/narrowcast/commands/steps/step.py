"""What a run does to one tensor."""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

from narrowcast.advice import option
from narrowcast.codec.tally import Tally
from narrowcast.commands.steps import rules
from narrowcast.commands.steps.routine import Routine
from narrowcast.commands.steps.summary import Action
from narrowcast.drivers.threads import Driver, Pass, Result
from narrowcast.dtypes import work_dtype
from narrowcast.errors import Error
from narrowcast.files.arrays import EVERYWHERE, StoredArray
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Scratch, stored_form
from narrowcast.files.messages import about
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor, TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.operand import chunking
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.operand.form import Block
from narrowcast.operand.operand import Operand

if TYPE_CHECKING:
    from narrowcast.comparison.noise import Noise

Planner = TypeVar("Planner", bound=Callable[..., "Step"])

_NO_TALLY = Tally()
# A tensor is small if a chunk holds this many. Larger ones would not repay a batch's copying.
_FEWEST_A_CHUNK = 4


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

    @classmethod
    def total(cls, outcomes: Iterable[Outcome]) -> Outcome:
        """Their sum, in a third of the time that adding thousands one by one would take."""
        tallies, zero_rows, noises, flushed = zip(NOTHING, *outcomes, strict=True)
        tally = Tally._make(map(sum, zip(*tallies, strict=True)))
        measured = [noise for noise in noises if noise]
        noise = functools.reduce(operator.add, measured) if measured else None
        return cls(tally, sum(zero_rows), noise, sum(flushed))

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

    @functools.cached_property
    def routine(self) -> Routine | None:
        """What can stand in for all its passes, if the tensor is plain and small."""
        is_small = self.nbytes * _FEWEST_A_CHUNK <= chunking.CHUNK_BYTES
        return self._routine() if is_small and self.tensor.is_plain and self.nbytes else None

    def _routine(self) -> Routine | None:
        return None

    @functools.cached_property
    def nbytes(self) -> int:
        """Those of the values that it reads or of all that it writes, whichever are more."""
        return max(self.tensor.codes.nbytes, self.spec.nbytes)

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

    def again(self, subject: str, tensor: StoredTensor) -> Self:
        """The same step for another tensor of the same form, with all that it has worked out."""
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self), subject=subject, tensor=tensor, spec=self.spec, routine=self.routine
        )
        return twin


def sharing_plans(plan: Planner) -> Planner:
    """`plan(subject, tensor, *options)`, which plans just once for tensors that differ in name.

    A model may have 30,000 tensors of a dozen shapes. Options are told apart by identity.
    """
    patterns: dict[object, tuple[Step, object]] = {}

    def shared(subject: str, tensor: StoredTensor, *options: object) -> Step:
        if tensor.scaling or tensor.center:
            return plan(subject, tensor, *options)
        key = tensor.shape, tensor.dtype, tensor.recipe, tensor.preprocessing, *map(id, options)
        if key not in patterns:
            step = plan(subject, tensor, *options)
            if step.tensor is tensor:
                patterns[key] = step, options  # Held, so that no other object gets their ids.
            return step
        return patterns[key][0].again(subject, tensor)

    return cast(Planner, shared)


class Copy(Step):
    """Codes and scales, bit for bit."""

    action: Action = "copied"

    @functools.cached_property
    def spec(self) -> TensorSpec:
        return self.tensor.spec

    def _routine(self) -> Routine:
        form = stored_form(self.tensor.dtype, self.tensor.shape)
        return Routine(form, form)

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
