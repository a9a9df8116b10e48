"""Small tensors, a chunk's worth at a time.

Python's cost for a chunk is many times that of coding a tensor of a few thousand values. A batch
pays it once: it reads neighbours together, stacks those of one routine, and writes them together.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from narrowcast.commands.steps.routine import Routine
from narrowcast.commands.steps.step import Outcome, Step
from narrowcast.drivers.threads import Pass
from narrowcast.files.arrays import DenseArray
from narrowcast.files.gathering import read_together, write_together
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.writer import TensorSlot
from narrowcast.operand import chunking
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks

# Each tensor has a few kilobytes of sums, however small it is.
_MOST_A_BATCH = 512
# A routine's job is worth planning for this many tensors.
_FEWEST_A_ROUTINE = 8


class RefusedBatchError(Exception):
    """One of the tensors named in `args` has a value that is refused. Its own step can say why."""


class _Member(NamedTuple):
    name: str
    array: DenseArray
    slots: list[Slot]


class TensorBatch:
    def __init__(self) -> None:
        self._stacks: dict[Routine, list[_Member]] = {}
        self._count = self._nbytes = 0

    def add(self, routine: Routine, member: _Member, nbytes: int) -> None:
        self._stacks.setdefault(routine, []).append(member)
        self._count += 1
        self._nbytes += nbytes

    def has_room_for(self, nbytes: int) -> bool:
        return self._count < _MOST_A_BATCH and self._nbytes + nbytes <= chunking.CHUNK_BYTES

    @property
    def names(self) -> list[str]:
        return [member.name for members in self._stacks.values() for member in members]

    def as_pass(self) -> Pass[list[Outcome]]:
        """One chunk, whose result has an outcome for each of `names`."""
        size = sum(routine.source.size * len(stack) for routine, stack in self._stacks.items())
        slots = (slot for stack in self._stacks.values() for each in stack for slot in each.slots)
        writes = {slot.draft.path for slot in slots}
        return Pass(self._work, Chunks((size,), 0, size), writes=tuple(writes))

    def _work(self, chunk: Chunk, scratch: Scratch) -> list[Outcome]:
        outcomes: list[Outcome] = []
        slots: list[Sequence[Slot]] = []
        parts: list[Bytes] = []
        for (routine, members), rows in zip(self._stacks.items(), self._read(scratch), strict=True):
            if (stack := routine.run(rows, scratch)) is None:
                raise RefusedBatchError(*self.names)
            counted = zip(stack.tallies, stack.noises, strict=True)
            outcomes += [Outcome(tally, 0, noise) for tally, noise in counted]
            slots += zip(*(member.slots for member in members), strict=True)
            parts += stack.parts
        write_together(slots, parts, scratch)
        return outcomes

    def _read(self, scratch: Scratch) -> list[Bytes]:
        stacks = [[member.array for member in members] for members in self._stacks.values()]
        return read_together(stacks, scratch)


def batches_of(steps: Mapping[str, Step], slots: Mapping[str, TensorSlot]) -> list[TensorBatch]:
    """Batches of the steps that can join one."""
    batches: list[TensorBatch] = []
    if len(steps) < _FEWEST_A_ROUTINE:
        return batches
    candidates = list(_candidates(steps, slots))
    counts = collections.Counter(routine for routine, _, _ in candidates)
    for routine, member, nbytes in candidates:
        if counts[routine] >= _FEWEST_A_ROUTINE:
            if not (batches and batches[-1].has_room_for(nbytes)):
                batches.append(TensorBatch())
            batches[-1].add(routine, member, nbytes)
    return batches


def _candidates(
    steps: Mapping[str, Step], slots: Mapping[str, TensorSlot]
) -> Iterator[tuple[Routine, _Member, int]]:
    """The small tensors whose bytes lie in both files just as they do in memory."""
    for name, step in steps.items():
        array, parts = step.tensor.codes, slots[name].parts
        is_dense = type(array) is DenseArray and not array.is_big_endian
        if is_dense and {*map(type, parts)} == {Slot} and step.routine:
            yield step.routine, _Member(name, cast(DenseArray, array), parts), step.nbytes
