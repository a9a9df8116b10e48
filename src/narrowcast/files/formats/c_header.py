"""C headers, for firmware: each array is flat, aligned and `static const`. They are never read.

Every identifier starts with the file's own name, so two headers can be included together. A type
that C lacks is written as its bit patterns, packed if it is under 8 bits.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT32, FLOAT64, DType
from narrowcast.files import stored_scales
from narrowcast.files.arrays import StoredArray
from narrowcast.files.formats import Backend, Metadata
from narrowcast.files.io.drafts import Draft

_VALUES_A_LINE = 8
_LONGEST_NAME = 200
# The words of C and C++ that a prefix, an underscore and a name could spell.
_RESERVED = re.compile(
    r"\w+_t|\w+_(cast|eq)|static_assert|thread_local|co_(await|return|yield)|\w+_(MAX|MIN|WIDTH|C)"
)
_SUFFIXES = ("", "_ndim", "_size", "_shape", "_block")
_PRELUDE = """\
#include <stdint.h>

#ifndef NARROWCAST_DATA
#ifdef __GNUC__
#define NARROWCAST_DATA __attribute__((aligned(16), unused)) static const
#define NARROWCAST_INFINITY __builtin_inff()
#define NARROWCAST_NAN(kind, payload) __builtin_##kind(#payload)
#else
#include <math.h>
#ifdef _MSC_VER
#define NARROWCAST_DATA __declspec(align(16)) static const
#else
#define NARROWCAST_DATA _Alignas(16) static const
#endif
#define NARROWCAST_INFINITY INFINITY
#define NARROWCAST_NAN(kind, payload) NAN
#endif
#endif
"""


def export(draft: Draft, arrays: Mapping[str, StoredArray], metadata: Metadata) -> None:
    records, _ = stored_scales.from_metadata(metadata)
    own = {key: text for key, text in metadata.items() if key != stored_scales.KEY}
    prefix = prefix_of(draft.name)
    guard, taken = f"NARROWCAST_{prefix.upper()}_H", set[str]()
    with draft.path.open("w", encoding="ascii", newline="\n") as file:
        file.write("/* Written by narrowcast. */\n")
        file.writelines(f"/* {_remark(key)}: {_remark(text)} */\n" for key, text in own.items())
        file.write(f"#ifndef {guard}\n#define {guard}\n\n{_PRELUDE}")
        for name, array in arrays.items():
            identifier = _new_identifier(f"{prefix}_{_words(name) or 'data'}", taken)
            file.writelines(_declaration(identifier, array, records.get(name)))
        file.write("\n#endif\n")


def prefix_of(file_name: str) -> str:
    prefix = _words(file_name.removesuffix(".h")) or "array"
    return prefix if prefix[0].isalpha() else f"array_{prefix}"


def _words(name: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", name))[:_LONGEST_NAME]


def _remark(text: str) -> str:
    """Text that cannot end a comment, or the line that it is on."""
    return re.sub(r"[^\w ,.:=+-]", " ", text[:_LONGEST_NAME], flags=re.ASCII)


def _new_identifier(wanted: str, taken: set[str]) -> str:
    identifier, numbers = wanted, itertools.count(len(taken))
    while _RESERVED.fullmatch(identifier) or any(identifier + end in taken for end in _SUFFIXES):
        identifier = f"{wanted}_{next(numbers)}"
    taken.update(identifier + end for end in _SUFFIXES)
    return identifier


def _declaration(
    name: str, array: StoredArray, record: stored_scales.Record | None
) -> Iterator[str]:
    spec = record.codes if record else array
    is_native = spec.dtype.in_numpy and spec.dtype.name != "float16"
    form = "" if is_native else ", packed" if spec.dtype.is_packed else ", as bit patterns"
    form += ", each row padded to whole bytes" if record and record.is_padded else ""
    yield f"\n/* {spec}{form} */\n"
    if record and record.block is not None:
        yield f"/* real = {_formula(record)}, with a scale for each block (0: the whole axis) */\n"
        yield _sizes(f"{name}_block", [side or 0 for side in record.block])
    yield f"#define {name}_ndim {len(spec.shape)}\n#define {name}_size {spec.size}\n"
    yield _sizes(f"{name}_shape", list(spec.shape))
    storage = _storage(array.dtype)
    c_type = {"float32": "float", "float64": "double"}.get(storage.name, f"{storage.name}_t")
    # C has no empty arrays.
    yield f"NARROWCAST_DATA {c_type} {name}[{array.nbytes // storage.itemsize or 1}] = {{\n"
    for _, data in array.stream():
        literals = _literals(data.view(storage), is_pattern=not is_native)
        for first in range(0, len(literals), _VALUES_A_LINE):
            yield f"    {', '.join(literals[first : first + _VALUES_A_LINE])},\n"
    yield "};\n" if array.size else "    0,\n};\n"


def _formula(record: stored_scales.Record) -> str:
    code = "(code - zero_point)" if "zero_point" in record.parts else "code"
    scale = "(scale * global_scale)" if "global_scale" in record.parts else "scale"
    return f"{code} * {scale}{' + center' if record.center else ''}"


def _sizes(name: str, sizes: list[int]) -> str:
    c_type = "uint32_t" if max(sizes, default=0) < 2**32 else "uint64_t"
    return f"NARROWCAST_DATA {c_type} {name}[] = {{{', '.join(map(str, sizes or [0]))}}};\n"


def _storage(dtype: DType) -> np.dtype[Any]:
    is_own = dtype in (FLOAT32, FLOAT64) or (dtype.is_integer and not dtype.is_packed)
    return dtype.storage if is_own else np.dtype(f"u{dtype.itemsize}")


def _literals(values: NDArray[Any], *, is_pattern: bool) -> list[str]:
    if is_pattern:
        return [f"0x{code:0{2 * values.itemsize}x}" for code in values.tolist()]
    if values.dtype.kind == "u":
        return [f"{value}{'u' * (values.itemsize > 2)}" for value in values.tolist()]
    if values.dtype.kind == "i":
        # C has no negative literals, and the lowest value's magnitude does not fit its type.
        lowest = np.iinfo(values.dtype).min
        name = f"INT{8 * values.itemsize}_MIN" if values.itemsize > 2 else str(lowest)
        return [name if value == lowest else str(value) for value in values.tolist()]
    suffix = "f" if values.itemsize == 4 else ""
    literals = [digits + suffix for digits in values.astype(str).tolist()]
    codes = values.view(f"u{values.itemsize}")
    for at in np.flatnonzero(~np.isfinite(values)):
        literals[at] = _nonfinite(int(codes[at]), FLOAT32 if suffix else FLOAT64)
    return literals


def _nonfinite(code: int, dtype: DType) -> str:
    sign, quiet_bit = "-" * (code >> (dtype.bits - 1)), 1 << (dtype.mantissa_bits - 1)
    if not code % (2 * quiet_bit):
        return f"{sign}NARROWCAST_INFINITY"
    kind = "nan" + "s" * (not code & quiet_bit) + "f" * (dtype is FLOAT32)
    return f"{sign}NARROWCAST_NAN({kind}, {code % quiet_bit:#x})"


BACKEND = Backend(export=export)
