"""Model folders quantized into compressed-tensors, with transformers as the judge."""

import json

import numpy as np
import pytest
from safetensors import safe_open

import narrowcast as nc
from narrowcast.models.presets import PRESETS
from tests.files.by_hand import assert_same, normal
from tests.models.checkpoints import BF16, checkpoint, config_of
from tests.models.loaders import assert_same_weights, saved_model

ATTENTION = [f"model.layers.0.self_attn.{letter}_proj" for letter in "qkvo"]
O_PROJ = f"{ATTENTION[3]}.weight"
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 128}
WHISPER = {"d_model": 128, "encoder_layers": 1, "decoder_layers": 1, "pad_token_id": 0}
WHISPER |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_source_positions": 4}
WHISPER |= {"encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "decoder_start_token_id": 1}


def by_hand(folder, shape=(128, 256), sizes=(1, 2, 3, 4), **config):
    shard = {
        f"{n}.weight": (normal(shape) * x).astype(BF16)
        for n, x in zip(ATTENTION, sizes, strict=True)
    }
    shard |= {
        "model.embed_tokens.weight": normal((8, 256)).astype(BF16),
        "model.norm.weight": normal(8),
    }
    return checkpoint(folder, None, shard, **config)


def check_in_transformers(model, scheme, loading=None, **options):
    out, back = model.with_name(f"{model.name}-{scheme}"), model.with_name(f"back-{scheme}")
    summary = nc.quantize_file(model, out, scheme, **options)
    nc.convert(out, back)
    assert_same_weights(out, back, **loading or {})
    return summary


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama") / "model"
    return saved_model(folder, shard="100KB", tie_word_embeddings=True)


@pytest.mark.parametrize("scheme", PRESETS)
def test_a_sharded_model_decodes_in_transformers_to_our_bits(llama, scheme):
    summary = check_in_transformers(llama, scheme.upper())
    assert sum(each.action == "quantized" for each in summary.tensors) == 7
    assert summary.snr_db > (18 if "4a16" in scheme else 30)
    index = llama.with_name(f"model-{scheme.upper()}") / "model.safetensors.index.json"
    assert json.loads(index.read_text())["metadata"]["total_size"] == summary.bytes_after


@pytest.mark.parametrize("scheme", ["fp8_dynamic", "w8a16", "w4a16", "mxfp4a16"])
def test_experts_are_quantized_and_routers_are_not(tmp_path, scheme):
    model = saved_model(tmp_path / "m", "qwen2_moe", **EXPERTS, shared_expert_intermediate_size=128)
    summary = check_in_transformers(model, scheme)
    assert sum(each.action == "quantized" for each in summary.tensors) == 4 + 3 * 3
    assert "Left the routers unquantized: 'model.layers.0.mlp.gate'" in str(summary)


def test_experts_that_would_load_with_wrong_values_are_refused(tmp_path):
    model = saved_model(tmp_path / "m", "qwen2_moe", **EXPERTS, shared_expert_intermediate_size=128)
    with pytest.raises(nc.Error, match="without their global scales"):
        nc.quantize_file(model, tmp_path / "out", "nvfp4a16")
    assert not (tmp_path / "out").exists()


def test_a_router_that_the_loader_renames_is_still_listed(tmp_path):
    check_in_transformers(saved_model(tmp_path / "m", "phimoe", num_local_experts=2), "w8a16")


@pytest.mark.parametrize("scheme", ["w4a16", "nvfp4a16"])
def test_a_float16_model_runs(tmp_path, scheme):
    check_in_transformers(saved_model(tmp_path / "m", dtype="float16"), scheme)


def test_a_tied_head_of_another_name_is_listed_as_unquantized(tmp_path):
    torch, auto = pytest.importorskip("torch"), "AutoModelForSpeechSeq2Seq"
    sound = torch.ones(1, 80, 8, dtype=torch.bfloat16)
    loading = {"auto": auto, "input_features": sound, "decoder_input_ids": torch.tensor([[1]])}
    check_in_transformers(saved_model(tmp_path / "m", "whisper", auto, **WHISPER), "w8a16", loading)
    path = tmp_path / "m-w8a16" / "config.json"
    config = json.loads(path.read_text())
    config["quantization_config"]["ignore"] = []
    path.write_text(json.dumps(config))
    nc.convert(path.parent, tmp_path / "part", exclude="*.fc1.*")
    assert_same_weights(tmp_path / "part", tmp_path / "back-w8a16", **loading)


@pytest.mark.parametrize("scheme", PRESETS)
def test_a_layer_has_the_values_that_quantize_gives_however_it_is_cut(
    tmp_path, scheme, small_chunks
):
    model = by_hand(tmp_path / "in", (256, 256) if scheme == "fp8_block" else (45, 256))
    nc.quantize_file(model, tmp_path / "out", scheme)
    options = PRESETS[scheme].options(nc.dtype("bfloat16"))._asdict()
    expected = nc.quantize(nc.load(model, O_PROJ), **options)
    # NVFP4's global scale is stored as its reciprocal.
    found, tolerance = nc.load(tmp_path / "out", O_PROJ), 3e-7 * (scheme == "nvfp4a16")
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=tolerance)


def test_fused_layers_share_the_global_scale_of_the_largest(tmp_path):
    model = by_hand(tmp_path / "in", sizes=(0.02, 0, 0.01, 0.005))
    nc.quantize_file(model, tmp_path / "out", "nvfp4a16")
    with safe_open(tmp_path / "out" / "model.safetensors", "np") as file:
        found = [file.get_tensor(f"{layer}.weight_global_scale")[0] for layer in ATTENTION]
    largest = [
        abs(nc.load(model, f"{ATTENTION[i]}.weight").astype("f4")).max() for i in (0, 0, 0, 3)
    ]
    np.testing.assert_allclose(found, 6 * 448 / np.array(largest), rtol=1e-6)


def test_importance_and_the_group_reach_each_layer(tmp_path):
    model, importance = by_hand(tmp_path / "in"), normal(256) ** 4
    nc.save(tmp_path / "i.safetensors", {O_PROJ: importance})
    nc.quantize_file(
        model, tmp_path / "out", "w4a16", block=32, importance=tmp_path / "i.safetensors"
    )
    options = {"block": 32, "scale_dtype": "bfloat16", "importance": importance}
    expected = nc.quantize(nc.load(model, O_PROJ), "int4", **options)
    assert_same(np.asarray(nc.load(tmp_path / "out", O_PROJ)), np.asarray(expected))


def test_layers_that_are_left_out_lose_their_earlier_scheme(llama, tmp_path):
    nc.quantize_file(llama, tmp_path / "m", "nvfp4a16")
    summary = check_in_transformers(tmp_path / "m", "w8a8", exclude="*.mlp.*")
    assert sum(each.action == "dequantized" for each in summary.tensors) == 3
    assert (
        "model.layers.0.mlp.up_proj"
        in config_of(tmp_path / "m-w8a8")["quantization_config"]["ignore"]
    )


@pytest.mark.parametrize(
    ("scheme", "shape", "options", "message"),
    [
        ("w4a16", (64, 576), {}, r"multiple of 128.*has 576.*\nGive block=64, which fits"),
        ("fp8_block", (192, 128), {}, r"outputs.*q_proj.*\nGive block=64"),
        ("mxfp4a16", (8, 48), {}, r"multiple of 32.*\nGive to='fp8_dynamic'"),
        ("w4a16", (8, 128), {"block": 12}, "multiple of 8"),
        ("w4a16", (8, 128), {"block": (32, 32)}, "one multiple of 8"),
        ("w8a8", (8, 128), {"block": 32}, "leave out block="),
        ("nvfp4a16", (8, 128), {"block": 32}, "leave out block="),
        ("w4a16", (8, 128), {"axis": 0}, "leave out axis="),
        ("w4a16", (8, 128), {"rows": ":4"}, "rows="),
        ("w4a16", (8, 128), {"exclude": "*k_proj*"}, "vLLM runs .*v_proj.* as one layer"),
        ("w4a16", (8, 128), {"include": "*embed*"}, "matches no linear layer"),
        ("w4a16", (8, 128), {"exclude": "*"}, "leaves no linear layer"),
        ("int4", (8, 128), {}, "must name a scheme.*w4a16"),
    ],
)
def test_what_loaders_would_refuse_is_refused_first(tmp_path, scheme, shape, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.quantize_file(by_hand(tmp_path / "in", shape), tmp_path / "out", scheme, **options)
    assert not (tmp_path / "out").exists()


def test_a_scheme_needs_a_folder_on_both_sides(tmp_path):
    model = by_hand(tmp_path / "in")
    for source, out in ((model, "o.safetensors"), (model / "model.safetensors", "o")):
        with pytest.raises(nc.Error, match="For one file, give to='int4'"):
            nc.quantize_file(source, tmp_path / out, "w4a16")


def test_conv1d_is_told_from_a_linear_layer_of_the_same_name(tmp_path):
    shard = {"h.0.attn.c_attn.weight": normal((8, 24)), "wte.weight": normal((8, 8))}
    with pytest.raises(nc.Error, match="only Conv1D layers, embeddings"):
        nc.quantize_file(
            checkpoint(tmp_path / "a", None, shard, model_type="gpt2"), tmp_path / "o", "w8a8"
        )
    nc.quantize_file(
        checkpoint(tmp_path / "b", None, shard, model_type="gpt_bigcode"), tmp_path / "o", "w8a8"
    )
    assert nc.load(tmp_path / "o", "h.0.attn.c_attn.weight").codes.dtype == np.int8
