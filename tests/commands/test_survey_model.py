"""The survey of a model folder, against what its own commands then write."""

import json
import shlex

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.cli import main
from narrowcast.commands.survey import schemes
from narrowcast.models.gguf.mixes import MIXES
from narrowcast.models.presets import PRESETS
from tests.cli.running import run
from tests.models.gguf import tiny


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Each further type of blocks would only be more kernels to compile.
    monkeypatch.setattr(schemes, "MIXES", {name: MIXES[name] for name in ("q8_0", "q4_0")})


def test_each_command_runs_and_writes_what_its_row_says(capsys, tmp_path):
    tiny.folder(tmp_path / "my model")
    assert main(["survey", "my model", "--json"]) == 0
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)["rows"]}
    assert set(rows) == {*PRESETS, "q8_0", "q4_0"}
    assert rows["w4a16"]["command"].endswith("--to w4a16 --block 32")
    for row in rows.values():
        _, *words = shlex.split(row["command"])
        assert main([*words, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["bytes_after"] == pytest.approx(
            row["nbytes"], abs=120
        )
        found = nc.compare_files(words[2], "my model", include="*_proj*")
        assert found.total.snr_db == pytest.approx(row["snr_db"], abs=0.15)


def test_a_command_keeps_the_patterns_in_either_spelling(capsys, tmp_path):
    tiny.folder(tmp_path / "m")
    printed = run(capsys, "survey m --exclude *down* --exclude *o_proj*")[1]
    assert "quantize m m-w4a16/ --to w4a16 --exclude '*down*' --exclude '*o_proj*'\n" in printed
    rows = {row.name: row for row in nc.survey("m", exclude="*down*").rows}
    assert eval(rows["w8a8"].command).target == "m-w8a8"


def test_an_architecture_without_gguf_is_told_why(tmp_path):
    tiny.folder(tmp_path / "m", config={"architectures": ["Other"], "model_type": "other"})
    found = nc.survey("m")
    assert {row.name for row in found.rows} == set(PRESETS)
    assert "no GGUF mix" in found.notes[0]


def test_a_mask_does_not_flatter_a_model_that_no_scheme_fits(tmp_path):
    weight = np.random.default_rng(0).normal(0, 0.05, (64, 128)).astype(np.float32)
    tensors = {
        "h.0.attn.c_attn.weight": weight,
        "h.0.attn.bias": np.tri(128, dtype="f")[None, None],
    }
    tiny.folder(tmp_path / "m", config={"model_type": "gpt2"}, tensors=tensors)
    found = nc.survey("m")
    (row,) = (row for row in found.rows if row.name == "int8, one scale")
    assert row.snr_db == pytest.approx(nc.compare(nc.quantize(weight, "int8"), weight).snr_db)
    assert "No scheme" in found.notes[0]
