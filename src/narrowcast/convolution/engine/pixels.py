"""Moving a run of pixels between the caller's array and channels-last scratch, and converting it.

On the caller's side nothing outside the run is touched. The scratch has room to spare: a mover
may read or write past the run there, so runs are staged in order of their addresses.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from narrowcast.codec.decoder import code_type, decode
from narrowcast.codec.encoder import encode
from narrowcast.dtypes import DType
from narrowcast.jit import (
    I64,
    POINTER,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    kernel,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    stack,
    target,
    when,
)
from narrowcast.jit.lanes import transpose
from narrowcast.jit.records import Address, Word, read

# The most values, and the most pixels, that a mover takes in one step.
STEP = 16

Convert = Callable[[Vector, Vector], Vector]
"""Takes values, and the channel of their first lane."""


class PixelRun(NamedTuple):
    memory: Address
    scratch: Address
    pixels: Word
    channels: Word
    memory_step: Word
    """Between pixels, or in planar memory between channels."""
    scratch_step: Word
    table: Address
    first_channel: Word


class PixelConversion(Hashable, Protocol):
    """Between codes in the caller's memory and the working type. It is a kernel's option."""

    @property
    def dtype(self) -> DType: ...

    @property
    def work(self) -> Type: ...

    @property
    def is_plain(self) -> bool:
        """Whether the bits stay as they are."""

    @property
    def varies_by_channel(self) -> bool: ...

    def converter(self, table: Pointer) -> Convert: ...


@dataclass(frozen=True)
class Decoding:
    """Into the working type. Bytes whose signedness differs from it are moved up or down by 128."""

    dtype: DType
    work: Type
    varies_by_channel = False

    @property
    def shift(self) -> int:
        """What is added to every value."""
        if self.work.bits > 8 or self.dtype.is_signed == (self.work.kind == "signed"):
            return 0
        return 128 if self.dtype.is_signed else -128

    @property
    def is_plain(self) -> bool:
        is_same_kind = self.dtype.is_float == self.work.is_float and self.dtype.kind != "bool"
        return is_same_kind and self.dtype.bits == self.work.bits and not self.shift

    def converter(self, table: Pointer) -> Convert:
        def convert(codes: Vector, _: Vector) -> Vector:
            values = decode(codes, self.dtype).to(self.work)
            return values + self.shift if self.shift else values

        return convert


@dataclass(frozen=True)
class Encoding:
    """Float sums, rounded into the result's type."""

    dtype: DType
    work: Type
    varies_by_channel = False

    @property
    def is_plain(self) -> bool:
        return self.dtype.bits == self.work.bits

    def converter(self, table: Pointer) -> Convert:
        if self.is_plain:
            return lambda sums, _: sums.view(code_type(self.dtype))
        return lambda sums, _: encode(sums, self.dtype).codes


@kernel(POINTER, as_written=True)
def move_pixels(given: Pointer, *, conversion: PixelConversion, is_exit: bool) -> None:
    """For memory in which a pixel's channels are contiguous."""
    run, stored = read(PixelRun, given), code_type(conversion.dtype)
    convert, pixels, channels = conversion.converter(run.table), run.pixels, run.channels
    if not conversion.varies_by_channel:
        is_one_row = run.memory_step == channels * stored.bytes
        is_one_row &= run.scratch_step == channels * conversion.work.bytes
        pixels, channels = select(is_one_row, 1, pixels), select(is_one_row, pixels, 1) * channels

    def move(pixel: Vector, channel: Vector, count: Vector | None) -> None:
        memory = (run.memory + pixel * run.memory_step).view(stored) + channel
        scratch = (run.scratch + pixel * run.scratch_step).view(conversion.work) + channel
        if is_exit:
            memory.store(convert(scratch.load(STEP), run.first_channel + channel), count)
        else:
            scratch.store(convert(memory.load(STEP, count), channel))

    # Short pixels that follow each other move as whole vectors too, but for the last few.
    is_dense = run.memory_step == channels * stored.bytes
    whole = Variable(pixels)
    with when(channels < STEP):
        whole.value = select(is_dense, maximum(pixels - constant(STEP, I64) // channels, 0), 0)
    for pixel in loop(whole.value):
        for channel in _overlapping(channels, STEP):
            move(pixel, channel, None)
    for pixel in loop(whole.value, pixels):
        move(pixel, constant(0, I64), channels)


@kernel(POINTER, as_written=True)
def move_planes(given: Pointer, *, conversion: PixelConversion, is_exit: bool) -> None:
    """For memory in which a channel's pixels are contiguous. Squares turn in registers."""
    run, stored, work = read(PixelRun, given), code_type(conversion.dtype), conversion.work
    convert, side = conversion.converter(run.table), target().vector_bytes // max(4, work.bytes)
    for count in _whole_or_short(run.pixels, side):
        for channel in _overlapping(run.channels, side):
            # Too few channels are made up by repeating the last.
            numbers = [minimum(channel + each, run.channels - 1) for each in range(side)]
            planes = [(run.memory + number * run.memory_step).view(stored) for number in numbers]
            for pixel in _overlapping(run.pixels, side):
                corner = run.scratch + (pixel * run.scratch_step + channel * work.bytes)
                places = [(corner + each * run.scratch_step).view(work) for each in range(side)]
                if is_exit:
                    first = run.first_channel + channel
                    rows = transpose([convert(place.load(side), first) for place in places])
                    for plane, row in reversed(list(zip(planes, rows, strict=True))):
                        (plane + pixel).store(row, count)
                else:
                    rows = [convert((plane + pixel).load(side, count), channel) for plane in planes]
                    for place, row in zip(places, transpose(rows), strict=True):
                        place.store(row)


@kernel(POINTER, as_written=True)
def scatter_planes(given: Pointer, *, conversion: PixelConversion, pixel_step: int) -> None:
    """Sums go out to planes with gaps between the pixels, as a transposed layer's phases do."""
    run, stored, work = read(PixelRun, given), code_type(conversion.dtype), conversion.work
    convert, codes = conversion.converter(run.table), stack(stored, STEP * STEP)
    for channel in repeat(0, run.channels, STEP):
        for pixel in repeat(0, run.pixels, STEP):
            count = minimum(run.pixels - pixel, STEP)
            for each in repeat(0, count):
                sums = (run.scratch + (pixel + each) * run.scratch_step).view(work) + channel
                (codes + each * STEP).store(convert(sums.load(STEP), run.first_channel + channel))
            for lane in repeat(0, minimum(run.channels - channel, STEP)):
                row = run.memory + ((channel + lane) * run.memory_step + pixel * pixel_step)
                with when(count == STEP):
                    for at in range(STEP):
                        (row + at * pixel_step).view(stored).store(codes[at * STEP + lane])
                with when(count < STEP):
                    for each in repeat(0, count):
                        (row + each * pixel_step).view(stored).store(codes[each * STEP + lane])


def _whole_or_short(size: Vector, lanes: int) -> Iterator[Vector | None]:
    """Emit the body twice: for whole vectors, and with a count for a `size` under one vector."""
    with when(size >= lanes):
        yield None
    with when(size < lanes):
        yield size


def _overlapping(size: Vector, lanes: int) -> Iterator[Vector]:
    """The start of each vector. The last steps back over its neighbour, so as to be whole."""
    last = maximum(size - lanes, 0)
    for start in repeat(0, size, lanes):
        yield minimum(start, last)
