import numpy as np
import pytest

import narrowcast as nc
from tests.cli.running import run

RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((8, 64), np.float32)
IMPORTANCE = RNG.lognormal(0, 2, 64).astype(np.float32)
UP, EMBEDDING = "model.layers.0.mlp.up_proj.weight", "model.embed_tokens.weight"
LINE = "quantize model.safetensors q.safetensors --to int4 --block 32"


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nc.save("model.safetensors", {UP: WEIGHT, EMBEDDING: WEIGHT})


def check_stored(name, **options):
    expected = nc.quantize(WEIGHT, "int4", block=32, **options)
    np.testing.assert_array_equal(nc.load("q.safetensors", name=name), expected)


def test_a_weight_takes_its_own_vector_and_the_rest_are_named(capsys):
    nc.save("i.safetensors", {UP: IMPORTANCE})
    status, printed = run(capsys, f"{LINE} --importance i.safetensors --scale-dtype bfloat16")
    assert status == 0
    assert "no importance for 1 tensor" in printed
    check_stored(UP, importance=IMPORTANCE, scale_dtype="bfloat16")
    check_stored(EMBEDDING, search=True, scale_dtype="bfloat16")


def test_a_file_of_llama_imatrix_serves_a_checkpoint(capsys):
    writer = pytest.importorskip("gguf").GGUFWriter("i.gguf", "imatrix")
    writer.add_tensor("blk.0.ffn_up.weight.in_sum2", IMPORTANCE[None] * 512)
    writer.add_tensor("blk.0.ffn_up.weight.counts", np.float32([[512]]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert run(capsys, f"{LINE} --importance i.gguf")[0] == 0
    check_stored(UP, importance=IMPORTANCE)


def test_one_vector_serves_every_tensor(capsys):
    np.save("i.npy", IMPORTANCE)
    assert run(capsys, f"{LINE} --importance i.npy")[0] == 0
    check_stored(EMBEDDING, importance=IMPORTANCE)


@pytest.mark.parametrize(("switch", "search"), [("--search", True), ("--no-search", False)])
def test_the_search_is_switched_on_and_off(capsys, switch, search):
    assert run(capsys, f"{LINE} {switch}")[0] == 0
    check_stored(UP, search=search)


@pytest.mark.parametrize(
    ("vectors", "flags", "message"),
    [
        ({"other": IMPORTANCE}, "", "importance for none of"),
        ({UP: IMPORTANCE[:8]}, "", "i.safetensors"),
        ({UP: IMPORTANCE}, "--no-search", "--no-search switches the search off"),
    ],
)
def test_importance_that_does_not_fit_is_refused(capsys, vectors, flags, message):
    nc.save("i.safetensors", vectors)
    status, printed = run(capsys, f"{LINE} --importance i.safetensors {flags}")
    assert status == 2
    assert message in printed
