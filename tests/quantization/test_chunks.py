import functools
import operator
import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.quantization import QuantizeOptions, plan_quantizer


@pytest.mark.parametrize(
    ("dtype", "options", "has_whole_blocks"),
    [
        ("int4", {"axis": 0, "rounding": "stochastic", "seed": 1}, True),
        ("nvfp4", {}, True),
        ("uint8", {"axis": 1}, False),
        ("uint8", {"percentile": 99}, False),
        ("int8", {"block": (100, 16)}, False),
    ],
)
def test_chunks_give_the_codes_of_the_whole(dtype, options, has_whole_blocks):
    x = np.random.default_rng(0).standard_normal((250, 333), np.float32)
    chunks = [Chunk(x.shape, (row, 0), (25, 333)) for row in range(0, 250, 25)]
    quantizer = plan_quantizer(QuantizeOptions(dtype, **options), x.shape, nc.dtype("float32"))
    while quantizer.needs_pass(has_whole_blocks):
        measures = (quantizer.measure(Operand.of(x[chunk.slices]), chunk) for chunk in chunks)
        quantizer = pickle.loads(
            pickle.dumps(quantizer.after(functools.reduce(operator.add, measures)))
        )

    expected = np.asarray(nc.quantize(x, dtype, **options))
    for chunk in chunks:
        target = quantizer.destination(chunk=chunk)
        quantizer.encode(Operand.of(x[chunk.slices]), target, chunk)
        np.testing.assert_array_equal(np.asarray(nc.Tensor(target)), expected[chunk.slices])
