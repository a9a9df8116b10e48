"""A cast: its checked options, and how they apply to an array or to any chunk of one."""

import copy
from typing import Any

import numpy as np

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.codec.encoder import OVERFLOWS, Overflow
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.codec.tally import RefusedValueError, Tally
from narrowcast.dtypes import BINARY, FLOAT32, FLOAT64, work_dtype
from narrowcast.errors import Error, check_choice
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.tensor import as_operand
from narrowcast.tensor.inputs import check_broadcast
from narrowcast.tensor.outputs import result_allocator
from narrowcast.tensor.pytorch import is_torch
from narrowcast.walk.transfer import (
    SideInputs,
    noise_key,
    real_dtype,
    real_values,
    transfer,
)
from narrowcast.walk.transfer_kernel import Rules

_SMALLEST, _LARGEST = FLOAT32.smallest_subnormal, FLOAT32.max


class Cast:
    """The options of `narrowcast.cast`. It pickles, so that other processes can run its chunks.

    With `is_exact` it refuses a value that would change, and with `is_counted` it tallies.
    """

    def __init__(
        self,
        dtype: object,
        *,
        bias: Any = None,
        scale: Any = None,
        rounding: Rounding = "nearest_even",
        overflow: Overflow = "auto",
        nan: float | None = None,
        seed: Seed = None,
        is_exact: bool = False,
        is_counted: bool = False,
    ) -> None:
        self.dtype = dtypes.dtype(dtype)
        if self.dtype is BINARY:
            raise Error("binary is a recipe, not a type: use quantize for it.")
        self.rules = Rules(
            rounding, check_choice("overflow", overflow, OVERFLOWS), is_exact, is_counted
        )
        self.side_inputs = SideInputs(nan=None if nan is None else self._stand_in(nan))
        self.side_inputs = self.varied(bias, scale, seed).side_inputs

    def varied(self, bias: Any = None, scale: Any = None, seed: Seed = None) -> "Cast":
        """This cast with another bias, scale and seed."""
        other = copy.copy(self)
        other.side_inputs = self.side_inputs._replace(
            bias=None if bias is None else as_factor("bias", bias),
            scale=None if scale is None else as_factor("scale", scale),
            key=noise_key(self.rules.rounding, seed),
        )
        return other

    def __call__(self, x: Any, chunk: Chunk | None = None) -> Any:
        """Cast an array in memory, which may be a chunk of a larger one, into a new array."""
        source, gives_torch = as_operand(x), is_torch(x)
        result, _ = result_allocator(self.result_form(source.form, gives_torch), gives_torch)()
        self.run(source, as_operand(result), chunk, is_fresh=True)
        return result

    def result_form(self, source: Form, gives_torch: bool) -> Form:
        """PyTorch lacks the types under 8 bits, so its callers get those as a packed `Tensor`."""
        return Form.dense(self.dtype, source.shape, source.order, packs=gives_torch)

    def run(
        self,
        source: Operand,
        destination: Operand,
        chunk: Chunk | None = None,
        *,
        is_fresh: bool = False,
    ) -> Tally:
        """Cast one chunk. An array of biases or scales broadcasts against the whole tensor."""
        side_inputs = self.side_inputs
        for name, factor in (("bias", side_inputs.bias), ("scale", side_inputs.scale)):
            if factor and not factor.shape:
                _check_number(name, factor, source, destination)
            elif factor:
                check_broadcast(name, factor.shape, chunk.whole if chunk else source.shape)
                if chunk:
                    side_inputs = side_inputs._replace(**{name: _crop(factor, chunk)})
        return transfer(source, destination, self.rules, side_inputs, chunk, is_fresh=is_fresh)

    def _stand_in(self, nan: float) -> Operand:
        value, code = as_operand(nan, "nan"), Operand.empty(Form.dense(self.dtype, ()))
        if value.shape:
            raise Error(f"{option('nan')} must be one number, but has the shape {value.shape}.")
        try:
            transfer(value, code, Rules(overflow="raise", is_exact=not self.dtype.is_float))
        except RefusedValueError:
            raise Error(
                f"{option('nan')} must be a value that {self.dtype} holds, but is {nan!r}."
            ) from None
        return code


def as_factor(name: str, given: Any) -> Operand:
    """An array as it is, and a single number as a float64."""
    if type(given) is int and abs(given) <= FLOAT64.max:
        given = float(given)
    factor = as_operand(given, name)
    if factor.shape:
        return Operand.of(real_values(factor)) if factor.scaling else factor
    number = real_values(factor).astype(np.float64)
    if not np.isfinite(number):
        raise Error(f"{option(name)} must be finite, but is {given!r}.")
    return Operand.of(number)


def is_moderate(number: float) -> bool:
    """Whether a bias or scale stays finite in float32, and does not vanish there."""
    return _SMALLEST <= abs(number) <= _LARGEST or number == 0


def _check_number(name: str, factor: Operand, source: Operand, destination: Operand) -> None:
    number = float(factor.to_numpy())
    is_harmless = is_moderate(number) or (name == "bias" and abs(number) < 1)
    if not is_harmless and work_dtype(real_dtype(source.form), destination.dtype) is FLOAT32:
        raise Error(
            f"From {source.dtype} to {destination.dtype}, {option(name)} works in float32, which "
            f"cannot hold {number}. Cast to float64 first."
        )


def _crop(factor: Operand, chunk: Chunk) -> Operand:
    """The part of a broadcast operand that lies over a chunk."""
    axes = zip(factor.shape, chunk.ranges[-len(factor.shape) :], strict=True)
    return view(factor, [picked if size > 1 else range(size) for size, picked in axes])
