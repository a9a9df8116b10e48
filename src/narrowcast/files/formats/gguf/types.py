"""ggml's numbers for its types. The gguf package describes and decodes those that we lack."""

import functools
from typing import Any

import numpy as np

from narrowcast.block_types import BlockType, stored_dtype
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.files.messages import import_extra

# Listed here so that the usual files need no extra, and are spared its import.
_NUMBERS = {
    **{"float32": 0, "float16": 1, "bfloat16": 30, "float64": 28},
    **{"int8": 24, "int16": 25, "int32": 26, "int64": 27},
    **{"q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20, "iq4_xs": 23},
    **{"q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14},
}
_NAMES = {number: name for name, number in _NUMBERS.items()}


@functools.cache
def type_of(number: int) -> DType | None:
    """None if even the gguf package does not know it."""
    if number in _NAMES:
        return stored_dtype(_NAMES[number])
    for kind, (values, size) in import_extra("gguf", "gguf").GGML_QUANT_SIZES.items():
        if kind == number:
            decoder = functools.partial(_decode, number)
            name, bits = kind.name.lower(), min(8 * size // values, 8)
            return BlockType(
                name, "block", bits, True, values=values, block_bytes=size, decoder=decoder
            )
    return None


def number_of(dtype: DType) -> int | None:
    if isinstance(dtype, BlockType) and dtype.decoder:
        return int(import_extra("gguf", "gguf").GGMLQuantizationType[dtype.name.upper()])
    return _NUMBERS.get(dtype.name)


def _decode(number: int, blocks: Any) -> Any:
    gguf = import_extra("gguf", "gguf")
    kind = gguf.GGMLQuantizationType(number)
    try:
        with np.errstate(all="ignore"):
            return gguf.dequantize(blocks, kind)
    except NotImplementedError:
        raise Error(f"the gguf package cannot decode {kind.name.lower()}.") from None
