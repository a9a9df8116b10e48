"""A `Tensor` whose codes say how each row differs from the mean row."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from narrowcast.advice import option
from narrowcast.dtypes import DType, dtype
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.tensor.coding import Coding
from narrowcast.tensor.tensor import Tensor
from narrowcast.walk.transfer import DECODING, transfer


def add_center(residual: Operand, center: NDArray[Any], out: Operand | None = None) -> Operand:
    """The real values of centred codes, in the type of `center`."""
    out = out or Operand.empty(Form.dense(dtype(center.dtype), residual.shape))
    transfer(residual, out, DECODING, is_fresh=True)
    np.add(values := out.to_numpy(), center, out=values)
    return out


def _of_residual(name: str) -> Any:
    return property(lambda self: self._handed_out_part(getattr(self.residual, name)))


class CenteredTensor(Tensor):
    """real = residual + center. The codes and scales are those of `residual`.

    It is read-only. Its `operand` is decoded on demand, and so every function takes it.
    """

    def __init__(self, residual: Tensor, center: NDArray[Any]) -> None:
        """`center` broadcasts to the residual's shape."""
        self.residual, self.preprocessing = residual, residual.preprocessing
        self._center = np.array(center)
        self._center.flags.writeable = False

    shape, size, layout = map(_of_residual, ("shape", "size", "layout"))
    axis, block = map(_of_residual, ("axis", "block"))
    scale, zero_point, global_scale = map(_of_residual, ("scale", "zero_point", "global_scale"))

    @property
    def dtype(self) -> DType:
        return self.residual.dtype

    @property
    def center(self) -> Any:
        return self._handed_out(self._center)

    @property
    def operand(self) -> Operand:  # type: ignore[override]
        return add_center(self.residual.operand, self._center)._replace(is_writable=False)

    @functools.cached_property
    def coding(self) -> Coding:
        scaling = self.residual.operand.scaling
        return Coding(self.dtype, self.shape, scaling, self.preprocessing, self._center)

    def _handed_out_part(self, part: Any) -> Any:
        return self._handed_out(part) if isinstance(part, np.ndarray) else part

    def _code_array(self) -> NDArray[Any]:
        return self.residual._code_array()

    def _packed_rows(self) -> NDArray[np.uint8]:
        return self.residual._packed_rows()

    def tobytes(self) -> bytes:
        return self.residual.tobytes()

    @property
    def _centers(self) -> NDArray[Any]:
        return np.broadcast_to(self._center, self.shape)

    def _permuted(self, order: list[int]) -> Tensor:
        return CenteredTensor(self.residual._permuted(order), _once(self._centers.transpose(order)))

    def _reshaped(self, shape: Shape) -> Tensor:
        """A shape that cuts rows gives the real values."""
        own = self._center.shape
        if own == self.shape[-len(own) :] == shape[-len(own) :]:
            return CenteredTensor(self.residual.reshape(shape), self._center)
        return Tensor(self.operand)._reshaped(shape)

    def _rows(self, ids: NDArray[np.intp]) -> Tensor:
        is_shared = self._center.ndim < self.ndim
        center = self._center if is_shared else self._centers[ids]
        return CenteredTensor(self.residual._rows(ids), center)

    def _element(self, index: Shape) -> Any:
        return self._picked(index)

    def _picked(self, subscript: Any) -> Any:
        part, centers = self.residual._picked(subscript), self._centers[subscript]
        if isinstance(part, Tensor):
            return CenteredTensor(part, _once(centers))
        return (centers.dtype.type(part) + centers).item()

    def __setitem__(self, subscript: object, values: Any) -> None:
        raise Error(
            "A centred tensor is read-only. Change np.array(tensor), and quantize that with "
            f"{option('center', True)}."
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise Error("A centred tensor must be copied to become an array.")
        return np.asarray(add_center(self.residual.operand, self._center).to_numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.with_center, (self.residual, self._center), self.__getstate__()

    def __repr__(self) -> str:
        return f"{repr(self.residual).removesuffix(')')}, centered)"


def _once(centers: NDArray[Any]) -> NDArray[Any]:
    """Undo broadcasting."""
    while centers.ndim > 1 and len(centers) and not centers.strides[0]:
        centers = centers[0]
    return centers[tuple(slice(None if stride else 1) for stride in centers.strides)]
