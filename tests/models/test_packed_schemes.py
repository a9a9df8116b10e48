"""Checkpoints with packed codes, against their own libraries and against plain NumPy.

gptqmodel and ModelOpt need environments of their own, so their layouts are packed by hand here.
"""

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal
from tests.models.checkpoints import BF16, FP8, checkpoint, config_of
from tests.models.loaders import assert_same_weights, saved_model

OUTPUTS, INPUTS = 72, 192
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def packed(codes, bits, order=None):
    """Words along the last axis, whose first field is the lowest."""
    fields = codes.astype(np.int64).reshape(len(codes), -1, 32 // bits)[..., order or slice(None)]
    return (fields << bits * np.arange(32 // bits)).sum(axis=-1).astype(np.uint32).view(np.int32)


def random_layer(bits, group, is_reordered=False):
    """Codes, zero points, scales and groups, each with the inputs first, and the real weight."""
    chance, size = np.random.default_rng(bits), INPUTS if group == -1 else group
    groups = np.arange(INPUTS, dtype=np.int32) // size
    groups = chance.permutation(groups) if is_reordered else groups
    codes = chance.integers(0, 2**bits, (INPUTS, OUTPUTS))
    zeros = chance.integers(0, 2**bits, (groups.max() + 1, OUTPUTS))
    scales = chance.uniform(0.001, 0.01, zeros.shape).astype(np.float16)
    real = ((codes - zeros[groups]) * scales[groups].astype(np.float64)).T.astype(np.float32)
    return codes, zeros, scales, groups, real


def gptq(bits=4, group=64, is_reordered=False, format="gptq"):
    codes, zeros, scales, groups, real = random_layer(bits, group, is_reordered)
    ones = packed(np.ones_like(zeros), bits) * (format == "gptq")
    arrays = {"qweight": packed(codes.T, bits).T, "qzeros": packed(zeros, bits) - ones}
    arrays |= {"scales": scales, "g_idx": groups}
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": False}
    settings |= {"desc_act": is_reordered, "checkpoint_format": format}
    return settings, {f"m.0.o_proj.{leaf}": array for leaf, array in arrays.items()}, real


def awq(group=64):
    codes, zeros, scales, _, real = random_layer(4, group)
    arrays = {"qweight": packed(codes, 4, AWQ_ORDER), "qzeros": packed(zeros, 4, AWQ_ORDER)}
    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    shard = {f"m.0.o_proj.{leaf}": array for leaf, array in (arrays | {"scales": scales}).items()}
    return settings, shard, real


def modelopt():
    codes, scales = random_layer(4, 16)[0].T.astype("u1"), abs(normal((OUTPUTS, 12))).astype(FP8)
    arrays = {"weight": codes[:, ::2] | codes[:, 1::2] << 4, "weight_scale": scales}
    arrays |= {"weight_scale_2": np.array(0.0137, "f4"), "input_scale": np.array(3, "f4")}
    steps = (scales.astype("f4") * np.float32(0.0137)).repeat(16, axis=1)
    real = codes.view(ml_dtypes.float4_e2m1fn).astype("f4") * steps
    settings = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
    return settings, {f"m.0.o_proj.{leaf}": array for leaf, array in arrays.items()}, real


LAYOUTS = {
    "gptq": gptq(),
    "gptq with a short last group": gptq(group=128),
    "gptq by rows": gptq(group=-1),
    "gptq act-order": gptq(is_reordered=True),
    "gptq 8 bits act-order": gptq(8, 32, is_reordered=True),
    "gptq v2": gptq(format="gptq_v2"),
    "awq": awq(),
    "modelopt": modelopt(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_reader_gives_the_real_weight(tmp_path, layout, small_chunks):
    settings, shard, real = LAYOUTS[layout]
    folder = checkpoint(tmp_path / "in", settings, *({name: shard[name]} for name in shard))
    assert_same(np.asarray(nc.load(folder, "m.0.o_proj.weight")), real)
    assert_same(np.asarray(nc.load(folder, rows="3:14")), real[3:14])
    summary = nc.convert(folder, tmp_path / "out")
    assert_same(nc.load(tmp_path / "out"), real.astype(BF16))
    assert config_of(tmp_path / "out") == {"torch_dtype": "bfloat16"}
    assert summary.bytes_before == sum(array.nbytes for array in shard.values())


@pytest.mark.parametrize("layout", ["gptq act-order", "awq", "modelopt"])
def test_one_scheme_goes_to_another_in_one_step(tmp_path, layout):
    settings, shard, real = LAYOUTS[layout]
    nc.quantize_file(checkpoint(tmp_path / "in", settings, shard), tmp_path / "out", "w8a8")
    expected = nc.quantize(real, "int8", axis=0, scale_dtype="bfloat16")
    assert_same(nc.load(tmp_path / "out").codes, expected.codes)
    assert config_of(tmp_path / "out")["quantization_config"]["format"] == "int-quantized"


@pytest.mark.parametrize(
    ("layout", "settings", "arrays", "named"),
    [
        ("gptq", {"bits": 3}, {}, "'bits' set to 3"),
        ("gptq", {"bits": 8}, {}, "group_size that fits"),
        ("gptq", {"group_size": 32}, {}, "group_size that fits"),
        ("gptq", {"checkpoint_format": "marlin"}, {}, "marlin"),
        ("gptq", {"format": "gptq_v2"}, {}, "both gptq and gptq_v2"),
        ("gptq", {"rotation": "hadamard"}, {}, "rotation"),
        ("gptq", {}, {"qzeros": None}, "give the whole folder"),
        ("gptq", {}, {"g_idx": np.full(INPUTS, 3, "i4")}, "has no scale"),
        ("gptq", {}, {"scales": np.full((3, OUTPUTS), np.nan, "f2")}, "a scale of nan"),
        ("gptq", {}, {"lora_A": normal(2)}, "lora_A"),
        ("gptq act-order", {}, {"g_idx": None}, "give the whole folder"),
        ("awq", {"version": "gemv"}, {}, "gemv"),
        ("awq", {"quant_method": "gptq", "version": None}, {}, "group_size that fits"),
        ("modelopt", {}, {"pre_quant_scale": normal(INPUTS)}, "pre_quant_scale"),
        ("modelopt", {}, {"weight_scale_2": np.array(0, "f4")}, "a scale of 0"),
    ],
)
def test_what_is_not_understood_in_full_is_refused(tmp_path, layout, settings, arrays, named):
    own, shard, _ = LAYOUTS[layout]
    shard = shard | {f"m.0.o_proj.{leaf}": array for leaf, array in arrays.items()}
    shard = {name: array for name, array in shard.items() if array is not None}
    with pytest.raises(nc.Error, match=named):
        nc.convert(checkpoint(tmp_path / "in", own | settings, shard), tmp_path / "out")


def test_gptq_is_dequantized_whole_since_it_lists_no_plain_layers(tmp_path):
    settings, shard, _ = LAYOUTS["gptq"]
    other = {name.replace("m.0", "m.1"): array for name, array in shard.items()}
    with pytest.raises(nc.Error, match="dequantized whole"):
        nc.convert(
            checkpoint(tmp_path / "in", settings, shard | other), tmp_path / "o", exclude="m.1*"
        )


@pytest.mark.parametrize(
    "scheme", ["W4A16", "W4A16_ASYM", "W8A16", "NVFP4A16", "MXFP4A16", "MXFP8A16"]
)
def test_what_compressed_tensors_wrote_decodes_to_its_bits(tmp_path, scheme):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    library = pytest.importorskip("compressed_tensors.quantization")
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = transformers.AutoModelForCausalLM.from_pretrained(saved_model(tmp_path / "model"))
    config = library.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    library.apply_quantization_config(model, config)
    for layer in (each for each in model.modules() if hasattr(each, "weight_scale")):
        weights, overall = layer.quantization_scheme.weights, None
        groups = layer.weight.data.unflatten(1, (-1, weights.group_size))
        if hasattr(layer, "weight_global_scale"):
            overall = layer.weight_global_scale.data = generate_gparam(groups.min(), groups.max())
        scale, point = calculate_qparams(groups.amin(-1), groups.amax(-1), weights, overall)
        layer.weight_scale.data = scale.to(torch.bfloat16)
        if not weights.symmetric:
            layer.weight_zero_point.data = point
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path / "in")
    compressor.update_config(tmp_path / "in")
    assert nc.convert(tmp_path / "in", tmp_path / "out").removed
    assert_same_weights(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize(
    "settings",
    [
        {"load_in_8bit": True},
        {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_quant_storage": "bfloat16"},
        {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
    ],
)
def test_what_bitsandbytes_wrote_decodes_to_its_bits(tmp_path, settings, small_chunks):
    """With 264 inputs, a block of 64 runs on into the next row."""
    transformers, library = pytest.importorskip("transformers"), pytest.importorskip("bitsandbytes")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        saved_model(tmp_path / "model", intermediate_size=264, dtype="float32"),
        quantization_config=transformers.BitsAndBytesConfig(**settings),
        device_map="cpu",
    )
    model.save_pretrained(tmp_path / "in")
    nc.convert(tmp_path / "in", tmp_path / "out", to="float32")
    loaded, converted = nc.load_all(tmp_path / "in"), nc.load_all(tmp_path / "out")
    assert set(converted) == set(nc.load_all(tmp_path / "model"))
    for name, weight in model.named_parameters():
        if hasattr(weight, "quant_state"):
            weight = library.functional.dequantize_4bit(weight.data, weight.quant_state)
        elif hasattr(weight, "SCB"):
            weight = library.functional.int8_vectorwise_dequant(weight.data, weight.SCB)
        assert_same(converted[name], weight.detach().numpy())
        assert_same(np.asarray(loaded[name]), converted[name])
    name = "model.layers.0.mlp.down_proj.weight"
    nc.convert(tmp_path / "in", tmp_path / "rows.npy", name=name, rows="3:9")
    assert_same(np.load(tmp_path / "rows.npy"), converted[name][3:9])


def test_bitsandbytes_fp4_is_refused_by_name(tmp_path):
    shard = {"a.weight": np.ones((32, 1), "u1"), "a.weight.absmax": normal(1)}
    shard["a.weight.quant_state.bitsandbytes__fp4"] = np.ones(2, "u1")
    with pytest.raises(nc.Error, match="bitsandbytes FP4"):
        nc.convert(
            checkpoint(tmp_path / "in", {"quant_method": "bitsandbytes"}, shard), tmp_path / "o"
        )
