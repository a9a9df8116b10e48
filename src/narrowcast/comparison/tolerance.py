"""When an element passes."""

import math
from typing import Any, NamedTuple

from narrowcast.errors import Error
from narrowcast.tensor.inputs import as_number


class Tolerance(NamedTuple):
    """|actual - expected| <= atol + rtol * |expected|, or at most `ulps` apart.

    With none of them given, the two may differ by one rounding to nearest: half an ulp.
    """

    rtol: float | None = None
    atol: float | None = None
    ulps: float | None = None

    @classmethod
    def checked(cls, rtol: Any = None, atol: Any = None, ulps: Any = None) -> "Tolerance":
        return cls(_amount("rtol", rtol), _amount("atol", atol), _amount("ulps", ulps))

    @property
    def is_default(self) -> bool:
        return self.rtol is self.atol is self.ulps is None

    def limits(self) -> tuple[float, float, float, float]:
        """For the kernel: rtol, atol, what a float leaves out of an integer atol, and ulps."""
        atol = self.atol or 0
        left_out = atol - int(float(atol)) if isinstance(atol, int) else 0
        # With no ulps allowed only atol and rtol decide, which see the least difference.
        return self.rtol or 0, float(atol), left_out, 0.5 if self.is_default else self.ulps or -1

    def __str__(self) -> str:
        given = [f"{name}={value}" for name, value in self._asdict().items() if value is not None]
        return ", ".join(given) or "one rounding to nearest"


def _amount(name: str, given: Any) -> float | None:
    if given is None:
        return None
    if not (amount := as_number(name, given)) >= 0:
        raise Error(f"{name} must be a number that is not negative, but is {given!r}.")
    if name == "rtol" and amount == math.inf:
        raise Error("rtol must be finite. To let any two finite values pass, give atol=inf.")
    return amount
