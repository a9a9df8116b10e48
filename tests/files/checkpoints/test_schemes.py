"""Checkpoints in the real layouts, against transformers' own dequantization."""

import json

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal, safetensors_bytes, written

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
TAGS = {
    "float32": "F32",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "uint8": "U8",
    "int8": "I8",
}
BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
CODES, SCALES = (normal((200, 256)) * 50).astype(FP8), abs(normal((2, 2))) / 100
REAL = CODES.astype(np.float32) * np.kron(SCALES, np.ones((128, 128), np.float32))[:200]


def checkpoint(folder, quantization, *shards):
    folder.mkdir()
    config = {"torch_dtype": "bfloat16", "quantization_config": quantization}
    written(folder / "config.json", json.dumps(config))
    for number, shard in enumerate(shards):
        fields = {name: (TAGS[x.dtype.name], x.shape, x.tobytes()) for name, x in shard.items()}
        written(folder / f"model-{number}.safetensors", safetensors_bytes(fields))
    return folder


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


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
    assert_same(np.asarray(nc.load(folder / "model-0.safetensors")), REAL)
    (folder / "config.json").unlink()
    with pytest.raises(nc.Error, match="weight_block_size"):
        nc.convert(folder / "model-0.safetensors", tmp_path / "out.npy")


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
        ({"quant_method": "awq"}, {"a.weight": normal((2, 2))}, "'awq'"),
        (None, {"a.qweight": np.ones((2, 2), "u1")}, "GPTQ or AWQ"),
        (None, {"a.weight": np.ones((2, 2), "u1"), "a.weight.absmax": normal(1)}, "bitsandbytes"),
        (None, {"a.weight": np.ones((2, 2), "u1"), "a.scales": normal(2)}, "'a.scales'"),
        (
            {"quant_method": "compressed-tensors", "format": "pack-quantized"},
            {"a": normal(1)},
            "'pack-quantized'",
        ),
        (None, {"proj_blocks": np.ones((2, 1, 16), "u1")}, "'proj_blocks'"),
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
    (folder / "model-0.safetensors").rename(folder / "model.safetensors")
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
