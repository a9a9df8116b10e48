import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from narrowcast.operand import chunking as chunks
from narrowcast.operand.chunking import Chunks, covering

shapes = st.lists(st.integers(1, 12), max_size=4).map(tuple)
quick = settings(max_examples=150, derandomize=True, deadline=None)


@quick
@given(shapes, st.sampled_from([1, 4, 6, 8, 32]), st.data())
def test_chunks_are_runs_that_cover_the_tensor_and_start_on_bytes_and_blocks(shape, bits, data):
    block = tuple(data.draw(st.sampled_from([None, 1, 3])) for _ in shape)
    positions = np.arange(math.prod(shape)).reshape(shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 16)
        cut = Chunks.of(shape, bits, block=block)
    position = 0
    for number, chunk in enumerate(cut):
        assert chunk.position == position
        assert position * bits % 8 == 0
        assert all(at % (side or 1) == 0 for at, side in zip(chunk.origin, block, strict=True))
        assert positions[chunk.slices].ravel().tolist() == list(
            range(position, position + chunk.size)
        )
        if shape:
            assert (cut.first_from(position), cut.first_from(position + 1)) == (number, number + 1)
        position += chunk.size
    assert position == positions.size


@quick
@given(shapes, st.data())
def test_a_covering_chunk_is_a_run_that_holds_the_positions(shape, data):
    start = data.draw(st.integers(0, math.prod(shape) - 1))
    stop = data.draw(st.integers(start + 1, math.prod(shape)))
    chunk = covering(shape, start, stop)
    held = np.arange(math.prod(shape)).reshape(shape)[chunk.slices].ravel()
    assert held.tolist() == list(range(chunk.position, chunk.position + chunk.size))
    assert held[0] <= start < stop <= held[-1] + 1


def test_one_enormous_row_is_cut_too():
    assert Chunks.of((2, 10**12), 32)[0].shape == (1, chunks.CHUNK_BYTES // 4)
