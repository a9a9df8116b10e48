from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, bin_bytes, normal

VALUES = normal((300, 12))
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda item: pa.list_(item, 12)])
@pytest.mark.parametrize("group_rows", [7, 130, 1000])
def test_the_one_list_column_is_taken_and_the_rest_are_named(
    tmp_path, monkeypatch, kind, group_rows
):
    monkeypatch.setattr("narrowcast.files.columns.columnar._BATCH_BYTES", 3000)
    columns = {
        "id": range(300),
        "text": ["a"] * 300,
        "emb": pa.array(VALUES.tolist(), kind(pa.float64())),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=group_rows)
    report = str(nc.convert(tmp_path / "a.parquet", tmp_path / "a.fbin", rows="9:"))
    assert (tmp_path / "a.fbin").read_bytes() == bin_bytes(VALUES[9:])
    assert "'text'" in report
    assert "'id'" in report
    assert_same(nc.load(tmp_path / "a.parquet", "id"), np.arange(300))


@pytest.mark.parametrize(
    ("row", "message"),
    [(None, "is null"), ([1.0], "has 1 values, not 12"), ([None] * 12, "holds a null")],
)
def test_a_null_or_ragged_row_is_refused_by_its_number(tmp_path, row, message):
    rows = VALUES.tolist()
    rows[211] = row
    pq.write_table(pa.table({"emb": rows}), tmp_path / "a.parquet", row_group_size=100)
    with pytest.raises(nc.Error, match=rf"row 211 \(from 0\) of 'emb' {message}"):
        nc.convert(tmp_path / "a.parquet", tmp_path / "a.fbin")
    assert_same(nc.load(tmp_path / "a.parquet", rows="212:").astype("f4"), VALUES[212:])


def test_pyarrow_reads_what_is_written(tmp_path):
    arrays = {"id": np.arange(300), "emb": VALUES, "half": VALUES.astype("f2"), "ok": VALUES > 0}
    nc.save(tmp_path / "a.parquet", arrays)
    table = pq.read_table(tmp_path / "a.parquet")
    for name, values in arrays.items():
        assert table[name].to_pylist() == values.tolist()
        assert_same(nc.load(tmp_path / "a.parquet", name), values)


def test_row_groups_that_were_encoded_apart_are_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr("narrowcast.files.formats.parquet._ROW_GROUP_BYTES", 500)
    table = pa.table({"id": range(300), "emb": list(VALUES), "kind": ["a", None, "b"] * 100})
    pq.write_table(table, tmp_path / "a.parquet")
    nc.convert(tmp_path / "a.parquet", tmp_path / "b.parquet")
    footer = pq.read_metadata(tmp_path / "b.parquet")
    assert footer.num_rows == 300
    assert footer.num_row_groups > 15
    assert pq.read_table(tmp_path / "b.parquet") == pq.read_table(tmp_path / "a.parquet")
    found = pq.read_table(tmp_path / "b.parquet", filters=[("id", "=", 211)])
    assert found["emb"].to_pylist() == [VALUES[211].tolist()]


def test_columns_of_different_lengths_are_refused(tmp_path):
    with pytest.raises(nc.Error, match="columns of a table have one length"):
        nc.save(tmp_path / "a.parquet", {"a": VALUES, "b": VALUES[1:]})


def test_shards_are_joined_column_by_column(tmp_path):
    for part in range(3):
        rows = slice(100 * part, 100 * part + 100)
        table = pa.table({"id": np.arange(300)[rows], "emb": list(VALUES[rows])})
        pq.write_table(table, tmp_path / f"train-{part}.parquet", row_group_size=30)
    nc.convert(tmp_path / "*.parquet", tmp_path / "base.fbin")
    assert (tmp_path / "base.fbin").read_bytes() == bin_bytes(VALUES)
    assert_same(nc.load(tmp_path / "*.parquet", "id"), np.arange(300))


@pytest.mark.parametrize("other", [{"vec": list(VALUES)}, {"emb": ["1, 2"]}])
@pytest.mark.parametrize("name", [None, "emb"])
def test_shards_with_other_columns_are_refused(tmp_path, other, name):
    pq.write_table(pa.table({"emb": list(VALUES)}), tmp_path / "1.parquet")
    pq.write_table(pa.table(other), tmp_path / "2.parquet")
    with pytest.raises(nc.Error, match=r"'emb', but .*2.parquet has"):
        nc.load(tmp_path, name)


@pytest.mark.parametrize("kind", [pa.null(), pa.list_(pa.float32())])
def test_an_empty_shard_is_passed_over(tmp_path, kind):
    pq.write_table(pa.table({"emb": pa.array([], kind)}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"emb": list(VALUES)}), tmp_path / "2.parquet")
    nc.convert(tmp_path / "*.parquet", tmp_path / "a.fbin")
    assert (tmp_path / "a.fbin").read_bytes() == bin_bytes(VALUES)


@pytest.mark.parametrize("shape", [(300, 12), (300, 3, 4)])
def test_a_column_of_tensors_is_the_vectors(tmp_path, shape):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES.reshape(shape))
    pq.write_table(pa.table({"id": range(300), "emb": tensors}), tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="Left behind 'id'"):
        assert_same(nc.load(tmp_path / "a.parquet"), VALUES.reshape(shape))


def test_ids_are_not_taken_for_vectors_that_cannot_be_read(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": [7, 8], "emb": ["1, 2", "3, 4"]}), path)
    with pytest.raises(nc.Error, match=r"(?s)only 'id' can be read.*name='id'.*'emb'"):
        nc.convert(path, tmp_path / "a.fbin")
    with pytest.warns(UserWarning, match="'emb'"):
        assert list(nc.load_all(path)) == ["id"]
    assert nc.load(path, "id").tolist() == [7, 8]


def test_the_footer_is_not_read_again_for_each_column(tmp_path, monkeypatch):
    columns = {f"c{number}": normal(3, number) for number in range(100)}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    monkeypatch.setattr(pq, "ParquetFile", opening := mock.Mock(wraps=pq.ParquetFile))
    nc.convert(tmp_path / "a.parquet", tmp_path / "a.npz")
    assert opening.call_count < 10
    np.testing.assert_equal(dict(np.load(tmp_path / "a.npz")), columns)


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    path, table = tmp_path / "a.parquet", pa.table({"emb": list(VALUES)})
    pq.write_table(table, path, write_page_checksum=True, use_dictionary=False, compression="none")
    path.write_bytes(path.read_bytes().replace(VALUES[5].tobytes(), VALUES[6].tobytes()))
    with pytest.raises(nc.Error, match="checksum"):
        nc.load(path)


@pytest.mark.parametrize("at", [7, 11], ids=["unpacked size", "stored size"])
def test_a_page_that_claims_gigabytes_is_refused_before_it_is_read(tmp_path, at):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"emb": list(VALUES)}), path, use_dictionary=False)
    data = path.read_bytes()
    assert data[at - 1] == 0x15  # the tag of a 32-bit field, whose value takes three bytes
    path.write_bytes(data[:at] + b"\xfe\xff\xff\xff\x0f" + data[at + 3 : -2000] + data[-1998:])
    with pytest.raises(nc.Error, match="claims 2,147,483,647 bytes"):
        nc.load(path)


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_a_code_takes_a_byte(tmp_path, dtype):
    codes = np.random.default_rng(0).integers(0, 256, (2000, 128)).astype(dtype)
    nc.save(tmp_path / "a.parquet", codes)
    assert (tmp_path / "a.parquet").stat().st_size < 1.05 * codes.size
    assert pq.read_table(tmp_path / "a.parquet")["data"].to_pylist() == codes.tolist()


@pytest.mark.parametrize("path", ["a.parquet", "*.parquet"])
def test_a_column_that_cannot_be_read_is_not_said_to_be_missing(tmp_path, path):
    table = pa.table({"more": [{"a": 1, "b": 2}], "id": ["x"], "emb": [[1.0, 2]]})
    for name in ("a", "b"):
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(nc.Error, match="'id' cannot be read, since it holds 'string'"):
        nc.load(tmp_path / path, "id")
    assert nc.load(tmp_path / path, "emb")[0].tolist() == [1, 2]


def test_categories_as_polars_keeps_them_are_written(tmp_path):
    kinds = pa.DictionaryArray.from_arrays([1, None, 0], pa.array(["a", "b"], pa.string_view()))
    table = pa.table({"kind": kinds, "emb": list(VALUES[:3])})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    nc.convert(tmp_path / "a.arrow", tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["kind"].to_pylist() == ["b", None, "a"]
