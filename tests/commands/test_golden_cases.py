"""`testcase` for each kind of layer, its suite and runner, and `bench` with a user's kernel."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

import narrowcast as nc
from narrowcast.cli import main

KERNEL = Path(__file__).parents[2] / "examples" / "plain_kernel.c"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-Icases"]
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="It needs a C compiler.")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status
        return "".join(capsys.readouterr())

    return run


def arrays(run, options):
    report = run(f"testcase . {options} --format safetensors --overwrite")
    return nc.load_all("testcase.safetensors"), report


def test_zero_points_can_be_chosen_and_the_inputs_is_the_lowest_code(run):
    case, report = arrays(run, "1 64 6 6 3 3 8 --dtype int8")
    assert case["input"].zero_point == -128
    assert "It lacks" not in report
    assert "OHWI" in report
    case, report = arrays(
        run, "1 4 6 6 3 3 8 --dtype int8 --input-zero-point 127 --output-zero-point -20"
    )
    assert (case["input"].zero_point, case["output"].zero_point) == (127, -20)
    assert "It lacks: sums past 2^24." in report


def test_an_int16_case_follows_the_runtimes_rule_for_wide_sums(run):
    case, report = arrays(run, "4 1024 9 --kind linear --dtype int16")
    sums = case["input"].codes.astype("i8") @ case["weights"].codes.T + case["bias"]
    reduced = np.minimum((case["multipliers"].astype("i8") + 2**15) >> 16, 2**15 - 1)
    scaled = ((sums * reduced >> 14 - case["shifts"]) + 1) >> 1
    np.testing.assert_array_equal(scaled.clip(*case["activation"]), case["output"].codes)
    assert case["bias"].dtype == np.int64
    assert "sums past 2^31" in report
    assert "It lacks" not in report


def test_int4_weights_are_packed_and_a_single_channel_can_be_depthwise(run):
    case, report = arrays(run, "1 1 5 5 3 3 8 --kind depthwise --dtype int8 --weight-dtype int4")
    assert (case["weights"].dtype.name, case["weights"].shape) == ("int4", (1, 3, 3, 8))
    assert "1HWO" in report
    run("testcase . 1 2 5 5 3 3 8 --dtype int8 --weight-dtype int4")
    assert "uint8_t testcase_weights[72]" in Path("testcase.h").read_text()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_transposed_case_is_a_full_convolution_of_spread_inputs(run, dtype):
    window = "--stride 2 --padding 1 --output-padding 1"
    case, _ = arrays(run, f"1 3 4 5 3 3 8 --kind transposed {window} --dtype {dtype}")
    x, weights = (nc.cast(case[name], "float64") for name in ("input", "weights"))
    spread = np.zeros((8, 10, 3))
    spread[::2, ::2] = x[0]
    planes = [scipy.signal.convolve(spread, each[..., ::-1], method="direct") for each in weights]
    exact = np.stack(planes, -1)[1:-1, 1:-1, 2][None]
    if dtype == "float32":
        nc.assert_close(exact + case["bias"], case["output"], atol=case["allowed_error"])
    else:
        exact += case["bias"] * np.float64(case["input"].scale) * case["weights"].scale.ravel()
        codes = exact / case["output"].scale + case["output"].zero_point
        assert abs(codes.clip(-128, 127) - case["output"].codes).max() < 0.8


@pytest.mark.parametrize(
    ("types", "codes"),
    [("float8_e4m3fn", "float8_e4m3fn"), ("mxfp8 --weight-dtype mxfp4", "float4_e2m1fn")],
)
def test_a_product_of_narrow_floats_passes_within_its_allowed_error(run, types, codes):
    case, _ = arrays(run, f"5 96 7 --kind matmul --dtype {types}")
    assert case["weights"].dtype.name == codes
    x, weights = (nc.dequantize(case[name]) for name in ("input", "weights"))
    nc.assert_close(x @ weights.T, case["output"], atol=case["allowed_error"])
    assert not nc.compare(x[:, 1:] @ weights.T[1:], case["output"], atol=case["allowed_error"])


@pytest.mark.parametrize(
    ("layer", "options"),
    [("1 3 6 6 3 3 8", "OHWI"), ("1 4 6 6 3 2 8 --kind depthwise", "1HWO --groups 4")],
)
def test_conv_takes_a_cases_own_layout(run, layer, options):
    case, _ = arrays(run, layer)
    names = "--name input --weight-name weights --bias-name bias --channel-axis -1"
    run(f"conv testcase.safetensors testcase.safetensors y.npy {names} --weight-layout {options}")
    nc.assert_close(np.load("y.npy"), case["output"], atol=case["allowed_error"])


@needs_cc
@pytest.mark.parametrize("kind", ["conv", "depthwise"])
def test_the_runner_passes_a_right_kernel_and_names_a_wrong_element(run, kind):
    def check(source):
        Path("kernel.c").write_text(source)
        subprocess.run(["cc", *STRICT, "cases/testcase_runner.c", "kernel.c"], check=True)
        done = subprocess.run(["./a.out"], check=False, capture_output=True, text=True)
        return done.returncode, done.stdout

    run(f"testcase cases --suite corners --dtype int8 --kind {kind}")
    assert check(KERNEL.read_text()) == (0, "22 of 22 cases pass.\n")
    status, printed = check(KERNEL.read_text().replace("*next++ = ", "*next++ = (filter == 30) ^ "))
    assert status == 1
    assert "testcase_04.h: one channel under a vector" in printed
    assert (
        "25 of 775 outputs are wrong. The first is image 0, row 0, column 0, channel 30" in printed
    )


@needs_cc
def test_bench_judges_a_kernel_in_a_shared_library(run):
    Path("wrong.c").write_text(KERNEL.read_text().replace("if (shift < 0)", "if (0)"))
    include = f"-I{Path(nc.__file__).parent}/commands/layers"
    for source, library in [(KERNEL, "right.so"), ("wrong.c", "wrong.so")]:
        subprocess.run(["cc", "-shared", "-fPIC", include, source, "-o", library], check=True)
    line = (
        "bench 2 4 7 6 3 2 8 --stride 2,1 --padding 1:0,1 --dtype int8 --rounds 1 --algorithm auto"
    )
    ours, theirs = json.loads(run(f"{line} --kernel right.so --json"))
    assert (ours["is_auto"], theirs["kernel"], theirs["verdict"]) == (True, "right.so", "Accept")
    assert "kernel is wrong on" in run(f"{line} --kernel wrong.so", 1)
    assert "no function 'other'" in run(f"{line} --kernel right.so:other", 2)


def test_bench_judges_a_python_function_on_a_file_of_layers(run):
    Path("mine.py").write_text(
        "def right(layer, x): return x @ layer.weights[:, 0, 0].T + layer.bias\n"
        "def wrong(layer, x): return x @ layer.weights[:, 0, 0].T\n"
        "def flat(layer, x): return x.ravel()\n"
    )
    Path("layers.csv").write_text(
        "\ufeffName; IC;ih;iw;oc;kh;kw\r\n=a;4;5;6;8.0;1;1\r\n\r\n", "utf-8"
    )
    line, before = "bench --layers layers.csv --algorithm direct --rounds 1", nc.get_num_threads()
    rows = list(
        csv.DictReader(run(f"{line} --kernel mine.py:right --threads 1 --csv").splitlines())
    )
    found = [(row["layer"], row["algorithm"], row["threads"], row["verdict"]) for row in rows]
    assert found == [("'=a", "direct", "1", "Accept"), ("'=a", "kernel", "1", "Accept")]
    assert nc.get_num_threads() == before
    assert "Wrong Answer" in run(f"{line} --kernel mine.py:wrong", 1)
    assert "(1, 5, 6, 8)" in run(f"{line} --kernel mine.py:flat", 2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("ic,ih,iw,oc,kh,kw,stride\n1,3,3,1,1,1,2", "'stride'"),
        ("ic,ih,iw,oc,kh,kw\n1,3,3,1,1", "line 2: it must have one cell"),
        ("ic,ih,iw,oc,kh,kw\n1,3,3,0,1,1", "oc must be a whole number of 1"),
        ("ic,ih,iw,oc,kh,kw\n1,3,3,1,5,5", "line 2: The kernel spans"),
        ("ic,ih,iw,oc,kh,kw\n", "no layer"),
    ],
)
def test_a_bad_file_of_layers_is_refused(run, table, message):
    Path("layers.csv").write_text(table)
    assert message in run("bench --layers layers.csv", 2)


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ("1 1 4 4 3 3 1", "--input-zero-point 3"),
        ("1 1 4 4 3 3 1", "--weight-dtype int4"),
        ("1 1 4 4 3 3 1", "--output-padding 1"),
        ("1 1 4 4 3 3 1", "--layer 1"),
        ("1 1 4 4 3 3 1 --dtype int8", "--output-zero-point 128"),
        ("1 4 4 4 3 3 4 --kind depthwise", "--groups 2"),
        ("1 4 4 --kind linear", "--stride 2"),
        ("1 4 4 --kind matmul", "--activation relu"),
        ("--suite corners", "--padding 1"),
        ("--model m.tflite --layer 0", "--dtype float32"),
    ],
)
def test_an_option_that_could_not_act_is_refused(run, options, flag):
    assert flag.split()[0] in run(f"testcase out {options} {flag}", 2)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("def f(layer, x):\n    raise SystemExit(0)", r"SystemExit: 0 .*k\.py, line 2"),
        ("def f(layer, x):\n    return layer.nothing", "AttributeError"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_kernel_that_raises_is_named_as_the_cause(tmp_path, source, fault):
    (tmp_path / "k.py").write_text(source)
    with pytest.raises(nc.Error, match=f"The kernel raised {fault}"):
        nc.bench((1, 1, 1, 1, 1, 1, 1), kernel=f"{tmp_path}/k.py:f", algorithm="direct", rounds=1)
