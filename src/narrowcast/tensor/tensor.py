"""`Tensor`: codes of any format, packed below 8 bits, and perhaps their scales."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import DTypeLike, NDArray

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.block_types import BlockType
from narrowcast.dtypes import BINARY, NF4, DType
from narrowcast.errors import Error
from narrowcast.layout import (
    Layout,
    Shape,
    ShapeLike,
    as_axis,
    as_integers,
)
from narrowcast.operand.operand import Operand
from narrowcast.operand.regrouping import reshaped
from narrowcast.operand.views import permute, view
from narrowcast.tensor.coding import NO_PREPROCESSING, Coding, Preprocessing, row_shape
from narrowcast.tensor.elements import SATURATING, Elements
from narrowcast.tensor.indexing import (
    around_new_axes,
    element_index,
    has_new_axes,
    leading_ids,
    picks,
    resolved_shape,
)
from narrowcast.tensor.inputs import HasOperand, as_operand, check_broadcast
from narrowcast.tensor.operators import RealOperators
from narrowcast.tensor.packing import (
    as_stored,
    code_array,
    gathered_rows,
    packed_bytes,
    packed_copy,
    packed_form,
    packed_rows,
)
from narrowcast.tensor.pytorch import is_torch, pinned, to_torch
from narrowcast.tensor.scales import (
    BlockLike,
    Granularity,
    make_scaling,
    public_shape,
    whole_zero_point_type,
)
from narrowcast.walk.transfer import check_transfer, real_dtype, real_values, transfer

Part = TypeVar("Part")


class Scales(TypedDict, total=False):
    """The keywords that give a tensor scales."""

    scale: Any
    zero_point: Any
    global_scale: Any
    axis: int | None
    block: BlockLike


class Tensor(HasOperand, RealOperators):
    """Codes of any type, packed, with a layout and perhaps scales.

    A real value is (code - zero_point) * scale. `quantize` makes a tensor, and so do `zeros`,
    `from_codes` and `from_bytes`. Those three take `scale`, `zero_point`, `global_scale`, `axis`
    and `block`. An array of scales keeps its float type, and Python numbers become float32. A zero
    point of a float type is added before rounding, and a whole one after.

    `t[i, j]` is a real value, a slice is a view, and `t[ids]` or `t[mask]` is a copy of those rows.
    Assignment rounds and saturates, and writes nothing if a value is refused. `np.asarray(t)` gives
    the real values, and `==` compares them. A tensor pickles.

    >>> t = Tensor.zeros((2, 3), "int4", scale=0.5)
    >>> t[0, 1] = 9
    >>> t[0, 1], t.tobytes()
    (3.5, b'p\\x00\\x00')
    """

    gives_torch = False
    """Whether it came from PyTorch, so that its codes, scales and `dequantize` are PyTorch's."""

    def __init__(self, operand: Operand, preprocessing: Preprocessing = NO_PREPROCESSING) -> None:
        if not isinstance(operand, Operand):
            raise Error("Make a Tensor with Tensor.zeros, from_codes, from_bytes or quantize.")
        self.operand, self.preprocessing = operand, preprocessing

    @classmethod
    def zeros(cls, shape: ShapeLike, dtype: object, **scales: Unpack[Scales]) -> Tensor:
        """A new tensor whose real values are zero, or the nearest that the type has."""
        form = packed_form(dtype, shape)
        form.check_size()
        memory = np.zeros(form.dtype.nbytes(form.size), np.uint8)
        tensor = cls.from_bytes(memory, form.shape, form.dtype, **scales)
        if scales.get("zero_point") is not None or form.dtype.codebook:
            tensor[...] = 0
        return tensor

    @classmethod
    def from_codes(cls, codes: Any, dtype: object = None, **scales: Unpack[Scales]) -> Tensor:
        """Share an array of codes. They are copied only to pack them or to change their type.

        Each must be a value of `dtype`, exactly. A shared PyTorch storage can no longer be resized.
        """
        tensor = cls._over_codes(pinned(as_operand(codes, "codes")).scaled(None), dtype, **scales)
        tensor.gives_torch = is_from_torch(codes)
        return tensor

    @classmethod
    def _over_codes(cls, given: Operand, dtype: object, **scales: Unpack[Scales]) -> Tensor:
        if str(dtype).strip().lower() == NF4.name:  # Its codes are places in the table.
            places = as_stored(given, dtypes.dtype("uint4"))
            return cls._with_scales(places._replace(form=places.form._replace(dtype=NF4)), **scales)
        wanted = given.dtype if dtype is None else dtypes.dtype(dtype)
        return cls._with_scales(as_stored(given, wanted), **scales)

    @classmethod
    def from_bytes(
        cls, buffer: Any, shape: ShapeLike, dtype: object, **scales: Unpack[Scales]
    ) -> Tensor:
        """Share a buffer that holds what `tobytes` gives."""
        form = packed_form(dtype, shape)
        try:
            memory = np.frombuffer(buffer, np.uint8)
        except (TypeError, ValueError, BufferError) as error:
            raise Error(f"buffer must be contiguous bytes: {error}.") from None
        if memory.size != (needed := form.dtype.nbytes(form.size)):
            raise Error(
                f"The shape {form.shape} in {form.dtype} takes {needed:,} bytes, "
                f"but the buffer has {memory.size:,}."
            )
        if isinstance(form.dtype, BlockType):
            from narrowcast.tensor.block_tensor import BlockTensor

            if given := [name for name, part in scales.items() if part is not None]:
                raise Error(f"{form.dtype} holds its own scales, so leave out {option(given[0])}.")
            return BlockTensor.over(memory, form.shape, form.dtype)
        return cls._with_scales(Operand.of(memory)._replace(form=form), **scales)

    @classmethod
    def _with_scales(
        cls, codes: Operand, axis: int | None = None, block: BlockLike = None, **parts: Any
    ) -> Tensor:
        scale = parts.pop("scale", None)
        return cls(codes.scaled(make_scaling(codes.form, Granularity(axis, block), scale, **parts)))

    @property
    def dtype(self) -> DType:
        return self.operand.dtype

    @property
    def shape(self) -> Shape:
        return self.operand.form.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.operand.form.size

    @property
    def layout(self) -> Layout:
        form = self.operand.form
        return Layout(form.shape, [stride // form.width for stride in form.strides])

    @property
    def nbytes(self) -> int:
        """The bytes of the packed codes, without the scales."""
        return self.dtype.nbytes(self.size)

    @property
    def axis(self) -> int | None:
        """The axis along which scales vary, as the constructors take it with `block`."""
        return self._granularity.axis

    @property
    def block(self) -> BlockLike:
        return self._granularity.block

    @property
    def scale(self) -> Any:
        """One value, one for each index of `axis`, or one for each block. None if unscaled."""
        return self._public(self.operand.scaling.scale) if self.operand.scaling else None

    @property
    def zero_point(self) -> Any:
        """The code that stands for zero, in the shape of `scale`."""
        scaling = self.operand.scaling
        if scaling is None:
            return None
        dtype = whole_zero_point_type(self.dtype).storage if self.dtype.is_integer else np.float32
        return self._public(scaling.zero_point or Operand.of(np.zeros((), dtype)))

    @property
    def global_scale(self) -> Any:
        """A factor on every block's scale, as NVFP4 has."""
        part = self.operand.scaling and self.operand.scaling.global_scale
        return self._handed_out(np.broadcast_to(real_values(part), ())) if part else None

    @property
    def codes(self) -> Any:
        """One code an element: a view, or a read-only copy if the codes are packed."""
        return self._handed_out(self._code_array())

    @property
    def center(self) -> Any:
        """The mean row that was subtracted before coding, and is added to real values, or None."""
        return None

    def with_center(self, center: Any) -> Tensor:
        """The same codes and scales, whose real values are these plus `center`. It is read-only."""
        from narrowcast.tensor.centered_tensor import CenteredTensor

        if type(self) is not Tensor or not (self.operand.scaling or self.dtype is BINARY):
            raise Error(f"Only binary or scaled codes can take a center, and only one: {self!r}.")
        given = as_operand(center, "center")
        check_broadcast("center", given.shape, self.shape)
        real = dtypes.work_dtype(real_dtype(given.form), real_dtype(self.operand.form))
        row = np.array(real_values(given), real.numpy, ndmin=1)
        if not self.shape or not np.isfinite(row).all():
            raise Error("center must be finite, and the tensor must have at least one axis.")
        return self._derived(CenteredTensor(Tensor(self.operand, self.preprocessing), row))

    @property
    def packed(self) -> Any:
        """A copy of the codes as uint8, with the last axis packed and padded to whole bytes.

        >>> Tensor.from_codes([[1, 0, 1], [0, 0, 1]], "binary").packed.tolist()
        [[160], [32]]
        """
        return self._handed_out(self._packed_rows())

    def _packed_rows(self) -> NDArray[np.uint8]:
        return packed_rows(self.operand)

    def _code_array(self) -> NDArray[Any]:
        return code_array(self.operand)

    @functools.cached_property
    def coding(self) -> Coding:
        """What `like=` takes from this tensor."""
        return Coding(self.dtype, self.shape, self.operand.scaling, self.preprocessing)

    def tobytes(self) -> bytes:
        """The codes in row-major order, little-endian and packed."""
        return packed_bytes(self.operand)

    def transpose(self, *axes: Any) -> Tensor:
        """A view with the axes in the given order, or reversed."""
        given = as_integers("axes", axes[0] if len(axes) == 1 else axes)
        order = [as_axis(axis, self.ndim) for axis in given or range(self.ndim)[::-1]]
        if sorted(order) != list(range(self.ndim)):
            raise Error(f"axes must name each of the {self.ndim} axes once, but is {given}.")
        return self._derived(self._permuted(order))

    def _permuted(self, order: list[int]) -> Tensor:
        return Tensor(permute(self.operand, order))

    @property
    def T(self) -> Tensor:  # noqa: N802
        return self.transpose()

    def reshape(self, *shape: Any) -> Tensor:
        """The same values in another shape: a view where NumPy's would be one, or else a copy."""
        result = self._reshaped(resolved_shape(shape[0] if len(shape) == 1 else shape, self.shape))
        if row_shape(self.shape) == row_shape(result.shape):
            result.preprocessing = self.preprocessing
        return self._derived(result)

    def _reshaped(self, shape: Shape) -> Tensor:
        result = reshaped(self.operand, shape)
        if result is None:
            return Tensor(packed_copy(self.operand).scaled(self.operand.scaling))._reshaped(shape)
        return Tensor(result)

    def _rows(self, ids: NDArray[np.intp]) -> Tensor:
        rows = gathered_rows(self.operand, ids)
        return Tensor(rows, self.preprocessing if self.ndim > 1 else NO_PREPROCESSING)

    def __getitem__(self, subscript: object) -> Any:
        """The real value of one element, a view of several, or a copy of the rows at some ids."""
        index = element_index(subscript, self.shape)
        if index is not None:
            return self._element(index)
        if picked := leading_ids(subscript, self.shape):
            ids, rest = picked
            rows = self._derived(self._rows(ids.ravel()))[:, *rest]
            return rows if ids.ndim == 1 else rows.reshape(*ids.shape, *rows.shape[1:])
        if has_new_axes(subscript):
            slices, shape = around_new_axes(subscript, self.layout)
            return self._derived((self._picked(slices) if slices else self).reshape(shape))
        return self._derived(self._picked(subscript))

    def _element(self, index: Shape) -> Any:
        return self._elements.read(index)

    def _picked(self, subscript: object) -> Any:
        part = view(self.operand, picks(subscript, self.layout))
        if not part.shape:
            return real_values(part).item()
        has_whole_rows = row_shape(self.shape) in (part.shape, row_shape(part.shape))
        return Tensor(part, self.preprocessing if has_whole_rows else NO_PREPROCESSING)

    def __setitem__(self, subscript: object, values: Any) -> None:
        """Round and saturate real values. If one is refused, nothing is written."""
        index = element_index(subscript, self.operand.form.shape)
        if index is not None and self._is_writable and self._elements.write(index, values):
            return
        if has_new_axes(subscript) and not leading_ids(subscript, self.shape):
            self[subscript][...] = values
            return
        destination = view(self.operand, picks(subscript, self.layout))
        source = as_operand(values, "The value")
        destination.check_writable("This tensor")
        check_broadcast("The value", source.shape, destination.shape)
        if not self.dtype.has_nan:
            check_transfer(source, destination, SATURATING)
        transfer(source, destination, SATURATING)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor of rank 0 has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """The real values. Unscaled codes keep their type, and are shared unless packed."""
        is_decoded = self.operand.scaling is not None or self.dtype is BINARY
        if copy is False and (is_decoded or self.dtype.is_packed):
            raise Error("A tensor that is packed or has scales must be copied to become an array.")
        values = real_values(self.operand) if is_decoded else self._code_array()
        return np.array(values, dtype) if copy and not is_decoded else np.asarray(values, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # Only public names go in, so that a pickle outlives changes to the inner ones.
        scaling, plain = self.operand.scaling, Tensor(self.operand)
        rebuild = functools.partial(
            Tensor.from_bytes,
            scale=plain.scale,
            zero_point=plain.zero_point if scaling and scaling.zero_point else None,
            global_scale=plain.global_scale,
            **self._granularity._asdict(),
        )
        arguments = bytearray(self.tobytes()), self.shape, self.dtype.name
        return rebuild, arguments, self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.preprocessing._asdict(), "gives_torch": self.gives_torch}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        self.gives_torch = fields.pop("gives_torch", False)
        self.preprocessing = Preprocessing(**fields)

    def __repr__(self) -> str:
        fields = {"shape": self.shape, "dtype": self.dtype, "axis": self.axis, "block": self.block}
        plain = Tensor(self.operand)
        if plain.scale is not None and not plain.scale.shape:
            fields |= {"scale": plain.scale, "zero_point": plain.zero_point}
        shown = (f"{name}={value!s}" for name, value in fields.items() if value is not None)
        return f"Tensor({', '.join(shown)})"

    @functools.cached_property
    def _elements(self) -> Elements:
        return Elements(self.operand)

    @functools.cached_property
    def _is_writable(self) -> bool:
        return self.operand.is_writable and not self.operand.form.overlaps_itself()

    @property
    def _granularity(self) -> Granularity:
        return Granularity.of(self.operand.scaling.block if self.operand.scaling else ())

    def _public(self, part: Operand) -> Any:
        assert self.operand.scaling is not None
        shape = public_shape(self.shape, self.operand.scaling.block)
        values = part.to_numpy().view(part.dtype.numpy)
        grid = np.broadcast_to(values.reshape(shape) if values.shape else values, shape)
        return self._handed_out(grid)

    def _handed_out(self, array: NDArray[Any]) -> Any:
        return to_torch(array) if self.gives_torch else array

    def _derived(self, result: Part) -> Part:
        """A view or a part of this tensor, which hands out the same kind of array."""
        if self.gives_torch and isinstance(result, Tensor):
            result.gives_torch = True
        return result


def is_from_torch(x: object) -> bool:
    return x.gives_torch if isinstance(x, Tensor) else is_torch(x)
