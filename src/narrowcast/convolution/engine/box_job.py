"""From a schedule to the job that runs it. This is where its kernels are compiled."""

import math

from narrowcast.convolution.engine.boxes import AxisPlan, BoxPlan, EvenSplit, MoverPlan, run_box
from narrowcast.convolution.engine.method import AXES, Frame, Work
from narrowcast.convolution.engine.pixels import STEP, move_pixels, move_planes, scatter_planes
from narrowcast.convolution.engine.schedule import Schedule
from narrowcast.convolution.engine.staging import CallerArray, Staging
from narrowcast.jit import Job, get_num_threads
from narrowcast.jit.records import as_words
from narrowcast.product.costs import CYCLES_A_NANOSECOND
from narrowcast.product.workspace import Areas


class BoxJob(Job):
    """`run` takes the `Buffers`, with `scratch_bytes` of scratch."""

    def __init__(self, schedule: Schedule) -> None:
        staging, split, areas = schedule.staging, schedule.split, Areas()
        method, channels = staging.method, staging.method.channels
        frame = staging.frame(schedule.largest(split))
        program = method.program(frame)
        plan = BoxPlan(
            axes=tuple(_axis_plan(schedule, frame, axis) for axis in range(AXES)),
            groups=EvenSplit(channels.groups, 1, channels.groups, split.group_parts),
            panels=EvenSplit(channels.panels, 1, channels.panels, split.panel_parts),
            panel_width=channels.panel_width,
            sum_bytes=method.dot.sums.bytes,
            entry=_mover_plan(staging, frame.largest, areas, is_exit=False),
            exit=_mover_plan(staging, frame.largest, areas, is_exit=True),
            adds_residual=method.adds_residual and not staging.has_sums,
            kernel=program.kernel,
            settings=as_words(program.settings),
            method_offset=areas.add(program.scratch_bytes),
            thread_bytes=areas.thread_step,
        )
        cycles = schedule.cycles * min(get_num_threads(), split.tasks)
        super().__init__(run_box.address(), plan, split.tasks, cycles / CYCLES_A_NANOSECOND)
        self._program = program  # The job's words point into its arrays.
        self.scratch_bytes = areas.size_for(self.threads)


def _axis_plan(schedule: Schedule, frame: Frame, number: int) -> AxisPlan:
    staging = schedule.staging
    axis, (pieces, length) = staging.axes[number], staging.pieces(frame.largest)[number]
    side, parts = staging.method.tile[number], schedule.split.parts[number]
    return AxisPlan(
        split=EvenSplit(axis.outputs, side, schedule.tiles[number], parts),
        size=axis.size,
        stride=axis.stride,
        dilation=axis.dilation,
        before=axis.before,
        pieces=pieces,
        piece_reach=axis.reach if pieces == 1 else 1,
        piece_length=length,
        source_step=staging.source.steps[number],
        destination_step=staging.destination.steps[number],
        input_step=frame.input_steps[number],
        output_step=frame.output_steps[number],
    )


def _mover(array: CallerArray, is_exit: bool) -> int:
    conversion, pixel_step = array.conversion, array.steps[-1]
    if is_exit and array.is_planar and pixel_step != conversion.dtype.itemsize:
        return scatter_planes.address(conversion=conversion, pixel_step=pixel_step)
    mover = move_planes if array.is_planar else move_pixels
    return mover.address(conversion=conversion, is_exit=is_exit)


def _mover_plan(staging: Staging, work: Work, areas: Areas, *, is_exit: bool) -> MoverPlan:
    window, channels = staging.method.window, staging.method.channels
    if is_exit:
        array, is_staged, shape = staging.destination, staging.has_sums, staging.sums_shape(work)
    else:
        array, is_staged, shape = staging.source, staging.has_slab, staging.slab_shape(work)
    spare = STEP * (shape[-1] + staging.method.dot.sums.bytes)
    # Whether the input is staged may change with its size, which is to compile nothing.
    is_needed = is_staged or not is_exit
    return MoverPlan(
        is_staged=is_staged,
        mover=_mover(array, is_exit) if is_needed else 0,
        scratch_offset=areas.add(math.prod(shape) + spare if is_staged else 0),
        channels=window.filters if is_exit else window.channels,
        group_channels=channels.outputs if is_exit else channels.inputs,
        channel_step=array.channel_step,
        memory_step=array.channel_step if array.is_planar else array.steps[-1],
    )
