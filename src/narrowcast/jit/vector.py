"""Values inside a kernel. Their operators emit instructions, and follow the lane type.

Both sides of an operator have one type. Python numbers take the type of the other side, and a
single value is repeated across the other side's lanes. Float arithmetic is never rearranged.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NoReturn

from llvmlite import ir

from narrowcast.jit.emitter import builder, intrinsic


class Type(NamedTuple):
    """The type of one lane."""

    kind: Literal["float", "signed", "unsigned"]
    bits: int

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def signed(self) -> Type:
        return Type("signed", self.bits)

    @property
    def unsigned(self) -> Type:
        return Type("unsigned", self.bits)

    @functools.cache  # noqa: B019
    def llvm(self, lanes: int = 1) -> ir.Type:
        floats = {16: ir.HalfType, 32: ir.FloatType, 64: ir.DoubleType}
        lane = floats[self.bits]() if self.is_float else ir.IntType(self.bits)
        return lane if lanes == 1 else ir.VectorType(lane, lanes)

    def suffix(self, lanes: int = 1) -> str:
        """How an intrinsic's name spells the type."""
        lane = f"{'f' if self.is_float else 'i'}{self.bits}"
        return lane if lanes == 1 else f"v{lanes}{lane}"


F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
I8, I16, I32, I64 = (Type("signed", bits) for bits in (8, 16, 32, 64))
MASK, U8, U16, U32, U64 = (Type("unsigned", bits) for bits in (1, 8, 16, 32, 64))


class Vector:
    """`lanes` values of one type. A scalar is a vector of one lane."""

    def __init__(self, llvm: Any, type: Type, lanes: int = 1) -> None:
        self.llvm, self.type, self.lanes = llvm, type, lanes

    def to(self, type: Type) -> Vector:
        """Convert by value, as C does: floats truncate and must fit, and integers wrap."""
        source = self.type
        if source.is_float != type.is_float:
            sign = "s" if "signed" in (source.kind, type.kind) else "u"
            instruction = f"fpto{sign}i" if source.is_float else f"{sign}itofp"
        elif source.bits == type.bits:
            return self.view(type)
        elif source.is_float:
            instruction = "fpext" if type.bits > source.bits else "fptrunc"
        elif type.bits > source.bits:
            instruction = "sext" if source.kind == "signed" else "zext"
        else:
            instruction = "trunc"
        converted = getattr(builder(), instruction)(self.llvm, type.llvm(self.lanes))
        result = Vector(converted, type, self.lanes)
        # LLVM would move later steps back into float16, which x86 then does one lane at a time.
        return result.apply("arithmetic.fence") if source == F16 else result

    def view(self, type: Type) -> Vector:
        """The same bits as another type, with more or fewer lanes if its width differs."""
        lanes = self.lanes * self.type.bits // type.bits
        return Vector(builder().bitcast(self.llvm, type.llvm(lanes)), type, lanes)

    def broadcast(self, lanes: int) -> Vector:
        """Repeat a scalar across `lanes`."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self.lanes} lanes cannot meet {lanes}")
        if isinstance(self.llvm, ir.Constant):  # This halves the text that LLVM has to read.
            splat = ir.FormattedConstant(self.llvm.type, f"splat ({self.llvm})")
            splat.type = self.type.llvm(lanes)
            return Vector(splat, self.type, lanes)
        undefined = ir.Constant(self.type.llvm(2), ir.Undefined)
        first = builder().insert_element(undefined, self.llvm, constant(0, I32).llvm)
        everywhere = ir.Constant(I32.llvm(lanes), None)
        return Vector(builder().shuffle_vector(first, undefined, everywhere), self.type, lanes)

    def __getitem__(self, lanes: int | slice | Sequence[int]) -> Vector:
        """Pick lanes, by number, slice or list."""
        if self.lanes == 1:
            return self
        picked = range(self.lanes)[lanes] if isinstance(lanes, int | slice) else lanes
        picked = [picked] if isinstance(picked, int) else picked
        indices = constant(picked, I32).llvm
        if len(picked) == 1:
            return Vector(builder().extract_element(self.llvm, indices), self.type)
        shuffled = builder().shuffle_vector(self.llvm, self.llvm, indices)
        return Vector(shuffled, self.type, len(picked))

    def __bool__(self) -> NoReturn:
        raise TypeError("A kernel's value is not known while it is built: use `when` or `select`")

    def __add__(self, other: Value) -> Vector:
        return _arithmetic(self, other, float="fadd", signed="add", unsigned="add")

    def __sub__(self, other: Value) -> Vector:
        return _arithmetic(self, other, float="fsub", signed="sub", unsigned="sub")

    def __mul__(self, other: Value) -> Vector:
        return _arithmetic(self, other, float="fmul", signed="mul", unsigned="mul")

    def __truediv__(self, other: Value) -> Vector:
        return _arithmetic(self, other, float="fdiv")

    def __floordiv__(self, other: Value) -> Vector:
        """Integer division. Unlike Python's, it rounds a negative quotient toward zero."""
        return _arithmetic(self, other, signed="sdiv", unsigned="udiv")

    def __mod__(self, other: Value) -> Vector:
        return _arithmetic(self, other, signed="srem", unsigned="urem")

    def __and__(self, other: Value) -> Vector:
        return _arithmetic(self, other, signed="and_", unsigned="and_")

    def __or__(self, other: Value) -> Vector:
        return _arithmetic(self, other, signed="or_", unsigned="or_")

    def __xor__(self, other: Value) -> Vector:
        return _arithmetic(self, other, signed="xor", unsigned="xor")

    def __lshift__(self, other: Value) -> Vector:
        return _arithmetic(self, other, signed="shl", unsigned="shl")

    def __rshift__(self, other: Value) -> Vector:
        return _arithmetic(self, other, signed="ashr", unsigned="lshr")

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __rsub__(self, other: float) -> Vector:
        return constant(other, self.type) - self

    def __rtruediv__(self, other: float) -> Vector:
        return constant(other, self.type) / self

    def __rlshift__(self, other: int) -> Vector:
        return constant(other, self.type) << self

    def __neg__(self) -> Vector:
        if self.type.is_float:
            return Vector(builder().fneg(self.llvm), self.type, self.lanes)
        return 0 - self

    def __invert__(self) -> Vector:
        return self ^ -1

    def __abs__(self) -> Vector:
        return self.apply("fabs") if self.type.is_float else maximum(self, -self)

    def __eq__(self, other: Value) -> Vector:  # type: ignore[override]
        return _comparison("==", self, other)

    def __ne__(self, other: Value) -> Vector:  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: Value) -> Vector:
        return _comparison("<", self, other)

    def __le__(self, other: Value) -> Vector:
        return _comparison("<=", self, other)

    def __gt__(self, other: Value) -> Vector:
        return _comparison(">", self, other)

    def __ge__(self, other: Value) -> Vector:
        return _comparison(">=", self, other)

    def is_nan(self) -> Vector:
        return self != self

    def is_finite(self) -> Vector:
        return abs(self) < float("inf") if self.type.is_float else self == self

    def apply(self, name: str, *others: Value) -> Vector:
        """Call an LLVM intrinsic whose arguments and result all have one type."""
        first, *rest = unify(self, *others)
        suffix, arguments = first.type.suffix(first.lanes), [v.llvm for v in (first, *rest)]
        result = intrinsic(f"{name}.{suffix}", first.llvm.type, arguments)
        return Vector(result, first.type, first.lanes)


Value = Vector | float


def constant(value: float | Sequence[float], type: Type, lanes: int = 1) -> Vector:
    """One number in every lane, or a number for each lane. Integers wrap."""
    numbers = value if isinstance(value, Sequence) else [value]
    half = 1 << (type.bits - 1)
    exact = [float(n) if type.is_float else (int(n) + half) % (2 * half) - half for n in numbers]
    if len(exact) == 1:
        return Vector(ir.Constant(type.llvm(), exact[0]), type).broadcast(lanes)
    return Vector(ir.Constant(type.llvm(len(exact)), exact), type, len(exact))


def unify(*values: Value, default: Type = I64) -> list[Vector]:
    """Give values one type and one number of lanes."""
    vectors = [value for value in values if isinstance(value, Vector)]
    type = vectors[0].type if vectors else default
    if any(vector.type != type for vector in vectors):
        raise TypeError(f"Types differ, so convert with `to`: {[v.type for v in vectors]}")
    lanes = max((vector.lanes for vector in vectors), default=1)
    return [(v if isinstance(v, Vector) else constant(v, type)).broadcast(lanes) for v in values]


def select(mask: Vector, if_true: Value, if_false: Value) -> Vector:
    """Choose lane by lane. Two Python numbers give a 64-bit integer."""
    yes, no = unify(if_true, if_false)
    lanes = max(mask.lanes, yes.lanes)
    chosen = builder().select(mask.llvm, yes.broadcast(lanes).llvm, no.broadcast(lanes).llvm)
    return Vector(chosen, yes.type, lanes)


def minimum(first: Value, second: Value) -> Vector:
    """The lesser, or `second` if either is NaN."""
    left, right = unify(first, second)
    return select(left < right, left, right)


def maximum(first: Value, second: Value) -> Vector:
    """The greater, or `second` if either is NaN."""
    left, right = unify(first, second)
    return select(left > right, left, right)


def _arithmetic(first: Value, second: Value, **instruction_by_kind: str) -> Vector:
    left, right = unify(first, second)
    emit = getattr(builder(), instruction_by_kind[left.type.kind])
    return Vector(emit(left.llvm, right.llvm), left.type, left.lanes)


def _comparison(relation: str, first: Value, second: Value) -> Vector:
    left, right = unify(first, second)
    kind = left.type.kind
    emit = builder().fcmp_ordered if kind == "float" else getattr(builder(), f"icmp_{kind}")
    return Vector(emit(relation, left.llvm, right.llvm), MASK, left.lanes)
