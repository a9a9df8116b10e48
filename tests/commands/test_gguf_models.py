"""`quantize` into a file that llama.cpp runs."""

import gguf
import numpy as np
import pytest

import narrowcast as nc
from tests.models.gguf import tiny
from tests.support import llama_cpp

UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.folder(tmp_path / "m")


def contents(path):
    """The metadata with its types, and each tensor's type, as the gguf package reads them."""
    reader = gguf.GGUFReader(path)
    fields = {key: (field.types, field.contents()) for key, field in reader.fields.items()}
    return fields, {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}


def test_one_step_gives_what_two_give_and_what_llama_quantize_would(folder, tmp_path):
    summary = nc.quantize_file(folder, "one.gguf", "Q4_K_M")
    nc.convert(folder, "floats.gguf")
    nc.quantize_file("floats.gguf", "two.gguf", "q4_k")
    assert (tmp_path / "one.gguf").read_bytes() == (tmp_path / "two.gguf").read_bytes()
    assert "1 of 8 matrices have rows that are not whole blocks" in str(summary)
    assert not nc.compare_files("one.gguf", folder).ok
    assert nc.compare_files("one.gguf", folder, atol=0.02).ok

    llama_cpp.run("llama-quantize", "floats.gguf", "theirs.gguf", "q4_k_m")
    assert contents("one.gguf") == contents("theirs.gguf")
    exact, ours = (
        llama_cpp.last_logits(tmp_path / name, "a cab")[1] for name in ("floats.gguf", "one.gguf")
    )
    assert np.corrcoef(exact, ours)[0, 1] > 0.999


def test_importance_reaches_its_tensor_under_either_name(folder):
    vector = np.linspace(0.01, 1, tiny.WIDTH, dtype=np.float32) ** 4
    nc.save("ours.safetensors", {UP: vector})
    nc.save("theirs.gguf", {"blk.0.ffn_up.weight.in_sum2": 4 * vector})
    expected = nc.quantize(tiny.weights()[UP], "q4_k", importance=vector).tobytes()
    for path in ("ours.safetensors", "theirs.gguf"):
        nc.quantize_file(folder, "a.gguf", "q4_k_m", importance=path, overwrite=True)
        assert nc.load("a.gguf", "blk.0.ffn_up.weight").tobytes() == expected


@pytest.mark.parametrize("format", ["gguf", "dat"])
def test_llama_imatrix_files_are_read_in_both_formats(folder, tmp_path, format):
    nc.convert(folder, "floats.gguf")
    (tmp_path / "text").write_text("Some words to run the model on. " * 4)
    common = ("-m", "floats.gguf", "-f", "text", "-c", 32, "-t", 1, "--no-ppl")
    llama_cpp.run("llama-imatrix", *common, "-o", "i.gguf")
    llama_cpp.run("llama-imatrix", *common, "-o", "i.dat", "--output-format", format)
    for name, importance in {"a": "i.gguf", "b": "i.dat", "c": None}.items():
        nc.quantize_file(folder, f"{name}.gguf", "q4_k_m", importance=importance)
    a, b, c = (nc.load(f"{name}.gguf", "blk.0.ffn_up.weight").codes for name in "abc")
    assert np.mean(a == b) > 0.99 > np.mean(a == c)
    (tmp_path / "cut.dat").write_bytes((tmp_path / "i.dat").read_bytes()[:3000])
    with pytest.raises(nc.Error, match="cut short"):
        nc.quantize_file(folder, "d.gguf", "q4_k_m", importance="cut.dat")


def test_rows_that_fit_no_block_become_float16_and_the_excluded_stay(folder):
    arrays = {f"{name}.weight": np.ones((2, n), "f4") for name, n in {"a": 48, "b": 32}.items()}
    arrays["c.weight"] = arrays["b.weight"]
    nc.save("a.gguf", arrays, metadata={"general.architecture": "new"})
    nc.quantize_file("a.gguf", "b.gguf", "q4_k_m", exclude="c.*")
    assert list(contents("b.gguf")[1].values()) == ["F16", "Q5_0", "F32"]
    assert "already quantized (q5_0)" in str(nc.quantize_file("b.gguf", "c.gguf", "q8_0"))


def test_bare_tensors_take_one_type(folder):
    nc.quantize_file(folder / "model.safetensors", "a.gguf", "q8_0", name=UP)
    assert contents("a.gguf")[1] == {UP: "Q8_0"}
    with pytest.raises(nc.Error, match="is a mix for a whole model"):
        nc.quantize_file(folder / "model.safetensors", "b.gguf", "q4_k_m")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "must be one of q8_0, "),
        ({"to": "iq2_xs"}, "must be one of q8_0, .* 'iq2_xs'"),
        ({"to": "q8_0", "normalize": True}, "leave out normalize"),
        ({"to": "q8_0", "block": 64}, "block"),
        ({"to": "q8_0", "include": "*norm*"}, "only weight matrices"),
        ({"to": "q8_0", "name": UP}, "needs the whole model"),
    ],
)
def test_what_makes_no_model_is_refused(folder, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.quantize_file(folder, "a.gguf", **options)


def test_a_model_is_not_written_with_its_tensors_cut(folder):
    nc.convert(folder, "a.gguf")
    for cut in ({"rows": ":8"}, {"columns": ":32"}):
        with pytest.raises(nc.Error, match="would not load"):
            nc.convert("a.gguf", "b.gguf", **cut)
        with pytest.raises(nc.Error, match="would not load"):
            nc.quantize_file("a.gguf", "b.gguf", "q8_0", **cut)
        nc.convert("a.gguf", "b.safetensors", overwrite=True, **cut)
    with pytest.raises(nc.Error, match="would not load"):
        nc.convert(folder, "out/", rows=":8")
