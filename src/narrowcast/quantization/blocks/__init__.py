"""Quantizing to ggml's block types, whose scales are stored among their codes."""
