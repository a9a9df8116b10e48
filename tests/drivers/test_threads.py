import numpy as np
import pytest

import narrowcast as nc
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.jit.launcher import pool_state
from narrowcast.jit.pool import Shared
from narrowcast.operand.chunking import Chunks


def chunks(count):
    return Chunks((count << 16,), 0, 1 << 16)


@pytest.fixture(autouse=True)
def two_threads():
    before = nc.get_num_threads()
    nc.set_num_threads(2)
    yield
    nc.set_num_threads(before)


@pytest.mark.parametrize(("count", "withheld"), [(3, 0), (100, 100)])
def test_kernels_keep_the_pool_unless_chunks_fill_every_core(count, withheld):
    def work(chunk, scratch):
        assert nc.cast(np.full(1 << 16, 3, np.int8), "float32").sum() == 3 << 16
        return int(pool_state()[Shared.WITHHOLDERS])

    assert Driver().run("", [Pass(work, chunks(count))]) == [withheld]


def test_a_failed_pass_gives_the_pool_back():
    def work(chunk, scratch):
        raise nc.Error("No.")

    with pytest.raises(nc.Error):
        Driver().run("", [Pass(work, chunks(100))])
    assert not pool_state()[Shared.WITHHOLDERS]
