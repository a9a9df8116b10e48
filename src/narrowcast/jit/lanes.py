"""Moving values between lanes, and folding lanes into one."""

import functools
import operator
from collections.abc import Callable, Sequence

from narrowcast.jit.emitter import builder, intrinsic, target
from narrowcast.jit.vector import F32, I8, I32, I64, MASK, Type, Vector, constant, select

_PERMUTES = {32: "x86.avx2.permps", 64: "x86.avx512.permvar.sf.512"}


def lane_numbers(type: Type, lanes: int) -> Vector:
    """0, 1, 2 and so on."""
    return constant(range(lanes), type)


def shuffle(first: Vector, second: Vector, picked: Sequence[int]) -> Vector:
    """Pick lanes from two vectors of one size, numbered on from the first into the second."""
    shuffled = builder().shuffle_vector(first.llvm, second.llvm, constant(picked, I32).llvm)
    return Vector(shuffled, first.type, len(picked))


def concatenate(vectors: Sequence[Vector]) -> Vector:
    """Join a power of two of vectors of one size."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first, second = concatenate(vectors[:half]), concatenate(vectors[half:])
    return shuffle(first, second, range(2 * first.lanes))


def split(vector: Vector, lanes: int) -> list[Vector]:
    return [vector[start : start + lanes] for start in range(0, vector.lanes, lanes)]


def interleave(first: Vector, second: Vector) -> Vector:
    """first[0], second[0], first[1], second[1] and so on."""
    lanes = first.lanes
    return shuffle(first, second, [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)])


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square block whose side is a power of two."""
    side, lane_bits = len(rows), rows[0].type.bits
    # Shuffles are cheap within 128 bits. So transpose squares of that size, and then move them.
    small = min(side, 128 // lane_bits)
    within = [_shuffle_perfectly(rows[at : at + small], 1) for at in range(0, side, small)]
    across = [_shuffle_perfectly(squares, small) for squares in zip(*within, strict=True)]
    return [row for squares in zip(*across, strict=True) for row in squares]


def _shuffle_perfectly(rows: Sequence[Vector], unit: int) -> Sequence[Vector]:
    """Transpose each square of `len(rows)` units. A round rotates the bits of (row, unit)."""
    half, lanes, run = len(rows) // 2, rows[0].lanes, len(rows) * unit
    low = [
        lane // run * run + lane % run // (2 * unit) * unit + lane % unit + lane // unit % 2 * lanes
        for lane in range(lanes)
    ]
    halves = (low, [lane + run // 2 for lane in low])
    for _ in range(half.bit_length()):
        rows = [shuffle(rows[at], rows[at + half], picks) for at in range(half) for picks in halves]
    return rows


def look_up_bytes(table: Vector, indices: Vector) -> Vector:
    """`table[index]` for 16 bytes of each. The indices must be under 16."""
    if target().architecture == "aarch64":
        name = "aarch64.neon.tbl1.v16i8"
    elif target().vector_bytes > 16:
        name = "x86.ssse3.pshuf.b.128"
    else:
        picks = (select(indices == at, table[at], 0) for at in range(table.lanes))
        return functools.reduce(operator.or_, picks)
    return Vector(intrinsic(name, table.llvm.type, [table.llvm, indices.llvm]), table.type, 16)


def look_up_any_byte(table: Vector, indices: Vector) -> Vector:
    """`table[index]` for 128 or 256 bytes and a register of indices, on AVX2 or with VBMI."""
    if table.lanes == 256:
        within = indices if target().has_byte_tables else indices & 0x7F
        low, high = (look_up_any_byte(half, within) for half in split(table, 128))
        return select(indices.view(I8) < 0, high, low)
    if not target().has_byte_tables:
        return _look_up_in_rows(table, indices)
    first, second = (part.llvm for part in split(table, 64))
    name = "x86.avx512.vpermi2var.qi.512"
    return Vector(intrinsic(name, first.type, [first, indices.llvm, second]), table.type, 64)


def _look_up_in_rows(table: Vector, indices: Vector) -> Vector:
    """AVX2 looks in one row of 16 bytes at a time, and finds zero for a negative index.

    So each row holds its difference from the last, and all rows up to an index's own are summed.
    """
    rows, found = [concatenate([row, row]) for row in split(table, 16)], []
    for at, row in enumerate(rows):
        arguments = [(row ^ rows[at - 1] if at else row).llvm, (indices - 16 * at).llvm]
        found.append(Vector(intrinsic("x86.avx2.pshuf.b", row.llvm.type, arguments), row.type, 32))
    return functools.reduce(operator.xor, found)


def look_up(table: Vector, indices: Vector) -> Vector:
    """`table[indices % len(table)]`, for a power of two of F32 entries and 32-bit indices.

    On x86 a table of one register is one instruction. Elsewhere it is a select for each entry.
    """
    cpu = target()
    permute = (
        _PERMUTES.get(cpu.vector_bytes)
        if cpu.vector_bytes == 32 or "avx512f" in cpu.needs
        else None
    )
    if table.lanes == 1:
        return table.broadcast(indices.lanes)
    if permute and table.lanes == indices.lanes == cpu.vector_bytes // F32.bytes:
        picked = intrinsic(permute, table.llvm.type, [table.llvm, indices.llvm])
        return Vector(picked, F32, indices.lanes)
    low, high = (look_up(half, indices) for half in split(table, table.lanes // 2))
    return select(indices.view(I32) << 33 - table.lanes.bit_length() < 0, high, low)


def fold(vector: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Combine the two halves until one lane is left: the same order on every target."""
    while vector.lanes > 1:
        vector = combine(*split(vector, vector.lanes // 2))
    return vector


def count_lanes(mask: Vector) -> Vector:
    return mask.view(Type("unsigned", mask.lanes)).apply("ctpop").to(I64)


def any_nan(value: Vector) -> Vector:
    """`any_lane(value.is_nan())`, at one comparison for two registers."""
    lanes = target().vector_bytes // value.type.bytes
    if value.lanes <= lanes:
        return any_lane(value.is_nan())
    registers = split(value, lanes)
    pairs = zip(registers[::2], registers[1::2], strict=True)
    masks = [Vector(builder().fcmp_unordered("uno", a.llvm, b.llvm), MASK, lanes) for a, b in pairs]
    return any_lane(functools.reduce(operator.or_, masks))


def any_lane(mask: Vector) -> Vector:
    return mask.view(Type("unsigned", mask.lanes)) != 0
