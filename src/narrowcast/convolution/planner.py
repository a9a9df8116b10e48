"""Choosing an algorithm by its estimated cost, never by timing, and the job that runs it."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from narrowcast.advice import option
from narrowcast.convolution.depthwise import Depthwise
from narrowcast.convolution.dilated import Dilated
from narrowcast.convolution.direct import Direct, Im2col
from narrowcast.convolution.engine.box_job import BoxJob
from narrowcast.convolution.engine.method import AXES, ConvAxis, ConvMethod, axes_of
from narrowcast.convolution.engine.pixels import Decoding, Encoding, PixelConversion
from narrowcast.convolution.engine.schedule import Schedule
from narrowcast.convolution.engine.staging import CallerArray, Staging
from narrowcast.convolution.few_filters import FewFilters
from narrowcast.convolution.geometry import Geometry, Window
from narrowcast.convolution.paired import Paired
from narrowcast.convolution.requantization import Requantizing, Rule
from narrowcast.convolution.rowwise import Rowwise
from narrowcast.convolution.winograd import (
    algorithm as winograd,
    integer_algorithm as integer_winograd,
)
from narrowcast.dtypes import FLOAT64, INT16, DType
from narrowcast.errors import Error
from narrowcast.jit import F32, F64, I8, I16, I32, I64, U8, get_num_threads, plan_cache
from narrowcast.jit.dot import Dot
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.product.costs import packing_cycles

Algorithm = Literal["auto", "im2col", "direct", "winograd", "reference"]
ALGORITHMS: tuple[Algorithm, ...] = get_args(Algorithm)

# A sum of this many products of 9-bit integers is exact in float32.
_EXACT_FLOAT32_TERMS = 2**24 // 255**2
# Planar results may have their pixels this far apart. Each distance compiles a mover of its own.
_WIDEST_SPACING = 8


class Arithmetic(NamedTuple):
    """The types of a convolution: what is read, how it is summed, and what is written."""

    source: DType
    dot: Dot
    result: DType
    rule: Rule | None = None
    largest_weight: int = 255
    """In exact sums, a bound on how far a weight is from its zero point."""

    @property
    def is_exact(self) -> bool:
        return self.result.is_integer

    @property
    def is_wide(self) -> bool:
        """Whether exact sums become int64 when they leave the product."""
        return self.source is INT16

    def conversions(self, method: ConvMethod) -> tuple[Decoding, PixelConversion]:
        entry, sums = Decoding(self.source, method.dot.inputs), method.dot.sums
        if self.is_exact:
            return entry, Requantizing(self.result, sums, self.rule, I64 if self.is_wide else I32)
        return entry, Encoding(self.result, sums)


class ConvPlan(NamedTuple):
    """What a layer will do with an input of one shape and type."""

    geometry: Geometry
    arithmetic: Arithmetic
    method: ConvMethod | None
    """None for the reference."""
    packing: str = ""
    """Plans with the same `packing` can share a layer's packed weights."""

    @property
    def algorithm(self) -> Algorithm:
        return self.method.algorithm if self.method else "reference"

    @property
    def detail(self) -> str:
        """The tile, or the path within the algorithm."""
        return self.method.description if self.method else "plain sums in float64"

    @property
    def algorithms(self) -> tuple[Algorithm, ...]:
        """All that could run it."""
        window = self.geometry.window
        return tuple(
            name for name in ALGORITHMS[1:] if not _obstacle(name, window, self.arithmetic)
        )

    @property
    def output_shape(self) -> Shape:
        return self.geometry.output_shape

    def __str__(self) -> str:
        return f"{self.algorithm}, {self.detail}"


def _obstacle(algorithm: Algorithm, window: Window, arithmetic: Arithmetic) -> str | None:
    """Why an algorithm cannot run a layer, if it cannot."""
    if algorithm != "winograd":
        return None
    if arithmetic.is_exact:
        return integer_winograd.obstacle(window, arithmetic.source, arithmetic.largest_weight)
    if arithmetic.dot.sums == F64 and arithmetic.source is not FLOAT64:
        return f"it sums in float32, which is not exact enough for {window.terms} terms"
    if arithmetic.dot.sums != F32:
        return f"it sums in float32, which is not exact enough for {arithmetic.source}"
    return winograd.obstacle(window)


@plan_cache
def plan_conv(
    window: Window, shape: Shape, arithmetic: Arithmetic, algorithm: Algorithm, is_reused: bool
) -> ConvPlan:
    """For an input of `shape`. Unless the layer `is_reused`, packing its weights is a cost."""
    geometry = window.over(shape)
    if reason := _obstacle(algorithm, window, arithmetic):
        advice = option("algorithm", "auto")
        raise Error(f"{algorithm} cannot run this layer: {reason}. Use {advice}.")
    if algorithm == "reference" or not geometry.multiplies * math.prod(geometry.size):
        return ConvPlan(geometry, arithmetic, None)
    methods = [m for m in _methods(window, arithmetic) if algorithm in ("auto", m.algorithm)]
    if algorithm == "auto":
        methods += _reordering_methods(window, arithmetic.dot, is_reused)
    method = _cheapest(methods, geometry, arithmetic, is_reused)
    packing = repr((method.cpu, method.dot, method.description, arithmetic.is_exact))
    return ConvPlan(geometry, arithmetic, method, packing)


def _cheapest(
    methods: list[ConvMethod], geometry: Geometry, arithmetic: Arithmetic, is_reused: bool
) -> ConvMethod:
    """By estimated cycles, as if on channels-last arrays."""
    window = geometry.window
    if len(methods) == 1:
        return methods[0]
    source = Form.dense(arithmetic.source, (geometry.batch, *geometry.size, window.channels))
    destination = Form.dense(arithmetic.result, (geometry.batch, *geometry.outputs, window.filters))

    pixels, threads = geometry.batch * math.prod(geometry.outputs), get_num_threads()
    methods.sort(key=lambda method: method.least_pixel_cycles)
    best, fewest = methods[0], math.inf
    for method in methods:
        packing = 0 if is_reused else packing_cycles(method.packed_bytes) / threads
        if method.least_pixel_cycles * pixels / threads + packing < fewest:
            cycles = _schedule(geometry, arithmetic, method, source, destination).cycles + packing
            if cycles < fewest:
                best, fewest = method, cycles
    return best


@plan_cache
def plan_job(plan: ConvPlan, source: Form, destination: Form) -> BoxJob:
    """The forms have their channels as the last axis, and both are `is_native`."""
    assert plan.method
    return BoxJob(_schedule(plan.geometry, plan.arithmetic, plan.method, source, destination))


def is_native(form: Form, *, is_written: bool = False) -> bool:
    """Whether the engine can read or write it where it lies. The channels are its last axis."""
    is_plain = not (form.is_packed or form.is_swapped or form.scaling)
    is_spaced = (
        is_written and 0 < form.strides[-2] <= _WIDEST_SPACING * form.width < form.strides[-1]
    )
    return is_plain and (_is_contiguous(form, -1) or _is_contiguous(form, -2) or is_spaced)


@plan_cache
def _methods(window: Window, arithmetic: Arithmetic) -> list[ConvMethod]:
    dot = arithmetic.dot
    # Depthwise kernels have no dot product to use, and multiply bytes fastest as floats.
    codes = I8 if arithmetic.source.is_signed else U8
    lanewise = Dot(codes, F32, F32) if arithmetic.is_exact else dot
    is_accurate = not arithmetic.is_exact or window.terms <= _EXACT_FLOAT32_TERMS
    if arithmetic.is_wide:
        lanewise, is_accurate = Dot(I16, F64, F64), True
    is_depthwise = is_accurate and Depthwise.suits(window, lanewise.sums)
    direct = Dilated if Dilated.suits(window) else Direct
    methods: list[ConvMethod] = [
        Depthwise(window, lanewise) if is_depthwise else direct(window, dot),
        Im2col(window, dot),
    ]
    if Rowwise.suits(window) and is_accurate:
        methods.append(Rowwise(window, Dot.of_floats(lanewise.sums)))
    if _obstacle("winograd", window, arithmetic):
        return methods
    if arithmetic.is_exact:
        tiles = integer_winograd.exact_tiles(window, arithmetic.largest_weight)
        return methods + [integer_winograd.IntegerWinograd(window, pair, tiles) for pair in tiles]
    return methods + [
        winograd.Winograd(window, dot, pair) for pair in winograd.tile_choices(window)
    ]


@plan_cache
def _reordering_methods(window: Window, dot: Dot, is_reused: bool) -> list[ConvMethod]:
    """Their last bits are not those of the algorithm whose name they bear."""
    methods: list[ConvMethod] = [FewFilters(window, dot)] if FewFilters.suits(window, dot) else []
    if is_reused and Paired.suits(window, dot):  # Its weights are slow to prepare.
        methods.append(Paired(window, dot))
    return methods


@plan_cache
def _schedule(
    geometry: Geometry, arithmetic: Arithmetic, method: ConvMethod, source: Form, destination: Form
) -> Schedule:
    entry, exit = arithmetic.conversions(method)
    axes, arrays = list(axes_of(geometry)), [_staged(source, entry), _staged(destination, exit)]
    if isinstance(method, Direct):
        axes, arrays = _simplified(axes, *arrays)
    return Schedule(Staging(method, axes, *arrays))


def _is_contiguous(form: Form, axis: int) -> bool:
    return form.shape[axis] == 1 or form.strides[axis] == form.width


def _staged(form: Form, conversion: PixelConversion) -> CallerArray:
    image_step, *steps, channel_step = (stride // 8 for stride in form.strides)
    is_planar = not _is_contiguous(form, -1)
    if form.shape[-1] == 1:
        channel_step = form.dtype.itemsize
    if is_planar and form.shape[-2] == 1:
        steps[-1] = form.dtype.itemsize  # A row of one pixel may have any stride.
    unused = [0] * (AXES - 1 - len(steps))
    return CallerArray((image_step, *unused, *steps), channel_step, is_planar, conversion)


def _simplified(
    axes: Sequence[ConvAxis], source: CallerArray, destination: CallerArray
) -> tuple[list[ConvAxis], list[CallerArray]]:
    """Along axes with one tap, skip unread inputs, and join axes that follow on in memory."""
    axes, from_steps, to_steps = list(axes), list(source.steps), list(destination.steps)
    for number, axis in enumerate(axes):
        is_movable = number < AXES - 1 or not source.is_planar
        if axis.taps == 1 and not axis.is_padded and is_movable:
            axes[number] = ConvAxis(axis.outputs, axis.outputs)
            from_steps[number] *= axis.stride
    for number in reversed(range(AXES - 1)):
        outer, inner = axes[number], axes[-1]
        is_plain = all(axis == ConvAxis(axis.size, axis.size) for axis in (outer, inner))
        follows = all(steps[number] == steps[-1] * inner.size for steps in (from_steps, to_steps))
        if is_plain and follows and inner.size > 1:
            axes[number], axes[-1] = (
                ConvAxis(),
                ConvAxis(outer.size * inner.size, outer.size * inner.size),
            )
    return axes, [
        source._replace(steps=tuple(from_steps)),
        destination._replace(steps=tuple(to_steps)),
    ]
