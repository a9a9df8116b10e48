"""Compressed batches, which are unpacked in pieces. pyarrow's own reading is the oracle."""

import decimal

import numpy as np
import pyarrow as pa
import pytest

import narrowcast as nc
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_files
from tests.files.by_hand import assert_same, normal

ROWS = 150
VALUES = normal((ROWS, 6))


def with_nulls(make, kind=None):
    return pa.array([make(row) if row % 7 else None for row in range(ROWS)], kind)


def table_of_every_layout():
    """A column that is read in pieces follows each of those that are not."""
    tags, numbers = pa.array(np.int8(np.arange(ROWS) % 2)), with_nulls(int)
    others = [
        pa.nulls(ROWS),
        with_nulls(lambda row: row % 3 == 0),
        with_nulls(lambda row: f"kind {row // 40}").dictionary_encode(),
        with_nulls(lambda row: "long enough to leave the view " * row, pa.string_view()),
        with_nulls(decimal.Decimal),
        pa.UnionArray.from_sparse(tags, [numbers, with_nulls(str)]),
        pa.UnionArray.from_dense(tags, pa.array(np.int32(np.arange(ROWS) // 2)), [numbers] * 2),
        pa.RunEndEncodedArray.from_arrays([9, ROWS], ["a", "b"]),
    ]
    streamed = [
        with_nulls(lambda row: "é" * (row % 4)),
        with_nulls(lambda row: bytes([row]), pa.large_binary()),
        with_nulls(lambda row: [[None, row]] * (row % 3)),
        with_nulls(lambda row: {"path": str(row), "size": [row, None]}),
        with_nulls(lambda row: [("key", row)], pa.map_(pa.string(), pa.int16())),
        with_nulls(lambda row: [], pa.large_list(pa.string())),
        with_nulls(int, pa.timestamp("s")),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES.reshape(ROWS, 2, 3)),
    ]
    columns = [column for pair in zip(others, streamed, strict=True) for column in pair]
    return pa.table({f"c{at}": each for at, each in enumerate(columns)} | {"emb": list(VALUES)})


def write(path, table, codec, rows=64):
    new = pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table, rows)
    return path


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("name", ["in.feather", "in.arrows"])
def test_every_layout_is_unpacked_as_pyarrow_does_it(tmp_path, monkeypatch, codec, name):
    monkeypatch.setattr("narrowcast.files.formats.arrow._UNPACKED_BYTES", 1000)
    monkeypatch.setattr("narrowcast.files.columns.columnar._BATCH_BYTES", 130)
    path = write(tmp_path / name, table := table_of_every_layout(), codec)
    nc.convert(path, tmp_path / "out.arrows", rows="70:", include="emb")
    found = pa.ipc.open_stream(tmp_path / "out.arrows").read_all()
    assert found.schema == table.schema
    assert found.to_pylist() == table.slice(70).to_pylist()


def test_a_compressed_batch_is_never_unpacked_whole(tmp_path):
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(1 << 24, np.float32), 256)
    path = write(tmp_path / "in.feather", pa.table({"emb": vectors}), "lz4", rows=None)
    before, table = pa.total_allocated_bytes(), open_files(path, ReadOptions()).table
    batches = table.batches(table.schema(["emb"]), range(table.rows))
    assert max(pa.total_allocated_bytes() for _ in batches) - before < vectors.nbytes / 4


@pytest.mark.parametrize("change", [-8, 8])
def test_a_buffer_that_is_not_the_size_it_claims_is_refused(tmp_path, change):
    path = write(tmp_path / "in.feather", pa.table({"emb": list(VALUES)}), "zstd", rows=None)
    assert_same(nc.load(path), VALUES)
    size, wrong = (np.int64(VALUES.nbytes + each).tobytes() for each in (0, change))
    path.write_bytes(path.read_bytes().replace(size + b"\x28\xb5", wrong + b"\x28\xb5"))
    with pytest.raises(nc.Error, match="a buffer is shorter"):
        nc.load(path)


def test_a_stream_that_is_cut_within_a_batch_is_refused_with_advice_that_works(tmp_path):
    path = write(tmp_path / "in.arrows", pa.table({"emb": list(VALUES)}), None)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(nc.Error, match=r"may be cut.*rows=':128'"):
        nc.load(path)
    assert_same(nc.load(path, rows=":128"), VALUES[:128])
