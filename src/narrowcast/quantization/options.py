"""The options of `quantize`, and the checks that need no tensor."""

from typing import Any, NamedTuple

import numpy as np

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.dtypes import DType
from narrowcast.errors import Error, check_choice
from narrowcast.quantization.methods.affine import MODES, Mode
from narrowcast.quantization.methods.microscaling import ScaleRule
from narrowcast.quantization.recipes import RECIPES
from narrowcast.tensor import Coding
from narrowcast.tensor.scales import BlockLike

SCALE_OPTIONS = ("block", "mode", "percentile", "scale", "zero_point")


class QuantizeOptions(NamedTuple):
    """The options of `quantize`, in memory and on files, as the caller gave them."""

    dtype: object = None
    axis: int | None = None
    block: BlockLike = None
    mode: Mode | None = None
    percentile: float | None = None
    scale: Any = None
    zero_point: Any = None
    like: Coding | None = None
    rounding: Rounding = "nearest_even"
    scale_rule: ScaleRule | None = None
    seed: Seed = None
    search: bool | None = None
    """None is the recipe's default."""
    importance: Any = None
    """A weight for each index of the last axis."""
    scale_dtype: object = None
    center: bool = False

    def searches(self, by_default: bool) -> bool:
        if not isinstance(self.search, bool | np.bool_ | None):
            raise Error(f"{option('search')} must be True or False, but is {self.search!r}.")
        if self.search is None:
            return by_default or self.importance is not None
        if not self.search:
            self.refuse(f"{option('search', False)} switches the search off", "importance")
        return bool(self.search)

    def centers(self) -> bool:
        """Whether a mean is subtracted: that of `like`, or else the tensor's own."""
        if not isinstance(self.center, bool | np.bool_):
            raise Error(f"{option('center')} must be True or False, but is {self.center!r:.80}.")
        if not isinstance(self.like, Coding):
            return bool(self.center)
        if self.center and self.like.center is None:
            raise Error(f"The base was not centred, so leave out {option('center')}.")
        return self.like.center is not None

    def checked_mode(self) -> Mode | None:
        return None if self.mode is None else check_choice(option("mode"), self.mode, MODES)

    def code_type(self) -> DType:
        try:
            codes = dtypes.dtype(self.dtype)
        except Error as unknown:
            raise Error(f"{unknown} The recipes are {', '.join(RECIPES)}.") from None
        if not (
            codes.is_signed and codes.bits <= 16
            if codes.is_float
            else codes.is_integer and codes.bits <= 32
        ):
            raise Error(
                "Codes are integers of 2 to 32 bits or signed floats of at most 16, "
                f"which {codes} is not. Use cast for it."
            )
        return codes

    def refuse(self, reason: str, *names: str) -> None:
        if given := [option(name) for name in names if getattr(self, name) is not None]:
            raise Error(f"{reason}, so leave out {' and '.join(given)}.")
