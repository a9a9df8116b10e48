"""What an algorithm gives the engine, and what the engine gives its kernel."""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from narrowcast.convolution.engine.pixels import PixelConversion
from narrowcast.convolution.geometry import Geometry, Window
from narrowcast.jit import I64, POINTER, Pointer, Vector, current_target, kernel, loop, target
from narrowcast.jit.dot import Dot
from narrowcast.jit.records import Address, Quad, Word
from narrowcast.layout import Shape
from narrowcast.product.panels import Channels
from narrowcast.product.workspace import Bytes

AXES = 4
"""Image, depth, height and width. A convolution of lower rank has axes of length 1."""

box_kernel = kernel(POINTER, POINTER, as_written=True)
"""Declares `define(settings, box, **options)`, with the method's own record and a `Box`."""


class ConvAxis(NamedTuple):
    size: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.span(self.outputs) > self.size

    def span(self, outputs: int) -> int:
        """How many inputs lie under that many outputs in a row."""
        return (outputs - 1) * self.stride + self.reach


def axes_of(geometry: Geometry) -> tuple[ConvAxis, ...]:
    window, befores = geometry.window, [before for before, _ in geometry.padding]
    columns = geometry.size, geometry.outputs, window.kernel, window.stride, window.dilation
    spatial = [ConvAxis(*row) for row in zip(*columns, befores, strict=True)]
    return (
        ConvAxis(geometry.batch, geometry.batch),
        *[ConvAxis()] * (AXES - 1 - len(spatial)),
        *spatial,
    )


class Work(NamedTuple):
    """The size of a box: its outputs along each axis, and one group's panels or several groups."""

    counts: Shape
    groups: int
    panels: int

    @property
    def pixels(self) -> int:
        return math.prod(self.counts)


class Frame(NamedTuple):
    """The memory that a method's kernel will see, staged or not. Steps are in bytes."""

    axes: tuple[ConvAxis, ...]
    input_steps: Shape
    output_steps: Shape
    largest: Work
    source_axes: tuple[ConvAxis, ...]
    """As they lie in the caller's array. A slab may close the gaps between the taps of `axes`."""
    exit: PixelConversion | None = None
    """What the kernel itself must apply to its sums, if anything."""

    @property
    def window_steps(self) -> Shape:
        """From one output's window to the next."""
        steps = zip(self.axes, self.input_steps, strict=True)
        return tuple(axis.stride * step for axis, step in steps)

    def taps(self, run: int = 1) -> Iterator[Shape]:
        """Each tap's place in a window; or of each `run` of them along a row, the first's."""
        *outer, row = (range(0, axis.reach, axis.dilation) for axis in self.axes)
        return itertools.product(*outer, row[::run])


class Program(NamedTuple):
    kernel: int
    settings: tuple[Any, ...]
    scratch_bytes: int


class Box(NamedTuple):
    """One task, as a method's kernel sees it."""

    input: Address
    """The corner of the first window, in the first group."""
    output: Address
    weights: Address
    bias: Address
    limits: Address
    """The activation's low and high ends."""
    residual: Word
    """The distance in bytes from an output to what is added before the activation, or 0."""
    table: Address
    """With `first_channel`, what the frame's `exit` needs."""
    first_channel: Word
    padding: Word
    scratch: Address
    corner: Quad
    """The index of its first output."""
    counts: Quad
    origins: Quad
    """With `sizes`, where `input` lies in the memory that may be read."""
    sizes: Quad
    first_group: Word
    groups: Word
    first_panel: Word
    panels: Word


class ConvMethod(abc.ABC):
    """An algorithm, set up for one layer's window and one kind of arithmetic."""

    algorithm: Literal["im2col", "direct", "winograd"]
    description: str
    channels: Channels
    packed_bytes: int
    tile: Shape = (1,) * AXES
    """Boxes are cut at multiples of this."""
    takes_many_groups = True
    """Whether a box may hold several groups."""
    writes_in_place = True
    """False if its kernel may write past a box's edge, to the end of a tile."""
    adds_residual = False
    """Whether its kernel heeds `Box.residual`. If not, the engine adds it afterwards."""

    def __init__(self, window: Window, dot: Dot) -> None:
        self.window, self.dot, self.cpu = window, dot, current_target()
        self.lanes = self.cpu.vector_bytes // dot.sums.bytes

    @abc.abstractmethod
    def pack(self, weights: NDArray[Any]) -> Bytes:
        """Lay out the weights, which have the arithmetic's own type, for the kernel."""

    @abc.abstractmethod
    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        """Whether channels-last input of the working type needs no staging."""

    def applies(self, exit: PixelConversion) -> bool:
        """Whether its kernel can convert its sums like this, and so write results in place."""
        return False

    def live_share(self, axes: Sequence[ConvAxis]) -> float:
        """How much of `cycles` is left, on average, once it has skipped the padding."""
        return 1

    @property
    def least_pixel_cycles(self) -> float:
        """A floor, by which a method can be ruled out without a search."""
        return 0

    @abc.abstractmethod
    def cycles(self, work: Work) -> float:
        """An estimate for one box, without its staging."""

    @abc.abstractmethod
    def program(self, frame: Frame) -> Program: ...


def fill(memory: Pointer, size: Vector, padding: Vector) -> None:
    """Write `size` bytes of padding, and perhaps up to a vector more."""
    vector_bytes = target().vector_bytes
    for at in loop(0, size, vector_bytes):
        (memory + at).view(I64).store(padding.broadcast(vector_bytes // I64.bytes))
