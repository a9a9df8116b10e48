"""The prepared calls of `cast` and `dequantize` in memory."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from narrowcast.block_types import BlockType
from narrowcast.casting.options import Cast, as_factor, is_moderate
from narrowcast.codec.encoder import Overflow
from narrowcast.codec.philox import Seed, seed_key
from narrowcast.codec.rounding import Rounding
from narrowcast.dtypes import BFLOAT16, FLOAT16, FLOAT32
from narrowcast.jit import Job
from narrowcast.jit.launcher import address_of
from narrowcast.jit.shortcuts import shortcut
from narrowcast.operand.form import Form
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import Argument, admit, prepared
from narrowcast.tensor.inputs import check_broadcast
from narrowcast.tensor.outputs import array_allocator, check_output, result_allocator
from narrowcast.tensor.pytorch import torch_allocator
from narrowcast.walk.block_decoding import plan_decoding
from narrowcast.walk.space import Access
from narrowcast.walk.transfer import DECODING, is_streamed, noise_key, plan_transfer
from narrowcast.walk.transfer_kernel import Rules
from narrowcast.walk.walk import Walk

Varying = tuple[Any, Any, Seed]
"""The bias, scale and seed of one call. Their values are no part of the plan."""
CastCall = Callable[[Any, Any, Varying | None], Any]
"""Takes the admitted `x` and `out`, and any options that vary. Returns the result if it is new."""
SideInputReader = Callable[[Varying | None], list[Any]]
RunJob = Callable[..., int]

_NUMBER, _ = admit(np.zeros(()))


def admit_factor(given: Any, name: str) -> tuple[Hashable, Any]:
    """As `admit`. A NumPy array that comes of this needs no checks of its values."""
    if type(given) is np.ndarray:
        if given.ndim:
            return admit(given)
        given = given[()]
    if type(given) in (np.float16, np.float32, np.float64):
        given = float(given)
    if type(given) in (float, int) and is_moderate(given):
        return _NUMBER, np.array(given, np.float64)
    return admit(Tensor(as_factor(name, given)))


@prepared("x", "out", "bias", "scale")
def prepare_cast(
    x: Argument,
    out: Argument | None,
    bias: Argument | None,
    scale: Argument | None,
    dtype: object,
    rounding: Rounding,
    overflow: Overflow,
    nan: float | None,
) -> CastCall:
    cast = Cast(dtype, rounding=rounding, overflow=overflow, nan=nan)
    factors = {name: each for name, each in (("bias", bias), ("scale", scale)) if each}
    for name, factor in factors.items():
        check_broadcast(name, factor.form.shape, x.form.shape)
    return _prepare(cast, x, out, factors)


@prepared("t", "out")
def prepare_dequantize(t: Argument, out: Argument | None, dtype: object) -> CastCall:
    cast = Cast(dtype)
    cast.rules = DECODING
    return _prepare(cast, t, out, {})


def _prepare(
    cast: Cast, x: Argument, out: Argument | None, factors: dict[str, Argument]
) -> CastCall:
    """A call runs its job directly. It leaves overlaps and refused values to `Cast.run`."""
    form = out.form if out else cast.result_form(x.form, x.gives_torch)
    check_output(form, cast.dtype, x.form.shape)
    allocate = result_allocator(form, x.gives_torch)

    def in_general(x: Any, out: Any, varying: Varying | None) -> Any:
        result = allocate()[0] if out is None else out
        whole = cast.varied(*varying or ())
        whole.run(as_operand(x), as_operand(result), is_fresh=out is None)
        return result

    if (work := _plan_job(cast, x.form, form, factors, is_fresh=not out)) is None:
        return in_general
    run, is_bare = work.run, not (factors or any(cast.side_inputs))
    if out:
        return _into_out(run, x, out, _side_input_reader(cast), in_general, is_bare=is_bare)
    if is_bare and (bare := _bare(work, x, form, in_general)):
        return bare
    read, read_side_inputs = x.buffers, _side_input_reader(cast)

    def into_new(x: Any, _: None, varying: Varying | None) -> Any:
        result, buffer = allocate()
        is_refused = run(*read(x), *read_side_inputs(varying), buffer, 0)
        return in_general(x, None, varying) if is_refused else result

    return into_new


def _bare(work: Walk | Job, x: Argument, form: Form, in_general: CastCall) -> CastCall | None:
    """The commonest casts, with no side inputs, where each step of Python shows in the time."""
    run, read = work.run, x.buffers
    new: Any = torch_allocator(form) if x.library == "torch" else array_allocator(form)

    def between_arrays(x: Any, _: None, varying: Varying | None) -> Any:
        result = new()
        return in_general(x, None, varying) if varying or run(x, result) else result

    def between_tensors(x: Any, _: None, varying: Varying | None) -> Any:
        result = new()
        is_refused = varying or run(read(x)[0], result.data_ptr())
        return in_general(x, None, varying) if is_refused else result

    if x.library == "torch":
        return between_tensors if new else None
    if x.library != "numpy":
        return None
    if isinstance(work, Walk) and len(work.jobs) == 1:
        given, made = ([bits // 8 for bits in each.strides] for each in (x.form, form))
        found = shortcut(work.jobs[0], form.shape, given, made, form.dtype.numpy)
        vars(between_arrays)["shortcut"] = found
    return between_arrays


def _into_out(
    run: RunJob,
    x: Argument,
    out: Argument,
    read_side_inputs: SideInputReader,
    in_general: CastCall,
    *,
    is_bare: bool,
) -> CastCall:
    (low, high), (out_low, out_high) = x.form.extent(), out.form.extent()
    nearest, farthest = low - out_high, high - out_low  # The distances at which they overlap.
    read, write = x.buffers, out.buffers

    def into_out(x: Any, out: Any, varying: Varying | None) -> None:
        sources, (place,) = read(x), write(out)
        overlaps = nearest < _address(place) - _address(sources[0]) < farthest
        if overlaps or run(*sources, *read_side_inputs(varying), place, 0):
            in_general(x, out, varying)

    def between_tensors(x: Any, out: Any, varying: Varying | None) -> None:
        (source,), (place,) = read(x), write(out)
        is_apart = type(source) is int and not nearest < place - source < farthest
        if varying or not is_apart or run(source, place):
            in_general(x, out, varying)

    return between_tensors if is_bare and x.library == out.library == "torch" else into_out


def _plan_job(
    cast: Cast, source: Form, destination: Form, factors: dict[str, Argument], *, is_fresh: bool
) -> Walk | Job | None:
    """None if the job depends on more than the forms, such as where the arrays lie."""
    may_overlap = not is_fresh and any(each.form.shape for each in factors.values())
    has_odd_factor = any(each.library != "numpy" for each in factors.values())
    if isinstance(source.dtype, BlockType):
        return None if factors else _plan_block_job(cast, source.dtype, destination)
    if may_overlap or has_odd_factor or destination.scaling or is_streamed(destination):
        return None
    inputs = {"source": source} | {name: each.form for name, each in factors.items()}
    inputs |= {name: each.form for name, each in cast.side_inputs.by_name().items()}
    shape = destination.shape
    index = Access.of_index(shape, shape, 0) if cast.side_inputs.key else None
    return plan_transfer(tuple(inputs.items()), destination, cast.rules, index, False)


def _plan_block_job(cast: Cast, blocks: BlockType, destination: Form) -> Job | None:
    """Blocks go straight into rows of the usual floats. Other casts start from float32."""
    dtype = destination.dtype
    is_usual = dtype in (FLOAT32, FLOAT16, BFLOAT16) and cast.rules in (Rules(), DECODING)
    is_dense = destination == Form.dense(dtype, destination.shape)
    if blocks.decoder or any(cast.side_inputs) or not (is_usual and is_dense):
        return None
    return plan_decoding(
        blocks, destination.size, dtype, dtype is FLOAT16 and cast.rules == DECODING
    )


def _side_input_reader(cast: Cast) -> SideInputReader:
    stand_in = [cast.side_inputs.nan.to_numpy()] if cast.side_inputs.nan else []
    is_noisy = cast.side_inputs.key is not None

    def read(varying: Varying | None) -> list[Any]:
        if not (varying or is_noisy):
            return stand_in
        bias, scale, seed = varying or (None, None, None)
        buffers = [each for each in (bias, scale) if each is not None] + stand_in
        if is_noisy:
            buffers.append(np.array(seed_key(seed), np.uint64))
        elif seed is not None:
            noise_key(cast.rules.rounding, seed)
        return buffers

    return read


def _address(buffer: Any) -> int:
    return buffer if type(buffer) is int else address_of(buffer)
