"""Every option of convert, quantize and save acts or is refused, and a refusal's advice works."""

import re
from pathlib import Path

import numpy as np
import pytest

import narrowcast as nc
from tests.cli.running import run
from tests.files.by_hand import assert_same, normal

VALUES = normal((200, 64))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outlier = VALUES.copy()
    outlier[0, 0] = 1e6
    arrays = {"x": VALUES, "outlier": outlier, "tiny": VALUES * 1e-9, "narrow": VALUES[:, :8]}
    for name, array in {**arrays, "ids": np.arange(400, dtype=np.int16).reshape(-1, 2)}.items():
        np.save(f"{name}.npy", array)
    np.savez("two.npz", a=VALUES, b=VALUES)
    nc.quantize_file("x.npy", "base.i8bin")


@pytest.mark.parametrize(
    "line",
    [
        "convert x.npy o.f16bin --seed 1",
        "convert x.npy o.f16bin --rounding toward_zero --seed 1",
        "convert x.npy o.fbin --rounding toward_zero",
        "convert x.npy o.dbin --overflow saturate",
        "convert x.npy o.fvecs --allow-underflow",
        "convert x.npy o.fbin --normalize --nan 0",
        "convert ids.npy o.fbin --nan 0",
        "convert ids.npy o.fbin --rounding toward_zero",
        "convert ids.npy o.i8bin --rounding toward_zero",
        "convert ids.npy o.npy --overflow saturate",
        "convert base.i8bin o.i8bin --nan 0",
        "convert two.npz o.npz --include a",
        "convert two.npz o.npz --exclude a",
        "quantize x.npy o.i8bin --seed 1",
        "quantize x.npy o.i8bin --scale-rule floor",
        "quantize x.npy o.i8bin --allow-clipping",
        "quantize x.npy o.safetensors --to int8 --metric l2",
        "quantize x.npy o.u8bin --to binary --metric l2",
        "quantize x.npy o.u8bin --to binary --allow-underflow",
        "quantize x.npy o.u8bin --to binary --rounding toward_zero",
        "quantize x.npy o.i8bin --like base.i8bin --axis 1",
        "quantize x.npy o.i8bin --like base.i8bin --normalize",
    ],
)
def test_an_option_that_would_do_nothing_is_refused_by_name(capsys, line):
    status, printed = run(capsys, line)
    assert status == 2
    assert re.findall(r"--[a-z-]+", line)[-1] in printed
    assert not list(Path().glob("o.*"))


@pytest.mark.parametrize(
    "options", [{"rounding": "toward_zero"}, {"overflow": "saturate"}, {"allow_underflow": True}]
)
def test_save_refuses_a_rule_where_it_converts_nothing(options):
    with pytest.raises(nc.Error, match=f"leave out {next(iter(options))}="):
        nc.save("o.npy", VALUES, **options)
    nc.save("o.f16bin", VALUES, **options)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("convert x.npy -", "standard output"),
        ("quantize - o.i8bin", "standard input"),
        ("quantize x.npy o.f16bin", "narrowcast convert"),
        ("quantize x.npy o.fbin", "narrowcast convert"),
        ("quantize x.npy o.npy --to float16", "narrowcast convert"),
        ("quantize narrow.npy o.i8bin --like base.i8bin", "64"),
        ("convert base.i8bin o.u8bin", "narrowcast quantize"),
        ("convert base.i8bin o.ibin", "narrowcast quantize"),
        ("convert narrow.npy o.i8bin --normalize", "narrowcast quantize"),
        ("quantize x.npy o.i8bin --scale 1e-4", "would be clipped"),
        ("quantize tiny.npy o.i8bin --like base.i8bin", "would become zero"),
    ],
)
def test_a_run_that_would_ruin_the_values_is_refused(capsys, line, said):
    status, printed = run(capsys, line)
    assert (status, said in printed) == (2, True), printed
    assert not list(Path().glob("o.*"))


def test_queries_far_outside_the_range_of_their_base_stop_the_run():
    np.save("far.npy", VALUES * 100)
    with pytest.raises(nc.Error, match="would be clipped"):
        nc.quantize_file("far.npy", "o.i8bin", like="base.i8bin")
    assert nc.quantize_file("far.npy", "o.i8bin", like="base.i8bin", allow_clipping=True).clipped


@pytest.mark.parametrize(
    ("line", "dropped"),
    [
        ("convert outlier.npy o.f16bin", ""),
        ("convert x.npy o.i8bin", ""),
        ("convert tiny.npy o.f16bin", ""),
        ("quantize outlier.npy o.i8bin", ""),
        ("quantize outlier.npy o.safetensors --to int8", ""),
        ("quantize x.npy o.u8bin", ""),
        ("quantize x.npy o.i8bin --axis 0", ""),
        ("quantize x.npy o.i8bin --scale 1e-4", ""),
        ("quantize one_row.npy o.safetensors --to int8 --axis 0", " --axis 0"),
    ],
)
def test_each_option_that_a_refusal_advises_works(capsys, line, dropped):
    np.save("one_row.npy", np.load("outlier.npy").reshape(1, -1))
    status, printed = run(capsys, line)
    advice = re.findall(r"--allow-\w+|--(?!axis|scale,)[a-z]+ [\w.+-]*\w", printed)
    assert status == 2
    assert advice
    for each in advice:
        assert run(capsys, f"{line.replace(dropped, '')} {each} --overwrite")[0] == 0, each


@pytest.mark.parametrize("out", ["o.i8bin", "o.safetensors --to float8_e5m2"])
def test_no_advice_turns_whole_numbers_into_others(capsys, out):
    status, printed = run(capsys, f"convert ids.npy {out}")
    assert status == 2
    assert not re.search("saturate|--rounding", printed)


def test_a_scale_is_not_advised_where_it_would_act_on_codes_or_does_not_exist():
    nc.save("q.safetensors", nc.quantize(VALUES * 1e-9, "int8"))
    for call in (
        lambda: nc.convert("q.safetensors", "o.f16bin"),
        lambda: nc.save("o.f16bin", VALUES * 1e-9),
    ):
        with pytest.raises(nc.Error, match="Use a wider type"):
            call()


def test_a_block_may_be_given_as_the_text_of_its_flag():
    for text, block in (("16", 16), ("8,32", (8, 32))):
        nc.quantize_file("x.npy", "o.safetensors", "int8", block=text, overwrite=True)
        assert_same(nc.load("o.safetensors").codes, nc.quantize(VALUES, "int8", block=block).codes)


@pytest.mark.parametrize("out", ["o.parquet", "o.csv"])
def test_the_summary_gives_the_size_of_a_file_that_encodes_its_values(out):
    assert nc.convert("ids.npy", out).bytes_after == Path(out).stat().st_size


def test_a_loaded_or_saved_base_remembers_that_it_was_normalized():
    nc.quantize_file("x.npy", "unit.i8bin", normalize=True)
    base = nc.load("unit.i8bin")
    nc.save("again.i8bin", base)
    for like in (base, "again.i8bin"):
        nc.quantize_file("x.npy", "o.i8bin", like=like, overwrite=True)
        assert_same(nc.load("o.i8bin").codes, base.codes)
    assert_same(nc.quantize(VALUES, like=base).codes, base.codes)
