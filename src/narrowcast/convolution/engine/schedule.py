"""Cutting a convolution into boxes by a cost model, and laying out the job that runs them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast.convolution.engine.boxes import Course, Cut, Layout, Side, run_box
from narrowcast.convolution.engine.costs import CYCLES_A_NANOSECOND, cache_bytes
from narrowcast.convolution.engine.memory import Areas, round_up
from narrowcast.convolution.engine.method import Axis, Frame, Method, Work
from narrowcast.convolution.engine.movers import STEP, Conversion, move_pixels, move_planes
from narrowcast.convolution.engine.records import pack
from narrowcast.jit import Job, get_num_threads
from narrowcast.layout import Shape, dense_strides

# Finding a box, calling its kernels and starting their loops on cold lines.
_BOX_CYCLES = 900
# Threads do not finish together: the last one is late by about this much of a box.
_STRAGGLING = 0.08
# Waking the other threads, and waiting for them.
_SHARING_CYCLES = 5_000
_READ_BYTES_A_CYCLE = 48
# Cores that write different channels of a pixel take lines from each other as they fetch ahead.
_SHARED_PIXEL_CYCLES = 50
_MOST_PIXELS = 4096


class Port(NamedTuple):
    """One of the caller's arrays, and the conversion between it and the working type."""

    steps: Shape
    channel_step: int
    is_planar: bool
    conversion: Conversion

    @property
    def is_workable(self) -> bool:
        return self.conversion.is_plain and not self.is_planar


class Split(NamedTuple):
    """How many parts each axis is cut into."""

    parts: Shape
    group_parts: int
    panel_parts: int

    @property
    def tasks(self) -> int:
        return math.prod(self.parts) * self.group_parts * self.panel_parts


class Schedule:
    """The cheapest split of one convolution under one method. Nothing is compiled until `job`."""

    def __init__(self, method: Method, axes: Sequence[Axis], source: Port, target: Port) -> None:
        self.method, self._axes, self._source, self._target = method, axes, source, target
        channels = method.channels
        self._tiles = [-(-a.outputs // tile) for a, tile in zip(axes, method.tile, strict=True)]
        is_whole = channels.outputs % channels.panel_width == 0
        is_whole &= channels.groups * channels.outputs == method.window.filters
        self._stages_output = not (target.is_workable and is_whole and method.writes_in_place)
        self._stages_input = not (
            source.is_workable
            and channels.groups * channels.inputs == method.window.channels
            and method.reads_in_place(axes, source.steps[-1])
        )
        self._threads = get_num_threads()
        self.cycles, self._split = min((self._cycles(split), split) for split in self._splits())

    def _splits(self) -> set[Split]:
        channels, threads = self.method.channels, self._threads
        ladder = {*_ladder(channels.groups, 2), threads}
        by_group = [(min(n, channels.groups), 1) for n in ladder if self.method.takes_many_groups]
        by_panel = [
            (channels.groups, min(n, channels.panels)) for n in {*_ladder(threads, 2), 2 * threads}
        ]
        return {
            Split(parts, *channel_parts)
            for parts in set(self._pixel_splits())
            for channel_parts in {*by_group, *by_panel}
        }

    def _pixel_splits(self) -> Iterator[Shape]:
        """Boxes of all sizes, both of whole rows and as near square as they can be."""
        *_, rows, columns = self._tiles
        most = min(math.prod(self._tiles), -(-_MOST_PIXELS // math.prod(self.method.tile)))
        for tiles in _ladder(most, 1.5):
            for width in {tiles, max(math.isqrt(tiles), tiles // rows)}:
                parts, room = [-(-columns // width)], tiles
                for axis in (2, 1, 0):
                    room //= -(-self._tiles[axis + 1] // parts[0])
                    parts.insert(0, -(-self._tiles[axis] // room))
                yield tuple(parts)
                # A number of boxes that the threads share evenly.
                axis = next((axis for axis, count in enumerate(parts) if count > 1), 3)
                parts[axis] = min(round_up(parts[axis], self._threads), self._tiles[axis])
                yield tuple(parts)

    def _largest(self, split: Split) -> Work:
        channels = self.method.channels
        sizes = zip(self._tiles, split.parts, self.method.tile, strict=True)
        counts = tuple([-(-tiles // parts) * tile for tiles, parts, tile in sizes])
        groups = -(-channels.groups // split.group_parts)
        return Work(counts, groups, -(-channels.panels // split.panel_parts))

    def _cycles(self, split: Split) -> float:
        """The time from start to finish, with all the threads at work."""
        work, channels, tasks = self._largest(split), self.method.channels, split.tasks
        box = self.method.cycles(work) + self._staging_cycles(work) + _BOX_CYCLES
        box += self._traffic_cycles(work, split)
        whole = math.prod(self._tiles) * math.prod(self.method.tile)
        mean = whole * channels.groups * channels.panels / tasks
        fullness = mean / (work.pixels * work.groups * work.panels)
        if min(tasks, self._threads) == 1:
            return box * tasks * fullness
        turns = -(-tasks // self._threads)
        return box * (1 + (turns - 1) * fullness + _STRAGGLING) + _SHARING_CYCLES

    def _traffic_cycles(self, work: Work, split: Split) -> float:
        """What is not hidden of reading the input, and of sharing the output's pixels."""
        reading = work.pixels * self._input_pixel_bytes(work) / _READ_BYTES_A_CYCLE
        is_shared = split.group_parts * split.panel_parts > 1 and not self._target.is_planar
        return reading + is_shared * work.pixels * _SHARED_PIXEL_CYCLES

    def _staging_cycles(self, work: Work) -> float:
        cpu, cycles, size = self.method.cpu, 0.0, 0
        if self._stages_input:
            *outer, width = self._slab_shape(work)
            size += (slab := math.prod(outer) * width * self._input_pixel_bytes(work))
            cycles += slab / cpu.vector_bytes * (5 if self._source.is_planar else 2)
            cycles += math.prod(outer) * (
                40 + self._source.is_planar * self._input_pixel_bytes(work)
            )
        if self._stages_output:
            size += (sums := work.pixels * self._output_pixel_bytes(work))
            cycles += sums / cpu.vector_bytes * (5 if self._target.is_planar else 2)
            cycles += math.prod(work.counts[:-1]) * (
                20 + self._target.is_planar * self._output_pixel_bytes(work)
            )
        # Staging is cheapest while it fits the first cache, and dear once it spills the second.
        return cycles * (1 + size / cache_bytes(cpu))

    def _pieces(self, work: Work) -> list[tuple[int, int]]:
        """For each axis of the slab, how many runs of inputs it holds, and their length."""
        pieces = []
        for axis, count in zip(self._axes, work.counts, strict=True):
            under_a_tap = (count - 1) * axis.stride + 1
            is_sparse = axis.dilation > under_a_tap
            pieces.append((axis.taps, under_a_tap) if is_sparse else (1, axis.span(count)))
        return pieces

    def _slab_shape(self, work: Work) -> Shape:
        return tuple([pieces * length for pieces, length in self._pieces(work)])

    def _input_pixel_bytes(self, work: Work) -> int:
        return work.groups * self.method.channels.inputs * self.method.dot.inputs.bytes

    def _output_pixel_bytes(self, work: Work) -> int:
        """A group's last panel may run on into the next group's place, which is written later."""
        channels = self.method.channels
        columns = (work.groups - 1) * channels.outputs + work.panels * channels.panel_width
        return columns * self.method.dot.sums.bytes

    def _frame(self, work: Work) -> Frame:
        frame = Frame(tuple(self._axes), self._source.steps, self._target.steps, work)
        if self._stages_input:
            steps = dense_strides((*self._slab_shape(work), self._input_pixel_bytes(work)))[:-1]
            axes = [
                axis._replace(dilation=length) if pieces > 1 else axis
                for axis, (pieces, length) in zip(self._axes, self._pieces(work), strict=True)
            ]
            frame = frame._replace(axes=tuple(axes), input_steps=steps)
        if self._stages_output:
            steps = dense_strides((*work.counts, self._output_pixel_bytes(work)))[:-1]
            frame = frame._replace(output_steps=steps)
        return frame

    def job(self) -> "BoxJob":
        method, split, areas = self.method, self._split, Areas()
        channels, window, work = method.channels, method.window, self._largest(split)
        frame = self._frame(work)
        program = method.program(frame)
        slab = (math.prod(self._slab_shape(work)) + STEP) * self._input_pixel_bytes(work)
        sums = (work.pixels + STEP) * self._output_pixel_bytes(work)
        spare = STEP * method.dot.sums.bytes
        entry = _side(
            self._source,
            False,
            self._stages_input,
            areas.add(self._stages_input * (slab + spare)),
            window.channels,
            channels.inputs,
        )
        exit = _side(
            self._target,
            True,
            self._stages_output,
            areas.add(self._stages_output * (sums + spare)),
            window.filters,
            channels.outputs,
        )
        layout = Layout(
            courses=tuple(self._course(number, frame) for number in range(len(self._axes))),
            groups=Cut(channels.groups, 1, channels.groups, split.group_parts),
            panels=Cut(channels.panels, 1, channels.panels, split.panel_parts),
            panel_width=channels.panel_width,
            sum_bytes=method.dot.sums.bytes,
            entry=entry,
            exit=exit,
            kernel=program.kernel,
            settings=np.array(pack(program.settings), np.int64),
            method_offset=areas.add(program.scratch_bytes),
            thread_bytes=areas.size,
        )
        cycles = self.cycles * min(self._threads, split.tasks)
        return BoxJob(layout, program.settings, split.tasks, cycles / CYCLES_A_NANOSECOND)

    def _course(self, number: int, frame: Frame) -> Course:
        axis, (pieces, length) = self._axes[number], self._pieces(frame.largest)[number]
        tile, parts = self.method.tile[number], self._split.parts[number]
        return Course(
            cut=Cut(axis.outputs, tile, self._tiles[number], parts),
            size=axis.size,
            stride=axis.stride,
            dilation=axis.dilation,
            before=axis.before,
            pieces=pieces,
            piece_reach=axis.reach if pieces == 1 else 1,
            piece_length=length,
            source_step=self._source.steps[number],
            target_step=self._target.steps[number],
            input_step=frame.input_steps[number],
            output_step=frame.output_steps[number],
        )


class BoxJob(Job):
    """`run` takes the `Buffers`, with `scratch_bytes` of scratch."""

    def __init__(self, layout: Layout, settings: Any, tasks: int, nanoseconds: float) -> None:
        super().__init__(run_box.address(), pack(layout), tasks, nanoseconds)
        self._records = layout, settings  # The job's words point into their arrays.
        self.scratch_bytes = self.threads * layout.thread_bytes


def _side(
    port: Port, is_exit: bool, is_staged: bool, place: int, channels: int, group_channels: int
) -> Side:
    mover = move_planes if port.is_planar else move_pixels
    # Whether the input is staged may change with its size, which is to compile nothing.
    is_needed = is_staged or not is_exit
    address = mover.address(conversion=port.conversion, is_exit=is_exit) if is_needed else 0
    step = port.channel_step if port.is_planar else port.steps[-1]
    return Side(is_staged, address, place, channels, group_channels, port.channel_step, step)


def _ladder(top: int, ratio: float) -> set[int]:
    """Whole numbers from `top` down to 1, each about `ratio` times the next."""
    rungs = math.ceil(math.log(top, ratio))
    return {math.ceil(top / ratio**rung) for rung in range(rungs + 1)}
