"""`narrowcast compare` says of two files what `compare` says of their arrays."""

import json
from pathlib import Path

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.commands.plots.error_map import gather_errors
from narrowcast.operand.chunking import Chunks
from narrowcast.operand.operand import Operand
from tests.cli.running import run

VALUES = np.random.default_rng(0).normal(size=(60, 96)).astype(np.float32)
HALVES = VALUES.astype(np.float16)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch, small_chunks):
    monkeypatch.chdir(tmp_path)
    np.save("expected.npy", VALUES)


def as_json(comparison):
    return json.loads(json.dumps(comparison.as_dict()))


@pytest.mark.parametrize("name", ["a.f16bin", "a.safetensors", "a.hdf5", "a.hvecs"])
def test_any_two_formats_give_the_figures_of_the_arrays_to_the_bit(capsys, name):
    nc.save(name, HALVES)
    status, found = run(capsys, f"compare {name} expected.npy --rtol 1e-4 --json")
    assert (status, found["ok"]) == (1, False)
    assert found["tensors"] == {"data": as_json(nc.compare(HALVES, VALUES, rtol=1e-4))}
    assert run(capsys, f"compare {name} expected.npy") == (0, f"{nc.compare(HALVES, VALUES)}\n")


def test_stored_scales_are_applied(capsys):
    quantized = nc.quantize(VALUES, "int4", block=(16, 32))
    nc.save("q.safetensors", quantized)
    status, found = run(capsys, "compare q.safetensors expected.npy --json")
    assert (status, found["tensors"]["data"]) == (0, as_json(nc.compare(quantized, VALUES)))


@pytest.fixture
def models():
    shared = {"same": VALUES, "empty": VALUES[:0]}
    nc.save("a.safetensors", shared | {"off": VALUES + 1, "turned": VALUES.T, "ours\x1b": VALUES})
    nc.save("e.npz", shared | {"off": VALUES, "turned": VALUES, "theirs": VALUES})


@pytest.mark.usefixtures("models")
def test_tensors_are_paired_by_name_and_the_rest_are_listed(capsys):
    status, printed = run(capsys, "compare a.safetensors e.npz")
    assert status == 1
    assert "off: 5,760 of 5,760 values (100%) fail" in printed
    assert printed.splitlines()[-4:] == [
        "turned is 96 x 60 in a.safetensors, but 60 x 96 in e.npz.",
        r"ours\x1b is only in a.safetensors.",
        "theirs is only in e.npz.",
        "2 of 6 tensors pass.",
    ]


@pytest.mark.usefixtures("models")
@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--name same", 0),
        ("--atol 2 --exclude turned --exclude ours* --exclude theirs", 0),
        ("--atol 2 --exclude turned --exclude ours*", 1),
        ("--include same --rows 5:9", 0),
        ("--include theirs", 1),
        ("--exclude nothing", 2),
        ("--exclude *", 2),
        ("--atol -1", 2),
    ],
)
def test_a_pattern_may_match_in_either_file(capsys, options, status):
    assert run(capsys, f"compare a.safetensors e.npz {options}")[0] == status


@pytest.mark.usefixtures("models")
def test_an_array_without_a_name_needs_one_partner(capsys):
    status, printed = run(capsys, "compare a.safetensors expected.npy")
    assert status == 2
    assert "--name" in printed
    assert run(capsys, "compare a.safetensors expected.npy --name same")[0] == 0
    assert run(capsys, "compare a.safetensors expected.npy --include sam*")[0] == 0


def test_a_raw_dump_takes_from_and_shape_and_its_partner_keeps_its_type(capsys):
    HALVES.tofile("dump.raw")
    assert run(capsys, "compare dump.raw expected.npy --from float16 --shape -1,96")[0] == 0


def test_a_table_matches_the_tensor_that_it_was_made_from(capsys):
    np.save("deep.npy", VALUES.reshape(60, 8, 12))
    nc.save("flat.fbin", VALUES)
    assert run(capsys, "compare flat.fbin deep.npy")[0] == 0
    assert run(capsys, "compare expected.npy deep.npy")[0] == 1


@pytest.mark.usefixtures("models")
def test_the_plot_is_written_and_never_replaces_a_file_unasked(capsys):
    line = "compare a.safetensors e.npz --plot errors.png"
    assert run(capsys, line)[0] == 1
    assert Path("errors.png").read_bytes().startswith(b"\x89PNG")
    assert run(capsys, line)[0] == 2
    assert run(capsys, "compare e.npz e.npz --plot errors.txt")[0] == 2


@pytest.mark.parametrize(
    "values", [np.float64(1), np.array([np.nan, 1.7e308]), np.zeros(0)], ids=str
)
def test_odd_tensors_can_be_plotted(capsys, values):
    nc.save("a.safetensors", {r"$\bad{$": values})
    nc.save("e.safetensors", {r"$\bad{$": -values})
    assert run(capsys, "compare a.safetensors e.safetensors --plot odd.svg")[0] == bool(values.size)
    assert Path("odd.svg").exists()


@pytest.mark.parametrize("shape", [(400, 6), (2, 4, 300)])
def test_the_map_of_errors_shows_where_they_lie(shape):
    expected, actual = np.zeros((2, *shape))
    actual.flat[[0, 1207, -1]] = 1, -4, np.nan
    matrix = shape[0], 2400 // shape[0]
    parts = [
        gather_errors(matrix, 4, *(Operand.of(x[chunk.slices]) for x in (actual, expected)), chunk)
        for chunk in Chunks.of(shape, 64)
    ]
    counts, largest = sum(parts[1:], parts[0])
    cells = abs(actual).reshape(
        largest.shape[0], -1, largest.shape[1], matrix[1] // largest.shape[1]
    )
    assert np.array_equal(largest, cells.max(axis=(1, 3)), equal_nan=True)
    assert (counts[0], counts[50], counts.sum()) == (1, 2397, 2399)


def test_a_dump_of_bare_codes_is_compared_with_the_codes_of_the_other_side(capsys):
    quantized = nc.quantize(VALUES, "int8")
    nc.save("case.safetensors", quantized)
    codes = quantized.codes.copy()
    line = "compare dump.raw case.safetensors --from int8 --shape 60,96 --json"
    for mismatches in (0, 1):
        codes.tofile("dump.raw")
        status, found = run(capsys, line)
        assert (status, found["tensors"]["data"]["mismatches"]) == (mismatches, mismatches)
        codes[3, 4] ^= 1
