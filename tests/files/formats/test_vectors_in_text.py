"""JSON Lines, lists in cells and word vectors, both through the scanner and without it."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal, written

VALUES = normal((120, 6)).astype(np.float64) * 10.0 ** np.arange(-9, 9, 3)
WORDS = ["the", '"', "#", "[", "]", "1,000", "2010", "é\x85\xa0", *(f"w{n}" for n in range(112))]
pytestmark = pytest.mark.filterwarnings("ignore:Left")


@pytest.fixture(autouse=True, params=["scanned", "plain"])
def _in_small_pieces(request, monkeypatch):
    monkeypatch.setattr("narrowcast.files.formats.text.lines.PIECE_BYTES", 2000)
    if request.param == "scanned":
        monkeypatch.setattr("narrowcast.files.columns.cells.FAST_BYTES", 1)


def json_lines(records, end="\n", **options):
    return "".join(json.dumps(record, **options) + end for record in records).encode()


def records_in(path, **options):
    nc.convert(path, out := path.with_name("out.jsonl"), overwrite=True, **options)
    return [json.loads(line) for line in out.read_bytes().splitlines()]


@pytest.mark.parametrize("end", ["\n", "\r\n", " \n\n"])
@pytest.mark.parametrize("separators", [(",", ":"), (" , ", " : ")])
def test_json_lines_keep_every_field(tmp_path, end, separators):
    records = [
        {"id": 2**63 + n, "emb": row, "day": "2020-01-02"} for n, row in enumerate(VALUES.tolist())
    ]
    records[50] = {"old": {"emb": [9.0] * 6}, "day": '"emb": [1]', "emb": VALUES[50].tolist()}
    path = written(
        tmp_path / "a.jsonl", b"\xef\xbb\xbf" + json_lines(records, end, separators=separators)
    )
    assert records_in(path, rows="3:") == records[3:]
    nc.convert(path, tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == [
        {"id": None, "old": None} | record for record in records
    ]


def test_json_lines_may_be_lists_alone(tmp_path):
    path = written(tmp_path / "a.jsonl.gz", gzip.compress(json_lines(VALUES.tolist())))
    assert_same(nc.load(path), VALUES)


def test_json_lines_hold_lists_as_text(tmp_path):
    records = [{"pages": [1] * 9, "note": "[1, 2]", "emb": row} for row in VALUES.tolist()]
    as_text = [record | {"emb": str(record["emb"])} for record in records]
    assert records_in(written(tmp_path / "a.jsonl", json_lines(as_text))) == records
    assert records_in(written(tmp_path / "b.jsonl", json_lines(records))) == records
    assert_same(nc.load(tmp_path / "a.jsonl", "emb"), VALUES)
    codes = [{"note": note, "emb": [1, 2, 3]} for note in ("[1, 2]", "words")]
    assert records_in(written(tmp_path / "c.jsonl", json_lines(codes))) == codes


def test_other_lists_of_json_lines_keep_their_type_and_length(tmp_path):
    records = [
        {"input_ids": [n] * (9 + n % 3), "emb": row} for n, row in enumerate(VALUES.tolist())
    ]
    found = records_in(written(tmp_path / "a.jsonl", json_lines(records)), to="float32")
    assert str([each["input_ids"] for each in found]) == str(
        [each["input_ids"] for each in records]
    )
    assert_same(np.float32([each["emb"] for each in found]), VALUES.astype("f4"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"emb": [1, 2]}', "has 2 values, not 6"),
        (b'{"emb": []}', "has 0 values, not 6"),
        (b'{"emb": null}', "null or missing"),
        (b'{"old": {"emb": [1, 2, 3, 4, 5, 6]}}', "null or missing"),
        (b'{"emb": [1, 2, 3, 4, 5, true]}', "and not numbers"),
        (b'{"emb": [1, 2, 3, 4, 5, 6]', "not valid JSON"),
        (b'{"emb": [1, 2, 3,', "not valid JSON"),
        (b'{"id": "\xe9", "emb": [1, 2, 3, 4, 5, 6]}', "not UTF-8"),
    ],
)
def test_a_bad_json_line_is_refused_by_its_number(tmp_path, line, message):
    good = json_lines({"emb": row} for row in VALUES.tolist())
    with pytest.raises(nc.Error, match=f"line 122 .*{message}"):
        nc.load(written(tmp_path / "a.jsonl", good + b"\n" + line + b"\n" + good))


def as_csv(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue().encode()


def as_numpy_prints(row):
    return np.array2string(row, floatmode="unique", max_line_width=60)


@pytest.mark.parametrize("spell", [lambda row: str(row.tolist()), as_numpy_prints])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_cell_holds_a_list(tmp_path, spell, delimiter):
    rows = [(f"{n:03}", spell(row), f'a "b",\n{n}') for n, row in enumerate(VALUES)]
    path = written(tmp_path / "a.csv", as_csv([("id", "emb", "text"), *rows], delimiter=delimiter))
    assert records_in(path) == [
        {"id": key, "emb": row, "text": text}
        for (key, _, text), row in zip(rows, VALUES.tolist(), strict=True)
    ]


def test_cells_read_the_same_as_a_spreadsheet_saves_them(tmp_path):
    text = '\ufeffVectors,,\r\nid,emb,\r\n7,"[1, 2]",\r\n  \r\n8,"[3, 4]",\r\n,,\r\n'
    found = records_in(written(tmp_path / "a.csv", text.encode()))
    assert found == [{"id": 7, "emb": [1, 2]}, {"id": 8, "emb": [3, 4]}]


def test_a_bad_first_vector_does_not_make_another_list_the_vectors(tmp_path):
    records = [{"box": [0.5, 1], "emb": row} for row in ([1.5, None, 3], [1.5, 2, 3])]
    with pytest.raises(nc.Error, match="line 1 has no vector: 'emb'"):
        records_in(written(tmp_path / "a.jsonl", json_lines(records)), to="float16")


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_a_column_of_parquet_holds_lists_as_text(tmp_path, kind):
    cells = pa.array(map(str, VALUES.tolist()), kind)
    pq.write_table(pa.table({"id": WORDS, "emb": cells}), tmp_path / "a.parquet", row_group_size=50)
    assert_same(nc.load(tmp_path / "a.parquet", rows="7:"), VALUES[7:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('emb\n"[1, 2]"\n"[1, 2, 3]"\n', r"row 1 \(from 0\) of 'emb' has 3 values, not 2"),
        ('id,emb\n1,"[1, 2]"\n2,\n', "row 1 .* not a list of numbers"),
        ('id,emb\n1,\n2,"[1, 2]"\n', "may be a row that lacks its vector"),
        ("id,emb\n1,[0.1 0.2 ... 0.3 0.4]\n", "as NumPy prints a long array"),
        ('id,emb\n1,"[np.float32(0.1), np.float32(1.0)]"\n', r"tolist\(\)"),
        ("id,emb\n1,[0.1,0.2]\n", "quotes round each list"),
    ],
)
def test_a_bad_cell_is_explained(tmp_path, text, message):
    with pytest.raises(nc.Error, match=message):
        nc.load(written(tmp_path / "a.csv", text))


def word_lines(words, end="\n"):
    pairs = zip(words, VALUES.astype("f4"), strict=True)
    return "".join(f"{word} {' '.join(map(str, row))}{end}" for word, row in pairs).encode()


def binary_words(end):
    pairs = zip(WORDS, VALUES.astype("<f4"), strict=True)
    return b"120 6\n" + b"".join(word.encode() + b" " + row.tobytes() + end for word, row in pairs)


@pytest.mark.parametrize(
    ("name", "data", "format"),
    [
        ("a.vec", b"120 6\n" + word_lines(WORDS, " \n"), None),
        ("a.txt", b"\xef\xbb\xbf120 6\r\n" + word_lines(WORDS, "\r\n"), "word2vec"),
        ("a.txt", word_lines(WORDS), "glove"),
        ("a.bin", binary_words(b"\n"), "word2vec"),
        ("a.bin", binary_words(b""), "word2vec"),
    ],
    ids=["fastText", "word2vec", "GloVe", "binary", "binary without line breaks"],
)
def test_word_vectors_keep_their_words(tmp_path, name, data, format):
    path = written(tmp_path / name, data)
    nc.convert(path, tmp_path / "a.npy", format=format, ids=tmp_path / "words.csv", rows="2:")
    assert_same(np.load(tmp_path / "a.npy"), VALUES[2:].astype("f4"))
    assert (tmp_path / "words.csv").read_bytes() == as_csv(
        zip(["word", *WORDS[2:]]), quoting=csv.QUOTE_ALL
    )
    if format:
        with pytest.raises(nc.Error, match=f"format='{format}'"):
            nc.load(path)


def test_a_word_may_have_spaces_but_no_value_becomes_part_of_one(tmp_path):
    words = [*WORDS[:-2], ". . .", "at a@b.c"]
    assert [
        each["word"] for each in records_in(written(tmp_path / "a.glove", word_lines(words)))
    ] == words
    with pytest.raises(nc.Error, match="line 120 has 7 values, not 6"):
        nc.load(written(tmp_path / "b.glove", word_lines([*WORDS[:-1], "a 1"])))


@pytest.mark.parametrize(
    "data",
    [binary_words(b"\n")[:-9], b"120 6\n" + word_lines(WORDS).rpartition(b"w111")[0]],
    ids=["binary", "text"],
)
def test_cut_word_vectors_are_refused_with_advice_that_works(tmp_path, data):
    path = written(tmp_path / "a.vec", data)
    with pytest.raises(nc.Error, match=r"says 120 words, but it has 119.*rows=':119'"):
        nc.load(path)
    assert_same(nc.load(path, rows=":119"), VALUES[:119].astype("f4"))


@pytest.mark.parametrize("counts", [b"120 6\n", b""])
@pytest.mark.parametrize("lost", [2, 30])
def test_word_vectors_that_are_cut_within_a_line_are_refused(tmp_path, counts, lost):
    path = written(tmp_path / "a.vec", counts + word_lines(WORDS)[:-lost])
    with pytest.raises(nc.Error, match=r"no line break.*rows=':119'"):
        nc.load(path)
    assert_same(nc.load(path, rows=":119"), VALUES[:119].astype("f4"))
