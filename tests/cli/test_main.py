"""The frame of the command line, and the commands `convert`, `quantize` and `info`."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.cli import COMMANDS, main, printing
from tests.files.by_hand import assert_same, bin_bytes, normal

EXAMPLE = Path(__file__).parents[2] / "examples" / "base.bin"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    nc.save("a.fbin", normal((20, 32)))

    def call(line):
        return main(line.split()), *capsys.readouterr()

    return call


def test_the_first_command_of_the_readme_imports_nothing_slow(tmp_path):
    options = ["--from", "int8", "--to", "float32", "--bias", "0.5", "--scale", "0.1"]
    command = [sys.executable, "-X", "importtime", "-m", "narrowcast", "convert", EXAMPLE]
    done = subprocess.run(
        [*command, tmp_path / "out.bin", *options], capture_output=True, text=True, check=True
    )
    codes = np.fromfile(EXAMPLE, np.int8, offset=8).reshape(100, 16)
    expected = (codes - np.float32(0.5)) * np.float32(0.1)
    assert (tmp_path / "out.bin").read_bytes() == bin_bytes(expected)
    assert "100 x 16 int8 to float32" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"ml_dtypes", "rich", "pyarrow", "h5py", "dask", "torch"}


def test_no_command_on_files_needs_ml_dtypes(tmp_path):
    nc.save(tmp_path / "a.fbin", normal((4, 32)))
    script = (
        "import sys; sys.modules['ml_dtypes'] = None; from narrowcast.cli import main\n"
        "sys.exit(any(main(line.split()) for line in sys.argv[1:]))"
    )
    lines = [
        "quantize a.fbin q.safetensors --to nvfp4",
        "convert q.safetensors b.safetensors --to bf16",
        "convert b.safetensors b.csv",
        "convert q.safetensors q.h --to fp4",
        "info q.safetensors --stats",
    ]
    assert subprocess.run([sys.executable, "-c", script, *lines], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "convert missing.fbin b.fbin",
            "missing.fbin: " + ("No such file or directory." if os.name == "posix" else ""),
        ),
        ("convert a.fbin b.fbin c.fbin", "a quoted pattern"),
        ("convert a.fbin", "required: OUT"),
        ("convert a.fbin b.npy --scal 2", "no option --scal, but there is --scale"),
        ("convert a.fbin b.npy --to float8", "ambiguous"),
        ("convert a.fbin b.npy --scale x", "--scale"),
        ("convert a.fbin b.fbin.gz", "writes none"),
        ("quantize a.fbin q.safetensors", "--to must give a type"),
        ("quantize a.fbin q.i8bin --block a", "--block takes whole numbers"),
        ("quantize a.fbin q.i8bin --metric taxi", "--metric must be one of"),
        ("frobnicate", "must be one of convert, "),
    ],
)
def test_a_refusal_is_status_2_and_a_line_or_two(run, line, message):
    status, out, error = run(line)
    assert (status, out) == (2, "")
    assert message in error
    assert len(error.splitlines()) <= 2


def test_help_lists_every_command_and_version_is_known(run):
    status, out, _ = run("--help")
    assert status == 0
    assert all(f"  {name} " in out for name in COMMANDS)
    assert run("--version")[1] == f"narrowcast {nc.__version__}\n"


def test_quantize_takes_the_options_of_its_function_and_reports_as_json(run):
    status, out, _ = run("quantize a.fbin q.safetensors --to uint4 --block 4,8 --rows -16: --json")
    expected = nc.quantize(normal((20, 32))[4:], "uint4", block=(4, 8))
    assert_same(np.asarray(nc.load("q.safetensors")), np.asarray(expected))
    report = json.loads(out)
    assert (status, report["bytes_before"], report["tensors"][0]["shape"]) == (0, 2048, [16, 32])


def test_json_stays_strict_when_a_figure_is_infinite(run):
    nc.save("whole.fbin", [[1.0, 127.0]])
    assert json.loads(run("quantize whole.fbin q.i8bin --json")[1])["snr_db"] == "inf"


def test_info_shows_shapes_types_and_scales(run):
    run("quantize a.fbin q.safetensors --to mxfp4")
    assert run("info q.safetensors")[1].splitlines()[2].split("  ")[:4] == [
        *("data", "20 x 32", "float4_e2m1fn", "one for each 1 x 32, mxfp4")
    ]
    (tensor,) = json.loads(run("info q.safetensors --json")[1])["tensors"]
    assert (tensor["block"], tensor["nbytes"]) == ([1, 32], 340)


def test_info_gives_statistics_when_asked(run):
    nc.save("b.npy", [[-3.0, 0, np.nan, 8]])
    statistics = json.loads(run("info b.npy --stats --json")[1])["tensors"][0]["statistics"]
    assert (statistics["min"], statistics["max"]) == (-3, 8)
    assert "-3" in run("info b.npy --stats")[1]


@pytest.mark.parametrize("line", ["info b.safetensors", "convert b.safetensors c.fbin"])
def test_names_from_a_file_stay_text_on_a_terminal(run, line):
    name = "\x1b[2J[bold]\n\x9b\u202e"
    nc.save("b.safetensors", {name: [1], "other": [2]}, metadata={name: name})
    printed = "".join(run(line)[1:])
    assert r"\x1b[2J[bold]\n\x9b\u202e" in printed
    assert all(map(str.isprintable, printed.splitlines()))


def test_long_work_shows_a_bar_only_on_a_terminal(run, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(printing, "_QUIET_SECONDS", -1)
    assert run("convert a.fbin b.npy")[2] == ""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    run("convert a.fbin c.npy")
    assert "Converting" in terminal.getvalue()
    assert "100%" in terminal.getvalue()
