"""The mover for codes under 8 bits, which share bytes: first code in the low bits, as in ONNX.

Single bits go the other way round, as `np.packbits` has them. A byte that is written only in
part is updated atomically, since another thread may be writing the rest of it.
"""

import math

from narrowcast.jit import (
    I64,
    MASK,
    U8,
    U16,
    Pointer,
    Type,
    Variable,
    Vector,
    loop,
    loop_while,
    select,
    target,
    when,
)
from narrowcast.walk.movers import mover_kernel


@mover_kernel
def move_packed(
    memory: Pointer,
    phase: Vector,
    row_stride: Vector,
    step: Vector,
    scratch: Pointer,
    rows: Vector,
    columns: Vector,
    *,
    bits: int,
    is_store: bool,
) -> None:
    is_one_run = row_stride == columns * step
    rows, columns = select(is_one_run, 1, rows), select(is_one_run, rows * columns, columns)
    lanes, group = target().vector_bytes, _group_size(bits)
    move_one, move_vector = (_store_one, _store_vector) if is_store else (_load_one, _load_vector)
    for row in loop(rows):
        start, codes, done = phase + row * row_stride, scratch + row * columns, Variable(0)
        with loop_while(lambda: done.value < columns):  # noqa: B023
            place, left = start + done.value * step, columns - done.value
            is_run = (step == bits) & ((place & 7) == 0) & (left >= group)
            with when(is_run):
                first, here = memory + (place >> 3), codes + done.value
                whole, rest = left & -lanes, left & (lanes - group)
                for column in loop(0, whole, lanes):
                    move_vector(first + column * bits // 8, here + column, bits, None)
                with when(rest != 0):
                    move_vector(first + whole * bits // 8, here + whole, bits, rest)
                done.value += whole + rest
            with when(~is_run):
                move_one(memory + (place >> 3), place & 7, codes + done.value, bits)
                done.value += 1


def _group_size(bits: int) -> int:
    """The fewest codes that fill whole bytes."""
    return 8 // math.gcd(bits, 8)


def _load_vector(packed: Pointer, codes: Pointer, bits: int, count: Vector | None) -> None:
    lanes, group = target().vector_bytes, _group_size(bits)
    loaded = packed.load(lanes * bits // 8, None if count is None else count * bits >> 3)
    if bits == 1:
        codes.store(_mirror_bytes(loaded.view(MASK).to(U8)), count)
        return
    # Give each group a lane of its own, then move each code up into its byte.
    group_bytes = group * bits // 8
    spread = [lane // group * group_bytes + lane % group % group_bytes for lane in range(lanes)]
    groups = loaded[spread].view(Type("unsigned", 8 * group))
    unpacked = groups & ((1 << bits) - 1)
    for at in range(1, group):
        unpacked |= (groups << at * (8 - bits)) & ((1 << bits) - 1) << 8 * at
    codes.store(unpacked.view(U8), count)


def _store_vector(packed: Pointer, codes: Pointer, bits: int, count: Vector | None) -> None:
    lanes, group = target().vector_bytes, _group_size(bits)
    loaded, byte_count = codes.load(lanes, count), None if count is None else count * bits >> 3
    if bits == 1:
        packed.store((_mirror_bytes(loaded) != 0).view(U8), byte_count)
        return
    groups = loaded.view(Type("unsigned", 8 * group))
    joined = groups & ((1 << bits) - 1)
    for at in range(1, group):
        joined |= (groups >> at * (8 - bits)) & ((1 << bits) - 1) << bits * at
    used = [lane for lane in range(lanes) if lane % group < group * bits // 8]
    packed.store(joined.view(U8)[used], byte_count)


def _mirror_bytes(codes: Vector) -> Vector:
    return codes[[lane ^ 7 for lane in range(codes.lanes)]]


def _shift(phase: Vector, bits: int) -> Vector:
    return (7 - phase if bits == 1 else phase).to(U16)


def _load_one(packed: Pointer, phase: Vector, code: Pointer, bits: int) -> None:
    straddles = (phase + bits > 8).to(I64)
    pair = packed[0].to(U16) | packed[straddles].to(U16) << 8
    code[0] = (pair >> _shift(phase, bits)).to(U8) & ((1 << bits) - 1)


def _store_one(packed: Pointer, phase: Vector, code: Pointer, bits: int) -> None:
    field = ((1 << bits) - 1) << _shift(phase, bits)
    placed = code[0].to(U16) << _shift(phase, bits)
    for byte in range(1 if 8 % bits == 0 else 2):
        owned = (field >> 8 * byte).to(U8)
        with when(owned != 0):
            (packed + byte).atomic("and", ~owned)
            (packed + byte).atomic("or", (placed >> 8 * byte).to(U8) & owned)
