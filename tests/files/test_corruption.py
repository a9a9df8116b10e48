"""Whatever is done to a file, reading it gives an array or an `Error`, never anything else."""

import contextlib
import gzip
import random

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import normal

TRIALS = 250
SPLICES = [b"\xff\xff\xff\x7f", b"\0\0\0\0", b"-1", b"9" * 20, b"null", b"[]", b'"', b"\n", b"1e9"]


def damaged(data, chance):
    at = chance.randrange(min(len(data), chance.choice([16, 600, len(data)])))
    splice = chance.choice([*SPLICES, bytes([chance.randrange(256)]), bytes([data[at] ^ 1])])
    choices = (
        data[:at],
        data[:at] + splice + data[at:],
        *[data[:at] + splice + data[at + len(splice) :]] * 4,
    )
    return chance.choice(choices)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        *("a.fbin", "a.fvecs", "a.fvecs.gz", "a.npy", "a.npz", "a.idx", "a.csv", "a.parquet"),
        *("a.arrow", "a.arrows", "a.jsonl", "a.copy"),
        *("a.gguf", "q.safetensors", "q.u8bin", "q.u8bin.scales.safetensors"),
    ],
)
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    values, path = normal((6, 4)), tmp_path / name
    data_path = tmp_path / name.removesuffix(".scales.safetensors")
    stored = nc.quantize(values, "uint8", axis=0) if name.startswith("q") else values
    plain = data_path.with_name(data_path.name.removesuffix(".gz"))
    nc.save(plain, stored)
    data = gzip.compress(plain.read_bytes(), mtime=0) if path.suffix == ".gz" else path.read_bytes()
    chance, read = random.Random(name), 0
    for _ in range(TRIALS):
        path.write_bytes(damaged(data, chance))
        with contextlib.suppress(nc.Error):
            # No array is kept, since Windows cannot rewrite a file that is mapped.
            list(map(np.asarray, nc.load_all(data_path, salvage=chance.random() < 0.3).values()))
            read += 1
    assert read < TRIALS
