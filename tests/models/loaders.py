"""Tiny random models that transformers writes, and what it makes of a quantized folder."""

import pytest

LLAMA = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 48}
LLAMA |= {"num_attention_heads": 2, "num_key_value_heads": 2, "eos_token_id": 2, "bos_token_id": 1}


def saved_model(folder, kind="llama", auto="AutoModelForCausalLM", shard="1GB", **settings):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    dtype = getattr(torch, settings.pop("dtype", "bfloat16"))
    config = transformers.AutoConfig.for_model(kind, **LLAMA | settings)
    model = getattr(transformers, auto).from_config(config).to(dtype)
    model.save_pretrained(folder, max_shard_size=shard)
    return folder


def weights_after_running(folder, auto="AutoModelForCausalLM", **inputs):
    """compressed-tensors decodes its weights in the first forward pass."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    model, report = getattr(transformers, auto).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    with torch.no_grad():
        assert model(**inputs or {"input_ids": torch.tensor([[3, 4, 5]])})[0].isfinite().all()
    return model.state_dict()


def assert_same_weights(quantized, plain, **options):
    """The loader has the same bits from both folders."""
    torch = pytest.importorskip("torch")
    theirs, ours = (weights_after_running(each, **options) for each in (quantized, plain))
    torch.testing.assert_close({name: theirs[name] for name in ours}, ours, rtol=0, atol=0)
