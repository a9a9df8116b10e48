"""Bytes in and out: reads at an offset, drafts, and outputs that appear whole or not at all."""
