"""`narrowcast survey` foretells what each of its commands would do."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.commands.survey import excerpt as sample
from tests.cli.running import run

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(300, 128)).astype(np.float32)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("v.npy", VECTORS)


def survey(capsys, line):
    status, found = run(capsys, f"survey {line} --json")
    assert status == 0, found
    return found, {row["name"]: row for row in found["rows"]}


def test_each_row_is_what_its_command_gives(capsys):
    found, rows = survey(capsys, "v.npy --metric none")
    assert {"int4, blocks of 32", "int4, blocks of 128", "nvfp4"} <= rows.keys()
    assert found["sample"] == "all 38,400 values"
    for row in rows.values():
        verb, options = row["command"].split(" ", 1)
        options += " --allow-underflow" if row["flushed"] else ""
        line = f"{verb} v.npy out.safetensors {options} --overwrite --json"
        _, summary = run(capsys, line)
        assert row["nbytes"] == summary["bytes_after"] == round(row["bits"] * VECTORS.size / 8)
        for share in ("clipped", "flushed"):
            assert row[share] * VECTORS.size == pytest.approx(summary[share])
        errors = np.asarray(nc.load("out.safetensors"), np.float64) - VECTORS
        if row["name"] != "float32":
            ratio = np.linalg.norm(np.float64(VECTORS)) / np.linalg.norm(errors)
            assert row["snr_db"] == pytest.approx(20 * np.log10(ratio))
            assert row["max_abs"] == abs(errors).max()


def test_the_best_are_those_that_nothing_as_small_beats(capsys):
    _, rows = survey(capsys, "v.npy --metric none")
    for row in rows.values():
        rivals = [each for each in rows.values() if round(each["bits"], 2) <= round(row["bits"], 2)]
        best = max(float(each["snr_db"]) for each in rivals)
        assert row["is_best"] <= (float(row["snr_db"]) == best)
        assert any(each["is_best"] and float(each["snr_db"]) == best for each in rivals)


def test_whole_numbers_are_offered_a_plain_integer_type(capsys):
    nc.save("sift.hdf5", {"test": VECTORS, "train": np.rint(abs(VECTORS) * 40)})
    found, rows = survey(capsys, "sift.hdf5 --metric none")
    assert found["subject"] == "'train', 300 x 128 float32"
    assert [rows["uint8"][key] for key in ("snr_db", "is_best")] == ["inf", True]


def test_a_model_is_weighted_by_size_and_its_weakest_tensor_is_named(capsys, monkeypatch):
    monkeypatch.setattr(sample, "MOST_VALUES", 40_000)
    large, spiky = RNG.normal(size=(4000, 128)).astype(np.float32), VECTORS.copy()
    spiky[123, 5] = 60
    tensors = {"large": large, "spiky": spiky, "bias": VECTORS[0], "ids": np.arange(9)}
    nc.save("m.safetensors", tensors)
    found, rows = survey(capsys, "m.safetensors")
    assert found["sample"].startswith("a sample of")
    _, summary = run(capsys, "quantize m.safetensors q.safetensors --to int8 --json")
    row = rows["int8, one scale"]
    assert row["snr_db"] == pytest.approx(summary["snr_db"], abs=0.2)
    assert row["nbytes"] == summary["bytes_after"]
    assert list(row["worst_tensors"]) == ["spiky", "large"]
    assert "The tensors that suffer most" in run(capsys, "survey m.safetensors")[1]
    assert run(capsys, "survey m.safetensors --metric l2")[0] == 2


def test_a_model_with_too_many_tensors_says_how_many_were_read(capsys, monkeypatch):
    monkeypatch.setattr(sample, "MOST_SHAPES", 1)
    monkeypatch.setattr(sample, "MOST_TENSORS", 2)
    nc.save("m.safetensors", {"odd": VECTORS[:9]} | dict.fromkeys("abcd", VECTORS))
    found, rows = survey(capsys, "m.safetensors")
    assert found["sample"] == "a sample of 76,800 values from 2 tensors (49.6%, seed 0)"
    assert rows["float16"]["nbytes"] == found["nbytes"] / 2


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_a_large_file_is_sampled_by_the_seed(capsys, monkeypatch, suffix):
    monkeypatch.setattr(sample, "MOST_VECTORS", 256)
    monkeypatch.setattr(sample, "MOST_SCANNED", 0)
    nc.save(f"big.{suffix}", RNG.normal(size=(5000, 128)).astype(np.float32))
    first, again, other = (survey(capsys, f"big.{suffix} --seed {seed}")[0] for seed in (1, 1, 2))
    assert first == again
    assert first["sample"].startswith("a sample of 256 vectors (5.12%, seed 1)")
    assert "outliers" in first["notes"][-1]
    assert suffix == "parquet" or first["rows"] != other["rows"]


@pytest.mark.parametrize("most", [256, 1024], ids=["from the start", "from end to end"])
@pytest.mark.parametrize("line", ["a.npz", "a.h5", "a.h5 --rows 9:"])
def test_a_file_that_is_decoded_in_one_go_is_sampled_too(capsys, monkeypatch, line, most):
    monkeypatch.setattr(sample, "MOST_VALUES", most * 128)
    values = np.tile(VECTORS, (16, 1))
    values[2400:] *= 1000
    np.savez_compressed("a.npz", x=values)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=values, compression="lzf")
    _, rows = survey(capsys, f"{line} --metric none")
    assert (rows["int8, one scale"]["max_abs"] > 1) == (most == 1024)


@pytest.mark.parametrize(
    "shape", [(), (70_001,), (2, 50_000), (3, 200, 128), (70, 128, 3, 3)], ids=str
)
def test_any_shape_can_be_sampled(capsys, monkeypatch, shape):
    monkeypatch.setattr(sample, "MOST_VALUES", 20_000)
    np.save("x.npy", RNG.normal(size=shape).astype(np.float32))
    _, rows = survey(capsys, "x.npy")
    assert not shape or rows["mxfp4"]["bits"] == pytest.approx(4.25, abs=0.01)
    assert not shape or rows["mxfp4"]["snr_db"] == pytest.approx(18.8, abs=0.3)


def test_zeros_and_values_that_are_not_finite_are_no_obstacle(capsys):
    np.save("x.npy", np.where(VECTORS > 2, np.nan, 0).astype(np.float32))
    status, printed = run(capsys, "survey x.npy --plot x.png")
    assert status == 0
    assert f"{np.count_nonzero(VECTORS > 2):,} of the values read are not finite" in printed
    np.save("x.npy", VECTORS[:0])
    assert run(capsys, "survey x.npy") == (2, "x.npy holds no values to survey.\n")


def test_the_plot_names_each_format(capsys):
    assert run(capsys, "survey v.npy --plot v.svg")[0] == 0
    assert "int4, searched, centred" in Path("v.svg").read_text()
