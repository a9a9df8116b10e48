"""Random language models that are small enough to run in a test, with a tokenizer of 60 words."""

import random

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS, WINDOW = 60, 32
IDS = random.Random(0).choices(range(2, WORDS), k=80)
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": WINDOW,
    "vocab_size": WORDS,
    "initializer_range": 0.2,
}


def saved_model(folder, model_type="llama", *, starts_text=False, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    model.save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(WORDS)}, unk_token="w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if starts_text:
        template = tokenizers.processors.TemplateProcessing("w1 $A", special_tokens=[("w1", 1)])
        tokenizer.post_processor = template
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return model.eval()


def saved_text(path, encoding="utf-8"):
    path.write_text(" ".join(f"w{n}" for n in IDS), encoding)
    return path


def windows(start=()):
    step = WINDOW - len(start)
    return [torch.tensor([[*start, *IDS[at : at + step]]]) for at in range(0, len(IDS), step)]
