"""`narrowcast conv`, `bench` and `testcase`."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

import narrowcast as nc
from narrowcast.cli import main
from narrowcast.commands.layers import races

EXAMPLE = Path(__file__).parents[2] / "examples" / "check_kernel.c"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_conv_reads_and_writes_files(run):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-9, 9, (1, 3, 8, 9)), rng.integers(-9, 9, (2, 3, 3, 2))
    nc.save("x.npy", x.astype("f4"))
    nc.save("layer.safetensors", {"w": weight.astype("f4"), "b": np.float32([1, 2])})
    run(
        "conv x.npy layer.safetensors y.npy --weight-name w --bias-name b "
        "--stride 2,1 --padding 0:1,1 --activation -5,50"
    )
    assert "--weight-name" in run("conv x.npy layer.safetensors z.npy", 2)
    padded = np.pad(x[0], [(0, 0), (0, 1), (1, 1)])
    sums = [scipy.signal.correlate(padded, weight[at], "valid")[:, ::2] + at + 1 for at in range(2)]
    np.testing.assert_array_equal(np.load("y.npy"), np.stack(sums, 1).clip(-5, 50))


def test_conv_keeps_quantized_results_quantized(run):
    x, weight = (nc.quantize(nc.random(shape, seed=1), "int8") for shape in [(1, 2, 9), (3, 2, 3)])
    nc.save("x.safetensors", x)
    nc.save("w.safetensors", weight)
    run("conv x.safetensors w.safetensors y.safetensors --output-scale 0.05 --output-zero-point -3")
    expected = nc.conv(x, weight, output_scale=0.05, output_zero_point=-3)
    np.testing.assert_array_equal(np.asarray(nc.load("y.safetensors")), np.asarray(expected))


def test_conv_never_replaces_an_input(run):
    np.save("x.npy", np.ones((1, 1, 3)))
    np.save("w.npy", np.ones((1, 1, 2)))
    assert "also the input" in run("conv x.npy w.npy w.npy --overwrite", 2)
    assert np.load("w.npy").shape == (1, 1, 2)


def test_advice_on_reading_the_weights_leads_to_a_result(run):
    np.save("x.npy", np.ones((1, 1, 3), np.float32))
    np.ones(2, np.float32).tofile("w.raw")
    assert "give it to narrowcast convert first" in run("conv x.npy w.raw y.npy", 2)
    run("convert w.raw w.npy --from float32 --shape 1,1,2")
    run("conv x.npy w.npy y.npy")
    assert np.load("y.npy").tolist() == [[[2, 2]]]


def test_bench_leaves_pytorchs_thread_count_as_it_was(monkeypatch):
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    monkeypatch.setattr(races.onednn, "get_num_threads", lambda: before + 1)
    assert nc.bench((1, 4, 8, 8, 3, 3, 4), rounds=1).ok
    assert torch.get_num_threads() == before


def test_bench_csv_leads_with_the_seven_sizes(run):
    pytest.importorskip("torch")
    lines = run(
        "bench 2 16 12 13 3 3 8 --padding 0:1,1 --activation relu --rounds 1 --csv"
    ).splitlines()
    assert lines[0].startswith("n,ic,ih,iw,fh,fw,oc,")
    assert all(line.startswith("2,16,12,13,3,3,8,") for line in lines[1:])
    verdicts = {row["algorithm"]: row["verdict"] for row in csv.DictReader(lines)}
    assert verdicts == dict.fromkeys(["im2col", "direct", "winograd", "oneDNN"], "Accept")


def test_bench_of_int8_asks_for_equality(run):
    records = json.loads(run("bench 1 8 9 9 3 3 8 --dtype int8 --channel-axis 1 --rounds 1 --json"))
    assert {(each["max_error"], each["verdict"]) for each in records} == {(0, "Accept")}


def test_bench_exits_1_on_a_wrong_answer_and_names_the_element(run, monkeypatch):
    def spoiled(output):
        values = np.asarray(output).copy()
        values[0, 1, 2, 3] += 0.01
        return values

    monkeypatch.setattr(races, "_as_array", spoiled)
    assert "direct is wrong on 1 4 8 8 3 3 4: output (0, 1, 2, 3)" in run(
        "bench 1 4 8 8 3 3 4 --rounds 1", 1
    )


def test_bench_runs_a_suite_and_plots_it(run):
    printed = run("bench --suite convnext_t_dw --rounds 1 --plot rates.png")
    assert "All layers, each as often as it occurs: auto" in printed
    assert Path("rates.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench 1 2 3", "seven sizes"),
        ("bench 1 2 3 3 5 5 2", "The kernel spans (5, 5)"),
        ("bench 1 6 8 8 3 3 6 --groups 4", "must divide the 6 input channels"),
        (
            "bench 100000 512 999 999 3 3 512",
            "more memory than" if os.name == "posix" else "memory",
        ),
        ("bench --suite lenet", "resnet50"),
        ("bench --suite vgg16 --stride 2", "--suite gives"),
        ("testcase out 1 1 4 4 3 3 1 --dtype int32", "must be one of float32"),
        ("testcase out 1 1 4 4 3 3 1 --name ../x", "C identifier"),
        ("testcase out 1 1 4 4 3 3 1 --activation 1,x", "LOW,HIGH"),
    ],
)
def test_bad_layers_are_refused(run, line, message):
    assert message in run(line, 2)
    assert not Path("out").exists()


LAYER = "1 4 6 6 3 3 4"
FLOATS, CODES = "conv x.npy w.npy y.npy", "conv qx.safetensors qw.safetensors y.safetensors"
WINDOW = ["--stride 2", "--padding 1", "--dilation 2", "--activation relu"]


@pytest.fixture
def files(run):
    x, weight = nc.random((2, 4, 4, 4), seed=1) - 0.5, nc.random((4, 4, 2, 2), seed=2) - 0.5
    arrays = {"x.npy": x, "w.npy": weight, "b.npy": x[0, 0, 0], "narrow.npy": weight[:, :2]}
    arrays |= {"qx.safetensors": nc.quantize(x, "int8")}
    arrays |= {"qw.safetensors": nc.quantize(weight, "int8")}
    arrays |= {"many.safetensors": {"w": weight, "v": -weight, "b": x[0, 0, 0]}}
    for path, array in arrays.items():
        nc.save(path, array)


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        *((FLOATS, flag) for flag in [*WINDOW, "--bias b.npy", "--channel-axis -1", "--rows :1"]),
        (FLOATS, "--algorithm reference"),
        (FLOATS, "--shape 1,4,8,4"),
        ("conv x.npy many.safetensors y.npy --weight-name w", "--bias-name b"),
        ("conv x.npy many.safetensors y.npy --weight-name w", "--weight-name v"),
        (CODES, "--output-scale 0.01"),
        (f"{CODES} --output-scale 0.01", "--output-zero-point 3"),
        *((f"testcase . {LAYER}", flag) for flag in [*WINDOW, "--groups 2", "--seed 1"]),
        *((f"testcase . {LAYER}", flag) for flag in ["--format safetensors", "--name other"]),
        (f"testcase . {LAYER}", "--dtype float16"),
        (f"testcase . {LAYER} --dtype int8", "--requantize onnx"),
    ],
)
def test_each_option_changes_the_file(run, files, line, flag):
    def written(line):
        path = Path(json.loads(run(f"{line} --overwrite --json"))["path"])
        return path.read_bytes()

    assert written(line) != written(f"{line} {flag}")


@pytest.mark.parametrize(
    "keywords",
    [
        *({"stride": 2}, {"padding": "1"}, {"dilation": (2, 1)}, {"groups": 2}, {"seed": 1}),
        *({"channel_axis": 1}, {"activation": "-1,1"}, {"dtype": "uint8"}, {"rounds": 2}),
        {"requantize": "tflite"},
    ],
    ids=str,
)
def test_each_option_of_bench_reaches_the_race(monkeypatch, keywords):
    raced = []

    def race(sample, lineup):
        data = np.asarray(sample.x).tobytes()
        raced.append((sample.layer.geometry, sample.epilogue, data, lineup))

    monkeypatch.setattr("narrowcast.commands.bench.race", race)
    nc.bench(LAYER, dtype="int8")
    nc.bench(LAYER, **{"dtype": "int8"} | keywords)
    assert raced[0] != raced[1]


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        (f"testcase out {LAYER} --dtype float32", "--requantize tflite"),
        (f"bench {LAYER}", "--requantize onnx"),
        (f"bench {LAYER}", "--overwrite"),
        (f"bench {LAYER} --json", "--csv"),
        (f"bench {LAYER}", "--suite vgg16"),
        (FLOATS, "--requantize onnx"),
        (CODES, "--requantize tflite"),
        (FLOATS, "--weight-name w"),
        (FLOATS, "--name x"),
        (f"{FLOATS} --bias b.npy", "--bias-name b"),
    ],
)
def test_an_option_that_could_not_act_is_refused_by_name(run, files, line, flag):
    before = set(Path().iterdir())
    assert flag.split()[0] in run(f"{line} {flag}", 2)
    assert set(Path().iterdir()) == before


def test_the_functions_take_python_values_and_return_the_commands_reports(run, files):
    case = nc.testcase("a", (1, 4, 6, 6, 3, 3, 4), padding=[(0, 1), 1], activation=(-1, 1))
    printed = run(f"testcase b {LAYER} --padding 0:1,1 --activation -1,1")
    assert case.path.read_text() == Path("b/testcase.h").read_text()
    assert str(case).split(":")[1] == printed.strip().split(":")[1]
    result = nc.conv_files("x.npy", Path("narrow.npy"), "y.npy", groups=2, stride=(2, 1))
    assert str(result) == "Wrote y.npy: 2 x 4 x 2 x 3 float32."
    timed = nc.bench(LAYER, dtype="int8", rounds=1)
    assert timed.ok
    assert [row["algorithm"] for row in timed.to_json()] == ["im2col", "direct", "winograd"]
    with pytest.raises(nc.Error, match="dtype='int8'"):
        nc.testcase("c", LAYER, requantize="tflite")


@pytest.mark.parametrize(
    ("options", "is_right"),
    [
        ("--padding same --activation relu6", True),
        ("--stride 2,1 --dilation 1,2 --padding 2:0,1 --seed 1", True),
        ("--requantize tflite_single", False),
    ],
)
@pytest.mark.skipif(not shutil.which("cc"), reason="It needs a C compiler.")
def test_the_example_kernel_passes_a_tflite_case_and_no_other(run, options, is_right):
    run(f"testcase golden 2 2 30 31 3 2 16 --dtype int8 {options}")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-Igolden"]
    subprocess.run(["cc", *flags, EXAMPLE, "-o", "check"], check=True)
    assert (subprocess.run(["./check"], check=False).returncode == 0) == is_right


@pytest.mark.parametrize("activation", ["", "--activation relu", "--activation relu6"])
@pytest.mark.parametrize(
    "sizes", ["1 64 9 9 3 3 32", "1 1 20 20 1 1 8", "1 32 9 9 3 3 32 --groups 32"]
)
def test_int8_cases_span_the_range_and_are_seldom_clipped_or_zero(run, sizes, activation):
    run(f"testcase . {sizes} --dtype int8 --format safetensors {activation}")
    case = nc.load_all("testcase.safetensors")
    x, weights, output = case["input"], case["weights"], case["output"]
    assert np.ptp(x.codes.astype(int)) > 250
    assert weights.codes.min() >= -127
    assert np.isin(output.codes, [*case["activation"], output.zero_point]).mean() < 0.1
    assert np.ptp(output.codes.astype(int)) > 120
    factors = x.scale * weights.scale.astype("f8") / output.scale
    np.testing.assert_allclose(
        case["multipliers"] * 2.0 ** (case["shifts"] - 31), factors, rtol=1e-9
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_depthwise_float_case_is_1hwo_with_each_outputs_allowed_error(run, dtype):
    run(f"testcase . 1 4 7 6 3 2 8 --groups 4 --dtype {dtype} --format safetensors --name dw")
    case = {name: array.astype("f8") for name, array in nc.load_all("dw.safetensors").items()}
    assert case["weights"].shape == (1, 3, 2, 8)
    planes = [(case["input"][..., at // 2], case["weights"][..., at]) for at in range(8)]
    exact = np.stack([scipy.signal.correlate(*pair, "valid") for pair in planes], -1) + case["bias"]
    assert (abs(exact.astype(dtype) - case["output"]) <= case["allowed_error"]).all()
    assert case["allowed_error"].max() < (3e-4 if dtype == "float32" else 5e-3)


def test_the_same_seed_gives_the_same_file(run):
    for folder, seed in [("a", 7), ("b", 7), ("c", 8)]:
        run(f"testcase {folder} 1 2 5 5 3 3 2 --dtype int8 --seed {seed}")
    first, second, third = (Path(folder, "testcase.h").read_text() for folder in "abc")
    assert first == second != third
    assert "/* requantize: tflite */" in first
    assert "--overwrite" in run("testcase a 1 2 5 5 3 3 2", 2)
