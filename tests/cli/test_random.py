"""`narrowcast random` writes what `random` gives in memory."""

import re

import numpy as np
import pytest

import narrowcast as nc
from tests.cli.running import run


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch, small_chunks):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "suffix", ["npy", "fbin", "fvecs", "safetensors", "csv", "hdf5", "parquet"]
)
def test_every_format_gets_the_same_values(capsys, suffix):
    assert run(capsys, f"random x.{suffix} --shape 50,33 --dist normal:1,2 --seed 7")[0] == 0
    expected = nc.random((50, 33), "float32", nc.Normal(1, 2), seed=7)
    assert np.array_equal(np.float32(nc.load(f"x.{suffix}")), expected)


def test_packed_values_are_cut_on_whole_bytes(capsys):
    run(capsys, "random x.safetensors --shape 3,7,333 --dtype int4 --seed 1 --name codes")
    assert np.array_equal(nc.load("x.safetensors", "codes"), nc.random((3, 7, 333), "int4", seed=1))


def test_the_suffix_gives_the_type_and_a_chosen_seed_is_printed(capsys):
    _, printed = run(capsys, "random x.i8bin --shape 9,4")
    seed = int(re.search(r"9 x 4 int8, 36 B, from --seed (\d+)", printed)[1])
    assert np.array_equal(nc.load("x.i8bin"), nc.random((9, 4), "int8", seed=seed))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shape 999,9 --dist distinct", "only 256"),
        ("--shape 9,9 --dtype float32", "holds int8"),
        ("--shape 9,9 --dist gauss", "normal:MEAN,STD"),
        ("--shape -1,9", "negative"),
    ],
)
def test_a_refusal_leaves_no_file(capsys, tmp_path, options, message):
    status, printed = run(capsys, f"random x.i8bin {options}")
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in printed


def test_a_file_is_replaced_only_when_asked(capsys):
    lines = [
        "random x.npy --shape 3",
        "random x.npy --shape 4",
        "random x.npy --shape 5 --overwrite",
    ]
    assert [run(capsys, line)[0] for line in lines] == [0, 2, 0]
    assert nc.load("x.npy").shape == (5,)
