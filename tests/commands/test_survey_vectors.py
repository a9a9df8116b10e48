"""A survey of vectors foretells what a search of each format's codes will find."""

import shlex

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.cli import main
from narrowcast.commands.survey.recall import RecallProbe, Recalls
from tests.cli.running import run

RNG = np.random.default_rng(0)
# They share a mean, and their first columns say the most.
ALL = np.float32(RNG.normal(size=(500, 32)) * np.linspace(2, 0.5, 32) + RNG.normal(0, 6, 32))
BASE, QUERIES = ALL[:400], ALL[400:]


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("v.npy", BASE)
    np.save("q.npy", QUERIES)


def survey(capsys, line):
    status, found = run(capsys, f"survey {line} --json")
    assert status == 0, found
    return found, {row["name"]: row for row in found["rows"]}


def nearest(base, queries, metric, k=10):
    base, queries = np.float64(base), np.float64(queries)
    if metric == "cosine":
        base = base / np.linalg.norm(base, axis=1, keepdims=True)
    is_product = metric in ("dot", "cosine")
    distances = -queries @ base.T if is_product else ((queries[:, None] - base) ** 2).sum(-1)
    return distances.argsort(axis=1, kind="stable")[:, :k]


def share_found(found, truth):
    return np.mean([np.isin(right, row).mean() for row, right in zip(found, truth, strict=True)])


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_each_row_is_what_a_search_of_its_codes_gives(capsys, metric):
    _, rows = survey(capsys, f"v.npy --queries q.npy --metric {metric} --dims 12")
    truth = nearest(BASE, QUERIES, metric)
    assert not [name for name in rows if "block" in name or "fp" in name or "by row" in name]
    assert ("int4, clipped, centred" in rows) == (metric != "dot")
    for number, row in enumerate(rows.values()):
        out = f"{number}.safetensors"  # Windows cannot replace one that is still mapped.
        verb, options = row["command"].split(" ", 1)
        line = f"{verb} v.npy {out} {options} --allow-underflow --json"
        _, summary = run(capsys, line.replace(" --allow-underflow", "", "binary" in options))
        assert row["nbytes"] == summary["bytes_after"]
        if verb == "convert" or not row["search_on_codes"]:
            continue
        base = nc.load(out)
        assert row["vector_bytes"] == base.packed.shape[1]
        assert row["snr_db"] == pytest.approx(summary["snr_db"])
        found = nearest(
            base.codes, nc.quantize(QUERIES, like=base).codes, row["search_on_codes"], 100
        )
        chance = 0.005 if "int8" in options else 0.05  # Narrow codes tie.
        assert row["recall"] == pytest.approx(share_found(found[:, :10], truth), abs=chance)
        assert row["rescored_recall"] == pytest.approx(share_found(found, truth), abs=chance)


@pytest.mark.parametrize(
    "line",
    [
        "v.npy --columns 3:",
        "'a set.hdf5' --rows :90 --dims 16",
        "ids.csv --dims 8 --metric dot",
        "v.raw --from float32 --shape -1,32",
    ],
)
def test_the_advice_runs_as_printed_and_gives_the_sizes_that_it_says(capsys, line):
    nc.save("a set.hdf5", {"train": BASE, "test": QUERIES}, metadata={"distance": "angular"})
    nc.save("v.raw", BASE)
    header = ",".join(["id", *(f"x{at}" for at in range(32))])
    np.savetxt("ids.csv", np.c_[np.arange(400), BASE], "%g", ",", header=header, comments="")
    assert main(["survey", *shlex.split(line)]) == 0
    commands = [shlex.split(each) for each in capsys.readouterr().out.splitlines()[-5::2]]
    width = 29 if "columns" in line else 32
    for words, ratio in zip(commands, (4, 8, 32), strict=True):
        assert (words[0], main(words[1:])) == ("narrowcast", 0)
        written = nc.load(words[3])
        assert written.dtype.nbytes(written.shape[1]) <= -(-4 * width // ratio)


def test_a_cut_of_text_starts_after_its_ids():
    header = ",".join(["id", *(f"x{at}" for at in range(32))])
    np.savetxt("ids.csv", np.c_[np.arange(400), BASE], "%g", ",", header=header, comments="")
    cut = [row for row in nc.survey("ids.csv", dims=8).rows if row.dimensions == 8]
    assert cut
    assert all("columns='1:9'" in row.command for row in cut)


def test_an_ann_benchmarks_file_brings_its_queries_and_metric():
    nc.save("set.hdf5", {"train": BASE, "test": QUERIES}, metadata={"distance": "angular"})
    found = nc.survey("set.hdf5", name="train")
    assert found.rows == nc.survey("v.npy", queries="q.npy", metric="cosine").rows
    assert "100 queries from set.hdf5, 'test'" in found.sample
    nc.save("sets.hdf5", {"train": BASE, "test": QUERIES}, metadata={"distance": "jaccard"})
    with pytest.raises(nc.Error, match="'jaccard', which a survey cannot measure"):
        nc.survey("sets.hdf5")


def test_only_a_gain_beyond_the_noise_is_marked(capsys):
    nc.save("sift.hdf5", {"test": np.rint(abs(QUERIES) * 9), "train": np.rint(abs(BASE) * 9)})
    found, rows = survey(capsys, "sift.hdf5")
    assert found["subject"] == "'train', 400 x 32 float32"
    assert [rows["uint8"][key] for key in ("snr_db", "recall", "is_best")] == ["inf", 1, True]
    assert [name for name, row in rows.items() if row["is_best"] and row["vector_bytes"] >= 32] == [
        "uint8"
    ]
    usual = np.full(100, 0.9)
    lucky, better = (Recalls(usual + 0.1 * (np.arange(100) < n), usual) for n in (2, 20))
    assert (lucky.beats(Recalls(usual, usual)), better.beats(lucky)) == (False, True)


def test_a_row_is_not_its_own_neighbour_and_ties_neither_help_nor_harm():
    repeated, rows = BASE[:20].repeat(15, axis=0), np.arange(300)
    probe = RecallProbe(repeated, repeated, "l2", 0, rows)
    assert probe.recalls(repeated, repeated, "l2").raw.mean() == 1
    assert probe.recalls(repeated * 0, repeated * 0, "l2").raw.mean() == pytest.approx(
        14 / 299, abs=0.01
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": "33"}, "from 1 to 32"),
        ({"dims": 8, "metric": "none"}, "leave out dims="),
        ({"queries": "q.npy", "rows": ":9"}, "at least 50 vectors"),
        ({"queries": "narrow.npy"}, "must be rows of 32"),
    ],
)
def test_options_that_cannot_act_are_refused(options, message):
    np.save("narrow.npy", QUERIES[:, :5])
    with pytest.raises(nc.Error, match=message):
        nc.survey("v.npy", **options)


def test_one_query_does_not_make_the_smallest_format_the_advice(tmp_path):
    nc.save(tmp_path / "x.npy", nc.random((300, 16), seed=1))
    np.save(tmp_path / "q.npy", nc.random((1, 16), seed=2))
    found = nc.survey(tmp_path / "x.npy", queries=tmp_path / "q.npy")
    assert found.advice[0].row.recall >= 0.9
