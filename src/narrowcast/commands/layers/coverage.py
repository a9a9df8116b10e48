"""What an integer case can expose, measured on its own sums."""

from typing import NamedTuple

import numpy as np

from narrowcast.commands.layers.planting import feels_multiplier, large_sum
from narrowcast.commands.layers.samples import LayerSample
from narrowcast.convolution.requantization import (
    FIXED_POINT_RULES,
    RULES,
    Integers,
    Requantization,
    Rule,
)


class Coverage(NamedTuple):
    covers: tuple[str, ...]
    lacks: tuple[str, ...]
    tells_apart: tuple[Rule, ...]
    """The other rules under which some output would be different."""
    agrees_with: tuple[Rule, ...]

    @classmethod
    def of(cls, sample: LayerSample, sums: Integers) -> "Coverage":
        """`sums` have the bias in them, and their channels are last."""
        steps = sample.requantization()
        codes = steps.apply(sums)
        is_free = (steps.low < codes) & (codes < steps.high)
        is_tie = is_free & (sums * steps.factors.astype(np.float64) % 1 == 0.5)
        scaled, limit = sums * steps.factors + steps.zero_point, large_sum(sample.dtype)
        found = {
            "positive ties": is_tie & (sums > 0),
            "negative ties": is_tie & (sums < 0),
            "left shifts": is_free & (steps.shifts > 0),
            "right shifts": is_free & (steps.shifts < 0),
            **_multiplier_bits(steps, sums),
            f"sums past 2^{limit.bit_length() - 1}": is_free & (abs(sums - sample.bias) > limit),
            "the low clamp": scaled <= steps.low - 1,
            "the high clamp": scaled >= steps.high + 1,
        }
        others = [rule for rule in RULES if rule != steps.rule]
        apart = [
            rule for rule in others if (sample.requantization(rule).apply(sums) != codes).any()
        ]
        return cls(
            tuple(name for name, where in found.items() if where.any()),
            tuple(name for name, where in found.items() if not where.any()),
            tuple(apart),
            tuple(rule for rule in others if rule not in apart),
        )

    def __str__(self) -> str:
        lines = {
            "It covers": self.covers,
            "It lacks": self.lacks,
            "It fails a kernel that follows": self.tells_apart,
            "It cannot tell its rule from": self.agrees_with,
        }
        return "\n".join(f"{lead}: {', '.join(each)}." for lead, each in lines.items() if each)


def _multiplier_bits(steps: Requantization, sums: Integers) -> dict[str, np.ndarray]:
    if steps.is_reduced or steps.rule not in FIXED_POINT_RULES:
        return {}
    felt = feels_multiplier(steps, sums, -1) | feels_multiplier(steps, sums, 1)
    return {"all 31 bits of a multiplier": felt}
