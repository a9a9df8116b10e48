"""llama.cpp gives transformers' tokens and logits for the folders that we convert."""

import json
import pydoc_data.topics
import re

import numpy as np
import pytest

import narrowcast as nc
from tests.models.gguf import tiny
from tests.support import llama_cpp

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

PROSE = "The rain in 1987 wasn't what they'd SAID it was, and the rain stayed in the north."
TEXT = f"{PROSE}  Über 12345 naïveCafés/\n\n\tx += 1;\r\n 日本語 🙂 I'LL go   "
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "vocab_size": 640,
}


def trained(pre_tokenizer, alphabet, size):
    """Its merges cross words, so a wrong rule of splitting gives other tokens."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(
        [PROSE, *TEXT.split("a"), *["12", "345", "98", "87", "19"] * 2], trainer
    )
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], list(map(tuple, model["merges"]))


def byte_level():
    whole = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return trained(whole, tiny.BYTES, 350)


def with_first_token(pattern):
    steps, (vocab, merges) = tokenizers.pre_tokenizers, byte_level()
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, ignore_merges=True))
    split = steps.Split(tokenizers.Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = steps.Sequence([split, steps.ByteLevel(False, use_regex=False)])
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|eot_id|>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|begin_of_text|> $A", special_tokens=[("<|begin_of_text|>", len(vocab))]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<|begin_of_text|>", eos_token="<|eot_id|>"
    )


def llama_3():
    from transformers.convert_slow_tokenizer import TikTokenConverter

    return with_first_token(TikTokenConverter().pattern)


def tekken():
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    return with_first_token(
        rf"[^\r\n\p{{L}}\p{{N}}]?{upper}*{lower}+|[^\r\n\p{{L}}\p{{N}}]?{upper}+{lower}*"
        r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def sentencepiece():
    pieces, _ = trained(tokenizers.pre_tokenizers.Metaspace(), [], 130)
    pieces = [piece for piece in pieces if not set(piece) & set("日🙂\n\r\t")]
    texts = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    cuts = [(piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece))]
    merges = [cut for cut in cuts if set(cut) <= set(pieces)]
    vocab = {text: at for at, text in enumerate(texts)}
    return transformers.LlamaTokenizer(vocab, merges, add_bos_token=True)


def qwen():
    return transformers.Qwen2Tokenizer(*byte_level())


def gpt_2():
    return transformers.GPT2Tokenizer(*byte_level())


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


ORIGINAL = {"original_max_position_embeddings": 64}
LLAMA_3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)
MODELS = {
    "llama 2": ("llama", sentencepiece, rope("linear", factor=2.0)),
    "llama 3": ("llama", llama_3, LLAMA_3 | {"tie_word_embeddings": True}),
    "biases": ("llama", gpt_2, {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", tekken, {"head_dim": 32, "sliding_window": 128}),
    "qwen2": ("qwen2", qwen, rope("yarn", factor=4.0, **ORIGINAL)),
    "qwen3": ("qwen3", qwen, {"head_dim": 32, **rope("default")}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_tokens_and_logits_are_those_of_transformers(tmp_path, name):
    kind, make_tokenizer, settings = MODELS[name]
    tokenizer, path = make_tokenizer(), tmp_path / "model.gguf"
    config = transformers.AutoConfig.for_model(kind, **SIZES, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for label, weight in model.named_parameters():
        weight.normal_("norm" in label, 0.2, generator=generator)
    model.save_pretrained(tmp_path / "folder", max_shard_size="200kB")
    tokenizer.save_pretrained(tmp_path / "folder")
    nc.convert(tmp_path / "folder", path)

    text = TEXT + tokenizer.eos_token
    assert llama_cpp.tokens(path, text) == tokenizer(text).input_ids
    ids, logits = llama_cpp.last_logits(path, PROSE * 2)
    expected = model(torch.tensor(ids[None]).long()).logits[0, -1]
    np.testing.assert_allclose(logits, expected, atol=2e-3)
    assert nc.compare_files(path, tmp_path / "folder").ok


@pytest.mark.slow
def test_smollm2_loses_no_more_than_under_llama_quantize(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    wanted = ["*.json", "model.safetensors"]
    folder = hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    monkeypatch.chdir(tmp_path)
    nc.convert(folder, "floats.gguf")
    text = pydoc_data.topics.topics["execmodel"] + TEXT
    expected = transformers.PreTrainedTokenizerFast.from_pretrained(folder)(text).input_ids
    assert llama_cpp.tokens(tmp_path / "floats.gguf", text) == expected

    common = ("llama-perplexity", "--kl-divergence-base", "logits", "-c", 512, "--chunks", 3)
    common += ("-t", 1, "-b", 512)
    llama_cpp.run(*common, "-m", "floats.gguf", "-f", "floats.txt")

    def divergence(path):
        report = llama_cpp.run(*common, "-m", path, "--kl-divergence")
        return float(re.search(r"Mean +KLD: +([0-9.]+)", report)[1])

    for mix in ("q8_0", "q4_k_m"):
        nc.quantize_file(folder, "ours.gguf", mix, overwrite=True)
        llama_cpp.run("llama-quantize", "floats.gguf", "theirs.gguf", mix)
        assert divergence("ours.gguf") <= divergence("theirs.gguf")
