"""Move real values from one operand to another: any formats, strides and scales, in one pass."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.codec.philox import Seed, seed_key
from narrowcast.codec.rounding import ROUNDINGS, Rounding
from narrowcast.codec.tally import Reason, RefusedValueError, Tally
from narrowcast.dtypes import FLOAT32, INT8, DType, work_dtype
from narrowcast.errors import Error, check_choice
from narrowcast.jit import current_target, plan_cache
from narrowcast.jit.memory import STREAM_ALIGNMENT
from narrowcast.layout import MAX_SIZE, Shape, spell_index, unravel
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import share_blocks, view
from narrowcast.walk.space import Access
from narrowcast.walk.transfer_kernel import REASONS, Rules, find_refused, move_values
from narrowcast.walk.walk import Walk

# An output this large would only push everything else out of the caches.
STREAMED_BYTES = 8 << 20
# Fewer values would not repay the making of a table.
_TABLE_VALUES = 1 << 12


class SideInputs(NamedTuple):
    """The optional operands. The value moved is `(source - bias) * scale`."""

    bias: Operand | None = None
    scale: Operand | None = None
    nan: Operand | None = None
    """The code that stands in for NaN."""
    key: Operand | None = None
    """The generator's key, which stochastic rounding needs."""

    def by_name(self) -> dict[str, Operand]:
        return {name: each for name, each in zip(self._fields, self, strict=True) if each}


DECODING = Rules(overflow="saturate", keeps_infinity=True)
"""The rules under which no finite code decodes to infinity."""

_PLAIN, _NO_SIDE_INPUTS, _NO_TALLY = Rules(), SideInputs(), Tally()


def transfer(
    source: Operand,
    destination: Operand,
    rules: Rules = _PLAIN,
    side_inputs: SideInputs = _NO_SIDE_INPUTS,
    chunk: Chunk | None = None,
    *,
    is_fresh: bool = False,
) -> Tally:
    """Fill `destination` from `source`, which broadcasts to it, or raise `RefusedValueError`.

    Inputs may overlap the destination, unless it `is_fresh`: new memory, as yet untouched.
    """
    if source.scaling and destination.scaling:
        source, destination = share_blocks([source, destination])
    inputs = {"source": source} | side_inputs.by_name()
    if not is_fresh and any(map(destination.overlaps, inputs.values())):
        inputs = {name: _set_aside(each, destination) for name, each in inputs.items()}
        if any(map(destination.overlaps, inputs.values())):
            # The offending value would be gone by the time that it was looked for.
            _raise_if_refused(inputs, destination, rules, chunk)

    addresses: list[object] = [
        at for each in (*inputs.values(), destination) for at in each.addresses
    ]
    index = None
    if side_inputs.key:
        chunk = chunk or Chunk.of(destination.shape)
        index = Access.of_index(destination.shape, chunk.whole, chunk.position)
        addresses.append(chunk.position)
    counts = np.zeros(len(_NO_TALLY), np.int64) if rules.is_counted else None
    # New pages arrive zeroed and in cache, so streaming pays only if the input is the larger side.
    gains = is_streamed(destination.form) and (
        not is_fresh or source.form.width > destination.form.width
    )
    streams = gains and destination.address % STREAM_ALIGNMENT == 0
    forms = tuple([(name, each.form) for name, each in inputs.items()])
    walk = plan_transfer(forms, destination.form, rules, index, streams)
    if walk.run(*addresses) if counts is None else walk.run(*addresses, counts):
        _raise_if_refused(inputs, destination, rules, chunk)
    return _NO_TALLY if counts is None else Tally(*counts.tolist())


def copy(source: Operand, form: Form) -> Operand:
    """The real values of `source`, in new memory of a dense form."""
    destination = Operand.empty(form)
    transfer(source, destination, is_fresh=True)
    return destination


def check_transfer(
    source: Operand,
    destination: Operand,
    rules: Rules,
    side_inputs: SideInputs = _NO_SIDE_INPUTS,
    chunk: Chunk | None = None,
) -> None:
    """Raise what `transfer` would, but write nothing."""
    source, destination = share_blocks([source, destination])
    _raise_if_refused({"source": source} | side_inputs.by_name(), destination, rules, chunk)


def real_values(source: Operand) -> NDArray[Any]:
    """The real values in one of NumPy's own types: a view if they are that already."""
    dtype = real_dtype(source.form)
    if dtype is source.dtype and not source.scaling:
        return source.to_numpy()
    values = Operand.empty(Form.dense(dtype, source.shape, source.form.order))
    transfer(source, values, DECODING, is_fresh=True)
    return values.to_numpy()


def real_dtype(form: Form) -> DType:
    """The narrowest of NumPy's own types that holds an operand's real values."""
    if form.scaling:
        return work_dtype(*(part.dtype for part in form.parts))
    if form.dtype.in_numpy:
        return form.dtype
    return FLOAT32 if form.dtype.kind in ("float", "block", "table") else INT8


def is_streamed(destination: Form) -> bool:
    return destination.size * destination.width >= 8 * STREAMED_BYTES


def noise_key(rounding: Rounding, seed: Seed) -> Operand | None:
    """The `key` of `SideInputs` for a caller's options, which are checked."""
    if check_choice("rounding", rounding, ROUNDINGS) == "stochastic":
        return Operand.of(np.array(seed_key(seed), np.uint64))
    if seed is not None:
        raise Error(
            f"{option('seed')} acts only with {option('rounding', 'stochastic')}. "
            "Give that too, or leave the seed out."
        )
    return None


@plan_cache
def plan_transfer(
    inputs: tuple[tuple[str, Form], ...],
    destination: Form,
    rules: Rules,
    index: Access | None = None,
    streams: bool = False,
    lookahead: int = 0,
) -> Walk:
    """The walk takes the addresses of the inputs and destination, then any origin and counts.

    If the source is in cache already, it can fetch what lies `lookahead` bytes on for the next.
    """
    operands = {name: Access(form) for name, form in inputs}
    operands["destination"] = Access(destination, "stream" if streams else "write")
    if index:
        operands["index"] = index
    if rules.is_counted:
        operands["report"] = Access.of_record()
    source = operands["source"].form
    is_plain = not (source.scaling or destination.scaling or {"bias", "scale"} & operands.keys())
    if is_plain and not _rounds(source.dtype, destination.dtype):
        rules = rules._replace(rounding="nearest_even")  # One kernel will do for every mode.
    if len(operands) == 2 and is_plain and _gains_from_table(source, destination):
        options, lanes = {"rules": rules, "by_table": True}, current_target().vector_bytes
        return Walk(
            move_values, destination.shape, operands, options, nanoseconds=0.04, lanes=lanes
        )
    cost = _nanoseconds(source.dtype, destination.dtype) + (0.3 if index else 0)
    return Walk(
        move_values,
        destination.shape,
        operands,
        {"rules": rules, "lookahead": lookahead},
        nanoseconds=cost,
        widest=32,
    )


def _gains_from_table(source: Form, destination: Form) -> bool:
    """Floats of a byte or less take many steps to decode or encode, and the table takes 20 ns."""
    given, wanted = source.dtype, destination.dtype
    is_slow = given is not wanted and any(t.is_float and t.bits <= 8 for t in (given, wanted))
    cpu = current_target()
    widest = 2 if cpu.has_byte_tables else 1 if cpu.vector_bytes == 32 else 0
    fits = given.itemsize == 1 and wanted.itemsize <= widest
    return is_slow and fits and destination.size >= _TABLE_VALUES


def _rounds(source: DType, destination: DType) -> bool:
    return not destination.holds(source) and (
        destination.is_float or (destination.is_integer and source.is_float)
    )


def _nanoseconds(source: DType, destination: DType) -> float:
    """An element's cost in cache: its bytes at the speed of L2, or else its arithmetic."""
    return max((source.itemsize + destination.itemsize) / 64, 0.08)


def _set_aside(source: Operand, destination: Operand) -> Operand:
    """Copy an input that the destination overlaps, unless each element just replaces itself."""
    if not source.overlaps(destination) or _places(source) == _places(destination):
        return source
    form = Form.dense(source.dtype, source.shape, source.form.order)
    return copy(source.scaled(None), form).scaled(source.scaling)


def _places(operand: Operand) -> tuple[object, ...]:
    form = operand.form
    return operand.address, form.phase, form.width, form.shape, form.strides


def _raise_if_refused(
    inputs: dict[str, Operand], destination: Operand, rules: Rules, chunk: Chunk | None
) -> None:
    chunk = chunk or Chunk.of(destination.shape)
    firsts = np.full(len(REASONS), MAX_SIZE, np.int64)
    # Only the destination's format and scales are read here, so its strides are zero.
    unwritten = destination.form._replace(shape=(), strides=(), is_packed=False, is_swapped=False)
    accesses = {name: Access(each.form) for name, each in inputs.items()} | {
        "destination": Access(unwritten),
        "index": Access.of_index(destination.shape, chunk.whole, chunk.position),
        "report": Access.of_record(),
    }
    addresses = [at for each in (*inputs.values(), destination) for at in each.addresses]
    _plan_find_refused(destination.shape, tuple(accesses.items()), rules).run(
        *addresses, chunk.position, firsts
    )
    position = int(firsts.min())
    if position < MAX_SIZE:
        index = unravel(position, chunk.whole)
        within = [at - origin for at, origin in zip(index, chunk.origin, strict=True)]
        value = _value_at(inputs["source"], within)
        reason = REASONS[int(firsts.argmin())]
        is_computed = "bias" in inputs or "scale" in inputs
        message = _explain(reason, index, value, destination.dtype, is_computed)
        raise RefusedValueError(message, reason, index, value)


@plan_cache
def _plan_find_refused(
    shape: Shape, accesses: tuple[tuple[str, Access], ...], rules: Rules
) -> Walk:
    return Walk(find_refused, shape, dict(accesses), {"rules": rules._replace(is_counted=False)})


def _value_at(source: Operand, index: list[int]) -> float:
    """One real value, for a message."""
    trailing = index[len(index) - len(source.shape) :]
    element = view(source, [at % size for at, size in zip(trailing, source.shape, strict=True)])
    value: float = real_values(element).item()
    return value


def _explain(reason: Reason, index: Shape, value: float, dtype: DType, is_computed: bool) -> str:
    place = f"{value!r} at index {spell_index(index)}"
    if reason == "too_wide":
        return (
            f"Bias and scale work in float64, which cannot hold {place}. Cast it to float64 first."
        )
    place += " (before bias and scale)" if is_computed else ""
    if reason == "nan":
        advice = f"Give {option('nan')} a value to store instead."
        return f"{dtype} has no NaN, so it cannot take {place}. {advice}"
    if reason == "overflow":
        limits = f"{dtype} holds {dtype.min} to {dtype.max}"
        advice = f"Use {option('overflow', 'saturate')} or a wider type."
        return f"{limits}, so {place} overflows. {advice}"
    return f"{dtype} cannot hold {place} exactly."
