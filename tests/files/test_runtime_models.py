""".tflite and .onnx files, against the runtimes that they are made for."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import narrowcast as nc
from tests.convolution.litert import KINDS, LiteLayer


def lite_file(folder, layer):
    shape = layer.ours("tflite").shape
    (folder / "m.tflite").write_bytes(layer.model(shape))
    return folder / "m.tflite", shape


@pytest.fixture
def _litert():
    pytest.importorskip("ai_edge_litert")


@pytest.mark.usefixtures("_litert")
@pytest.mark.parametrize(("dtype", "bias_dtype"), [("int8", "int32"), ("int16", "int64")])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [3, 4])
def test_a_case_from_a_models_layer_is_what_litert_computes(
    tmp_path, kind, seed, dtype, bias_dtype
):
    layer = LiteLayer.random(seed, kind, dtype, bias_dtype)
    path, shape = lite_file(tmp_path, layer)
    rule = "tflite_float" if kind == "linear" else None
    written = nc.testcase(tmp_path, model=path, layer=0, requantize=rule, format="safetensors")
    case = nc.load_all(written.path)
    np.testing.assert_array_equal(case["weights"].codes, layer.weight)
    theirs = dataclasses.replace(layer, x=np.ascontiguousarray(case["input"].codes)).theirs(shape)
    np.testing.assert_array_equal(case["output"].codes, theirs)


@pytest.mark.usefixtures("_litert")
def test_tflite_weights_come_with_their_scales_and_damage_is_refused(tmp_path):
    layer = LiteLayer.random(1, "depthwise")
    path, _ = lite_file(tmp_path, layer)
    weight, bias, _ = nc.load_all(path).values()
    np.testing.assert_array_equal(nc.dequantize(weight), layer.weight * layer.scales[1])
    np.testing.assert_array_equal(bias.codes, layer.bias)
    with pytest.raises(nc.Error, match=r"0 \(DEPTHWISE_CONV_2D\)"):
        nc.testcase(tmp_path, model=path, layer=5)
    whole = path.read_bytes()
    for size in (0, 8, 40, len(whole) // 2):
        path.write_bytes(whole[:size])
        with pytest.raises(nc.Error, match=r"m\.tflite"):
            nc.info(path)


def dequantizing(codes, scale, zero_point, **attributes):
    arrays = {"w_quantized": codes, "s": scale, "z": zero_point}
    node = helper.make_node("DequantizeLinear", list(arrays), ["y"], **attributes)
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, codes.shape)
    constants = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph([node], "g", [], [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    ("dtype", "grid", "attributes"),
    [
        ("uint8", (), {}),
        ("int8", (6,), {}),
        ("int8", (6,), {"axis": 0}),
        ("int4", (2, 6), {"axis": 0, "block_size": 4}),
    ],
)
def test_onnx_weights_are_what_the_runtime_decodes(tmp_path, dtype, grid, attributes, is_external):
    codes, points = (nc.random(shape, dtype, seed=len(shape)) for shape in [(6, 6), grid])
    model = dequantizing(codes, nc.random(grid, seed=3) + np.float32(1), points, **attributes)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=0)
    ((name, weight),) = nc.load_all(tmp_path / "m.onnx").items()
    assert (name, weight.dtype.name) == ("w", dtype)
    np.testing.assert_array_equal(nc.dequantize(weight), expected)


@pytest.mark.parametrize("location", ["../secret", "absolute", "link"])
def test_external_data_is_read_only_inside_the_models_folder(tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "secret").write_bytes(bytes(4))
    (folder / "link").symlink_to(tmp_path / "secret")
    model = dequantizing(np.zeros(4, np.int8), np.float32(1), np.int8(0))
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(
        key="location", value=location.replace("absolute", f"{tmp_path}/secret")
    )
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(nc.Error, match="outside the model's folder"):
        nc.load_all(folder / "m.onnx")


@pytest.mark.parametrize("data", [b"", b"not a model at all"])
def test_what_is_no_onnx_model_is_refused(tmp_path, data):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(nc.Error, match="no ONNX model"):
        nc.info(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", [b"w_quantized", b"DequantizeLinear"])
def test_a_damaged_name_in_onnx_is_refused(tmp_path, name):
    data = dequantizing(np.zeros(4, np.int8), np.float32(1), np.int8(0)).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data.replace(name, b"\xff" + name[1:]))
    with pytest.raises(nc.Error, match="damaged"):
        nc.info(tmp_path / "m.onnx")


@pytest.mark.usefixtures("_litert")
def test_a_survey_of_tflite_filters_has_blocks_along_their_channels(tmp_path):
    path, _ = lite_file(tmp_path, LiteLayer.random(3, "conv"))
    blocked = [row.command for row in nc.survey(path).rows if "block" in row.command]
    assert blocked
    assert not any("axis" in command for command in blocked)


@pytest.mark.usefixtures("_litert")
def test_a_layer_whose_output_has_another_batch_is_refused(tmp_path):
    layer = LiteLayer.random(3, "conv")
    batch, *rest = layer.ours("tflite").shape
    (tmp_path / "m.tflite").write_bytes(layer.model((batch + 1, *rest)))
    with pytest.raises(nc.Error, match="its input and options give"):
        nc.testcase(tmp_path, model=tmp_path / "m.tflite", layer=0)
