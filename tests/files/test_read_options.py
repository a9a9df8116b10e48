"""Every reading option, on every format: it changes what is read, or it is refused."""

import gzip

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.files.formats import FORMATS
from tests.files.by_hand import written

VALUES = np.arange(1, 13, dtype=np.float32).reshape(4, 3) / 4
READABLE = [row for row in FORMATS if row.backend.read and (row.backend.lay_out or row.is_exported)]
OPTIONS = {
    "dtype": "int16",
    "shape": (2, 6),
    "include": "other",
    "exclude": "data",
    "rows": "1:",
    "header": 1,
    "columns": "1:",
    "decimal": ",",
    "delimiter": ";",
}


def saved(folder, row):
    """A file of `VALUES` in a format, and the options that it cannot be read without."""
    path = folder / f"a{next(iter(row.suffixes))}"
    nc.save(path, VALUES)
    return path, {"dtype": "float32", "shape": (-1, 3)} if row.title == "raw" else {}


def outcome(path, options):
    try:
        return [np.asarray(each).tolist() for each in nc.load_all(path, **options).values()]
    except nc.Error as error:
        return str(error)


@pytest.mark.parametrize("row", READABLE, ids=lambda row: row.title)
@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_acts_or_is_refused(tmp_path, row, name):
    path, needed = saved(tmp_path, row)
    assert outcome(path, needed) == [VALUES.tolist()]
    assert outcome(path, needed | {name: OPTIONS[name]}) != [VALUES.tolist()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", READABLE, ids=lambda row: row.title)
def test_salvage_reads_a_cut_file_or_is_refused_for_a_whole_one(tmp_path, row):
    path, needed = saved(tmp_path, row)
    if row.has_columns or row.title in ("NumPy archive", "HDF5"):
        assert "salvage= does nothing" in outcome(path, {"salvage": True})
    else:
        padding = -VALUES.nbytes % 32 if row.title == "GGUF" else 0
        written(path, path.read_bytes()[: -2 - padding])
        kept = [] if row.has_names else [VALUES[:3].tolist()]
        assert outcome(path, needed | {"salvage": True}) == kept


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", READABLE, ids=lambda row: row.title)
def test_a_cut_gzip_advises_salvage_only_where_that_is_accepted(tmp_path, row):
    path, needed = saved(tmp_path, row)
    cut = written(tmp_path / f"{path.name}.gz", gzip.compress(path.read_bytes())[:-12])
    is_refused = "salvage= does nothing" in outcome(cut, needed | {"salvage": True})
    assert "cut short" in outcome(cut, needed)
    assert ("salvage=True" in outcome(cut, needed)) != is_refused


def test_of_two_inputs_one_is_enough_for_an_option(tmp_path):
    nc.save(tmp_path / "a.npy", [[1, 2]])
    text = written(tmp_path / "a.csv", "7,8\n1,2\n")
    assert nc.compare_files(text, tmp_path / "a.npy", header=1).ok
    with pytest.raises(nc.Error, match="header= does nothing for the NumPy format"):
        nc.compare_files(tmp_path / "a.npy", tmp_path / "a.npy", header=1)
