"""Arithmetic that has no operator. Each gives the same bits on every target, unless it says not."""

from narrowcast.jit.emitter import intrinsic, target
from narrowcast.jit.lanes import split
from narrowcast.jit.vector import I16, I32, Type, Value, Vector, maximum, minimum, select


def clamp(value: Vector, low: Value, high: Value) -> Vector:
    """Limit to [low, high]. NaN becomes `low`."""
    return minimum(maximum(value, low), high)


def saturate(value: Vector, type: Type) -> Vector:
    """Convert integers, limiting them to the new type's range."""
    if value.type == I32 and type.bits == 8 and value.lanes == target().vector_bytes == 32:
        return _pack_avx2(value, type)
    lowest, highest = zip(*map(_limits, (value.type, type)), strict=True)
    return clamp(value, max(lowest), min(highest)).to(type)


def _pack_avx2(value: Vector, type: Type) -> Vector:
    """AVX2 packs within each half of a register. One shuffle mends that, where LLVM uses three."""
    quarters = [quarter.llvm for quarter in split(value, 8)]
    halves = [intrinsic("x86.avx2.packssdw", I16.llvm(16), quarters[at : at + 2]) for at in (0, 2)]
    name = "packsswb" if type.kind == "signed" else "packuswb"
    packed = Vector(intrinsic(f"x86.avx2.{name}", type.llvm(32), halves), type, 32)
    return packed.view(I32)[[0, 4, 1, 5, 2, 6, 3, 7]].view(type)


def _limits(type: Type) -> tuple[int, int]:
    lowest = -(1 << (type.bits - 1)) if type.kind == "signed" else 0
    return lowest, lowest + (1 << type.bits) - 1


def ceil_divide(count: Vector, divisor: Value) -> Vector:
    return (count + divisor - 1) // divisor


def copy_sign(magnitude: Vector, sign: Value) -> Vector:
    return magnitude.apply("copysign", sign)


def sqrt(value: Vector) -> Vector:
    return value.apply("sqrt")


def swap_bytes(value: Vector) -> Vector:
    return value.apply("bswap")


def multiply_add(first: Vector, second: Value, addend: Value) -> Vector:
    """`first * second + addend`, with one rounding or two: the result depends on the target."""
    return first.apply("fmuladd", second, addend)


def nearest(value: Vector) -> Vector:
    """Round to a whole number, ties to even."""
    if target().has_rounding:
        return value.apply("roundeven")
    # From this magnitude up a float has no fraction, so adding it rounds the fraction away.
    whole = 2.0 ** (23 if value.type.bits == 32 else 52)
    return select(abs(value) < whole, copy_sign(abs(value) + whole - whole, value), value)


def nearest_integer(value: Vector) -> Vector:
    """Round floats to I32, ties to even. They must fit."""
    name = f"lrint.{I32.suffix(value.lanes)}.{value.type.suffix(value.lanes)}"
    if value.lanes == 1:  # A lone lrint can become a call to the C library.
        return nearest(value).to(I32)
    return Vector(intrinsic(name, I32.llvm(value.lanes), [value.llvm]), I32, value.lanes)


def floor(value: Vector) -> Vector:
    if target().has_rounding:
        return value.apply("floor")
    rounded = nearest(value)
    return select(rounded > value, rounded - 1, rounded)
