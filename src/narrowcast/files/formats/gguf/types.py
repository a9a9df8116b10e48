"""ggml's numbers for its types."""

from narrowcast.dtypes import DTYPES, DType

_NAMES = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
_NUMBERS = {name: number for number, name in _NAMES.items()}


def type_of(number: int) -> DType | None:
    return DTYPES[_NAMES[number]] if number in _NAMES else None


def number_of(dtype: DType) -> int | None:
    return _NUMBERS.get(dtype.name)


def values_in_block(dtype: DType) -> int:
    return 1


def why_unknown(number: int) -> str:
    return f"has the ggml type {number:,}, which narrowcast lacks"
