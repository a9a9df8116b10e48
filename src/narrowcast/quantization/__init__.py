"""Choosing scales. The codes themselves are written by the same transfer that serves a cast.

Every recipe takes three steps: find each block's `extremes`, turn those into scales (`choosing`),
and encode. `slabs` runs all three on one cache-sized piece after another.
"""

from narrowcast.quantization.options import make_quantizer
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.quantization.recipes import RECIPES, Recipe

__all__ = ["RECIPES", "Quantizer", "Recipe", "make_quantizer"]
