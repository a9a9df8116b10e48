"""When an element passes."""

import math
from typing import Any, NamedTuple

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.jit.records import Float
from narrowcast.tensor.inputs import as_number


class Limits(NamedTuple):
    """A `Tolerance`, as the kernel takes it."""

    rtol: Float = 0
    atol: Float = 0
    atol_tail: Float = 0
    """What float64 leaves out of a whole `atol`."""
    ulps: Float = 0
    rounding_ulps: Float = 0
    """A second limit on ulps, in which a side of whole numbers has none to give."""


class Tolerance(NamedTuple):
    """|actual - expected| <= atol + rtol * |expected|, or at most `ulps` apart.

    With none of them given, the two may differ by one rounding to nearest: half an ulp. Whole
    numbers without scales are exact, so only the other side can have been rounded.
    """

    rtol: float | None = None
    atol: float | None = None
    ulps: float | None = None
    has_atol_array: bool = False
    """Whether an array stands in for `atol`, which is then 0."""

    @classmethod
    def checked(cls, rtol: Any = None, atol: Any = None, ulps: Any = None) -> "Tolerance":
        return cls(_amount("rtol", rtol), _amount("atol", atol), _amount("ulps", ulps))

    @property
    def is_default(self) -> bool:
        return self.rtol is self.atol is self.ulps is None

    def limits(self) -> Limits:
        atol = self.atol or 0
        atol_tail = atol - int(float(atol)) if isinstance(atol, int) else 0
        if self.is_default:
            return Limits(ulps=0.5, rounding_ulps=0.5)
        # With no ulps allowed only atol and rtol decide, which see the least difference.
        return Limits(self.rtol or 0, atol, atol_tail, self.ulps or -1, math.inf)

    def __str__(self) -> str:
        atol = "an array" if self.has_atol_array else self.atol
        amounts = {"rtol": self.rtol, "atol": atol, "ulps": self.ulps}
        given = [f"{name}={value}" for name, value in amounts.items() if value is not None]
        return ", ".join(given) or "one rounding to nearest"


def _amount(name: str, given: Any) -> float | None:
    if given is None:
        return None
    if not (amount := as_number(name, given)) >= 0:
        raise Error(f"{name} must be a number that is not negative, but is {given!r}.")
    if name == "rtol" and amount == math.inf:
        advice = f"To let any two finite values pass, give {option('atol', math.inf)}."
        raise Error(f"rtol must be finite. {advice}")
    return amount
