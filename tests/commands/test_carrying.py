"""The columns beside the vectors: carried into a table, or written to a file of ids."""

import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal

ROWS = 90
VALUES = normal((ROWS, 8))
ODD = ['say "hi"', '"', '"a"', "a,b", "a\tb", "a\nb", "a\r\nb", '"a\\nb"', "", '""', " a ", "\\N"]
ODD += ["\ufeffa", "é\x85", "007", "=1+1", "back\\slash", "[1, 2]"]
IDS = [*ODD, *(f"doc {row}" for row in range(len(ODD), ROWS))]
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table_of_every_type():
    rows = range(ROWS)
    columns = {
        "id": IDS,
        "price": [row / 3 if row % 4 else None for row in rows],
        "emb": pa.array(VALUES.tolist(), pa.list_(pa.float32())),
        "token_ids": [list(range(row % 5)) for row in rows],
        "when": pa.array(list(rows), pa.timestamp("ns", "UTC")),
        "cost": [decimal.Decimal(row) / 4 for row in rows],
        "image": [{"bytes": bytes([row]), "size": [row, 2]} for row in rows],
        "lang": pa.array([f"l{row // 7}" for row in rows]).dictionary_encode(),
        "nothing": pa.nulls(ROWS),
    }
    return pa.table(columns, metadata={"owner": "me"})


def write(path, table, rows=25):
    if path.endswith(".parquet"):
        return pq.write_table(table, path, row_group_size=rows)
    new = pa.ipc.new_stream if path.endswith(".arrows") else pa.ipc.new_file
    options = pa.ipc.IpcWriteOptions(compression="zstd" if path.endswith(".feather") else None)
    with new(path, table.schema, options=options) as writer:
        return writer.write_table(table, rows)


def read(path):
    if path.endswith(".parquet"):
        return pq.read_table(path)
    if path.endswith(".jsonl"):
        return pa.Table.from_pylist(
            list(map(json.loads, Path(path).read_text("utf-8").splitlines()))
        )
    return (pa.ipc.open_stream if path.endswith(".arrows") else pa.ipc.open_file)(path).read_all()


def contents(table):
    """Python's times have no nanoseconds."""
    return {
        name: (each.cast("int64") if name == "when" else each).to_pylist()
        for name, each in zip(table.column_names, table.columns, strict=True)
    }


@pytest.mark.parametrize("source", ["in.parquet", "in.arrow", "in.arrows", "in.feather"])
@pytest.mark.parametrize("out", ["out.parquet", "out.arrow", "out.arrows"])
def test_every_other_column_passes_through_in_order(source, out):
    write(source, table_of_every_type())
    before = read(source).slice(31, 50)
    nc.convert(source, out, to="float16", rows="31:81")
    after = read(out)
    assert after.column_names == before.column_names
    assert after.schema.metadata == {b"owner": b"me"}
    assert after.schema.remove(2).types == before.schema.remove(2).types
    assert after["emb"].type.value_type == pa.float16()
    assert contents(after) == contents(before) | {"emb": VALUES[31:81].astype("f2").tolist()}


def test_quantized_codes_come_back_as_real_values_beside_their_columns():
    write("in.parquet", table_of_every_type())
    nc.quantize_file("in.parquet", "codes.arrow", "int8")
    nc.convert("codes.arrow", "codes.jsonl", to="int8")
    nc.convert("codes.jsonl", "back.parquet", name=["id", "emb"])
    expected = nc.quantize(VALUES, "int8")
    assert read("codes.jsonl")["emb"].to_pylist() == np.asarray(expected.codes).tolist()
    assert read("back.parquet").to_pydict() == {"id": IDS, "emb": np.asarray(expected).tolist()}


def test_json_lines_spell_what_json_has_no_type_for():
    day, cost = datetime.date(2020, 1, 2), decimal.Decimal("1.10")
    write(
        "in.arrow", pa.table({"day": [day], "emb": [[0.1, np.nan]], "cost": [cost], "b": [b"\xff"]})
    )
    nc.convert("in.arrow", "out.jsonl")
    expected = '{"day":"2020-01-02","emb":[0.1,NaN],"cost":"1.10","b":"/w=="}\n'
    assert Path("out.jsonl").read_text() == expected


@pytest.mark.parametrize("out", ["out.parquet", "out.npz"])
@pytest.mark.parametrize("dtype", ["f4", "i1", "i8"])
def test_a_bounding_box_is_never_taken_for_the_vectors(dtype, out):
    vectors, boxes = (VALUES * 9).astype(dtype), VALUES[:, :4].astype("f8")
    write("in.parquet", pa.table({"box": list(boxes), "emb": list(vectors)}))
    with pytest.raises(nc.Error, match=r"'box' .* and 'emb' .* include='emb'"):
        nc.convert("in.parquet", out, to="float16")
    with pytest.raises(nc.Error, match="Pick one"):
        nc.convert("in.parquet", "out.npy")
    nc.convert("in.parquet", out, to="float16", include="emb")
    assert_same(nc.load(out, "box"), boxes)
    assert_same(nc.load(out, "emb"), vectors.astype("f2"))


@pytest.mark.parametrize("include", ["*", "price"])
def test_columns_that_a_pattern_does_not_change_keep_their_nulls_and_rows(include):
    write("in.arrow", pa.table({"n": [1, None], "price": [0.1, 0.2], "emb": [[1.0, 2], [3, 4]]}))
    nc.convert("in.arrow", "out.arrow", to="float16", include=[include, "price"], rows="1:")
    assert read("out.arrow").to_pylist() == [
        {"n": None, "price": float(np.float16(0.2)), "emb": [3, 4]}
    ]


def test_a_price_is_not_changed_for_want_of_vectors():
    write("in.parquet", pa.table({"price": [0.1], "emb": [[[1.0], [2.0]]]}))
    with pytest.raises(nc.Error, match="no column of vectors: 'emb'"):
        nc.convert("in.parquet", "out.parquet", to="float16")
    nc.convert("in.parquet", "out.arrow")
    assert read("out.arrow").to_pydict() == read("in.parquet").to_pydict()


def test_metadata_that_names_the_type_is_kept_true():
    value = {"dtype": "float32", "_type": "Value"}
    features = {"id": {"dtype": "string"}, "emb": {"feature": value, "_type": "List"}, "x": value}
    columns = [{"field_name": name, "pandas_type": "?"} for name in features]
    index = {"kind": "range", "start": 100, "stop": 100 + 2 * ROWS, "step": 2}
    metadata = {
        "huggingface": json.dumps({"info": {"features": features}}),
        "pandas": json.dumps({"columns": columns, "index_columns": [index]}),
    }
    write(
        "in.arrow", pa.table({"id": IDS, "emb": list(VALUES), "x": VALUES[:, 0]}, metadata=metadata)
    )
    nc.quantize_file("in.arrow", "out.parquet", "int8", rows="5:9", name=["id", "emb"])
    found = {key: json.loads(text) for key, text in read("out.parquet").schema.metadata.items()}
    features = found[b"huggingface"]["info"]["features"]
    assert (list(features), features["emb"]["feature"]["dtype"]) == (["id", "emb"], "int8")
    assert [each["pandas_type"] for each in found[b"pandas"]["columns"]] == ["?", "list[int8]"]
    assert found[b"pandas"]["index_columns"] == [index | {"start": 110, "stop": 118}]


@pytest.mark.parametrize("ids", ["a.txt", "a.ids", "a.csv", "a.tsv", "a.jsonl", "a.parquet"])
def test_odd_ids_come_back_the_same_and_with_their_rows(ids):
    table = table_of_every_type()
    for number, first in enumerate(range(0, ROWS, 8)):
        write(f"part_{number}.parquet", table.slice(first, 8), rows=3)
    nc.convert("part_*.parquet", "base.fbin", ids=ids, rows=":77")
    nc.convert("base.fbin", "back.arrow", ids=ids, rows="1:", name="emb")
    assert read("back.arrow").to_pydict() == {"id": IDS[1:77], "emb": VALUES[1:77].tolist()}


@pytest.mark.parametrize("ids", ["a.txt", "a.csv", "a.npy", "a.u64bin"])
def test_whole_numbers_come_back_as_numbers(ids):
    numbers = np.arange(ROWS, dtype=np.uint64) + 2**63
    write("in.arrow", pa.table({"doc_id": numbers, "text": IDS, "emb": list(VALUES)}))
    nc.quantize_file("in.arrow", "base.i8bin", ids=ids)
    nc.convert("base.i8bin", "back.parquet", ids=ids, id_column="doc_id")
    assert_same(nc.load("back.parquet", "doc_id"), numbers)


def test_plain_text_has_an_id_on_each_line():
    write("in.arrow", pa.table({"word": ['"', "a, b", "c\nd"], "emb": list(VALUES[:3])}))
    assert "Put 1 id in JSON's quotes" in str(nc.convert("in.arrow", "base.npy", ids="a.txt"))
    assert Path("a.txt").read_bytes() == b'"\na, b\n"c\\nd"\n'


@pytest.mark.parametrize(
    ("source", "out", "options", "message"),
    [
        ("in.arrow", "o.fbin", {"ids": "o.txt"}, "any of 'a', 'b' may be the ids.*id_column="),
        (
            "in.arrow",
            "o.fbin",
            {"ids": "o.txt", "id_column": "b"},
            r"row 1 \(from 0\) of 'b' is null",
        ),
        ("in.arrow", "o.fbin", {"ids": "o.npy", "id_column": "a"}, "'a' is text"),
        ("in.arrow", "o.i8bin", {"ids": "o.txt", "id_column": "a"}, "cannot hold"),
        ("in.arrow", "o.fbin", {"ids": "one.txt", "id_column": "a"}, "exists"),
        ("in.arrow", "o.txt", {"ids": "o.txt"}, "also the output"),
        ("in.arrow", "o.fbin", {"id_column": "a"}, "leave out id_column="),
        ("in.arrow", "o.arrow", {"ids": "one.txt"}, "which are all kept"),
        ("in.arrow", "o.arrow", {"shape": (4, -1), "include": "emb"}, "one length"),
        ("in.npy", "o.fbin", {"ids": "o.txt"}, "neither file is a table"),
        ("in.npy", "o.arrow", {"ids": "one.txt", "rows": "1:"}, "has 1 id, but"),
    ],
)
def test_a_refusal_leaves_neither_file(source, out, options, message):
    write("in.arrow", pa.table({"a": ["x", "y"], "b": [1, None], "emb": list(VALUES[:2])}))
    np.save("in.npy", VALUES[:2])
    Path("one.txt").write_text("x\n")
    with pytest.raises(nc.Error, match=message):
        nc.convert(source, out, **options)
    assert sorted(path.name for path in Path().iterdir()) == ["in.arrow", "in.npy", "one.txt"]


def test_shards_may_differ_in_their_other_columns():
    write("1.parquet", pa.table({"n": [1], "token_ids": [[1]], "emb": [VALUES[0]], "note": [None]}))
    write("2.parquet", pa.table({"emb": [VALUES[1]], "token_ids": [[1, 2]], "note": ["a"]}))
    nc.convert("*.parquet", "out.arrow")
    expected = {"n": [1, None], "token_ids": [[1], [1, 2]], "emb": VALUES[:2].tolist()}
    assert read("out.arrow").to_pydict() == expected | {"note": [None, "a"]}


def test_a_partitioned_folder_gives_its_keys_as_columns():
    table = pa.table({"id": range(4), "emb": list(VALUES[:4]), "year": [9, 10, 9, None]})
    table = table.append_column("lang", pa.array(["pt/BR", "en", "pt/BR", "007"]))
    pq.write_to_dataset(table, "set", partition_cols=["year", "lang"])
    for out in ("out.parquet", "out.jsonl"):
        nc.convert("set", out, to="float64")
        assert read(out).sort_by("id").to_pydict() == table.to_pydict()


def test_a_saved_dataset_is_read_in_its_own_order():
    for split in ("train", "test"):
        Path("set", split).mkdir(parents=True)
        for name, rows in (("b", VALUES[:5]), ("a", VALUES[5:]), ("cache-1", VALUES)):
            write("part.arrows", pa.table({"emb": list(rows)}))
            Path("part.arrows").rename(f"set/{split}/{name}.arrow")
        state = {"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}
        Path("set", split, "state.json").write_text(json.dumps(state))
        Path("set", split, "dataset_info.json").write_text("{}")
    Path("set/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(nc.Error, match=r"splits 'train', 'test'.*as in set.train"):
        nc.load("set")
    assert_same(nc.load("set/train"), VALUES)


def test_a_format_overrules_the_suffix_of_its_own_side():
    nc.save("in.fbin", VALUES)
    nc.convert("in.fbin", "a.data", out_format="tsv")
    nc.convert("a.data", "b.csv", format="tsv", out_format="fvecs")
    assert Path("a.data").read_text().count("\t") == 7 * ROWS
    assert_same(nc.load("b.csv", format="fvecs"), VALUES)
    assert nc.compare_files("in.fbin", "a.data", format="tsv", atol=1e-6).ok
    with pytest.raises(nc.Error, match="The output's is out_format="):
        nc.convert("in.fbin", "c.txt", format="pgvector")
    with pytest.raises(nc.Error, match="out_format= is 'xls', but must be one of fbin, "):
        nc.convert("in.fbin", "c.txt", out_format="xls")


def test_pgvector_text_is_escaped_as_copy_has_it():
    table = pa.table({"id": ["a\tb\\", None], "emb": [[1.5, -2], [0, 1e-7]], "tags": [["x"], []]})
    write("in.arrow", table)
    nc.convert("in.arrow", "out.copy")
    assert Path("out.copy").read_bytes() == b'a\\tb\\\\\t[1.5,-2.0]\t["x"]\n\\N\t[0.0,1e-07]\t[]\n'
    nc.convert("out.copy", "back.arrow")
    assert (
        read("back.arrow").columns[:2]
        == table.cast(table.schema.set(1, pa.field("emb", pa.list_(pa.float64(), 2)))).columns[:2]
    )
    nc.save("signs.npy", np.float32([[1, -1, -1, 1, 1, 1, -1, 1]]))
    nc.quantize_file("signs.npy", "bits.copy", "binary")
    assert Path("bits.copy").read_bytes() == b"10011101\n"
    with pytest.raises(nc.Error, match="no NaN or infinity, but row 1"):
        nc.save("nan.copy", [[1, 2], [3, np.inf]])


def test_the_sizes_before_and_after_both_count_the_other_columns():
    write("in.arrow", pa.table({"text": ["word " * 200] * ROWS, "emb": list(VALUES)}))
    summary = nc.convert("in.arrow", "out.arrow", to="float16")
    sizes = tuple(Path(name).stat().st_size for name in ("in.arrow", "out.arrow"))
    assert (summary.bytes_before, summary.bytes_after) == sizes
    assert "vectors alone" in str(nc.convert("in.arrow", "part.arrow", rows=":5"))


@pytest.mark.parametrize(("ending", "fault"), [(0, "no end mark"), (2, "followed by more data")])
def test_a_stream_that_does_not_end_at_its_end_mark_is_refused(ending, fault):
    write("whole.arrows", pa.table({"emb": list(VALUES)}))
    data = Path("whole.arrows").read_bytes()
    Path("in.arrows").write_bytes(data * ending or data[:-8])
    with pytest.raises(nc.Error, match=f"{fault}.*rows=':{ROWS}'"):
        nc.load("in.arrows")
    assert_same(nc.load("in.arrows", rows=f":{ROWS}"), VALUES)


def test_word_vectors_that_are_cut_after_their_counts_are_not_one_word():
    Path("in.vec").write_text("6 32")
    with pytest.raises(nc.Error, match=r"6 words|no rows"):
        nc.load("in.vec")


def test_bits_for_pgvector_may_end_within_a_byte():
    vectors = VALUES[:, :5]
    table = pa.table({"id": ["a"] * ROWS, "emb": list(vectors)})
    with pa.ipc.new_file("in.arrow", table.schema) as file:
        file.write_table(table, 7)
    nc.quantize_file("in.arrow", "out.copy", "binary")
    expected = ["a\t" + "".join("01"[int(value > 0)] for value in row) for row in vectors]
    assert Path("out.copy").read_text().splitlines() == expected


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("width", [5, 16])
def test_bits_for_pgvector_are_read_back_with_their_ids(width):
    vectors = nc.random((12, width), seed=1) + np.float32(2)
    write("in.arrow", pa.table({"id": range(10, 22), "emb": list(vectors)}))
    nc.quantize_file("in.arrow", "out.copy", "binary", center=True)
    bits = vectors > vectors.mean(0)
    np.testing.assert_array_equal(nc.load("out.copy").packed, np.packbits(bits, axis=1))
    np.testing.assert_allclose(nc.load("out.copy").center, vectors.mean(0), 1e-6)
    nc.convert("out.copy", "part.u8bin", rows="3:", ids="ids.txt")
    np.testing.assert_array_equal(nc.load("part.u8bin").packed, np.packbits(bits[3:], axis=1))
    assert Path("ids.txt").read_text().split() == [str(each) for each in range(13, 22)]
    Path("ragged.copy").write_text("1\t0110\n2\t011\n")
    with pytest.raises(nc.Error, match=r"row 1 .* not 4 bits"):
        nc.load("ragged.copy")


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_named_column_for_pgvector_is_read_back_under_its_scales():
    write("in.arrow", pa.table({"id": range(ROWS), "emb": list(VALUES)}))
    nc.quantize_file("in.arrow", "out.copy", "int8")
    np.testing.assert_array_equal(nc.load("out.copy"), nc.quantize(VALUES, "int8"))
    write("two.arrow", pa.table({"a": list(VALUES), "b": list(VALUES)}))
    nc.quantize_file("two.arrow", "two.copy", "int8", include=["a", "b"])
    with pytest.raises(nc.Error, match="cannot be paired"):
        nc.load_all("two.copy")


@pytest.mark.parametrize("ids", ["a.txt", "a.csv", "a.tsv"])
@pytest.mark.parametrize("texts", [["7", "-8"], ["007", "8"], ['"7"', "8"]])
def test_ids_that_were_text_come_back_as_text(ids, texts):
    write("in.arrow", pa.table({"id": texts, "emb": list(VALUES[:2])}))
    nc.convert("in.arrow", "base.fbin", ids=ids)
    nc.convert("base.fbin", "back.arrow", ids=ids)
    assert read("back.arrow")["id"].to_pylist() == texts


def test_bits_stay_bits_to_and_from_a_table():
    Path("in.copy").write_text(text := "a\t0110100011\nb\t1000000001\n")
    nc.convert("in.copy", "table.parquet")
    assert read("table.parquet")["data"].to_pylist() == [[0x68, 0xC0], [0x80, 0x40]]
    nc.convert("table.parquet", "bits.npy", ids="ids.txt")
    assert np.load("bits.npy").tolist() == [[0x68, 0xC0], [0x80, 0x40]]
    nc.convert("bits.npy", "out.copy", ids="ids.txt")
    assert Path("out.copy").read_text() == text
    nc.convert("in.copy", "signs.jsonl", to="int8", columns=":3")
    assert read("signs.jsonl")["data"].to_pylist() == [[-1, 1, 1], [1, -1, -1]]


@pytest.mark.parametrize("out", ["out.jsonl", "out.copy"])
def test_a_table_of_no_rows_is_written_only_where_it_can_be_read_back(out):
    write("in.arrow", pa.table({"emb": list(VALUES)}))
    with pytest.raises(nc.Error, match=r"no rows\. Write \.parquet"):
        nc.convert("in.arrow", out, rows=":0")
    nc.convert("in.arrow", "out.parquet", rows=":0")
    assert_same(nc.load("out.parquet"), VALUES[:0])


def test_the_splits_of_a_folder_from_the_hub_are_not_joined():
    Path("data").mkdir()
    for split, rows in (("train", VALUES), ("test", VALUES[:3])):
        write(f"data/{split}-00000-of-00001.parquet", pa.table({"emb": list(rows)}))
    with pytest.raises(nc.Error, match=r"splits 'test', 'train'.*'data.train-\*.parquet'"):
        nc.load("data")
    assert_same(nc.load("data/train-*.parquet"), VALUES)


@pytest.mark.filterwarnings("ignore:Left out")
def test_bits_for_pgvector_are_read_back_beside_a_short_list():
    vectors = normal((3, 40))
    write("in.arrow", pa.table({"pages": [[1, 2], [3], [4, 5]], "emb": list(vectors)}))
    nc.quantize_file("in.arrow", "out.copy", "binary", include="emb")
    bits = np.packbits(vectors > 0, axis=1)
    np.testing.assert_array_equal(nc.load("out.copy").packed, bits)
    Path("out.copy.scales.safetensors").unlink()
    np.testing.assert_array_equal(nc.load("out.copy").packed, bits)


@pytest.mark.parametrize("first", ["id\temb", "a\t\\N", "10\t\\N", "10\t{1,2}", "10\t{1:2}/3"])
def test_a_first_line_of_copy_that_has_no_vector_is_explained(first):
    Path("in.copy").write_text(f"{first}\n11\t[1,2]\n")
    with pytest.raises(nc.Error, match=r"first line must have a vector.*no header and no null"):
        nc.load("in.copy")


@pytest.mark.parametrize(
    ("unit", "text"),
    [("s", "-1500"), ("ms", "-1.500"), ("us", "-0.001500"), ("ns", "-0.000001500")],
)
def test_a_duration_keeps_its_unit_in_text(unit, text):
    took = pa.array([-1500, None], pa.duration(unit))
    write("in.arrow", pa.table({"took": took, "emb": [[1.5, 2]] * 2}))
    nc.convert("in.arrow", "out.copy")
    assert Path("out.copy").read_text() == f"{text} seconds\t[1.5,2.0]\n\\N\t[1.5,2.0]\n"


def test_a_column_that_text_cannot_spell_is_refused_by_its_name():
    gap = pa.array([(1, 2, 3)], pa.month_day_nano_interval())
    write("in.arrow", pa.table({"gap": gap, "emb": [[1.5, 2]]}))
    with pytest.raises(nc.Error, match=r"'gap' holds .* cannot be written as text"):
        nc.convert("in.arrow", "out.jsonl")


def test_columns_that_are_left_out_share_their_reason():
    write("in.arrow", pa.table({"url": ["a", "b"], "title": ["c", "d"], "emb": list(VALUES[:2])}))
    Path("in.jsonl").write_text('{"url": "a", "title": "b", "emb": [0.5, 1]}\n')
    for name in ("in.arrow", "in.jsonl"):
        summary = str(nc.convert(name, f"{name}.npy"))
        assert f"Left out 'url', 'title' of {name}, since each " in summary
