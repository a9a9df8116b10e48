"""Bytes and formats. `reading.open_source` is the way in, and `writing.Writer` the way out."""
