"""`compare --text`, against the same two models run by hand."""

import copy
import sys

import numpy as np
import pytest

import narrowcast as nc
from tests.cli.running import run
from tests.models.inference.tiny import saved_model, saved_text, torch, windows


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved_text(tmp_path / "text.txt", "utf-8-sig")
    return saved_model("m")


def by_hand(actual, expected):
    with torch.no_grad():
        ours, theirs = (
            torch.cat([each(ids).logits[0, :-1] for ids in windows()])
            for each in (actual, expected)
        )
    truth = torch.cat([ids[0, 1:] for ids in windows()])
    p, q = (torch.distributions.Categorical(logits=each) for each in (theirs, ours))
    return {
        "tokens": len(truth),
        "kl_divergence": torch.distributions.kl_divergence(p, q).mean().item(),
        "perplexity": torch.nn.functional.cross_entropy(ours, truth).exp().item(),
        "expected_perplexity": torch.nn.functional.cross_entropy(theirs, truth).exp().item(),
        "top1_agreement": (ours.argmax(1) == theirs.argmax(1)).float().mean().item(),
    }


def test_the_figures_of_a_quantized_file(capsys, model):
    nc.quantize_file("m/model.safetensors", "q.safetensors", "int4", block=32)
    quantized = copy.deepcopy(model)
    weights = nc.load_all("q.safetensors").items()
    quantized.load_state_dict({name: torch.tensor(np.asarray(each)) for name, each in weights})
    capsys.readouterr()
    status, found = run(capsys, "compare q.safetensors m --text text.txt --json")
    assert status == 0
    assert found["text"] == pytest.approx(by_hand(quantized, model), rel=1e-3)
    assert found["text"]["kl_divergence"] > 0.01
    status, printed = run(capsys, "compare q.safetensors m --text text.txt --tokens 9 --atol 0")
    assert (status, printed.startswith("On 8 tokens: KL divergence")) == (1, True)


def test_a_model_does_not_diverge_from_itself(model):
    found = nc.compare_files("m", "m", text="text.txt").text
    assert (found.kl_divergence, found.top1_agreement) == (0, 1)


def test_a_weight_that_is_missing_is_never_made_up(model):
    weights = {name: x for name, x in nc.load_all("m").items() if "1.mlp.up" not in name}
    nc.save("part.safetensors", weights)
    with pytest.raises(nc.Error, match=r"lacks 'model\.layers\.1\.mlp\.up_proj\.weight'"):
        nc.compare_files("part.safetensors", "m", text="text.txt")


@pytest.mark.parametrize("flags", ["--tokens 5", "--text text.txt --include *mlp*"])
def test_a_flag_that_could_not_act_is_refused(capsys, model, flags):
    status, printed = run(capsys, f"compare m m {flags}")
    assert (status, flags.split()[-2] in printed) == (2, True)


def test_the_extra_is_named_if_it_is_missing(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(nc.Error, match=r"narrowcast\[transformers\]"):
        nc.compare_files("m", "m", text="text.txt")


def test_a_scheme_that_rounds_activations_runs_as_it_is_served(model):
    nc.quantize_file("m", "q", "w8a8")
    nc.convert("q", "decoded", to="float32")
    served, decoded = (nc.compare_files(each, "m", text="text.txt") for each in ("q", "decoded"))
    assert 1.5 < served.text.kl_divergence / decoded.text.kl_divergence < 10
    assert "activations quantized too" in str(served)


def test_calibration_lowers_the_divergence_of_experts_from_pytorch_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved_text(tmp_path / "text.txt")
    saved_model("m", "mixtral", num_local_experts=2)
    weights = {name: torch.tensor(each) for name, each in nc.load_all("m").items()}
    for name in (name for name in weights if "layernorm" in name):
        weights[name] = torch.tensor([2.0, *[0.1] * 7]).repeat(8)  # A few inputs carry the signal.
    (tmp_path / "m/model.safetensors").unlink()
    torch.save(weights, "m/pytorch_model.bin")
    nc.calibrate("m", "text.txt", "i.safetensors")
    nc.quantize_file("m", "plain", "w4a16", block=32)
    summary = nc.quantize_file("m", "tuned", "w4a16", block=32, importance="i.safetensors")
    assert not any("no importance" in note for note in summary.notes)
    assert [path.name for path in (tmp_path / "tuned").glob("*model*")] == ["model.safetensors"]
    plain, tuned = (
        nc.compare_files(each, "m", text="text.txt").text for each in ("plain", "tuned")
    )
    assert tuned.kl_divergence < 0.9 * plain.kl_divergence
