"""A quantizer bound to one form of input, for small calls in which planning would take the time."""

from collections.abc import Callable

from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.quantization.slabs import plan_slabs
from narrowcast.walk.transfer import is_streamed, plan_transfer

Repeat = Callable[..., Operand | None]
"""Takes a source's buffers. Returns None if a value was refused, which the long way explains."""


def repeat(quantizer: Quantizer, source: Form) -> Repeat | None:
    """None unless the work is one step with no noise and no counts."""
    if quantizer.needs_pass() or quantizer.key or quantizer.rules.is_counted or source.scaling:
        return None
    destination = quantizer.destination(source.order)
    if destination.scaling is quantizer.scaling:
        if is_streamed(destination.form):
            return None
        return _under_known_scales(quantizer, source, destination.form)
    return _with_new_scales(quantizer, source, destination.form)


def _under_known_scales(quantizer: Quantizer, source: Form, form: Form) -> Repeat:
    run, scaling = (
        plan_transfer((("source", source),), form, quantizer.rules).run,
        quantizer.scaling,
    )
    scales = [part.address for part in scaling.parts] if scaling else []
    allocate = Operand.allocator(form)

    def encode(buffer: object) -> Operand | None:
        destination = allocate(scaling)
        return None if run(buffer, destination.address, *scales) else destination

    return encode


def _with_new_scales(quantizer: Quantizer, source: Form, form: Form) -> Repeat | None:
    slabs = plan_slabs(quantizer.recipe, source, form, quantizer.rules, source.shape)
    if slabs is None or form.scaling is None:
        return None
    allocate, (block, new_scale, new_zero_point, _) = (
        Operand.allocator(form),
        form.scaling.map(Operand.allocator),
    )

    def encode(buffer: object) -> Operand | None:
        zero_point = new_zero_point() if new_zero_point else None
        destination = allocate(Scaling(block, new_scale(), zero_point, quantizer.global_scale))
        return None if slabs.run(buffer, *destination.addresses, 0, 0, 0) else destination

    return encode
