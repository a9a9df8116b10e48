"""The power-of-two scales of the OCP's microscaling (MX) formats."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from narrowcast.dtypes import FLOAT64
from narrowcast.jit import F64, I64, Vector
from narrowcast.jit.arithmetic import clamp
from narrowcast.quantization.methods import Blocks, Method

ScaleRule = Literal["floor", "rceil", "even"]
SCALE_RULES: tuple[ScaleRule, ...] = get_args(ScaleRule)

# An MXINT8 code is a fixed-point number with this many bits after the point.
MXINT8_FRACTION_BITS = 6


@dataclass(frozen=True)
class PowerOfTwo(Method):
    rule: str = "floor"

    def with_scale_rule(self, rule: str) -> Method:
        return PowerOfTwo(rule)

    def choose(self, blocks: Blocks) -> tuple[Vector, None]:
        """Each rule adds to the largest magnitude's mantissa, and keeps the exponent's carry."""
        codes, stored = blocks.codes, blocks.scale_dtype
        fraction_bits = codes.mantissa_bits if codes.is_float else MXINT8_FRACTION_BITS
        top = codes.max if codes.is_float else math.ldexp(codes.max, -fraction_bits)
        half_mantissa, exponent = math.frexp(top)
        one = 1 << FLOAT64.mantissa_bits
        nudge = {
            "floor": 0,
            "rceil": one - 1 - int((2 * half_mantissa - 1) * one),
            "even": one >> (fraction_bits + 1),
        }[self.rule]
        leading_bit = ((blocks.high.to(F64).view(I64) + nudge) & -one).view(F64)
        return clamp(leading_bit * math.ldexp(1, 1 - exponent), stored.min, stored.max), None
