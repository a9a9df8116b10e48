"""Running a transposed layer on inputs of one form: each phase writes a view of the result."""

import itertools
import math
import operator
from typing import Any

from narrowcast.advice import option
from narrowcast.convolution.call import Convolve, Filters, codes_of
from narrowcast.convolution.floats import FloatConv
from narrowcast.convolution.integer_operands import has_exact_sums
from narrowcast.convolution.integers import IntegerConv
from narrowcast.convolution.layer import prepare_conv
from narrowcast.convolution.options import ConvOptions
from narrowcast.convolution.phases import Phase, Ranges, Transposition, stacked
from narrowcast.convolution.transposed_filters import TransposedFilters
from narrowcast.convolution.winograd.algorithm import obstacle
from narrowcast.errors import Error
from narrowcast.jit import plan_cache
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.operand.regrouping import reshaped
from narrowcast.operand.views import permute, view
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import Argument
from narrowcast.tensor.outputs import result_allocator
from narrowcast.walk.transfer import transfer

# So few filters leave half of a vector idle, as in a layer that ends in RGB. Then the phases'
# filters are stacked into one convolution, which more than pays for a copy of its results.
_FEW_FILTERS = 4

_allocator = plan_cache(result_allocator)


class TransposedCall:
    """Takes filters, and gives what convolves x by them."""

    def __init__(
        self, options: ConvOptions, transposition: Transposition, x: Argument, *, is_reused: bool
    ) -> None:
        self.transposition, self._x = transposition, x
        self._shape = transposition.output_shape(x.form.shape)
        self._phases = transposition.phases(x.form.shape)
        reached = sum(math.prod(map(len, phase.outputs)) for phase in self._phases)
        spatial = options.window.axis_order[1:-1]
        self._is_one_pixel = all(x.form.shape[axis] == 1 for axis in spatial)
        self._has_gaps = reached < math.prod(self._shape[axis] for axis in spatial)
        if self._has_gaps:
            self._phases.insert(0, transposition.bare_phase)

        def prepare(phase: Phase, copies: int = 1) -> FloatConv | IntegerConv:
            part = self._inputs(_placeholder(x.form), phase).form
            argument = Argument(part, "narrowcast", operator.attrgetter("operand.addresses"))
            window = phase.window(options.window)._replace(filters=copies * options.window.filters)
            if options.algorithm == "winograd" and (reason := obstacle(window)):
                raise Error(
                    f"winograd cannot run the taps of one of this layer's phases: {reason}. "
                    f"Use {option('algorithm', 'auto')}."
                )
            return prepare_conv(options._replace(window=window), argument, is_reused=is_reused)

        self._stack = stacked(self._phases) if self._is_worth_stacking(options) else None
        if self._stack:
            self._calls = [prepare(self._stack, len(self._phases))]
        else:
            self._calls = [prepare(phase) for phase in self._phases]
        self._result = Form.dense(self._calls[0].result_dtype, self._shape, x.form.order)

    def __call__(self, filters: TransposedFilters) -> Convolve:
        first, parts = self._calls[0], self._filters(filters)
        if isinstance(first, IntegerConv):
            filters.check_exact()
        bound = [call(part) for call, part in zip(self._calls, parts, strict=True)]

        def convolve(x: Any, out: Any) -> Any:
            source, scaling = as_operand(x), None
            if isinstance(first, IntegerConv):
                scaling = first.result_scaling(parts[0], source)
            if out is None:
                out, destination = self._allocate(scaling)
            else:
                destination = codes_of(out, self._result, scaling)
                if source.overlaps(destination):
                    self._through_copy(bound, source, destination)
                    return out
            self._run(bound, source, destination)
            return out

        return convolve

    def _is_worth_stacking(self, options: ConvOptions) -> bool:
        """For few filters; and for one pixel, whose many phases would each be a tiny job."""
        window, is_exact = options.window, has_exact_sums(self._x.form.dtype, options.weight_dtype)
        if is_exact or self._has_gaps or window.groups > 1 or len(self._phases) < 2:
            return False
        return window.filters > 0 and (window.filters <= _FEW_FILTERS or self._is_one_pixel)

    def _filters(self, filters: TransposedFilters) -> list[Filters]:
        taps = [phase.taps for phase in self._phases]
        return [filters.of_stack(taps)] if self._stack else list(map(filters.of_taps, taps))

    def _allocate(self, scaling: Scaling[Operand] | None) -> tuple[Any, Operand]:
        form = self._result
        if scaling:
            form = Form.dense(form.dtype, form.shape, self._x.form.order, packs=True)
        scaled = form._replace(scaling=scaling.map(lambda part: part.form)) if scaling else form
        result, address = _allocator(scaled, self._x.gives_torch, is_aligned=True)(scaling)
        return result, Operand(form, address, result)

    def _through_copy(self, bound: list[Convolve], source: Operand, destination: Operand) -> None:
        results = Operand.empty(self._result)
        self._run(bound, source, results)
        transfer(results, destination)

    def _run(self, bound: list[Convolve], source: Operand, destination: Operand) -> None:
        if self._stack:
            self._run_stack(self._stack, bound[0], source, destination)
            return
        steps = zip(self._phases, bound, strict=True)
        if self._has_gaps:
            bare, convolve = next(steps)
            pixel = Operand.empty(
                Form.dense(destination.dtype, self._outputs(destination, bare).shape)
            )
            convolve(Tensor(self._inputs(source, bare)), Tensor(pixel))
            transfer(pixel, destination)
        for phase, convolve in steps:
            convolve(Tensor(self._inputs(source, phase)), Tensor(self._outputs(destination, phase)))

    def _run_stack(
        self, stack: Phase, convolve: Convolve, source: Operand, destination: Operand
    ) -> None:
        layer, filters = self.transposition, self.transposition.window.filters
        results = as_operand(convolve(Tensor(self._inputs(source, stack)), None))
        if self._is_one_pixel:  # Each phase is one output, and they come in order.
            pixels = permute(destination, layer.window.axis_order)
            spread = reshaped(results, pixels.shape)
            assert spread, "Splitting one axis always gives a view"
            transfer(spread, pixels)
            return
        images = range(source.shape[0])
        # Channels-last pixels go a filter at a time, or the copy's loop would be that short.
        step = 1 if self._result.order[-1] == layer.window.axis_order[-1] else filters
        pieces = itertools.product(self._phases, range(0, filters, step))
        for number, (phase, first) in enumerate(pieces):
            channels = range(number * step, (number + 1) * step)
            made = layer.arranged(images, phase.within(stack), channels)
            place = layer.arranged(images, phase.outputs, range(first, first + step))
            transfer(_region(results, made), _region(destination, place))

    def _inputs(self, source: Operand, phase: Phase) -> Operand:
        return self._pixels(source, phase.inputs)

    def _outputs(self, destination: Operand, phase: Phase) -> Operand:
        return self._pixels(destination, phase.outputs)

    def _pixels(self, operand: Operand, pixels: Ranges) -> Operand:
        layer, shape = self.transposition, operand.shape
        channels = shape[-1 if layer.window.is_channels_last else 1]
        return _region(operand, layer.arranged(range(shape[0]), pixels, range(channels)))


def _placeholder(form: Form) -> Operand:
    """It has no memory, and serves to find the forms of views."""
    return Operand(form, 0, None, True, form.scaling and form.scaling.map(_placeholder))


def _region(operand: Operand, picks: Ranges) -> Operand:
    """`view`, which is slow beside a small layer, worked out once for each form."""
    part = _plan_region(operand.form, picks)
    if part.form == operand.form and not part.address:
        return operand
    if operand.scaling:
        return view(operand, picks)
    return Operand(part.form, operand.address + part.address, operand.owner)


@plan_cache
def _plan_region(form: Form, picks: Ranges) -> Operand:
    return view(_placeholder(form), picks)
