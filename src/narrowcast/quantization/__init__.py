"""Choosing scales. The codes themselves are written by the same transfer that serves a cast.

Every recipe takes three steps: find each block's extremes (`block_extremes`), let its `Method`
turn those into scales (`choosing`), and encode. `slabs` runs all three on one cache-sized piece
after another.
"""

from narrowcast.quantization.methods.affine import MODES, Mode
from narrowcast.quantization.methods.microscaling import SCALE_RULES, ScaleRule
from narrowcast.quantization.options import QuantizeOptions
from narrowcast.quantization.planning import plan_quantizer
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.quantization.recipes import RECIPES, Recipe

__all__ = [
    "MODES",
    "RECIPES",
    "SCALE_RULES",
    "Mode",
    "QuantizeOptions",
    "Quantizer",
    "Recipe",
    "ScaleRule",
    "plan_quantizer",
]
