import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, bin_bytes, normal, written
from tests.support.platforms import posix_only

VALUES = normal((90, 10))
PARTS = {"part_1": VALUES[:7], "part_2": VALUES[7:60], "part_3": VALUES[:0], "part_10": VALUES[60:]}
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name, values in PARTS.items():
        written(tmp_path / "in" / f"{name}.fbin", bin_bytes(values))
    written(tmp_path / "in" / "README.md", "")
    return tmp_path / "in"


@pytest.mark.parametrize("pattern", ["", "part_*.fbin"])
def test_shards_are_joined_in_numeric_order_which_is_reported(folder, tmp_path, pattern):
    summary = nc.convert(folder / pattern, tmp_path / "all.npy", rows="5:-3")
    assert_same(np.load(tmp_path / "all.npy"), VALUES[5:-3])
    assert "'part_1.fbin', 'part_2.fbin', 'part_3.fbin', 'part_10.fbin'" in str(summary)


def test_a_shard_with_other_rows_is_named(folder):
    written(folder / "part_4.fbin", bin_bytes(normal((2, 9))))
    with pytest.raises(nc.Error, match=r"part_4.fbin is 2 x 9 float32"):
        nc.load(folder)


def test_a_folder_of_several_formats_asks_for_a_pattern(folder):
    np.save(folder / "other.npy", VALUES)
    with pytest.raises(nc.Error, match=r"several kinds \(.fbin .npy\).*quoted pattern"):
        nc.load(folder)


def test_a_pattern_must_match_and_its_matches_are_never_replaced(folder):
    with pytest.raises(nc.Error, match="no file matches"):
        nc.load(folder / "*.npy")
    with pytest.raises(nc.Error, match="is also the input"):
        nc.convert(folder / "*.fbin", folder / "part_1.fbin", overwrite=True)


def test_shards_keep_a_scale_that_they_share_and_else_give_real_values(tmp_path):
    first = nc.quantize(VALUES[:50], "int8")
    same, other = nc.quantize(VALUES[50:], like=first), nc.quantize(VALUES[50:] * 3, "int8")
    nc.save(tmp_path / "1.i8bin", first)
    nc.save(tmp_path / "2.i8bin", same)
    assert_same(nc.load(tmp_path).codes, np.vstack([first.codes, same.codes]))
    assert nc.load(tmp_path).scale == first.scale
    nc.save(tmp_path / "2.i8bin", other, overwrite=True)
    assert_same(nc.load(tmp_path), np.vstack([np.asarray(first), np.asarray(other)]))


def test_shards_of_different_tensors_are_merged(tmp_path):
    nc.save(tmp_path / "1.safetensors", {"a": VALUES})
    nc.save(tmp_path / "2.safetensors", {"b": VALUES.T, "c": VALUES})
    assert list(nc.load_all(tmp_path)) == ["a", "b", "c"]
    nc.save(tmp_path / "3.safetensors", {"c": VALUES})
    with pytest.raises(nc.Error, match="'c' is in both"):
        nc.load_all(tmp_path)


@posix_only
def test_a_dangling_link_that_a_pattern_matches_is_not_passed_over(folder):
    (folder / "part_4.fbin").symlink_to(folder / "gone")
    with pytest.raises(FileNotFoundError, match=r"part_4.fbin"):
        nc.load(folder / "*.fbin")


@pytest.mark.parametrize("ending", [".gz", ".crop_nb_5"])
@pytest.mark.parametrize("pattern", ["", "part*"])
def test_a_shard_beside_its_own_copy_is_refused(folder, pattern, ending):
    written(folder / f"part_1.fbin{ending}", b"")
    with pytest.raises(nc.Error, match=rf"part_1.fbin and .*part_1.fbin{ending} look like copies"):
        nc.load(folder / pattern)


def test_load_warns_of_files_that_it_passes_over(folder):
    with pytest.warns(UserWarning, match=r"Passed over 'README.md'"):
        assert_same(nc.load(folder), VALUES)


def test_text_shards_are_read_as_one_file_would_be(tmp_path):
    for number, text in enumerate(["a,b\n", "1,2\n", "", "1.5,2\n"]):
        written(tmp_path / f"{number}.csv", text)
    with pytest.warns(UserWarning, match=r"Passed over .*[02].csv"):
        assert_same(nc.load(tmp_path), np.array([[1, 2], [1.5, 2]]))
    with pytest.raises(nc.Error, match="must hold rows of numbers"):
        nc.load(tmp_path / "[02].csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [("9007199254740993,2\n", "cannot hold 9007199254740993"), ("a,b\nc,d\n", "rows of numbers")],
)
def test_a_text_shard_is_neither_rounded_nor_dropped(tmp_path, text, message):
    written(tmp_path / "1.csv", "1.5,2\n")
    written(tmp_path / "2.csv", text)
    with pytest.raises(nc.Error, match=message):
        nc.load(tmp_path)


def numbered(folder, numbers, total):
    for number in numbers:
        name = f"train-{number:05}-of-{total:05}-{number * 7}f.parquet"
        nc.save(folder / name, np.full((1, 2), number))


@pytest.mark.parametrize(
    ("numbers", "lacking"), [((1, 3), 2), ((0, 2), 1), ((0, 1), 2), ((2, 3), 1), ((1, 2), 3)]
)
@pytest.mark.parametrize("pattern", ["", "train-*"])
def test_a_numbered_set_with_a_gap_is_refused_unless_salvaged(tmp_path, numbers, lacking, pattern):
    numbered(tmp_path, numbers, 3)
    with pytest.raises(nc.Error, match=f"(?s)lacks.*train-0000{lacking}-of-00003.*salvage=True"):
        nc.load(tmp_path / pattern)
    with pytest.warns(UserWarning, match="2 of 3 shards"):
        assert nc.load(tmp_path / pattern, salvage=True)[:, 0].tolist() == list(numbers)


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3), (0, 1, 2, 3)])
def test_a_pattern_may_leave_out_shards_that_are_there(tmp_path, numbers):
    numbered(tmp_path, numbers, 3)
    assert nc.load(tmp_path / "train-0000[12]*")[:, 0].tolist() == [1, 2]
