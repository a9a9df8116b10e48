"""Language models as llama.cpp takes them: names, settings, tokenizers and mixes of types."""
