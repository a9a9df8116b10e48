"""What `info` and `compare` say of a model as a whole."""

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.models.parameters import folded
from tests.cli.running import run

RNG = np.random.default_rng(0)
MASK = np.tril(np.ones((1, 1, 64, 64), np.float32))
WEIGHTS = {f"h.{n}.mlp.weight": RNG.normal(size=(8, 32)).astype(np.float32) for n in range(12)}
WEIGHTS["h.7.mlp.weight"][:, 0] = 6


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    others = {"h.0.attn.bias": MASK, "ln.weight": np.full(32, 50, np.float32), "ids": np.arange(5)}
    nc.save("m.safetensors", WEIGHTS | others | {"bn.running_var": np.ones(3, np.float32)})
    nc.quantize_file("m.safetensors", "q.safetensors", "int4", axis=0)


@pytest.mark.parametrize("path", ["m.safetensors", "q.safetensors"])
def test_info_folds_layers_and_counts_only_what_is_learned(capsys, path):
    lines = run(capsys, f"info {path}")[1].splitlines()
    assert lines[0].endswith(f"{12 * 8 * 32 + 32:,} parameters")
    assert [line.split()[0] for line in lines if "mlp" in line] == ["h.{0-11}.mlp.weight"]
    assert len(run(capsys, f"info {path} --json")[1]["tensors"]) == 16
    assert run(capsys, f"info {path} --stats")[1].count("mlp") == 12


def test_a_folded_name_stands_for_every_combination_of_its_numbers():
    names = [f"h.{layer}.e.{expert}" for layer in range(2) for expert in range(3)]
    assert list(folded(dict.fromkeys(names))) == ["h.{0-1}.e.{0-2}"]
    assert list(folded(dict.fromkeys(names[:-1]))) == ["h.0.e.{0-2}", "h.1.e.{0-1}"]
    assert list(folded(dict.fromkeys(["fc1.w", "fc2.w", "a.01", "a.1"]))) == [
        *("fc1.w", "fc2.w", "a.01", "a.1")
    ]


def test_compare_leads_with_the_total_over_changed_weights_and_then_the_worst(capsys):
    decoded = nc.load_all("q.safetensors")
    noise = {name: np.square(np.asarray(decoded[name]) - x).sum() for name, x in WEIGHTS.items()}
    signal = {name: np.square(x).sum() for name, x in WEIGHTS.items()}
    snr_db = 10 * np.log10(sum(signal.values()) / sum(noise.values()))
    lines = run(capsys, "compare q.safetensors m.safetensors --report")[1].splitlines()
    assert lines[0].startswith(f"Total: signal-to-noise {snr_db:.1f} dB")
    assert "12 tensors" in lines[0]
    worst = sorted(WEIGHTS, key=lambda name: signal[name] / noise[name])
    assert [line.split()[0] for line in lines[4:]] == worst[:10]


def test_a_report_exits_with_0_and_still_tells_the_truth(capsys):
    line = "compare q.safetensors m.safetensors --atol 0"
    assert run(capsys, line)[0] == 1
    status, found = run(capsys, f"{line} --report --json")
    assert (status, found["ok"]) == (0, False)
    assert run(capsys, "compare q.safetensors absent.safetensors --report")[0] == 2
