"""The product on its own: any shape, packed weights, another epilogue, and its order of summing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from narrowcast.jit import F32, I32, I64, Job, current_target, loop, task_kernel, when
from narrowcast.jit.dot import Dot
from narrowcast.jit.lanes import count_lanes
from narrowcast.jit.records import read
from narrowcast.product.epilogues import OutputRows, Store
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.panels import Packer
from narrowcast.product.summation import Summation
from narrowcast.product.tiles import RegisterTile
from narrowcast.product.workspace import aligned, round_up


class Plan(NamedTuple):
    product: Product
    operands: Operands
    output: OutputRows


@task_kernel
def run_plan(parameters, buffers, task, thread):
    product, operands, output = read(Plan, parameters)
    product.run(operands, output)


def multiply(tile, a, packed, columns, epilogue=None, type=np.float32, **options):
    block_rows, words = 2 * tile.rows, a.shape[1] // tile.dot.depth
    product = Product.of(tile, [0], words, block_rows, epilogue or Store(), **options)
    result = np.zeros((len(a), round_up(columns, tile.width)), type)
    inputs, outputs = (np.arange(len(a), dtype=np.int64) * each.strides[0] for each in (a, result))
    scratch = aligned(tile.scratch_bytes(block_rows))
    operands = Operands(a, inputs, len(a), packed, result.shape[1] // tile.width, scratch)
    Job(run_plan.address(), Plan(product, operands, OutputRows(result, outputs)), 1, 0).run()
    return result[:, :columns]


def float_tile(columns, reserved=0):
    return RegisterTile.best(Dot.of_floats(F32), columns, current_target(), reserved)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(np.float32)


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_tiles_for_few_rows_take_the_same_panels_and_any_number_of_rows(target, rows):
    b, tile = whole_numbers(70, 300), float_tile(70)
    packed = Packer.of_matrix(tile, *b.shape).pack(b)
    for a in (whole_numbers(count, 300) for count in (1, 2, 7, 30)):
        np.testing.assert_array_equal(multiply(tile.for_rows(rows), a, packed, 70), a @ b.T)


@dataclass(frozen=True)
class ScaledNibbles:
    """A block is each column's scale, and then two words of eight 4-bit codes for each column."""

    block_words = 16

    def block_bytes(self, tile):
        return 3 * tile.row_bytes

    def accumulate(self, tile, sums, inputs, block):
        scales = tile.load_row(block)
        for half in loop(2):
            words = [each.view(I32) for each in tile.load_row(block + (1 + half) * tile.row_bytes)]
            for place in range(8):
                codes = [(word << 28 - 4 * place >> 28).to(F32) for word in words]
                weights = [code * scale for code, scale in zip(codes, scales, strict=True)]
                tile.accumulate(sums, [row + (8 * half + place) * 4 for row in inputs], weights)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_panel_format_decodes_packed_weights(rows):
    tile = float_tile(64, reserved=8).for_rows(rows)
    columns, blocks = 2 * tile.width, 35
    codes, scales = whole_numbers(columns, blocks, 2, 8), whole_numbers(columns, blocks, 1)
    words = ((codes.astype(np.int64) & 15) << 4 * np.arange(8)).sum(-1).astype(np.uint32)
    by_column = np.concatenate([scales.view(np.uint32), words], axis=-1)
    packed = np.ascontiguousarray(by_column.reshape(2, tile.width, -1).transpose(0, 2, 1))
    a, b = whole_numbers(rows, 16 * blocks), (codes * scales[..., None]).reshape(columns, -1)
    result = multiply(tile, a, packed, columns, format=ScaledNibbles())
    np.testing.assert_array_equal(result, a @ b.T)


@dataclass(frozen=True)
class CountPositive:
    """Counts each row's positive sums, in the row's first word."""

    def bias(self, arguments):
        return None

    def finish(self, arguments, finished):
        output = read(OutputRows, arguments)
        for each, sums in enumerate(finished.sums):
            row = finished.first_row + each
            with when(row <= finished.last_row):
                count = (output.first + output.offsets.view(I64)[row]).view(I32)
                count[0] += sum(count_lanes(total.value > 0) for total in sums).to(I32)


def test_an_epilogue_sees_every_integer_sum_once():
    dot = Dot.of_bytes(current_target())
    tile = RegisterTile.best(dot, 192, current_target())
    a = abs(whole_numbers(19, 1200)).astype(f"i{dot.inputs.bytes}")
    b = (whole_numbers(192, 1200) * 2 + 1).astype(f"i{dot.weights.bytes}")
    packed = Packer.of_matrix(tile, *b.shape).pack(b)
    counts = multiply(tile, a, packed, 192, CountPositive(), np.int32)[:, 0]
    np.testing.assert_array_equal(counts, (a.astype(int) @ b.T > 0).sum(1))


@pytest.mark.parametrize("summation", [Summation(), Summation(128, 16)])
@pytest.mark.parametrize("words", [10, 100, 300])
def test_the_counts_of_roundings_bound_the_error_and_are_nearly_reached(summation, words):
    """Row i has a 1 at word i, amid terms that are each just too small to change it."""
    a = np.where(np.eye(words), 1, 0.99 * 2.0**-24).astype(np.float32)
    tile = float_tile(1)
    packed = Packer.of_matrix(tile, 1, words).pack(np.ones((1, words), np.float32))
    error = abs(multiply(tile, a, packed, 1, summation=summation)[:, 0] - a.sum(1, np.float64))
    bound = a @ summation.roundings(1, words).sum(1) * 2.0**-24
    assert 0.6 < (error / bound).max() <= 1
