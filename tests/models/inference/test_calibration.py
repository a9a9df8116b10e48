"""`calibrate`, against hooks on the modules of the same model."""

import collections
import json

import numpy as np
import pytest

import narrowcast as nc
from tests.cli.running import run
from tests.models.inference.tiny import saved_model, saved_text, torch, windows


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved_text(tmp_path / "text.txt")


def inputs_of(model, start=()):
    """Every row that each module was given first, by the module's name."""
    seen = collections.defaultdict(list)
    for name, module in model.named_modules():
        module.register_forward_pre_hook(lambda _, given, name=name: seen[name].extend(given[:1]))
    with torch.no_grad():
        for window in windows(start):
            model(window)
    return lambda name: torch.cat([x.reshape(-1, x.shape[-1]) for x in seen[name]])


def assert_mean_square(found, rows):
    np.testing.assert_allclose(found, rows.detach().square().mean(0).numpy(), rtol=1e-4)


@pytest.mark.parametrize("is_tied", [False, True])
def test_each_linear_weight_gets_its_mean_squared_input(capsys, is_tied):
    model = saved_model("m", tie_word_embeddings=is_tied, starts_text=is_tied)
    assert run(capsys, "calibrate m text.txt i.safetensors")[0] == 0
    found, inputs = nc.load_all("i.safetensors"), inputs_of(model, [1] * is_tied)
    layers = [name for name, each in model.named_modules() if isinstance(each, torch.nn.Linear)]
    assert set(found) == {f"{name}.weight" for name in layers[: -1 if is_tied else None]}
    for name, importance in found.items():
        assert_mean_square(importance, inputs(name.removesuffix(".weight")))
    line = (
        "quantize m/model.safetensors q.safetensors --to int4 --block 32 --importance i.safetensors"
    )
    assert run(capsys, line)[0] == 0


def test_layers_that_multiply_by_a_transpose():
    model = saved_model("m", "falcon")
    nc.calibrate("m", "text.txt", "i.safetensors")
    name = "transformer.h.1.mlp.dense_4h_to_h"
    assert_mean_square(nc.load("i.safetensors", f"{name}.weight"), inputs_of(model)(name))


def test_a_large_model_runs_in_bfloat16(monkeypatch):
    saved_model("m", "mixtral", num_local_experts=2, num_hidden_layers=1)
    nc.calibrate("m", "text.txt", "wide.safetensors")
    monkeypatch.setattr("narrowcast.models.inference.loading._MOST_IN_FLOAT32", 0)
    nc.calibrate("m", "text.txt", "narrow.safetensors")
    assert nc.compare_files("narrow.safetensors", "wide.safetensors", rtol=0.2)
    assert not nc.compare_files("narrow.safetensors", "wide.safetensors", rtol=1e-5)


@pytest.mark.parametrize("is_stacked", [False, True])
def test_an_expert_counts_only_its_own_tokens(is_stacked):
    model = saved_model("m", "mixtral", num_local_experts=3, num_hidden_layers=1)
    if is_stacked:
        model.save_pretrained("m", save_original_format=False)
    nc.calibrate("m", "text.txt", "i.safetensors")
    found, block = nc.load_all("i.safetensors"), model.model.layers[0].mlp
    x = inputs_of(model)("model.layers.0.mlp")
    chosen = (x @ block.gate.weight.T).topk(2).indices
    for expert in range(3):
        own = x[(chosen == expert).any(1)]
        gate, up = (own @ block.experts.gate_up_proj[expert].T).chunk(2, -1)
        inner = torch.nn.functional.silu(gate) * up
        if is_stacked:
            assert_mean_square(found["model.layers.0.mlp.experts.gate_up_proj"][expert], own)
            assert_mean_square(found["model.layers.0.mlp.experts.down_proj"][expert], inner)
        else:
            for leaf, rows in {"w1": own, "w3": own, "w2": inner}.items():
                name = f"model.layers.0.block_sparse_moe.experts.{expert}.{leaf}.weight"
                assert_mean_square(found[name], rows)


def test_an_expert_that_no_token_reaches_is_uniform_and_reported():
    saved_model("m", "mixtral", num_local_experts=8, num_hidden_layers=1)
    report = nc.calibrate("m", "text.txt", "i.safetensors", tokens=2)
    assert (report.tokens, "No token reached" in report.notes[0]) == (2, True)
    assert sum((each == 1).all() for each in nc.load_all("i.safetensors").values()) >= 4 * 3


def test_a_models_own_code_is_never_run(tmp_path):
    saved_model("m")
    (tmp_path / "m/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "m/config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "m/config.json").write_text(json.dumps(config))
    nc.calibrate("m", "text.txt", "i.safetensors")
    (tmp_path / "m/config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(nc.Error, match="own code"):
        nc.calibrate("m", "text.txt", "j.safetensors")
    assert not (tmp_path / "ran").exists()


def test_bad_input_is_refused_and_leaves_no_file(capsys, tmp_path):
    saved_model("m")
    saved_text(tmp_path / "wide.txt", "utf-16")
    (tmp_path / "empty.txt").write_text("\n")
    for line, message in {
        "m wide.txt i.safetensors": "UTF-8",
        "m empty.txt i.safetensors": "no text",
        "m absent.txt i.safetensors": "No such file",
        "m text.txt i.npz": ".safetensors",
        "m text.txt i.safetensors --tokens 0": "--tokens",
        "m/model.safetensors text.txt i.safetensors": "model folder",
        "m text.txt m/model.safetensors --overwrite": "input",
    }.items():
        status, printed = run(capsys, f"calibrate {line}")
        assert (status, message in printed) == (2, True), printed
    (tmp_path / "m/tokenizer.json").unlink()
    assert "no tokenizer" in run(capsys, "calibrate m text.txt i.safetensors")[1]
    assert not list(tmp_path.glob("*i.*"))
