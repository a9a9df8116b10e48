"""Number formats. Each is one row of `DTYPES`, and everything else is derived from the row."""

from __future__ import annotations

import enum
import functools
import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from narrowcast.errors import Error


class Specials(enum.Enum):
    """Which codes of a format are not finite numbers."""

    NONE = "every code is a finite number"
    IEEE = "the top exponent holds the infinities and NaN"
    TOP_NAN = "the largest magnitude is NaN"
    ZERO_NAN = "the code of negative zero is NaN"


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A number format, with its `name` and its `bits`. `dtype` finds the one instance of each."""

    name: str
    kind: Literal["float", "int", "bool", "sign", "block", "table"]
    bits: int
    is_signed: bool
    mantissa_bits: int = 0
    bias: int = 0
    specials: Specials = Specials.NONE
    safetensors: str | None = None
    """Its name in a safetensors header, if it has one."""
    dlpack: int | None = None
    """Its `DLDataTypeCode`, which names it together with `bits`."""
    codebook: tuple[float, ...] = ()
    """For the kind "table": the value of each code, in rising order."""

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind == "int"

    @property
    def is_block(self) -> bool:
        """Whether it is one of ggml's types, which `block_types` describes."""
        return self.kind == "block"

    @property
    def has_infinity(self) -> bool:
        return self.specials is Specials.IEEE

    @property
    def has_nan(self) -> bool:
        return self.specials is not Specials.NONE

    @property
    def has_zero(self) -> bool:
        """False for a bare sign, and for a bare exponent, which has no subnormals either."""
        return self.mantissa_bits > 0 if self.is_float else self.kind != "sign"

    @functools.cached_property
    def itemsize(self) -> int:
        """Bytes that a value takes when it is not packed."""
        return -(-self.bits // 8)

    @property
    def is_packed(self) -> bool:
        """Whether values share bytes in a `Tensor` or a file. A bool takes a whole byte."""
        return self.bits < 8

    def nbytes(self, count: int) -> int:
        """Bytes that `count` values take in a `Tensor` or a file."""
        return -(-count * self.bits // 8)

    def nbits(self, count: int) -> int:
        return count * self.bits

    def count_in(self, nbits: int) -> int:
        """How many whole values fit in `nbits`."""
        return nbits // self.bits

    def sides(self, ndim: int) -> tuple[int, ...]:
        """How many values along each axis are stored as one, if any are."""
        return ()

    @property
    def exponent_bits(self) -> int:
        return self.bits - self.is_signed - self.mantissa_bits

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal float."""
        return self.has_zero - self.bias

    @property
    def max_exponent(self) -> int:
        """The exponent of the largest finite value."""
        return math.frexp(self.max)[1] - 1 if self.is_float else int(self.max).bit_length() - 1

    @property
    def max_code(self) -> int:
        """The bit pattern of the largest finite value."""
        if self.kind in ("bool", "sign"):
            return 1
        if self.codebook:
            return len(self.codebook) - 1
        reserved = {Specials.IEEE: 1 << self.mantissa_bits, Specials.TOP_NAN: 1}
        return (1 << (self.bits - self.is_signed)) - 1 - reserved.get(self.specials, 0)

    @property
    def nan_code(self) -> int:
        """The bit pattern of the one quiet NaN that narrowcast writes, before its sign."""
        quiet_bit = 1 << (self.mantissa_bits - 1) if self.has_infinity else 0
        return self.max_code + 1 + quiet_bit

    @functools.cached_property
    def max(self) -> float:
        """The largest finite value: an exact `int` for integer types."""
        if not self.is_float:
            return self.codebook[-1] if self.codebook else self.max_code
        exponent, fraction = divmod(self.max_code, 1 << self.mantissa_bits)
        return math.ldexp(1 + fraction * self.eps, exponent - self.bias)

    @property
    def min(self) -> float:
        """The lowest finite value: an exact `int` for integer types."""
        if self.is_float:
            return -self.max if self.is_signed else self.smallest_subnormal
        if self.kind == "sign":
            return -1
        if self.codebook:
            return self.codebook[0]
        return -self.max - 1 if self.is_signed else 0

    @property
    def eps(self) -> float:
        """The gap between 1 and the next value."""
        return math.ldexp(1, -self.mantissa_bits)

    @property
    def smallest_subnormal(self) -> float:
        """The smallest value above zero."""
        return math.ldexp(self.eps, self.min_exponent) if self.is_float else 1

    @functools.cache  # noqa: B019
    def holds(self, other: DType) -> bool:
        """Whether every finite value of `other` is also a value of this type."""
        if self.kind in ("sign", "block", "table") or other.is_block:
            return other is self
        if other.codebook:
            return self.holds(FLOAT32)
        covers = self.min <= other.min and other.max <= self.max
        if not self.is_float:
            return covers and not other.is_float
        digits = other.mantissa_bits + 1 if other.is_float else int(other.max).bit_length()
        is_as_fine = self.smallest_subnormal <= other.smallest_subnormal
        return covers and is_as_fine and digits <= self.mantissa_bits + 1

    @property
    def in_numpy(self) -> bool:
        """Whether NumPy has the type without ml_dtypes."""
        return self.bits >= 8 and (not self.is_float or self.name == f"float{self.bits}")

    @property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type. This may import ml_dtypes, which is slow: commands use `storage`."""
        if self.in_numpy or self.kind in ("sign", "table"):
            return self.storage
        import ml_dtypes

        scalar_type: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar_type)

    @functools.cached_property
    def storage(self) -> np.dtype[Any]:
        """NumPy's own type for this one, or else the unsigned integer that holds its bits."""
        return np.dtype(self.name if self.in_numpy else f"u{self.itemsize}")

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"dtype({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...] | str:
        return "NF4" if self is NF4 else (dtype, (self.name,))


# name, kind, bits, is_signed, mantissa_bits, bias, specials, safetensors, dlpack
_ROWS = (
    DType("float64", "float", 64, True, 52, 1023, Specials.IEEE, "F64", 2),
    DType("float32", "float", 32, True, 23, 127, Specials.IEEE, "F32", 2),
    DType("float16", "float", 16, True, 10, 15, Specials.IEEE, "F16", 2),
    DType("bfloat16", "float", 16, True, 7, 127, Specials.IEEE, "BF16", 4),
    DType("float8_e4m3fn", "float", 8, True, 3, 7, Specials.TOP_NAN, "F8_E4M3", 10),
    DType("float8_e5m2", "float", 8, True, 2, 15, Specials.IEEE, "F8_E5M2", 12),
    DType("float8_e4m3fnuz", "float", 8, True, 3, 8, Specials.ZERO_NAN, "F8_E4M3FNUZ", 11),
    DType("float8_e5m2fnuz", "float", 8, True, 2, 16, Specials.ZERO_NAN, "F8_E5M2FNUZ", 13),
    DType("float8_e8m0fnu", "float", 8, False, 0, 127, Specials.TOP_NAN, "F8_E8M0", 14),
    DType("float6_e2m3fn", "float", 6, True, 3, 1, Specials.NONE, "F6_E2M3", 15),
    DType("float6_e3m2fn", "float", 6, True, 2, 3, Specials.NONE, "F6_E3M2", 16),
    DType("float4_e2m1fn", "float", 4, True, 1, 1, Specials.NONE, "F4", 17),
    *(DType(f"int{n}", "int", n, True, dlpack=0) for n in (2, 4)),
    *(DType(f"int{n}", "int", n, True, safetensors=f"I{n}", dlpack=0) for n in (8, 16, 32, 64)),
    *(DType(f"uint{n}", "int", n, False, dlpack=1) for n in (2, 4)),
    *(DType(f"uint{n}", "int", n, False, safetensors=f"U{n}", dlpack=1) for n in (8, 16, 32, 64)),
    DType("bool", "bool", 8, False, safetensors="BOOL", dlpack=6),
)
DTYPES = {row.name: row for row in _ROWS}
# The codes of the `binary` recipe: 0 is -1 and 1 is +1. Only a `Tensor` can have this type.
BINARY = DType("binary", "sign", 1, True)
# QLoRA's NormalFloat (Dettmers et al., 2023): quantiles of a normal distribution, as float32.
_NORMAL_QUANTILES = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip
# The codes of the `nf4` recipe. Only a `Tensor` with scales can have this type.
NF4 = DType("nf4", "table", 4, True, codebook=_NORMAL_QUANTILES)

FLOAT64, FLOAT32, FLOAT16 = DTYPES["float64"], DTYPES["float32"], DTYPES["float16"]
BFLOAT16, E8M0, BOOL = DTYPES["bfloat16"], DTYPES["float8_e8m0fnu"], DTYPES["bool"]
INT8, INT16, INT32, INT64 = DTYPES["int8"], DTYPES["int16"], DTYPES["int32"], DTYPES["int64"]
UINT8, UINT32, UINT64 = DTYPES["uint8"], DTYPES["uint32"], DTYPES["uint64"]


def work_dtype(*formats: DType) -> DType:
    """float32 if it holds every value of all `formats`, and otherwise float64.

    >>> work_dtype(BFLOAT16, INT8), work_dtype(INT32)
    (dtype('float32'), dtype('float64'))
    """
    return FLOAT32 if all(map(FLOAT32.holds, formats)) else FLOAT64


_AMBIGUOUS = {
    "float": "float32 or float64",
    "int": "int32 or int64",
    **dict.fromkeys(("float8", "fp8", "f8"), "float8_e4m3fn or float8_e5m2"),
    # In ml_dtypes this is another format, with infinities.
    "float8_e4m3": "float8_e4m3fn if that is meant, since ml_dtypes' own is not supported",
    **dict.fromkeys(("float6", "fp6", "f6"), "float6_e2m3fn or float6_e3m2fn"),
}


def _spellings(row: DType) -> list[str]:
    family, _, fields = row.name.partition("_")
    if not fields:
        abbreviations = (("float", "f"), ("float", "fp"), ("uint", "u"), ("int", "i"))
        return [family.replace(word, short) for word, short in abbreviations] + [family]
    prefixes = ("", f"{family}_", f"fp{row.bits}_", f"f{row.bits}_")
    endings = (fields, fields.removesuffix("fn").removesuffix("fnu"))
    return [prefix + ending for prefix in prefixes for ending in endings]


_BY_SPELLING = {spelling: row for row in _ROWS for spelling in _spellings(row)} | {
    "binary": BINARY,
    "double": FLOAT64,
    "single": FLOAT32,
    "half": FLOAT16,
    "fp4": DTYPES["float4_e2m1fn"],
}


def dtype(name: object) -> DType:
    """Find a number format by name, by a usual short form, or from a NumPy or PyTorch type.

    >>> dtype("e4m3"), dtype("e4m3").max
    (dtype('float8_e4m3fn'), 448.0)
    """
    if isinstance(name, DType) and name.kind not in ("block", "table"):
        return name
    if isinstance(name, np.dtype):
        spelling = name.name
    elif isinstance(name, type):
        is_concrete = name in (float, int) or name in np.sctypeDict.values()
        spelling = np.dtype(name).name if is_concrete else name.__name__
    else:
        spelling = str(name).strip().lower().removeprefix("torch.")
    if spelling in _AMBIGUOUS:
        raise Error(f"The type {spelling!r} is ambiguous: say {_AMBIGUOUS[spelling]}.")
    if spelling in _BY_SPELLING:
        return _BY_SPELLING[spelling]
    if spelling == NF4.name:
        raise Error("nf4 is a recipe with scales, not a number type. Only quantize makes it.")
    if re.fullmatch(r"q\d_k_[sml]", spelling):
        raise Error(
            f"{spelling!r} is a mix for a whole model, from its folder or from a GGUF file that "
            f"names its architecture, into a .gguf file. Other tensors take {spelling[:-2]}."
        )
    if re.fullmatch(r"i?q\d_\w+", spelling):
        raise Error(
            f"{spelling!r} names ggml's blocks, not a number type. Only quantize makes those, "
            "and Tensor.from_bytes takes their bytes."
        )
    raise Error(f"{spelling!r} is not a type that narrowcast has. Use one of {', '.join(DTYPES)}.")
