"""Casts: `options` apply to any chunk of an array, and `call` binds them to one in memory."""

from narrowcast.casting.options import Cast

__all__ = ["Cast"]
