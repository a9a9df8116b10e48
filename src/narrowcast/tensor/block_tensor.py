"""A `Tensor` of ggml's blocks."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from narrowcast.advice import option
from narrowcast.block_types import BlockType
from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.layout import Layout, Shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import permute, view
from narrowcast.tensor.coding import NO_PREPROCESSING, Coding, Preprocessing, row_shape
from narrowcast.tensor.indexing import picks
from narrowcast.tensor.tensor import Tensor
from narrowcast.walk.block_decoding import block_bytes, decoded


class BlockTensor(Tensor):
    """It is read-only. Its `operand` is decoded on demand, and so every function takes it.

    `blocks` is the row-major operand of the block type. `axes` says which of its axes each of the
    tensor's own is, and so differs from 0, 1, 2... only in a transposed view.
    """

    def __init__(
        self,
        blocks: Operand,
        preprocessing: Preprocessing = NO_PREPROCESSING,
        axes: Shape | None = None,
    ) -> None:
        self.blocks, self.preprocessing = blocks, preprocessing
        self.axes = axes or tuple(range(len(blocks.shape)))
        self.is_transposed = self.axes != tuple(sorted(self.axes))

    @classmethod
    def over(cls, data: NDArray[np.uint8], shape: Shape, dtype: BlockType) -> BlockTensor:
        """Share contiguous bytes."""
        return cls(Operand(Form.dense(dtype, shape, packs=True), address_of(data), data, False))

    @property
    def operand(self) -> Operand:  # type: ignore[override]
        values = decoded(self.blocks)._replace(is_writable=False)
        return permute(values, self.axes) if self.is_transposed else values

    @property
    def dtype(self) -> BlockType:
        assert isinstance(self.blocks.dtype, BlockType)
        return self.blocks.dtype

    @property
    def shape(self) -> Shape:
        return tuple(self.blocks.shape[axis] for axis in self.axes)

    @property
    def size(self) -> int:
        return self.blocks.form.size

    @property
    def layout(self) -> Layout:
        form = self.blocks.form
        return Layout(self.shape, [form.strides[axis] // form.width for axis in self.axes])

    @property
    def axis(self) -> int:
        return self.axes.index(self.ndim - 1)

    @property
    def block(self) -> int:
        return self.dtype.values

    @property
    def scale(self) -> None:
        """The scales lie within the blocks, and so count toward `nbytes`."""

    zero_point = global_scale = scale

    def _code_array(self) -> NDArray[np.uint8]:
        """The bytes of each row's blocks, as the gguf package holds a tensor."""
        if self.is_transposed:
            raise Error(
                f"The bytes of {self.dtype} are blocks along the last axis, but this tensor is "
                "transposed. Transpose it back, or quantize it again."
            )
        *rows, width = self.shape
        data = block_bytes(self.blocks._replace(is_writable=False))
        return data.reshape(*rows, self.dtype.nbytes(width))

    @functools.cached_property
    def coding(self) -> Coding:
        return Coding(self.dtype, self.shape, None, self.preprocessing)

    def _packed_rows(self) -> NDArray[np.uint8]:
        *rows, width = self.shape
        data = np.frombuffer(bytearray(self.tobytes()), np.uint8)
        return data.reshape(*rows, self.dtype.nbytes(width))

    def tobytes(self) -> bytes:
        """ggml's blocks, row by row."""
        return self._code_array().tobytes()

    def _permuted(self, order: list[int]) -> BlockTensor:
        return BlockTensor(self.blocks, axes=tuple(self.axes[axis] for axis in order))

    def _reshaped(self, shape: Shape) -> Tensor:
        """A shape that cuts blocks gives float32."""
        if self.is_transposed or not shape or shape[-1] % self.block:
            return Tensor(self.operand)._reshaped(shape)
        return BlockTensor.over(self._code_array(), shape, self.dtype)

    def _rows(self, ids: NDArray[np.intp]) -> Tensor:
        if self.axis == 0:
            return Tensor(self.operand)._rows(ids)
        data = block_bytes(self.blocks).take(ids, self.axes[0])
        rows = BlockTensor.over(data, (*data.shape[:-2], self.blocks.shape[-1]), self.dtype)
        return BlockTensor(rows.blocks, self.preprocessing, self.axes)

    def _element(self, index: Shape) -> Any:
        return self._picked(index)

    def _picked(self, subscript: object) -> Any:
        """One real value, or a tensor of whole blocks. A slice that cuts blocks gives float32."""
        picked = dict(zip(self.axes, picks(subscript, self.layout), strict=True))
        *rows, columns = (picked[axis] for axis in range(self.ndim))
        kept = [axis for axis in range(self.ndim) if isinstance(picked[axis], range)]
        part = self._covering(rows, columns)
        if part.shape[-1] != len(_as_range(columns)) or _as_range(columns).step != 1:
            part = _cut(part, columns)
        if not part.shape:
            return part[()]
        order = [kept.index(axis) for axis in self.axes if axis in kept]
        part = part.transpose(order)
        if not self.is_transposed and row_shape(self.shape) in (part.shape, row_shape(part.shape)):
            part.preprocessing = self.preprocessing
        return part

    def _covering(self, rows: list[int | range], columns: int | range) -> Tensor:
        """The blocks that hold the picked values. They are shared unless that would leave gaps."""
        ends, values = _ends(columns), self.dtype.values
        blocks = range(ends.start // values, -(-ends.stop // values))
        whole = Operand.of(block_bytes(self.blocks))
        data = view(whole, [*rows, blocks, range(self.dtype.block_bytes)]).to_numpy()
        shape = (*data.shape[:-2], len(blocks) * values)
        return BlockTensor.over(np.ascontiguousarray(data), shape, self.dtype)

    def __setitem__(self, subscript: object, values: Any) -> None:
        raise Error(
            f"A {self.dtype} tensor is read-only, since its values share their scales. "
            f"Change np.array(tensor), and quantize that with {option('dtype', self.dtype.name)}."
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise Error(f"A {self.dtype} tensor must be copied to become an array.")
        return np.asarray(decoded(self.blocks).to_numpy().transpose(self.axes), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_transposed:
            return Tensor.transpose, (self._derived(BlockTensor(self.blocks)), self.axes)
        arguments = bytearray(self._code_array()), self.shape, self.dtype
        return Tensor.from_bytes, arguments, self.__getstate__()

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype})"


def _as_range(pick: int | range) -> range:
    return pick if isinstance(pick, range) else range(pick, pick + 1)


def _ends(pick: int | range) -> range:
    """From the lowest index that is picked to the highest."""
    picked = _as_range(pick)
    return range(min(picked[0], picked[-1]), max(picked[0], picked[-1]) + 1) if picked else range(0)


def _cut(cover: Tensor, columns: int | range) -> Tensor:
    """The real values of `columns`, from the blocks that cover them."""
    assert isinstance(cover, BlockTensor)
    first = _ends(columns).start // cover.block * cover.block
    if isinstance(columns, range):
        columns = range(columns.start - first, columns.stop - first, columns.step)
    else:
        columns -= first
    return Tensor(view(cover.operand, [*map(range, cover.shape[:-1]), columns]))
