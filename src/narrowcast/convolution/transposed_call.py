"""Running a transposed layer on inputs of one form: each phase writes a view of the result."""

import math
import operator
from typing import Any

from narrowcast.advice import option
from narrowcast.convolution.call import Convolve, codes_of
from narrowcast.convolution.floats import FloatConv
from narrowcast.convolution.integers import IntegerConv
from narrowcast.convolution.layer import prepare_conv
from narrowcast.convolution.options import ConvOptions
from narrowcast.convolution.phases import Phase, Ranges, Transposition
from narrowcast.convolution.transposed_filters import TransposedFilters
from narrowcast.convolution.winograd.algorithm import obstacle
from narrowcast.errors import Error
from narrowcast.jit import plan_cache
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import Argument
from narrowcast.tensor.outputs import result_allocator
from narrowcast.walk.transfer import transfer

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
        self._has_gaps = reached < math.prod(self._shape[axis] for axis in spatial)
        if self._has_gaps:
            self._phases.insert(0, transposition.bare_phase)

        def prepare(phase: Phase) -> FloatConv | IntegerConv:
            part = self._inputs(_placeholder(x.form), phase).form
            argument = Argument(part, "narrowcast", operator.attrgetter("operand.addresses"))
            window = phase.window(options.window)
            if options.algorithm == "winograd" and (reason := obstacle(window)):
                raise Error(
                    f"winograd cannot run the taps of one of this layer's phases: {reason}. "
                    f"Use {option('algorithm', 'auto')}."
                )
            return prepare_conv(options._replace(window=window), argument, is_reused=is_reused)

        self._calls = [prepare(phase) for phase in self._phases]
        self._result = Form.dense(self._calls[0].result_dtype, self._shape, x.form.order)

    def __call__(self, filters: TransposedFilters) -> Convolve:
        first, phases = self._calls[0], self._phases
        if isinstance(first, IntegerConv):
            filters.check_exact()
        bound = [
            call(filters.of_taps(phase.taps))
            for call, phase in zip(self._calls, phases, strict=True)
        ]

        def convolve(x: Any, out: Any) -> Any:
            source, scaling = as_operand(x), None
            if isinstance(first, IntegerConv):
                scaling = first.result_scaling(filters.of_taps(phases[0].taps), source)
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

    def _allocate(self, scaling: Scaling[Operand] | None) -> tuple[Any, Operand]:
        form = self._result
        if scaling:
            form = Form.dense(form.dtype, form.shape, self._x.form.order, packs=True)
        scaled = form._replace(scaling=scaling.map(lambda part: part.form)) if scaling else form
        result, address = _allocator(scaled, self._x.library == "torch", is_aligned=True)(scaling)
        return result, Operand(form, address, result)

    def _through_copy(self, bound: list[Convolve], source: Operand, destination: Operand) -> None:
        results = Operand.empty(self._result)
        self._run(bound, source, results)
        transfer(results, destination)

    def _run(self, bound: list[Convolve], source: Operand, destination: Operand) -> None:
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

    def _inputs(self, source: Operand, phase: Phase) -> Operand:
        return _region(source, phase.inputs, self.transposition.window.is_channels_last)

    def _outputs(self, destination: Operand, phase: Phase) -> Operand:
        return _region(destination, phase.outputs, self.transposition.window.is_channels_last)


def _placeholder(form: Form) -> Operand:
    """It has no memory, and serves to find the forms of views."""
    return Operand(form, 0, None, True, form.scaling and form.scaling.map(_placeholder))


def _region(operand: Operand, pixels: Ranges, is_channels_last: bool) -> Operand:
    picks, part = _plan_region(operand.form, pixels, is_channels_last)
    if part.form == operand.form and not part.address:
        return operand
    if operand.scaling:
        return view(operand, picks)
    return Operand(part.form, operand.address + part.address, operand.owner)


@plan_cache
def _plan_region(form: Form, pixels: Ranges, is_channels_last: bool) -> tuple[Ranges, Operand]:
    picks, first = list(map(range, form.shape)), 1 if is_channels_last else 2
    picks[first : first + len(pixels)] = pixels
    return tuple(picks), view(_placeholder(form), picks)
