"""Pointers inside a kernel. No access needs alignment, or can fault or write past its lanes."""

from __future__ import annotations

from typing import Any, Literal

from llvmlite import ir

from narrowcast.jit.control import Variable, when
from narrowcast.jit.emitter import builder, intrinsic, stack_slot, target
from narrowcast.jit.lanes import lane_numbers
from narrowcast.jit.vector import I32, I64, MASK, U8, Type, Value, Vector, constant, select, unify

POINTER = ir.PointerType()
CACHE_LINE = 64
_PAGE = 4096
# The least alignment that a streaming store needs. Every allocator gives it.
STREAM_ALIGNMENT = 16


class Pointer:
    """The address of values of one type. Arithmetic on it counts those values."""

    def __init__(self, llvm: Any, type: Type = U8) -> None:
        self.llvm, self.type = llvm, type

    def view(self, type: Type) -> Pointer:
        return Pointer(self.llvm, type)

    def __add__(self, count: Value) -> Pointer:
        steps = unify(count)[0].to(I64).llvm
        return Pointer(builder().gep(self.llvm, [steps], source_etype=self.type.llvm()), self.type)

    def __getitem__(self, index: Value) -> Vector:
        return (self + index).load()

    def __setitem__(self, index: Value, value: Value) -> None:
        (self + index).store(self._typed(value))

    def pointer(self, index: Value, type: Type = U8) -> Pointer:
        """Follow entry `index` of a table of addresses."""
        return Pointer(builder().load((self.view(I64) + index).llvm, typ=POINTER), type)

    def set_pointer(self, index: Value, pointer: Pointer) -> None:
        builder().store(pointer.llvm, (self.view(I64) + index).llvm)

    def where(self, condition: Vector, otherwise: Pointer) -> Pointer:
        """This address if the scalar `condition` holds, or else the other."""
        return Pointer(builder().select(condition.llvm, self.llvm, otherwise.llvm), self.type)

    def address(self) -> Vector:
        return Vector(builder().ptrtoint(self.llvm, I64.llvm()), I64)

    def load(self, lanes: int = 1, count: Vector | None = None) -> Vector:
        """Read `lanes` values; or only `count` of them, from 0 to `lanes`, and zeros after."""
        if count is None:
            loaded = builder().load(self.llvm, typ=self.type.llvm(lanes), align=1)
            return Vector(loaded, self.type, lanes)
        zeros = constant(0, self.type, lanes)
        if self.type.bits in target().masked_bits:
            arguments = [self.llvm, *_mask_arguments(lanes, count), zeros.llvm]
            name = f"masked.load.{self.type.suffix(lanes)}.p0"
            return Vector(intrinsic(name, zeros.llvm.type, arguments), self.type, lanes)
        # Within a page it is safe to read past the end, and much faster than going by the stack.
        is_within_page = (self.address() & (_PAGE - 1)) <= _PAGE - lanes * self.type.bytes
        loaded_few = Variable(zeros)
        with when(is_within_page & (count != 0), likely=True):
            loaded_few.value = select(first_lanes(count, lanes), self.load(lanes), zeros)
        with when(~is_within_page, likely=False):
            padded = stack(self.type, lanes)
            padded.store(zeros)
            _copy_few(self, padded, count, lanes)
            loaded_few.value = padded.load(lanes)
        return loaded_few.value

    def store(self, value: Vector, count: Vector | None = None) -> None:
        """Write all the lanes of `value`, or only the first `count`, from 0 to all."""
        value = self._typed(value)
        if count is None:
            builder().store(value.llvm, self.llvm, align=1)
        elif target().has_masked_stores:
            arguments = [value.llvm, self.llvm, *_mask_arguments(value.lanes, count)]
            intrinsic(f"masked.store.{self.type.suffix(value.lanes)}.p0", ir.VoidType(), arguments)
        else:
            padded = stack(self.type, value.lanes)
            padded.store(value)
            _copy_few(padded, self, count, value.lanes)

    def stream(self, value: Vector) -> None:
        """Write past the caches, to an address that is a multiple of `STREAM_ALIGNMENT`."""
        store = builder().store(self._typed(value).llvm, self.llvm, align=STREAM_ALIGNMENT)
        store.set_metadata("nontemporal", builder().module.add_metadata([constant(1, I32).llvm]))

    def prefetch(self, *, level: Literal[1, 2] = 1, to_write: bool = False) -> None:
        """Ask for the cache line. The address need not be valid."""
        hints = [constant(hint, I32).llvm for hint in (to_write, 4 - level, 1)]
        intrinsic("prefetch.p0", ir.VoidType(), [self.llvm, *hints])

    def atomic_load(self) -> Vector:
        loaded = builder().load_atomic(self.llvm, "seq_cst", self.type.bytes, typ=self.type.llvm())
        return Vector(loaded, self.type)

    def atomic(
        self, operation: Literal["xchg", "add", "and", "or", "min", "max"], value: Value
    ) -> Vector:
        """Update one integer in a single step, and return what it was."""
        old = builder().atomic_rmw(operation, self.llvm, self._typed(value).llvm, "seq_cst")
        return Vector(old, self.type)

    def compare_and_swap(self, expected: Value, new: Value) -> Vector:
        """Store `new` if the integer is still `expected`, and return whether it was."""
        before, after = self._typed(expected).llvm, self._typed(new).llvm
        outcome = builder().cmpxchg(self.llvm, before, after, "seq_cst")
        return Vector(builder().extract_value(outcome, 1), MASK)

    def call(self, *arguments: Pointer | Value) -> Vector:
        """Call the native function at this address. Like every kernel, it returns an I64."""
        values = [a.llvm if isinstance(a, Pointer) else unify(a)[0].llvm for a in arguments]
        signature = ir.FunctionType(I64.llvm(), [value.type for value in values])
        callee = builder().gep(self.llvm, [constant(0, I64).llvm], source_etype=U8.llvm())
        callee.type = signature.as_pointer()  # llvmlite reads the signature from the callee.
        return Vector(builder().call(callee, values), I64)

    def _typed(self, value: Value) -> Vector:
        return unify(value, constant(0, self.type))[0]


def stack(type: Type, count: int) -> Pointer:
    """Uninitialised room for `count` values, on a cache line, until the kernel returns."""
    return Pointer(stack_slot(ir.ArrayType(type.llvm(), count), CACHE_LINE), type)


def first_lanes(count: Vector, lanes: int) -> Vector:
    """A mask of the first `count` of `lanes` lanes."""
    return lane_numbers(I32, lanes) < count.to(I32)


def _mask_arguments(lanes: int, count: Vector) -> list[Any]:
    alignment = constant(1, I32)
    return [alignment.llvm, first_lanes(count, lanes).llvm]


def _copy_few(source: Pointer, destination: Pointer, count: Vector, limit: int) -> None:
    """Copy `count` values, `limit` at most: one piece for each bit of `count`."""
    for bit in reversed(range(limit.bit_length())):
        piece = 1 << bit
        with when((count & piece) != 0):
            done = count & -(2 * piece)
            (destination + done).store((source + done).load(piece))
