"""Multiply-accumulate, in which one lane of the sums may take several narrow products at once.

The integer kinds are exact, and wrap only when a 32-bit sum does. That rules out x86's
`vpmaddubsw`, which saturates: without VNNI, bytes are widened to 16 bits first.
"""

from typing import NamedTuple

from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.emitter import intrinsic, target
from narrowcast.jit.lanes import concatenate, split
from narrowcast.jit.targets import Target
from narrowcast.jit.vector import I8, I16, I32, U8, Type, Vector


class Dot(NamedTuple):
    """The types of a multiply-accumulate. A word is as many inputs as fill one lane of the sums."""

    inputs: Type
    weights: Type
    sums: Type

    @classmethod
    def of_floats(cls, type: Type) -> "Dot":
        return cls(type, type, type)

    @classmethod
    def of_bytes(cls, cpu: Target) -> "Dot":
        """The fastest exact kind for 8-bit inputs and signed 8-bit weights."""
        if _has_vnni(cpu):
            return cls(U8, I8, I32)
        return cls(I8, I8, I32) if "dotprod" in cpu.extras else PAIRS

    @property
    def depth(self) -> int:
        """The values in a word."""
        return self.sums.bits // self.weights.bits

    def is_fused(self, cpu: Target) -> bool:
        """Whether it is one instruction, and so needs no register for the products."""
        return cpu.has_fma if self.sums.is_float else self.depth == 4 or _has_vnni(cpu)

    def accumulate(self, sums: Vector, inputs: Vector, weights: Vector) -> Vector:
        """Add each word's products to its lane. All three are native vectors of the sums' type."""
        if self.sums.is_float:
            return multiply_add(inputs, weights, sums)
        cpu, bits = target(), sums.lanes * sums.type.bits
        if _has_vnni(cpu):
            name = "vpdpbusd" if self.depth == 4 else "vpdpwssd"
            return _call(f"x86.avx512.{name}.{bits}", sums, sums, inputs, weights)
        inputs, weights = inputs.view(self.inputs), weights.view(self.weights)
        if "dotprod" in cpu.extras and self.depth == 4:
            return _call("aarch64.neon.sdot.v4i32.v16i8", sums, sums, inputs, weights)
        if self.depth == 2:
            return sums + add_pairs(inputs, weights)
        products = inputs.to(self.sums) * weights.to(self.sums)
        return sum((products[place :: self.depth] for place in range(self.depth)), sums)


PAIRS = Dot(I16, I16, I32)

_PAIRWISE = {128: "x86.sse2.pmadd.wd", 256: "x86.avx2.pmadd.wd", 512: "x86.avx512.pmaddw.d.512"}


def add_pairs(inputs: Vector, weights: Vector) -> Vector:
    """The I32 sum of each two neighbouring products of I16."""
    cpu = target()
    lanes = min(inputs.lanes, cpu.vector_bytes // I16.bytes)
    if cpu.architecture != "x86_64" or lanes < 8 or (lanes == 32 and "avx512bw" not in cpu.needs):
        products = inputs.to(I32) * weights.to(I32)
        return products[0::2] + products[1::2]
    pairs = zip(split(inputs, lanes), split(weights, lanes), strict=True)
    return concatenate([_call(_PAIRWISE[16 * lanes], a.view(I32), a, b) for a, b in pairs])


def add_byte_pairs(unsigned: Vector, signed: Vector) -> Vector:
    """AVX2's and AVX-512's sums of two products of bytes. The caller keeps them within 16 bits."""
    inputs, weights = unsigned.view(U8), signed.view(I8)
    name = "x86.avx2.pmadd.ub.sw" if inputs.lanes == 32 else "x86.avx512.pmaddubs.w.512"
    return _call(name, inputs.view(I16), inputs, weights)


def _has_vnni(cpu: Target) -> bool:
    return "avx512vnni" in cpu.extras or "avxvnni" in cpu.extras


def _call(name: str, like: Vector, *arguments: Vector) -> Vector:
    result = intrinsic(name, like.llvm.type, [argument.llvm for argument in arguments])
    return Vector(result, like.type, like.lanes)
