"""GGUF, the format of llama.cpp: typed metadata, a list of tensors, and then their aligned data."""

from narrowcast.files.formats import Backend
from narrowcast.files.formats.gguf.reading import read
from narrowcast.files.formats.gguf.writing import lay_out

BACKEND = Backend(read, lay_out, can_name=lambda spec: True)
