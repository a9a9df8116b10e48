"""What the cost model assumes of a core. It only has to rank plans, so round figures serve."""

from narrowcast.jit.targets import Target

CYCLES_A_NANOSECOND = 3
# Weights that are larger than this come from memory on every pass. In each pair the first figure
# is Zen 3's, and the second is Zen 5's, which is used for all cores with 64-byte vectors.
_SHARED_CACHE_BYTES = 12 << 20, 24 << 20
_SHARED_CACHE_BYTES_A_CYCLE = 12
_MEMORY_BYTES_A_CYCLE = 5, 8
# The C library hands out blocks up to this size again. Larger ones are fresh pages every time.
_RECYCLED_BYTES = 32 << 20


def cache_bytes(cpu: Target) -> int:
    """The second cache, which is 1 MB or more on the cores that have 64-byte vectors."""
    return 1 << 20 if cpu.vector_bytes >= 64 else 512 << 10


def with_weights(arithmetic: float, streamed_bytes: int, all_bytes: int, cpu: Target) -> float:
    """The cycles of a product that reads `streamed_bytes` of a layer's `all_bytes` of weights."""
    if streamed_bytes <= all_bytes <= cache_bytes(cpu) // 2:
        return arithmetic
    is_wide = cpu.vector_bytes >= 64
    is_cached = all_bytes <= _SHARED_CACHE_BYTES[is_wide]
    rate = _SHARED_CACHE_BYTES_A_CYCLE if is_cached else _MEMORY_BYTES_A_CYCLE[is_wide]
    reading = streamed_bytes / rate
    # Fetching ahead hides most of the lesser of the two.
    return max(arithmetic, reading) + 0.3 * min(arithmetic, reading)


def packing_cycles(packed_bytes: int) -> float:
    """On one core, for weights that are used once."""
    return packed_bytes / (3.5 if packed_bytes <= _RECYCLED_BYTES else 1.2)
