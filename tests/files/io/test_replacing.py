"""What an output replaces, and what is left when a run is killed, interrupted or has a rival."""

import contextlib
import itertools
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.files.io.output import Output
from tests.files.by_hand import assert_same, names_in, normal, written
from tests.support.platforms import posix_only


def publish(path, files, *, retire=(), **options):
    with Output(path, **options) as output:
        for name, text in files.items():
            output.draft(name).path.write_text(text)
        for name in retire:
            output.retire(name)


def visible(folder):
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {name: p.read_text() for name, p in files.items() if p.is_file() and name[0] != "."}


CHANGES = {
    "both": ({"o": "old", "o.s": "old"}, {"o": "new", "o.s": "new"}, {}),
    "gains": ({"o": "old"}, {"o": "new", "o.s": "new"}, {}),
    "loses": ({"o": "old", "o.s": "old"}, {"o": "new"}, {"retire": ["o.s"]}),
    "first": ({}, {"o": "new", "o.s": "new"}, {}),
    "folder": ({"a": "old", "b/c": "old"}, {"a": "new", "b/c": "new"}, {"is_folder": True}),
}


@pytest.mark.parametrize(("old", "new", "options"), CHANGES.values(), ids=CHANGES)
def test_a_kill_at_any_rename_leaves_old_new_or_nothing(tmp_path, monkeypatch, old, new, options):
    (live := tmp_path / "live").mkdir()
    if old:
        publish(live / "o", old, is_folder="is_folder" in options)
    before, copies, rename = visible(live), [], Path.rename

    def copy_and_rename(source, place):
        """The copy is what a kill at this moment would leave."""
        copies.append(tmp_path / str(len(copies)))
        shutil.copytree(live, copies[-1], ignore=shutil.ignore_patterns("lock"))
        return rename(source, place)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", copy_and_rename)
        publish(live / "o", new, overwrite=True, **options)
    assert set(visible(live).values()) == {"new"}
    assert len(visible(live)) == len(new) < len(copies)
    for killed in copies:
        assert visible(killed) == before or not (killed / "o").exists()
        with contextlib.suppress(nc.Error), Output(killed / "o", is_folder="is_folder" in options):
            raise nc.Error("The next run fails too.")
        assert visible(killed) == before
        assert not (killed / ".o.partial").exists()


@pytest.mark.parametrize("failing", range(5))
def test_a_rename_that_fails_leaves_the_earlier_output(tmp_path, monkeypatch, failing):
    old, new, _ = CHANGES["both"]
    publish(tmp_path / "o", old)
    calls, rename = itertools.count(), Path.rename

    def rename_or_fail(source, place):
        if next(calls) == failing:
            raise TimeoutError
        return rename(source, place)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(TimeoutError):
        publish(tmp_path / "o", new, overwrite=True)
    assert (visible(tmp_path), names_in(tmp_path)) == (old, ["o", "o.s"])


def test_of_writers_that_start_together_exactly_one_wins(tmp_path):
    def write_all(writer):
        won = {}
        for name in map(str, range(60)):
            with contextlib.suppress(nc.Error):
                publish(tmp_path / name, {name: writer})
                won[name] = writer
        return won

    with ThreadPoolExecutor(4) as pool:
        wins = [win for won in pool.map(write_all, "abcd") for win in won.items()]
    assert sorted(wins) == sorted(visible(tmp_path).items())
    assert len(wins) == len(names_in(tmp_path)) == 60


@pytest.mark.parametrize(
    "gained",
    ["adapter_model.safetensors", "runs/log.txt", pytest.param("link", marks=posix_only)],
)
def test_a_folder_that_holds_what_this_run_does_not_write_is_kept(tmp_path, gained):
    out, files = tmp_path / "out", {"config.json": "{}", "model.safetensors": "old"}
    publish(out, files, is_folder=True)
    (out / gained).parent.mkdir(exist_ok=True)
    (out / gained).symlink_to(tmp_path) if gained == "link" else (out / gained).touch()
    with pytest.raises(nc.Error, match=f"holds '{gained}'"):
        publish(out, files, is_folder=True, overwrite=True)
    assert (out / gained).exists()


@pytest.mark.parametrize(("output", "source"), [("a", "b"), ("a/sub", "b"), ("a", "b/shard")])
def test_an_input_folder_is_known_under_a_second_name(tmp_path, monkeypatch, output, source):
    for name in "ab":
        publish(tmp_path / name, {"shard": "input"}, is_folder=True)
    stat = Path.stat

    def as_if_bound(path, **options):
        return stat(tmp_path / "a" if path == tmp_path / "b" else path, **options)

    monkeypatch.setattr(Path, "stat", as_if_bound)
    with pytest.raises(nc.Error, match="the input"):
        publish(tmp_path / output, {}, is_folder=True, overwrite=True, inputs=[tmp_path / source])


def test_an_input_that_changed_after_its_last_read_stops_the_output(tmp_path):
    source, output = written(tmp_path / "in", "1"), contextlib.ExitStack()
    output.enter_context(Output(tmp_path / "o", inputs=[source])).draft()
    source.write_text("22")
    with pytest.raises(nc.Error, match="changed"):
        output.close()
    assert names_in(tmp_path) == ["in"]


def test_ctrl_c_during_the_cleaning_up_waits_for_it(tmp_path, monkeypatch):
    unlink = Path.unlink

    def interrupt(*paths, **options):
        signal.raise_signal(signal.SIGINT)
        unlink(*paths, **options)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", interrupt)
        with pytest.raises(KeyboardInterrupt), Output(tmp_path / "o") as output:
            interrupt(output.draft().path)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert names_in(tmp_path) == []


@posix_only
def test_sigterm_ends_a_python_program_only_after_the_cleaning_up(tmp_path):
    script = """
import pathlib, signal
from narrowcast.files.io.output import Output
with Output(pathlib.Path("o")) as output:
    output.draft()
    signal.raise_signal(signal.SIGTERM)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert (done.returncode, names_in(tmp_path)) == (-signal.SIGTERM, [])


@posix_only
@pytest.mark.parametrize(
    "name", ["x" * 240 + ".npy", "x" + "é" * 123 + ".parquet"], ids=["244", "255"]
)
def test_names_of_up_to_255_bytes_are_written_and_replaced(tmp_path, name):
    with Output(tmp_path / f"{name[:-8]}2.npy") as neighbour:
        neighbour.draft()
        nc.save(tmp_path / name, normal((2, 2)))
    nc.save(tmp_path / name, normal((3, 2)), overwrite=True)
    assert_same(nc.load(tmp_path / name), normal((3, 2)))
    assert len(names_in(tmp_path)) == 2


@posix_only
def test_a_name_that_leaves_no_room_for_that_of_its_scales_is_refused(tmp_path):
    with pytest.raises(nc.Error, match="too long"):
        nc.save(tmp_path / f"{'x' * 240}.i8bin", nc.quantize(normal((2, 2)), "int8"))
    assert names_in(tmp_path) == []


@posix_only
@pytest.mark.parametrize(("end", "reason"), [("o.npy", "itself"), ("gone/o.npy", "gone does not")])
def test_a_link_that_leads_nowhere_is_explained(tmp_path, end, reason):
    (tmp_path / "o.npy").symlink_to(end)
    with pytest.raises(nc.Error, match=reason):
        nc.save(tmp_path / "o.npy", np.ones(2), overwrite=True)


def test_a_dash_is_not_taken_for_a_file_s_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nc.Error, match="standard output"):
        nc.save("-", normal((2, 2)))
