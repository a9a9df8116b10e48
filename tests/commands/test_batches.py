"""Small tensors are coded in batches, with the results that each would get alone."""

import dataclasses
import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.commands.steps import batches, run
from narrowcast.operand import chunking

SHAPES = [(5, 64), (3, 33), (64,), (2, 3, 32), (1, 1), (), (0, 4)]


def model(count=70):
    rng = np.random.default_rng(1)
    return {
        f"layer.{n}.weight": np.asarray(rng.normal(0, 1 + n, SHAPES[n % 7]), np.float32)
        for n in range(count)
    }


@pytest.fixture
def batched(monkeypatch):
    """The names of the tensors that joined a batch. A batch holds only a few of them."""
    names = []

    def noting(steps, slots):
        made = batches.batches_of(steps, slots)
        names.extend(name for batch in made for name in batch.names)
        return made

    monkeypatch.setattr(run, "batches_of", noting)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 8192)
    return names


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (nc.quantize_file, {"to": "int8", "axis": 0}),
        (nc.quantize_file, {"to": "uint8"}),
        (nc.quantize_file, {"to": "int4", "block": 32}),
        (nc.quantize_file, {"to": "mxfp4"}),
        (nc.convert, {"to": "bfloat16"}),
        (nc.convert, {"to": "int4", "rounding": "nearest_even", "overflow": "saturate"}),
    ],
)
def test_a_batch_changes_no_byte_and_no_figure(tmp_path, monkeypatch, batched, function, options):
    source, target = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    nc.save(source, model())
    batched.clear()
    together, stored = function(source, target, **options), target.read_bytes()
    assert len(batched) >= 50
    monkeypatch.setattr(run, "batches_of", lambda steps, slots: [])
    alone = function(source, target, overwrite=True, **options)
    assert target.read_bytes() == stored
    assert dataclasses.replace(together, seconds=alone.seconds) == alone
    assert pickle.loads(pickle.dumps(together.tensors)) == alone.tensors


def test_neighbours_of_one_shape_keep_their_own_scales(tmp_path, batched):
    weights = {f"{n}.weight": np.float32([[n, 0.25], [-1, n * n]]) for n in range(1, 300)}
    nc.save(tmp_path / "in.safetensors", weights)
    batched.clear()
    nc.quantize_file(tmp_path / "in.safetensors", tmp_path / "out.safetensors", "int8", axis=0)
    assert batched == list(weights)
    for name, found in nc.load_all(tmp_path / "out.safetensors").items():
        scale = np.abs(weights[name]).max(1, keepdims=True) / np.float32(127)
        assert np.array_equal(found.scale, scale[:, 0])
        assert np.array_equal(found.codes, np.rint(weights[name] / scale))


@pytest.mark.parametrize(
    ("function", "to", "value"), [(nc.quantize_file, "int8", np.nan), (nc.convert, "float16", 1e9)]
)
def test_a_refusal_names_the_tensor_and_the_place(tmp_path, batched, function, to, value):
    weights = model()
    weights["layer.36.weight"][2, 7] = value
    nc.save(tmp_path / "in.safetensors", weights)
    batched.clear()
    with pytest.raises(nc.Error, match=r"'layer.36.weight'.*2, 7"):
        function(tmp_path / "in.safetensors", tmp_path / "out.safetensors", to=to)
    assert "layer.36.weight" in batched
    assert [path.name for path in tmp_path.iterdir()] == ["in.safetensors"]


def test_one_tensor_that_underflows_stops_the_run(tmp_path, batched):
    weights = model()
    weights["layer.14.weight"] *= 1e-12
    nc.save(tmp_path / "in.safetensors", weights)
    with pytest.raises(nc.Error, match=r"'layer.14.weight': 320 of its 320 nonzero"):
        nc.convert(tmp_path / "in.safetensors", tmp_path / "out.safetensors", to="float16")
