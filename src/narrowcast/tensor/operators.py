"""Python's and NumPy's operators on a `Tensor`, which all act on its real values."""

from typing import TYPE_CHECKING, Any

import numpy as np

import narrowcast
from narrowcast.errors import Error


class RealOperators:
    """For a class that has `size` and `__array__`."""

    if TYPE_CHECKING:

        @property
        def size(self) -> int: ...

    def __eq__(self, other: object) -> Any:
        """By real value, element by element, as in NumPy."""
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != other

    def __matmul__(self, other: Any) -> Any:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _matmul(other, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`array @ tensor` is narrowcast's product. NumPy's other functions get the real values."""
        if ufunc is np.matmul and method == "__call__" and not options:
            return _matmul(*inputs)
        written = [*options.get("out", ()), *inputs[: method == "at"]]
        if any(isinstance(each, RealOperators) for each in written):
            return NotImplemented
        options = {name: _as_array(each) for name, each in options.items()}
        return getattr(ufunc, method)(*map(_as_array, inputs), **options)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise Error(
                f"A tensor of {self.size:,} values is neither true nor false. "
                "Use np.any or np.all, or test `is None`."
            )
        return bool(np.asarray(self))


def _matmul(a: Any, b: Any) -> Any:
    """The product lies in a higher layer, so it is reached by its public name."""
    return narrowcast.matmul(a, b)


def _as_array(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, RealOperators) else x
