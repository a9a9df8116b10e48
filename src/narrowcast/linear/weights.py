"""The right-hand matrix in panels: their layout, and the kernels that pack and decode one."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT32, FLOAT64, work_dtype
from narrowcast.jit import (
    I64,
    POINTER,
    U8,
    Job,
    Pointer,
    Type,
    Vector,
    current_target,
    kernel,
    minimum,
    repeat,
    task_kernel,
    when,
)
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.dot import Dot
from narrowcast.jit.lanes import split
from narrowcast.jit.records import Address, Word, read, write
from narrowcast.linear.coded import CodedPanels
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.product.panels import PanelFormat, PlainPanels, transpose_columns
from narrowcast.product.tiles import RegisterTile
from narrowcast.product.workspace import aligned
from narrowcast.walk.transfer import copy

Storage = Literal["by_row", "by_column"]
"""Which of the matrix's values are consecutive in memory."""

# Packing reads this many rows side by side, while it fetches the next as many.
_ROWS_AT_ONCE = 8


class MatrixSource(NamedTuple):
    """Where a matrix lies before it is packed. Its factors are dense, a column after another."""

    codes: Address
    scales: Address
    zero_points: Address
    stride: Word
    """In bytes, between rows or between columns."""
    words: Word
    columns: Word


class PanelLayout(NamedTuple):
    """The panels of a matrix of `depth` x `columns`."""

    tile: RegisterTile
    coded: CodedPanels | None
    depth: int
    columns: int

    @classmethod
    def of(cls, dot: Dot, coded: CodedPanels | None, depth: int, columns: int) -> "PanelLayout":
        return cls(RegisterTile.best(dot, columns, current_target()), coded, depth, columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.depth, self.columns

    @property
    def format(self) -> PanelFormat:
        return self.coded or PlainPanels()

    @property
    def words(self) -> int:
        return -(-self.depth // self.tile.dot.depth)

    @property
    def panels(self) -> int:
        return -(-self.columns // self.tile.width)

    @property
    def panel_bytes(self) -> int:
        return self.words // self.format.block_words * self.format.block_bytes(self.tile)

    def packer(self, storage: Storage) -> int:
        """The address of `pack(source, first_panel, panels, destination)`."""
        if storage == "by_row":
            return _pack_rows.address(tile=self.tile)
        return _pack_columns.address(tile=self.tile, coded=self.coded)

    def decoder(self, type: Type) -> int:
        """The address of `decode(panel, words, plain)`. In float64, one panel becomes two."""
        coded = self.coded or CodedPanels(FLOAT32, FLOAT32.bits, block_words=1, factors=0)
        return _decode_panel.address(tile=self.tile, coded=coded, type=type)


class PackedWeights(NamedTuple):
    """A layer's weights. It stands in for the operand of `depth` x `columns`."""

    form: PanelLayout
    addresses: Sequence[Any]

    @classmethod
    def of(cls, weight: Operand) -> "PackedWeights | None":
        """For outputs x inputs. None if panels would take much more room than the codes do."""
        dtype = weight.dtype
        if dtype.is_float and dtype.bits >= 16 and not weight.scaling:
            is_coded = CodedPanels.of(weight.form) is not None
            dtype = dtype if is_coded else work_dtype(dtype)
            if not is_coded:
                return cls.of_planes(None, [_dense(weight, Form.dense(dtype, weight.shape))])
        form = Form.dense(dtype, weight.shape, packs=8 % dtype.bits == 0)
        if coded := CodedPanels.of(form._replace(scaling=weight.form.scaling)):
            codes = _dense(weight.scaled(None), form)
            return cls.of_planes(coded, [codes, *coded.factor_planes(weight)])
        return None

    @classmethod
    def of_planes(cls, coded: CodedPanels | None, planes: list[NDArray[Any]]) -> "PackedWeights":
        """Dense arrays with a row of words for each output: codes or floats, then any factors."""
        codes, (columns, words) = planes[0], planes[0].shape
        depth = words * 32 // coded.bits if coded else words
        layout = PanelLayout.of(
            Dot.of_floats(Type("float", 8 * codes.itemsize)), coded, depth, columns
        )
        scales, zero_points = [*planes[1:], 0, 0][:2]
        source = MatrixSource(codes, scales, zero_points, words * codes.itemsize, depth, columns)
        panels = aligned(size := layout.panels * layout.panel_bytes)
        plan = _PackingTasks(layout.packer("by_column"), source, panels, layout.panel_bytes)
        Job(_pack_task.address(), plan, layout.panels, nanoseconds=size / 10).run()
        return cls(layout, (panels,))

    def planes(self) -> list[NDArray[Any]]:
        """The inverse of `of_planes`."""
        tile, coded, _, columns = self.form
        rows = coded.plane_rows if coded else (1,)
        words = self.addresses[0].view(f"u{tile.dot.sums.bytes}")
        blocks = words.reshape(self.form.panels, -1, sum(rows), tile.width)
        by_column = np.moveaxis(blocks, -1, 1).reshape(-1, *blocks.shape[1:3])[:columns]
        planes = np.split(by_column, np.cumsum(rows)[:-1], axis=-1)
        return [np.ascontiguousarray(plane).reshape(columns, -1) for plane in planes]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine may want other panels."""
        return PackedWeights.of_planes, (self.form.coded, self.planes())


def _dense(weight: Operand, form: Form) -> NDArray[Any]:
    """The rows of `weight`, in that form, as words."""
    dense = weight if weight.form == form else copy(weight, form)
    word = FLOAT64 if form.dtype is FLOAT64 else FLOAT32
    shape = form.shape[0], form.shape[1] * form.width // word.bits
    return dense._replace(form=Form.dense(word, shape)).to_numpy()


class _PackingTasks(NamedTuple):
    pack: Address
    source: MatrixSource
    panels: Address
    panel_bytes: Word


@task_kernel
def _pack_task(parameters: Pointer, _: Pointer, panel: Vector, __: Vector) -> None:
    pack, source, panels, panel_bytes = read(_PackingTasks, parameters)
    pack.call(write(source), panel, 1, panels + panel * panel_bytes)


@kernel(POINTER, I64, I64, POINTER, as_written=True)
def _pack_columns(
    given: Pointer,
    first_panel: Vector,
    count: Vector,
    panels: Pointer,
    *,
    tile: RegisterTile,
    coded: CodedPanels | None,
) -> None:
    """A panel with too few columns repeats its last."""
    source, word = read(MatrixSource, given), Type("float", tile.dot.sums.bits)
    plane_rows = coded.plane_rows if coded else (1,)
    blocks = source.words // (coded.block_words if coded else 1)
    block_bytes = sum(plane_rows) * tile.row_bytes

    def pack_plane(plane: int, panel: Vector) -> None:
        rows, first = plane_rows[plane], (first_panel + panel) * tile.width
        stride = blocks * word.bytes if plane else source.stride
        start: Pointer = panels + (
            panel * blocks * block_bytes + sum(plane_rows[:plane]) * tile.row_bytes
        )

        def place(index: Vector) -> Pointer:
            block, row = index >> rows.bit_length() - 1, index & rows - 1
            offset: Vector = block * block_bytes + row * tile.row_bytes
            return start + offset

        def column(index: Vector) -> Pointer:
            memory: Pointer = source[plane]
            offset: Vector = minimum(first + index, source.columns - 1) * stride
            return memory + offset

        transpose_columns(column, place, tile.width, blocks * rows, word)

    for panel in repeat(0, count):
        for plane in range(len(plane_rows)):
            pack_plane(plane, panel)


@kernel(POINTER, I64, I64, POINTER)
def _pack_rows(
    given: Pointer, first_panel: Vector, count: Vector, panels: Pointer, *, tile: RegisterTile
) -> None:
    """A panel with too few columns ends in zeros."""
    source, type = read(MatrixSource, given), tile.dot.sums
    for start in repeat(0, source.words, _ROWS_AT_ONCE):
        for panel in repeat(0, count):
            first = (first_panel + panel) * tile.width
            left = source.columns - first
            for is_whole in (True, False):
                with when((left >= tile.width) == is_whole):
                    for row in repeat(start, minimum(start + _ROWS_AT_ONCE, source.words)):
                        values = (source.codes + row * source.stride).view(type) + first
                        ahead = (values.view(U8) + _ROWS_AT_ONCE * source.stride).view(type)
                        packed = panels.view(type) + (panel * source.words + row) * tile.width
                        for at in range(0, tile.width, tile.lanes):
                            (ahead + at).prefetch(level=2)
                            live = None if is_whole else clamp(left - at, 0, tile.lanes)
                            (packed + at).store((values + at).load(tile.lanes, live))


@kernel(POINTER, I64, POINTER)
def _decode_panel(
    blocks: Pointer,
    words: Vector,
    plain: Pointer,
    *,
    tile: RegisterTile,
    coded: CodedPanels,
    type: Type,
) -> None:
    lanes = tile.lanes * tile.dot.sums.bits // type.bits
    for block in repeat(0, words // coded.block_words):
        for index, weights in coded.decoded(tile, blocks + block * coded.block_bytes(tile)):
            vectors = [part for each in weights for part in split(each.to(type), lanes)]
            for place, values in enumerate(vectors):
                panel, vector = divmod(place, tile.vectors)
                row = plain + (panel * words + block * coded.block_words + index) * tile.row_bytes
                (row.view(type) + vector * lanes).store(values)
