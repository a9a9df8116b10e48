"""From the codes of any format to exact values that the processor can compute with."""

from narrowcast.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, Specials
from narrowcast.jit import F32, F64, I8, U8, U32, Type, Vector, maximum, select, target


def code_type(dtype: DType) -> Type:
    """The lane that holds one code."""
    return Type("unsigned", 8 * dtype.itemsize)


def float_format(type: Type) -> DType:
    """The format of a float lane."""
    return {16: FLOAT16, 32: FLOAT32, 64: FLOAT64}[type.bits]


def decode(codes: Vector, dtype: DType) -> Vector:
    """The exact values: F64 for float64, F32 for other floats, and integers of the codes' width.

    Bits above a code's own are ignored.
    """
    if dtype.kind == "bool":
        return (codes != 0).to(U8)
    if dtype.kind == "sign":
        return (codes & 1).view(I8) * 2 - 1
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
    wide = codes.to(code_type(holder))
    if dtype.exponent_bits == holder.exponent_bits:
        return (wide << (holder.bits - dtype.bits)).view(Type("float", holder.bits)).to(F32)

    sign_bit = 1 << (dtype.bits - 1)
    magnitude = wide & (sign_bit - 1)
    fields = magnitude << (holder.mantissa_bits - dtype.mantissa_bits)
    if dtype.specials is Specials.ZERO_NAN:
        fields = select(wide == sign_bit, holder.nan_code, fields)
    elif dtype.specials is Specials.TOP_NAN:
        fields = select(magnitude == dtype.nan_code, holder.nan_code, fields)
    elif dtype.specials is Specials.IEEE:
        fields = select(magnitude > dtype.max_code, fields | (holder.max_code + 1), fields)
    bits = fields | (wide & sign_bit) << (holder.bits - dtype.bits)
    return bits.view(Type("float", holder.bits)).to(F32) * 2.0 ** (holder.bias - dtype.bias)


def _decode_exponent(codes: Vector, dtype: DType) -> Vector:
    """A bare float32 exponent field, except that 0 stands for 2^-127, which is subnormal."""
    fields = maximum(codes.to(U32) << FLOAT32.mantissa_bits, 1 << (FLOAT32.mantissa_bits - 1))
    return select(codes == dtype.nan_code, FLOAT32.nan_code, fields).view(F32)
