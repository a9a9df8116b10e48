import errno
import functools
import os
import socket
from pathlib import Path

import distributed
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.advice import option, spelled_by
from narrowcast.cli import main
from narrowcast.cli.flags import FlagSpelling
from narrowcast.drivers import cluster as driver
from narrowcast.drivers.threads import Pass
from narrowcast.operand.chunking import Chunks
from tests.files.by_hand import names_in, normal, written
from tests.models.checkpoints import checkpoint
from tests.models.gguf import tiny
from tests.models.test_packed_schemes import gptq

VALUES = normal((400, 32))
LOOPBACK = {
    "host": "127.0.0.1",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "silence_logs": 50,
}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def base(tmp_path, monkeypatch, small_chunks):
    monkeypatch.setattr(driver.ClusterDriver, "chunks_a_task", 2)
    monkeypatch.chdir(tmp_path)
    nc.save("base.fbin", VALUES)
    return "base.fbin"


@pytest.mark.parametrize(
    ("line", "suffix"),
    [
        ("convert {} {} --rounding stochastic --seed 1 --scale 20", ".i8bin"),
        ("convert {} {} --normalize", ".fvecs"),
        ("quantize {} {} --percentile 99", ".i8bin"),
        ("quantize {} {} --to binary --columns 1:6 --normalize --center", ".u8bin"),
        ("quantize {} {} --to nvfp4", ".safetensors"),
    ],
)
def test_a_cluster_writes_the_bytes_of_a_local_run(client, base, tmp_path, capsys, line, suffix):
    assert main(line.format(base, f"local{suffix}").split()) == 0
    counts = capsys.readouterr().out.splitlines()[-1]
    address = client.scheduler.address
    assert main([*line.format(base, f"spread{suffix}").split(), "--cluster", address]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == counts
    for local in tmp_path.glob("local*"):
        assert (
            local.with_name(local.name.replace("local", "spread")).read_bytes()
            == local.read_bytes()
        )


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_ids_stay_with_their_rows(client, base, tmp_path, suffix):
    ids = [f"doc {row}" for row in range(400)]
    written(tmp_path / "ids.txt", "\n".join(ids))
    for number, rows in enumerate((":150", "150:")):
        nc.convert(base, f"part_{number}{suffix}", ids="ids.txt", rows=rows, cluster=client)
    nc.convert(f"part_*{suffix}", "out.npy", ids="out.txt", rows="99:333", cluster=client)
    assert (tmp_path / "out.txt").read_text().splitlines() == ids[99:333]
    np.testing.assert_array_equal(np.load("out.npy"), VALUES[99:333])


def test_a_cluster_writes_the_gguf_model_of_a_local_run(client, tmp_path):
    scaling = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    rope = {"rope_type": "llama3", "original_max_position_embeddings": 64, **scaling}
    folder = tiny.folder(tmp_path / "m", config={"rope_scaling": rope})
    nc.quantize_file(folder, tmp_path / "local.gguf", "q4_k_m")
    nc.quantize_file(folder, tmp_path / "spread.gguf", "q4_k_m", cluster=client)
    assert (tmp_path / "spread.gguf").read_bytes() == (tmp_path / "local.gguf").read_bytes()


def test_a_cluster_takes_small_tensors_in_batches(client, tmp_path):
    weights = {f"{n}.weight": VALUES[n : n + 3].copy() for n in range(20)}
    nc.save(source := tmp_path / "in.safetensors", weights)
    local = nc.quantize_file(source, tmp_path / "local.safetensors", "int8")
    spread = nc.quantize_file(source, tmp_path / "spread.safetensors", "int8", cluster=client)
    assert spread.tensors == local.tensors
    assert Path(spread.target).read_bytes() == Path(local.target).read_bytes()
    weights["7.weight"][1, 2] = np.nan
    nc.save(source, weights, overwrite=True)
    with pytest.raises(nc.Error, match=r"'7.weight'.*1, 2"):
        nc.quantize_file(source, tmp_path / "out.safetensors", "int8", cluster=client)


def test_a_worker_s_refusal_is_that_of_a_local_run_and_leaves_nothing(client, base, tmp_path):
    with pytest.raises(nc.Error, match=r"cannot hold .* at index \(0, 0\) exactly"):
        nc.convert(base, "out.i8bin", cluster=client)
    assert names_in(tmp_path) == [base]


def fail(code, chunk, scratch):
    raise OSError(code, os.strerror(code), "mounted/base.fbin")


def advise(chunk, scratch):
    return option("overwrite", True)


@pytest.mark.parametrize("code", [errno.ETIMEDOUT, errno.ECONNRESET, errno.ENOSPC])
def test_a_worker_s_disk_error_is_not_taken_for_one_of_dask_s(client, code):
    failing = Pass(functools.partial(fail, code), Chunks.of((4,), 8))
    with pytest.raises(OSError, match="mounted/base") as caught:
        driver.ClusterDriver(client).run("", [failing])
    assert caught.value.errno == code


def test_workers_spell_options_as_the_caller_does(client):
    passes = [Pass(advise, Chunks.of((4,), 8))]
    assert driver.ClusterDriver(client).run("", passes) == ["overwrite=True"]
    with spelled_by(FlagSpelling()):
        assert driver.ClusterDriver(client).run("", passes) == ["--overwrite"]


def test_a_killed_worker_costs_no_data(client, base):
    victims = [next(iter(client.run(os.getpid).values()))]

    def kill_once(*progress):
        while victims:
            os.kill(victims.pop(), 9)

    nc.convert(base, "out.dbin", cluster=client, progress=kill_once)
    assert not victims
    assert np.array_equal(nc.load("out.dbin"), VALUES)


def test_workers_that_cannot_see_the_input_say_so(client, base, tmp_path, monkeypatch):
    results = driver.ClusterDriver._results

    def hide_the_input(*arguments):
        (tmp_path / base).rename(tmp_path / "hidden")
        return results(*arguments)

    monkeypatch.setattr(driver.ClusterDriver, "_results", hide_the_input)
    with pytest.raises(nc.Error, match=r"(?s)cannot reach .*base.fbin.*share a file system"):
        nc.convert(base, "out.dbin", cluster=client)
    assert names_in(tmp_path) == ["hidden"]


def test_text_is_refused_because_workers_cannot_share_its_spool(client, base, tmp_path):
    with pytest.raises(nc.Error, match="Convert it on one machine"):
        nc.convert(written(tmp_path / "a.csv", "1,2\n"), "out.fbin", cluster=client)


def test_a_scheduler_that_does_not_answer_is_named(base, monkeypatch):
    monkeypatch.setattr(driver, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:  # Our own port, on which nothing listens.
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(nc.Error, match=f"No Dask scheduler answers at {address}"):
            nc.convert(base, "out.dbin", cluster=address)


def test_a_cluster_with_no_workers_is_not_waited_for_forever(base, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "IDLE_SECONDS", 0.2)
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as empty,
        pytest.raises(nc.Error, match="no worker"),
    ):
        nc.convert(base, "out.dbin", cluster=empty)
    assert names_in(tmp_path) == [base]


@pytest.mark.parametrize("scheme", ["w4a16_asym", "nvfp4a16"])
def test_a_model_goes_from_one_scheme_to_another_as_on_threads(client, base, scheme):
    settings, shard, _ = gptq(is_reordered=True)
    model, options = (
        checkpoint(Path("gptq"), settings, shard),
        {"block": 64} if "asym" in scheme else {},
    )
    for out, cluster in (("here", None), ("there", client)):
        nc.quantize_file(model, out, scheme, cluster=cluster, **options)
        nc.convert(out, f"{out}.safetensors", cluster=cluster)
    for name in ("{}/model.safetensors", "{}.safetensors"):
        assert Path(name.format("there")).read_bytes() == Path(name.format("here")).read_bytes()
