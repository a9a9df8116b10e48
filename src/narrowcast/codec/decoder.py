"""From the codes of any format to exact values that the processor can compute with."""

from narrowcast.codec.codebook import entries
from narrowcast.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, Specials
from narrowcast.jit import F32, F64, I8, U8, U32, Type, Vector, constant, maximum, select, target


def code_type(dtype: DType) -> Type:
    """The lane that holds one code."""
    return Type("unsigned", 8 * dtype.itemsize)


def float_format(type: Type) -> DType:
    """The format of a float lane."""
    return {16: FLOAT16, 32: FLOAT32, 64: FLOAT64}[type.bits]


def decode(codes: Vector, dtype: DType) -> Vector:
    """The exact values: F64 for float64, F32 for other floats and tables, or integers as wide.

    Bits above a code's own are ignored.
    """
    assert not dtype.is_block, "Decode blocks first, with walk.block_decoding"
    if dtype.kind == "bool":
        return (codes != 0).to(U8)
    if dtype.kind == "sign":
        return (codes & 1).view(I8) * 2 - 1
    if dtype.codebook:
        return entries(dtype.codebook, codes)
    if dtype.is_integer:
        spare = codes.type.bits - dtype.bits
        return (codes.view(codes.type.signed) if dtype.is_signed else codes) << spare >> spare
    if dtype.bits >= 32:
        return codes.view(F64 if dtype is FLOAT64 else F32)
    return _decode_narrow_float(codes, dtype) if dtype.has_zero else _decode_exponent(codes, dtype)


def _decode_narrow_float(codes: Vector, dtype: DType) -> Vector:
    """Move the fields into a float that the processor has, and correct for its exponent bias."""
    has_room = dtype.max_exponent + dtype.bias <= FLOAT16.max_exponent + FLOAT16.bias
    holder = FLOAT16 if has_room and target().has_float16 else FLOAT32
    lane, float_lane = code_type(holder), Type("float", holder.bits)
    # Shifting the sign down from the top copies it into the exponent's spare bits, to be cleared.
    on_top = codes.to(lane) << (holder.bits - dtype.bits)
    spare = holder.exponent_bits - dtype.exponent_bits
    if not spare:
        return on_top.view(float_lane).to(F32)
    sign_bit, shift = 1 << (holder.bits - 1), holder.mantissa_bits - dtype.mantissa_bits
    spread, fields = (on_top.view(lane.signed) >> spare).view(lane), (sign_bit >> spare) - 1
    bits, infinity = spread & (sign_bit | fields), holder.max_code + 1
    if dtype.specials is Specials.ZERO_NAN:
        bits = select(bits == sign_bit, sign_bit | holder.nan_code, bits)
    elif dtype.specials is not Specials.NONE:
        bits |= select(
            (spread & fields).view(lane.signed) > dtype.max_code << shift,
            constant(infinity, lane),
            0,
        )
    return bits.view(float_lane).to(F32) * 2.0 ** (holder.bias - dtype.bias)


def _decode_exponent(codes: Vector, dtype: DType) -> Vector:
    """A bare float32 exponent field, except that 0 stands for 2^-127, which is subnormal."""
    fields = maximum(codes.to(U32) << FLOAT32.mantissa_bits, 1 << (FLOAT32.mantissa_bits - 1))
    return select(codes == dtype.nan_code, FLOAT32.nan_code, fields).view(F32)
