"""A cast: its checked options, and how they apply to an array or to any chunk of one."""

from typing import Any

import numpy as np

from narrowcast import dtypes
from narrowcast.codec.encoder import OVERFLOWS, Overflow
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.codec.tally import RefusedValueError, Tally
from narrowcast.dtypes import BINARY, FLOAT32, FLOAT64
from narrowcast.errors import Error, check_choice
from narrowcast.jit import F32
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.tensor import as_destination, as_operand, new_array
from narrowcast.tensor.inputs import check_broadcast
from narrowcast.walk.tile import work_type
from narrowcast.walk.transfer import SideInputs, noise_key, real_dtype, real_values, transfer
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
            raise Error('binary is a recipe, not a type: use quantize(x, "binary").')
        self.rules = Rules(
            rounding, check_choice("overflow", overflow, OVERFLOWS), is_exact, is_counted
        )
        self.side_inputs = SideInputs(
            bias=None if bias is None else _factor("bias", bias),
            scale=None if scale is None else _factor("scale", scale),
            nan=None if nan is None else self._stand_in(nan),
            key=noise_key(rounding, seed),
        )

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Cast a whole array in memory."""
        source = as_operand(x)
        if out is None:
            result, destination = new_array(x, self.dtype, source.shape, source.form.order)
        else:
            result, destination = out, as_destination(out, dtype=self.dtype, shape=source.shape)
        self.run(source, destination, is_fresh=out is None)
        return result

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
            raise Error(f"nan must be one number, but has the shape {value.shape}.")
        try:
            transfer(value, code, Rules(overflow="raise", is_exact=not self.dtype.is_float))
        except RefusedValueError:
            raise Error(f"nan must be a value that {self.dtype} holds, but is {nan!r}.") from None
        return code


def _factor(name: str, given: Any) -> Operand:
    """An array as it is, and a single number as a float64."""
    if type(given) is int and abs(given) <= FLOAT64.max:
        given = float(given)
    factor = as_operand(given, name)
    if factor.shape:
        return Operand.of(real_values(factor)) if factor.scaling else factor
    number = real_values(factor).astype(np.float64)
    if not np.isfinite(number):
        raise Error(f"{name} must be finite, but is {given!r}.")
    return Operand.of(number)


def is_moderate(number: float) -> bool:
    """Whether a bias or scale stays finite in float32, and does not vanish there."""
    return _SMALLEST <= abs(number) <= _LARGEST or number == 0


def _check_number(name: str, factor: Operand, source: Operand, destination: Operand) -> None:
    number = float(factor.to_numpy())
    is_harmless = is_moderate(number) or (name == "bias" and abs(number) < 1)
    if not is_harmless and work_type(real_dtype(source.form), destination.dtype) == F32:
        raise Error(
            f"From {source.dtype} to {destination.dtype}, {name} works in float32, which cannot "
            f"hold {number}. Cast to float64 first."
        )


def _crop(factor: Operand, chunk: Chunk) -> Operand:
    """The part of a broadcast operand that lies over a chunk."""
    axes = zip(factor.shape, chunk.ranges[-len(factor.shape) :], strict=True)
    return view(factor, [picked if size > 1 else range(size) for size, picked in axes])
