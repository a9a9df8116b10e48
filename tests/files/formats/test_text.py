import gzip

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.files.formats.text import reading
from tests.files.by_hand import assert_same, normal, written

CLEAN = np.array([[1.5, -2, 0.003], [4, 5.25, 6]])


@pytest.fixture(autouse=True, params=["plain", "fast"])
def route(request, monkeypatch):
    """Every test holds with the scanner and without, on pieces of a few lines."""
    monkeypatch.setattr(reading, "PIECE_BYTES", 512)
    monkeypatch.setattr(reading, "FAST_BYTES", 1 if request.param == "fast" else 10**9)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,0.003\n4,5.25,6\n",
        "\ufeff1.5,-2,0.003\r\n4,5.25,6",
        "1.5,-2,0.003\r4,5.25,6\r",
        "\n\n1.5, -2 ,3E-3\n\n  \n+4,5.25,6.\n\n",
        "1,5;-2;0,003\n4;5,25;6\n",
        "1.5;-2;0.003;\n4;5.25;6;\n",
        '"1,5","-2","0,003"\n"4","5,25","6"\n',
        "1,5\t-2\t0,003\n4\t5,25\t6\n",
        "  1.5   -2   .003\n  4   5.25   6 \n",
        "sep=;\n1.5;-2;0.003\n4;5.25;6\n",
        "sep=:\r\n1.5:-2:0.003\r\n4:5.25:6\r\n",
        "1.5,-2,0.003\r\r\n4,5.25,6\r\r\n",
        "1.5|\N{MINUS SIGN}2|0.003\n4|5.25|6\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_array(tmp_path, text):
    assert_same(nc.load(written(tmp_path / "a.csv", text)), CLEAN)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"x1,x2,x3\n1.5,-2,0.003\n4,5.25,6\n", "1 line of text.*'x1,x2,x3'"),
        (b"Ma\xdfe 2024;;\n;;\na;b;c\n1,5;-2;0,003\n4;5,25;6\n", "2 lines of text"),
        (b"# 2 rows\n1.5 -2 0.003\n4 5.25 6\n", "'# 2 rows'"),
        (b"1.5,-2,0.003\n4,5.25,6\n,,\n,,\n", "2 lines of empty cells"),
    ],
)
def test_lines_that_are_skipped_are_reported(tmp_path, data, said):
    with pytest.warns(UserWarning, match=said):
        assert_same(nc.load(written(tmp_path / "a.csv", data)), CLEAN)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("1,234;2,500\n", "group thousands.*decimal=','", {"decimal": ","}, [[1.234, 2.5]]),
        ("1.234;2.500\n", "group thousands", {"decimal": "."}, [[1.234, 2.5]]),
        ("0,5\n1,05\n", "'1,05' may be two numbers", {"decimal": ","}, [[0.5], [1.05]]),
        ("0,1\n0.5,1.5\n", "pandas gives to columns.*header=1", {"header": 1}, [[0.5, 1.5]]),
        ("0,1,2\n5,6,7\n", "counts from 0.*header=1", {"header": 1}, [[5, 6, 7]]),
        ("0,1\n5,6\n", "counts from 0.*header=0", {"header": 0}, [[0, 1], [5, 6]]),
        ("0\n5\n7\n", "counts from 0", {"header": 1}, [[5], [7]]),
        ("0\n0\n1\n", "counts from 0", {"header": 0}, [[0], [0], [1]]),
        ("0\n1.5\n1e-05\n", "counts from 0", {"header": 1}, [[1.5], [1e-5]]),
        ("x\n1,5\n2,25\n", "'1,5' may be two", {"decimal": ",", "header": 1}, [[1.5], [2.25]]),
        ("x\n1,5\n", "'1,5' may be two", {"decimal": ".", "header": 1}, [[1, 5]]),
        ("0\n1.5\n2.5\n", "counts from 0", {"header": 1}, [[1.5], [2.5]]),
        ("\n1.5\n2.5\n", "(?s)line 1 is a row of empty.*header=", {"header": 1}, [[1.5], [2.5]]),
        ("id,x\na,2\nTotal,2\n", "'Total'", {"columns": "1:2", "header": 1}, [[2], [2]]),
        (
            "id,x\n1,2\n2,3\nTotal,5\n",
            "(?s)'Total'.*columns='1:2'",
            {"columns": "1:2", "header": 1},
            [[2], [3], [5]],
        ),
        ("x,id,y\n1,7,2\n", "ids.*'id'.*columns='0:1'", {"columns": "0:1", "header": 1}, [[1]]),
        (
            "cat 1 2\ndog 3 4\n",
            "(?s)line 1 has 'cat'.*columns=",
            {"columns": "1:"},
            [[1, 2], [3, 4]],
        ),
        ("a,b\n,\n3,4\n", "(?s)line 2 is a row of empty.*header=", {"header": 2}, [[3, 4]]),
        (
            "text,x,y\nhello; you,1,2\n",
            "delimiter is not ';', give delimiter=",
            {"delimiter": ",", "header": 1, "columns": "1:"},
            [[1, 2]],
        ),
        ("1,2,3\n4,5", "(?s)line 2 has 2 values.*has 3.*salvage=True", {"rows": ":1"}, [[1, 2, 3]]),
        ("9007199254740993,0.5\n", "float64 would round", {"columns": ":1"}, [[2**53 + 1]]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(
    tmp_path, text, message, options, expected
):
    path = written(tmp_path / "a.csv", text)
    with pytest.raises(nc.Error, match=message):
        nc.load(path)
    assert nc.load(path, **options).tolist() == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1,2\r\n" * 999 + b"3,x\r\n", "line 1,000 has 'x' in column 1"),
        (b"1,2,3\n4,,6\n", "line 2 has nothing in column 1"),
        (b",\n1,2\n", "line 1 is a row of empty cells"),
        (b's\n1.5\n""\n2.5\n', "line 3 is a row of empty cells"),
        (b"1\t2\n\t\n3\t4\n", "line 2 is a row of empty cells"),
        (b"1,2\n" * 300 + b",\n" + b"\n" * 2000 + b"3,4\n", "line 301 is a row of empty cells"),
        (b"1.5\n\n2.5\n", "line 2 is a row of empty cells"),
        (b"1\r\n" * 400 + b"\r\n2\r\n", "line 401 is a row of empty cells"),
        ("1\N{NO-BREAK SPACE}234\n5\n".encode(), "no thousands separator"),
        (b"#DIV/0!,2\n3,4\n", "line 1 has '#DIV/0!'"),
        (b"1,2\n#N/A,4\n", "line 2 has '#N/A'"),
        (b"n/a\n3\n", "line 1 has 'n/a'"),
        (b"(1.5)\n3\n", r"line 1 has '\(1.5\)'"),
        (b"1,2\n1_0,2\n", "'1_0'"),
        (b"1,2\n0x10,2\n", "'0x10'"),
        (b'"1,234.5",2\n', "no thousands separator"),
        (b"1,5;2\n1.234,5;2\n", "no thousands separator"),
        ("1,2\n".encode("utf-16"), "save it as UTF-8"),
        (b"", "starts with nothing"),
        (b"a,b\n", "starts with 'a,b'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_numbers_is_refused_with_its_place(tmp_path, data, message):
    with pytest.raises(nc.Error, match=message):
        nc.load(written(tmp_path / "a.csv", data))


@pytest.mark.parametrize("word", ["#", "#ff0000", '"'])
@pytest.mark.parametrize("others", ["the", None], ids=["among words", "alone"])
@pytest.mark.parametrize("mark", [" ", "\t"])
def test_any_word_may_label_a_row(tmp_path, word, others, mark):
    text = f"{word} 0.5 0.6\n{others or word} 1 2\n{word} 3 4\n".replace(" ", mark)
    loaded = nc.load(written(tmp_path / "a.txt", text), columns="1:")
    assert loaded.tolist() == [[0.5, 0.6], [1, 2], [3, 4]]


@pytest.mark.parametrize(
    "text",
    [
        ",x,y\n0,0.5,-1\n1,2,3\n",
        ",0,1\n0,0.5,-1\n1,2,3\n",
        "\t0\t1\ncat\t0.5\t-1\ndog\t2\t3\n",
        '"","V1","V2"\n"1",0.5,-1\n"2",2,3\n',
        '"V1" "V2"\n"1" 0.5 -1\n"2" 2 3\n',
        "id,0,1\n101,0.5,-1\n102,2,3\n",
        "Unnamed: 0,doc_id,x,y\n0,7,0.5,-1\n1,8,2,3\n",
        "row,x,y\n0,0.5,-1\n1,2,3\n",
        "row_nr,x,y\n0,0.5,-1\n1,2,3\n",
        "x;y;ID\n0,5;-1;7\n2;3;8\n",
    ],
)
@pytest.mark.parametrize("header", [None, 1])
def test_an_index_or_an_id_column_is_a_label(tmp_path, text, header):
    summary = nc.convert(written(tmp_path / "a.csv", text), tmp_path / "a.npy", header=header)
    assert np.load(tmp_path / "a.npy").tolist() == [[0.5, -1], [2, 3]]
    assert "as labels. To keep them, give columns='0:'" in str(summary)


@pytest.mark.parametrize(
    ("header", "columns"),
    [("id,x", "0:"), ("grid,valid", None), ("row,col", None), ("user_id,item_id", None)],
)
def test_other_columns_and_those_asked_for_are_kept(tmp_path, header, columns):
    path = written(tmp_path / "a.csv", f"{header}\n7,1\n8,2\n")
    assert nc.load(path, header=1, columns=columns).tolist() == [[7, 1], [8, 2]]


@pytest.mark.parametrize("columns", ["1:", "-2:"])
@pytest.mark.parametrize(
    ("mark", "label"),
    [
        (" ", ". . ."),
        (" ", "at name@domain.com"),
        (" ", "\N{NO-BREAK SPACE}"),
        (" ", "new\N{IDEOGRAPHIC SPACE}town\x85"),
        (",", '"two\nlines"'),
        (",", '"a,1,2\r\n\r\nb ""c"",3,4\nd"'),
        (",", '5" disk'),
        ("\t", '"two\nlines"'),
    ],
)
def test_a_label_may_hold_spaces_and_quoted_line_breaks(tmp_path, mark, label, columns):
    rows = [[number + 0.5, -number] for number in range(150)]
    lines = (mark.join(["the" if at % 3 else label, *map(str, row)]) for at, row in enumerate(rows))
    assert nc.load(written(tmp_path / "a.txt", "\n".join(lines)), columns=columns).tolist() == rows


def test_numbers_within_a_quoted_label_are_no_row(tmp_path):
    path = written(tmp_path / "a.csv", '1,2,"so\n3,4,on"\n' * 100)
    assert nc.load(path, columns=":2").tolist() == [[1, 2]] * 100


def test_a_spare_number_is_no_part_of_a_label(tmp_path):
    with pytest.raises(nc.Error, match="line 2 has 4 values"):
        nc.load(written(tmp_path / "a.txt", "cat 1 2\ndog 3 4 5\n"), columns="-2:")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_one_column_may_have_any_line_ending(tmp_path, end):
    path = written(tmp_path / "a.csv", "".join(f"{number}{end}" for number in range(400)))
    assert nc.load(path)[:, 0].tolist() == list(range(400))


def test_a_labelled_first_row_of_empty_cells_is_no_header(tmp_path):
    with pytest.raises(nc.Error, match="line 2 is a row of empty cells"):
        nc.load(written(tmp_path / "a.csv", "id,a,b\nx,,\ny,1,2\n"), columns="1:")


def test_what_a_given_type_flushes_to_zero_falls_under_the_file_rules(tmp_path):
    paths = written(tmp_path / "a.csv", "1e-9,2e-9\n3e-9,1\n"), tmp_path / "a.fbin"
    with pytest.raises(nc.Error, match=r"(?s)3 of its 4 .* zero in float16.*Leave from_= out"):
        nc.convert(*paths, from_="f16")
    assert nc.convert(*paths, from_="f16", allow_underflow=True).flushed == 3
    assert nc.convert(*paths, from_="f16", rows="1:", overwrite=True).flushed == 1


def test_an_empty_last_column_that_has_a_name_is_reported(tmp_path):
    path = written(tmp_path / "a.csv", "a,b,c\n1,2,\n3,4,\n")
    assert "'c', has no values" in str(nc.convert(path, tmp_path / "a.npy"))


def test_a_late_fraction_makes_the_whole_file_float(tmp_path):
    path = written(tmp_path / "a.csv.gz", gzip.compress(b"1,2\n" * 999 + b"3,0.5\n"))
    assert_same(nc.load(path), np.array([[1, 2]] * 999 + [[3, 0.5]]))


def test_a_given_type_must_hold_the_numbers(tmp_path):
    path = written(tmp_path / "a.csv", "1,2.0\n3,300\n")
    assert_same(nc.load(path, dtype="int16"), np.array([[1, 2], [3, 300]], np.int16))
    with pytest.raises(nc.Error, match=r"cannot hold 300.0 at index \(1, 1\)"):
        nc.load(path, dtype="int8")


def test_a_cut_last_line_is_left_out_by_salvage(tmp_path):
    with pytest.warns(UserWarning, match="unfinished last line"):
        assert nc.load(written(tmp_path / "a.csv", "1,2\n3,4\n5,6"), salvage=True).shape == (2, 2)


def test_many_pieces_keep_their_order(tmp_path):
    np.savetxt(tmp_path / "a.csv", normal((200, 9)), delimiter=",")
    nc.convert(tmp_path / "a.csv", tmp_path / "a.fbin")
    assert_same(nc.load(tmp_path / "a.fbin"), normal((200, 9)))


def test_a_column_of_row_numbers_keeps_its_zero(tmp_path):
    (tmp_path / "a.csv").write_text("0\n1\n2\n")
    assert nc.load(tmp_path / "a.csv").tolist() == [[0], [1], [2]]


def test_a_null_in_the_last_row_of_one_column_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text('1.5\n2\n""\n')
    with pytest.raises(nc.Error, match="line 3 is a row of empty cells"):
        nc.load(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [("id,a,b,c\n", "7,{}", "2:4"), ("", "cat,{},x", "2:4"), ("a,b,c,id\n", "{},7", "1:3")],
)
def test_queries_are_cut_like_a_base_whose_rows_had_labels(tmp_path, header, row, columns):
    text = header + "".join(row.format(each) + "\n" for each in ("9.5,1,-2", "9.5,127,3"))
    nc.quantize_file(written(tmp_path / "a.csv", text), tmp_path / "a.i8bin", columns=columns)
    asked = nc.quantize(np.float32([[50, 4, -5]]), like=tmp_path / "a.i8bin")
    assert asked.codes.tolist() == [[4, -5]]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("header", ["id,bits\n", ""])
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_strings_of_bits_are_sent_to_the_format_that_reads_them(tmp_path, header, dtype):
    path = written(tmp_path / "a.csv", f"{header}1,{'10' * 32}\n2,{'01' * 32}\n")
    with pytest.raises(nc.Error, match=r"column 1 .* holds 64 bits.*\n.*name it \.copy"):
        nc.load(path, dtype=dtype)
    assert nc.load(path, columns=":1").tolist() == [[1], [2]]
