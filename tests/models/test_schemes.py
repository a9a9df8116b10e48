"""Checkpoints in the real layouts, against transformers' own dequantization."""

import json

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal, written
from tests.models.checkpoints import (
    BF16,
    BLOCK_FP8,
    CODES,
    FP8,
    REAL,
    SCALED,
    SCALES,
    checkpoint,
    config_of,
    json_array,
)

COMPRESSED = {"quant_method": "compressed-tensors", "format": "float-quantized"}
INT8 = {"a.weight": np.ones((4, 4), "i1"), "a.weight_scale": np.float32([2])}


@pytest.fixture
def block_fp8(tmp_path):
    first = {
        "a.weight": CODES,
        "b.weight": CODES,
        "gate.bias": normal(4),
        "attn.k_scale": normal(1),
    }
    second = {
        "a.weight_scale_inv": SCALES,
        "b.weight_scale_inv": SCALES,
        "a.input_scale": normal(1),
    }
    return checkpoint(tmp_path / "fp8", BLOCK_FP8, first, second)


def test_block_fp8_is_decoded_with_scales_from_another_shard(block_fp8, tmp_path, small_chunks):
    summary = nc.convert(block_fp8, tmp_path / "out", to="bfloat16")
    out = nc.load_all(tmp_path / "out")
    assert list(out) == ["a.weight", "b.weight", "gate.bias"]
    assert_same(out["a.weight"], REAL.astype(BF16))
    assert_same(out["gate.bias"], normal(4))
    assert config_of(tmp_path / "out") == {"torch_dtype": "bfloat16"}
    removed = {"a.weight_scale_inv", "b.weight_scale_inv", "a.input_scale", "attn.k_scale"}
    assert set(summary.removed) == removed


def test_an_excluded_tensor_keeps_its_scales_and_the_config_says_so(block_fp8, tmp_path):
    nc.convert(block_fp8, tmp_path / "out", exclude="a.*")
    out = nc.load_all(tmp_path / "out")
    assert_same(out["a.weight"].codes, CODES)
    assert_same(np.asarray(out["a.weight"]), REAL)
    assert_same(out["b.weight"], REAL.astype(BF16))
    assert config_of(tmp_path / "out")["quantization_config"]["modules_to_not_convert"] == ["b"]


def test_a_shard_without_its_scales_is_never_cast_as_values(block_fp8, tmp_path):
    with pytest.raises(nc.Error, match=r"'a.weight'.*give the whole folder"):
        nc.convert(block_fp8 / "model-0.safetensors", tmp_path / "out.safetensors", to="bf16")


def test_the_block_size_is_never_guessed_from_shapes(tmp_path):
    folder = checkpoint(
        tmp_path / "in", BLOCK_FP8, {"a.weight": CODES, "a.weight_scale_inv": SCALES}
    )
    assert_same(np.asarray(nc.load(folder / "model.safetensors")), REAL)
    (folder / "config.json").unlink()
    with pytest.raises(nc.Error, match="weight_block_size"):
        nc.convert(folder / "model.safetensors", tmp_path / "out.npy")


@pytest.mark.parametrize("scale_shape", [(), (1,), (200,), (200, 1)])
@pytest.mark.parametrize("dtype", [FP8, np.int8])
def test_plain_codes_have_a_scale_for_the_tensor_or_each_row(tmp_path, scale_shape, dtype):
    codes, scale = (
        normal((200, 200)).astype(dtype),
        np.asarray(abs(normal(scale_shape))).astype(BF16),
    )
    shard, points = {"a.weight": codes, "a.weight_scale": scale}, np.zeros(scale_shape, np.int8)
    if dtype is np.int8:
        points = shard["a.weight_zero_point"] = np.full(scale_shape, 3, np.int8)
    quantization = {"quant_method": "compressed-tensors", "format": "naive-quantized"}
    nc.convert(checkpoint(tmp_path / "in", quantization, shard), tmp_path / "out", to="float32")
    expected = (codes.astype("f4") - points.reshape(-1, 1)) * scale.astype("f4").reshape(-1, 1)
    assert_same(nc.load(tmp_path / "out"), expected)


@pytest.mark.parametrize(
    ("quantization", "shard", "named"),
    [
        ({"quant_method": "aqlm"}, {"a.weight": normal((2, 2))}, "'aqlm'"),
        (None, {"a.qweight": np.ones((2, 2), "u1")}, "GPTQ or AWQ"),
        (None, {"a.weight": np.ones((2, 2), "u1"), "a.weight.absmax": normal(1)}, "bitsandbytes"),
        (None, {"a.weight": np.ones((2, 2), "u1"), "a.scales": normal(2)}, "'a.scales'"),
        (
            {"quant_method": "compressed-tensors", "format": "marlin-24"},
            {"a": normal(1)},
            "'marlin-24'",
        ),
        (None, {"proj_blocks": np.ones((2, 1, 16), "u1")}, "'proj_blocks'"),
        (
            {"quant_method": "modelopt", "quant_algo": "FP8"},
            {"e.gate_up_proj": CODES, "e.gate_up_proj_weight_scale": normal(1)},
            "'e.gate_up_proj_weight_scale'",
        ),
        (BLOCK_FP8, {"e.gate_up_proj": CODES}, "'e.gate_up_proj' is part of a quantized"),
        (None, {"wq.weight": CODES, "wq.qscale_weight": normal(1)}, "'wq.qscale_weight'"),
        (None, {"a.weight": CODES, "a.weights_scaling_factor": normal(1)}, "scaling_factor'"),
        (None, {"a.weight": CODES, "a.input_scale": normal(1)}, "'a.weight' is part of"),
        (None, {"e.w1": CODES, "e.w1.scale": normal(1)}, "'e.w1.scale'"),
        (None, {"e.w1": np.ones((2, 2), "i1"), "e.w1_scales": normal(2)}, "'e.w1_scales'"),
        (None, SCALED | {"a.weight_offset": normal(1)}, "'a.weight_offset'"),
        (None, SCALED | {"a.pre_quant_scale": normal(256)}, "'a.pre_quant_scale'"),
        (None, SCALED | {"a.permutation": normal(256)}, "'a.permutation'"),
        (None, SCALED | {"a.rotation.weight": normal((2, 2))}, "'a.rotation.weight'"),
        (None, {"a.weight_scale": normal(1)}, "'a.weight_scale' is part of"),
        (COMPRESSED, SCALED | {"a.weight": normal((2, 2))}, "'a.weight_scale' is part of"),
        (COMPRESSED | {"sparsity_config": {"format": "sparse-24-bitmask"}}, SCALED, "sparse-24"),
        (COMPRESSED | {"transform_config": {"config_groups": 1}}, SCALED, "transform_config"),
        (COMPRESSED | {"config_groups": {"g": {"format": "lut-b"}}}, SCALED, "lut-b"),
        (
            COMPRESSED | {"config_groups": {"g": {"weights": {"actorder": "group"}}}},
            INT8,
            "actorder",
        ),
        (COMPRESSED | {"config_groups": 7}, SCALED, "the settings 7"),
        (COMPRESSED | {"config_groups": {"g": {"weights": {"symmetric": False}}}}, INT8, "part of"),
        (BLOCK_FP8 | {"hadamard": True}, SCALED, "'hadamard'"),
        (BLOCK_FP8, {"a.weight": INT8["a.weight"], "a.scale": normal((4, 1))}, "int8 codes"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, SCALED, "part of a quantized"),
        ({"bits": 4}, SCALED, "config.json does not name"),
        (None, INT8 | {"a.comfy_quant": json_array({"format": "convrot_w4a4"})}, "convrot_w4a4"),
        (None, INT8 | {"a.comfy_quant": json_array({"convrot": True})}, "ComfyUI.*convrot"),
        (None, INT8 | {"a.comfy_quant": json_array({"format": "float8_e5m2"})}, "e5m2 as int8"),
        (COMPRESSED, INT8 | {"a.comfy_quant": json_array({"convrot": True})}, "comfy_quant"),
        (None, {"e.w": np.ones((2, 4, 4), FP8), "e.w_scale": normal((2, 4, 1))}, "config.json"),
    ],
)
def test_an_unknown_scheme_is_refused_by_name_but_can_be_loaded(
    tmp_path, quantization, shard, named
):
    folder = checkpoint(tmp_path / "in", quantization, shard)
    with pytest.raises(nc.Error, match=named):
        nc.convert(folder, tmp_path / "out", to="bfloat16")
    with pytest.warns(UserWarning, match="the arrays as stored"):
        assert list(nc.load_all(folder)) == list(shard)


def test_bare_fp8_is_cast_as_values_where_nothing_speaks_of_scales_for_it(tmp_path):
    shard = {"a.weight": CODES, "norm.scale": normal(2), "norm.mask": np.ones((2, 2), "i1")}
    nc.convert(checkpoint(tmp_path / "in", None, shard), tmp_path / "out", to="float32")
    assert_same(nc.load(tmp_path / "out", "a.weight"), CODES.astype("f4"))


def test_fused_experts_lose_the_scales_of_their_activations_too(tmp_path):
    shard = {"e.up": CODES, "e.up_scale": np.float32([2]), "e.up_input_scale": normal(1)}
    nc.convert(checkpoint(tmp_path / "in", BLOCK_FP8, shard), tmp_path / "out", to="float32")
    assert_same(nc.load(tmp_path / "out"), CODES.astype("f4") * 2)


def test_a_legacy_compression_config_is_read_and_removed(tmp_path):
    folder = checkpoint(tmp_path / "in", None, SCALED)
    legacy = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    written(folder / "config.json", json.dumps({"compression_config": legacy}))
    nc.convert(folder, tmp_path / "out")
    assert config_of(tmp_path / "out") == {}
    written(folder / "config.json", json.dumps({"compression_config": legacy | {"format": "x"}}))
    with pytest.raises(nc.Error, match="'format' set to 'x'"):
        nc.convert(folder, tmp_path / "other")


def test_block_fp8_equals_transformers(tmp_path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=32, dtype="bfloat16")
    shard = {}
    for name, weight in transformers.LlamaForCausalLM(config).state_dict().items():
        shard[name] = weight.float().numpy().astype(BF16)
        if name.endswith("proj.weight"):
            shard[name] = (normal(weight.shape) * 50).astype(FP8)
            shard[f"{name}_scale_inv"] = abs(normal([size // 128 for size in weight.shape])) / 999
    folder = checkpoint(tmp_path / "in", None, shard)
    written(
        folder / "config.json", json.dumps(config.to_dict() | {"quantization_config": BLOCK_FP8})
    )
    nc.convert(folder, tmp_path / "out", to="bfloat16")
    load = transformers.LlamaForCausalLM.from_pretrained
    theirs = load(folder, quantization_config=transformers.FineGrainedFP8Config(dequantize=True))
    ours = load(tmp_path / "out")
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_mxfp4_equals_transformers_in_its_order_of_axes(tmp_path, small_chunks):
    torch = pytest.importorskip("torch")
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    chance = np.random.default_rng(0)
    blocks, scales = (
        chance.integers(0, 256, (3, 70, 2, 16), "u1"),
        chance.integers(110, 130, (3, 70, 2), "u1"),
    )
    shard = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}
    summary = nc.convert(
        checkpoint(tmp_path / "in", {"quant_method": "mxfp4"}, shard), tmp_path / "out"
    )
    theirs = mxfp4.convert_moe_packed_tensors(torch.from_numpy(blocks), torch.from_numpy(scales))
    assert_same(nc.load(tmp_path / "out", "experts.down_proj"), theirs.float().numpy().astype(BF16))
    assert summary.removed == ("experts.down_proj_scales",)


@pytest.mark.parametrize(
    "header",
    [
        {"_quantization_metadata": '{"layers": {"a": {"convrot": true}}}'},
        {"quantization_config": '{"quant_method": "convrot"}'},
        {"quantization_format": "int8 convrot"},
    ],
)
def test_a_header_that_tells_of_another_scheme_is_refused(tmp_path, header):
    folder = checkpoint(tmp_path / "in", None, INT8, header=header)
    for source in (folder, folder / "model.safetensors"):
        with pytest.raises(nc.Error, match="convrot"):
            nc.convert(source, tmp_path / "out.safetensors", to="float32")


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, "W4A8_AWQ"),
        ("quantize_config.json", {"bits": 3}, "GPTQ.*bits"),
    ],
)
def test_a_file_that_tells_of_another_scheme_is_refused(tmp_path, name, settings, named):
    folder = checkpoint(tmp_path / "in", None, INT8)
    written(folder / name, json.dumps(settings))
    with pytest.raises(nc.Error, match=named):
        nc.convert(folder, tmp_path / "out")


@pytest.mark.parametrize("config", ['{"quantization_config": {"quant_method": "awq"}}', "// no"])
def test_a_config_says_nothing_of_a_lone_file_without_codes(tmp_path, config):
    written(tmp_path / "config.json", config)
    nc.save(tmp_path / "x.safetensors", {"x": normal((2, 2)), "ids": np.ones((2, 2), "i4")})
    nc.convert(tmp_path / "x.safetensors", tmp_path / "y.safetensors")
    assert_same(nc.load(tmp_path / "y.safetensors", "x"), normal((2, 2)))


@pytest.mark.parametrize("leaf", ["weight_scale_inv", "weight_scale", "scale", "qscale_weight"])
def test_fp8_has_blocks_of_128_unless_it_says_otherwise(tmp_path, leaf):
    shard = {"a.weight": CODES, f"a.{leaf}": SCALES, "a.bias": normal(200)}
    nc.convert(
        checkpoint(tmp_path / "in", {"quant_method": "fp8"}, shard), tmp_path / "out", to="float32"
    )
    assert list(nc.load_all(tmp_path / "out")) == ["a.weight", "a.bias"]
    assert_same(nc.load(tmp_path / "out", "a.weight"), REAL)


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.float8_e8m0fnu])
def test_fp8_scales_may_be_exponents(tmp_path, dtype):
    shard = {"a.weight": CODES, "a.scale": np.full((2, 2), 125, np.uint8).view(dtype)}
    folder = checkpoint(tmp_path / "in", BLOCK_FP8 | {"scale_fmt": "ue8m0"}, shard)
    assert_same(np.asarray(nc.load(folder)), CODES.astype("f4") / 4)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 1, 1)])
def test_fp8_may_have_a_scale_for_each_expert(tmp_path, shape):
    codes, scales = normal((3, 3, 200)).astype(FP8), np.float32([1, 2, 4])
    shard = {"experts.down_proj": codes, "experts.down_proj_scale_inv": scales.reshape(shape)}
    folder = checkpoint(tmp_path / "in", {"quant_method": "fp8", "weight_block_size": None}, shard)
    assert_same(np.asarray(nc.load(folder)), codes.astype("f4") * scales[:, None, None])


@pytest.mark.parametrize("inputs", [4, 6])
@pytest.mark.parametrize("shape", [(2, 4, 1), (2, 1, 4)])
def test_fbgemm_experts_have_a_scale_for_each_column(tmp_path, inputs, shape):
    codes, scales = normal((2, inputs, 4)).astype(FP8), abs(normal((2, 1, 4)))
    shard = {"experts.down_proj": codes, "experts.down_proj_scale": scales.reshape(shape)}
    folder = checkpoint(tmp_path / "in", {"quant_method": "fbgemm_fp8"}, shard)
    assert_same(np.asarray(nc.load(folder)), codes.astype("f4") * scales)


def test_compressed_tensors_has_groups_and_may_be_sparse_if_stored_dense(tmp_path):
    weights = {"num_bits": 8, "type": "float", "strategy": "group", "group_size": 64}
    settings = {
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "sparsity_config": {"format": "dense", "sparsity_structure": "2:4"},
        "transform_config": {},
    }
    scales = abs(normal((200, 4)))
    shard = {"a.weight": CODES, "a.weight_scale": scales}
    folder = checkpoint(tmp_path / "in", COMPRESSED | settings, shard)
    assert_same(np.asarray(nc.load(folder)), CODES.astype("f4") * scales.repeat(64, axis=1))


@pytest.mark.parametrize("options", [{"scale": 1}, {"bias": 0.5}])
@pytest.mark.parametrize("out", ["out", "out.safetensors"])
def test_a_bias_or_scale_never_acts_on_a_checkpoints_codes(block_fp8, tmp_path, options, out):
    with pytest.raises(nc.Error, match=r"'a.weight' has scales of its own"):
        nc.convert(block_fp8, tmp_path / out, to="bfloat16", **options)
