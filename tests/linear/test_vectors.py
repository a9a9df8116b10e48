import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from tests.linear.test_matmul import check, normal
from tests.support.memory import fenced

# Depth and outputs: under one register, with tails, in several tasks, and in several slices.
SIZES = (1, 16), (5, 1), (37, 23), (300, 4200), (20_011, 3), (70_001, 1)


def layouts(matrix):
    return fenced(matrix, at_end=True), fenced(matrix.T.copy(), at_end=True).T


def test_a_vector_on_either_side_of_a_matrix_in_either_order(target):
    for depth, outputs in SIZES:
        vector = fenced(normal(depth), at_end=True)
        for matrix in layouts(normal(depth, outputs)):
            out = fenced(np.zeros(outputs, np.float32), at_end=True)
            check(nc.matmul(vector, matrix, out=out), vector, matrix)
            assert np.array_equal(nc.matmul(matrix.T, vector[:, None])[:, 0], out)


def test_views_stacks_and_quantized_vectors():
    stack, pair = normal(3, 10, 600), normal(600, 2)
    for vector in pair[:, 0], pair[::-1, 1:], nc.quantize(normal(600), "int4", block=32):
        for matrix in stack, stack[:, :7], stack[1, ::-2], stack[0].T.copy().T, stack[0, 0, ::-1]:
            check(nc.matmul(matrix, vector), matrix, vector)


def test_each_matrix_of_a_stack_meets_its_own_vector():
    for depth in 40, 9000:
        stack, vectors = normal(2, 3, depth, 19), normal(2, 3, 2, depth)[:, :, :1]
        for matrices in stack, stack.mT.copy().mT, stack[::-1, ::-1]:
            result = nc.matmul(vectors, matrices)
            check(result, vectors, matrices)
            assert np.array_equal(nc.matmul(matrices.mT, vectors.mT), result.mT)
            assert np.array_equal(nc.matmul(vectors[1, 2], matrices[1, 2]), result[1, 2])


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8]
)
def test_narrow_values_are_read_in_place_and_their_sums_rounded_once(target, dtype):
    """Sums of small whole numbers are exact in any order."""
    result_type = dtype if np.dtype(dtype).itemsize == 2 else np.float32
    for depth, outputs in (37, 23), (9000, 5):
        vector = (3 * normal(depth)).round().astype(result_type)
        for matrix in layouts((3 * normal(depth, outputs)).round().astype(dtype)):
            exact = vector.astype(np.float64) @ matrix.astype(np.float64)
            assert nc.matmul(vector, matrix).tobytes() == exact.astype(result_type).tobytes()


def test_float64_is_summed_in_float64():
    vector = normal(9000, dtype=np.float64)
    for matrix in layouts(normal(9000, 21, dtype=np.float64)):
        assert abs(nc.matmul(vector, matrix) - vector @ matrix).max() < 1e-11


def test_small_terms_after_a_large_one_are_not_lost():
    weights = np.full((300_000, 2), 5e-8, np.float32)
    weights[:32] = 1
    for matrix in layouts(weights):
        ones = np.ones(len(matrix), np.float32)
        check(nc.matmul(ones, matrix), ones, matrix)


def test_an_output_does_not_depend_on_the_others_or_on_the_threads(set_threads):
    vector = normal(20_011)
    for matrix in layouts(normal(20_011, 50)):
        set_threads(1)
        together = nc.matmul(vector, matrix)
        set_threads(3)
        assert np.array_equal(nc.matmul(vector, matrix), together)
        assert np.array_equal(nc.matmul(vector, matrix[:, 7:10]), together[7:10])


def test_the_result_may_replace_the_vector():
    matrix, vector = normal(300, 300), normal(300)
    wanted = nc.matmul(matrix, vector)
    assert np.array_equal(nc.matmul(matrix, vector, out=vector), wanted)
