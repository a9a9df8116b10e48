import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.files.io.output import Output
from tests.files.by_hand import assert_same, bin_bytes, names_in, normal, written
from tests.support.platforms import posix_only

# The command, with a signal to itself once the output has been begun.
SIGNALLED = """
import os, signal, sys, time
from narrowcast.cli import main
from narrowcast.files.io.drafts import Slot
write, number = Slot.write, int(sys.argv.pop(1))
def write_then_signal(*arguments):
    write(*arguments)
    os.kill(os.getpid(), number)
    time.sleep(5)
Slot.write = write_then_signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
sys.exit(main())
"""
LIMITED = """
import resource, sys
from narrowcast.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
sys.exit(main())
"""


@pytest.fixture
def base(tmp_path):
    return written(tmp_path / "base.fbin", bin_bytes(normal((400, 100))))


def run(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_an_existing_output_is_replaced_only_when_asked_and_keeps_no_old_tail(base, tmp_path):
    out = written(tmp_path / "out.fbin", b"x" * 500_000)
    out.chmod(0o600)
    mode = out.stat().st_mode
    with pytest.raises(nc.Error, match=r"exists. Replace it with overwrite=True"):
        nc.convert(base, out)
    assert out.read_bytes() == b"x" * 500_000
    nc.convert(base, out, overwrite=True)
    assert out.read_bytes() == base.read_bytes()
    assert out.stat().st_mode == mode
    assert names_in(tmp_path) == ["base.fbin", "out.fbin"]


@pytest.mark.parametrize("link", [None, pytest.param(os.symlink, marks=posix_only), os.link])
def test_the_input_is_never_its_own_output(base, tmp_path, link):
    before, out = base.read_bytes(), tmp_path / "link.fbin" if link else base
    if link:
        link(base, out)
    with pytest.raises(nc.Error, match="is also the input"):
        nc.convert(base, out, scale=2, overwrite=True)
    assert base.read_bytes() == before


def test_a_mapped_array_survives_being_saved_over_its_own_file(base):
    mapped = nc.load(base)
    if os.name == "posix":
        nc.save(base, mapped[::-1], overwrite=True)
        assert_same(nc.load(base), normal((400, 100))[::-1])
    else:
        with pytest.raises(nc.Error, match="open or mapped"):
            nc.save(base, mapped[::-1], overwrite=True)
    assert_same(mapped, normal((400, 100)))


@posix_only
@pytest.mark.parametrize("suffix", [".dbin", ".csv", ".hdf5"])
def test_a_full_disk_is_explained_and_leaves_the_earlier_output(base, tmp_path, suffix):
    out = written(tmp_path / f"out{suffix}", b"earlier")
    done = run(LIMITED, "convert", base, out, "--overwrite")
    assert (done.returncode, done.stderr) == (2, f"{out}: File too large.\n")
    assert out.read_bytes() == b"earlier"
    assert names_in(tmp_path) == ["base.fbin", out.name]


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interruption_leaves_the_earlier_output_and_nothing_else(base, tmp_path, name):
    out = written(tmp_path / "out.dbin", b"earlier")
    done = run(SIGNALLED, int(getattr(signal, name)), "convert", base, out, "--overwrite")
    assert done.returncode == 130
    assert done.stderr.startswith("Interrupted")
    assert out.read_bytes() == b"earlier"
    assert names_in(tmp_path) == ["base.fbin", "out.dbin"]


@posix_only
def test_a_kill_leaves_nothing_that_looks_finished_and_the_next_run_tidies_up(base, tmp_path):
    out = tmp_path / "out.dbin"
    assert run(SIGNALLED, int(signal.SIGKILL), "convert", base, out).returncode == -signal.SIGKILL
    assert names_in(tmp_path) == [".out.dbin.partial", "base.fbin"]
    nc.convert(base, out)
    assert names_in(tmp_path) == ["base.fbin", "out.dbin"]


def test_two_runs_cannot_write_one_output_at_once(base, tmp_path):
    with Output(tmp_path / "out.fbin") as first:
        first.draft().begin(b"first", 5)
        with pytest.raises(nc.Error, match="being written by another process"):
            nc.convert(base, tmp_path / "out.fbin")
    assert (tmp_path / "out.fbin").read_bytes() == b"first"


def test_an_input_that_changes_while_it_is_read_is_refused(base, tmp_path, small_chunks):
    def grow(*progress):
        with base.open("ab") as file:
            file.write(b"more")

    with pytest.raises(nc.Error, match="changed while it was being read"):
        nc.convert(base, tmp_path / "out.npy", progress=grow)
    assert names_in(tmp_path) == ["base.fbin"]


@pytest.mark.parametrize("suffix", [".fbin", ".fvecs"])
def test_chunks_large_enough_for_direct_writes_meet_within_pages(tmp_path, suffix):
    values = normal((21_001, 101))
    nc.save(tmp_path / f"big{suffix}", values)
    stored = np.fromfile(tmp_path / f"big{suffix}", np.float32, offset=8 * (suffix == ".fbin"))
    assert_same(stored.reshape(len(values), -1)[:, -101:], values)


def test_a_missing_folder_is_named(base, tmp_path):
    with pytest.raises(nc.Error, match="nowhere does not exist"):
        nc.convert(base, tmp_path / "nowhere" / "out.fbin")
