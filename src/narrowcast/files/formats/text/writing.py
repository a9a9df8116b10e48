"""Numbers as the shortest text that reads back to the same bits, spelled as by `repr`."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import DTYPES, FLOAT32, INT64, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec, StoredArray
from narrowcast.files.formats import Metadata
from narrowcast.files.formats.text.scanner import U128
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.scratch import Scratch
from narrowcast.jit import (
    I64,
    U8,
    U32,
    U64,
    Job,
    Pointer,
    Variable,
    Vector,
    loop,
    loop_while,
    maximum,
    records,
    select,
    task_kernel,
    when,
)
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.walk.transfer import real_values

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_VALUES_A_CHUNK = 1 << 17
_MOST_BYTES = len("-2.2250738585072014e-308,")
# The decimal exponents that a float64's last digit can have.
_EXPONENTS = range(-324, 293)
# The shortest digits of this float32, 7.038531e-26, read back as its neighbour by way of float64,
# as most readers go. It is the only such value, and one more digit cures it.
_MISREAD_BITS, _MISREAD_DIGITS, _MISREAD_EXPONENT = 0x15AE43FD, 70385307, -33


def check(specs: Mapping[str, Spec]) -> None:
    (spec,) = specs.values()
    if not spec.size:
        raise Error(f"text cannot keep the shape of an array with no values, {spec}. Write .npy.")


def export(draft: Draft, arrays: Mapping[str, StoredArray], metadata: Metadata) -> None:
    (array,) = arrays.values()
    delimiter, columns = _DELIMITERS[draft.suffix], array.matrix[1]

    def text_of(chunk: Chunk) -> memoryview:
        values = real_values(array.read(chunk, Scratch()))
        return printed(values, columns, delimiter, chunk.position % columns)

    chunks = Chunks.of(array.shape, array.dtype.bits, values=_VALUES_A_CHUNK)
    with draft.path.open("wb") as file, contextlib.closing(ordered_map(text_of, chunks)) as texts:
        file.writelines(texts)


def printed(
    values: NDArray[Any], columns: int, delimiter: str, first_column: int = 0
) -> memoryview:
    """Lines of `columns` values each."""
    values = _widened(values)
    text, length = np.empty(values.size * _MOST_BYTES, np.uint8), np.zeros(1, np.int64)
    job = _Rows(values, values.size, first_column, columns, ord(delimiter), _powers(), text, length)
    Job(_print_rows.address(dtype=DTYPES[values.dtype.name]), job, tasks=1, nanoseconds=0).run()
    return text[: length[0]].data


def _widened(values: NDArray[Any]) -> NDArray[Any]:
    """The values in one of the kernel's four types."""
    if values.dtype.kind == "f":
        return np.ascontiguousarray(values, np.promote_types(values.dtype, np.float32))
    return np.ascontiguousarray(values, np.int64 if values.dtype.kind == "i" else np.uint64)


@functools.cache
def _powers() -> NDArray[np.uint64]:
    """For each k of `_EXPONENTS`, the leading 128 bits of 10^-k, rounded up, low word first."""
    words: list[int] = []
    for k in _EXPONENTS:
        numerator, denominator = 10 ** max(-k, 0) << 1200, 10 ** max(k, 0)
        excess = (numerator // denominator).bit_length() - 128
        words += reversed(divmod(-(-numerator // (denominator << excess)), 2**64))
    return np.array(words, np.uint64)


class _Rows(NamedTuple):
    values: records.Address
    size: records.Word
    first_column: records.Word
    columns: records.Word
    delimiter: records.Word
    powers: records.Address
    text: records.Address
    length: records.Address
    """Where the kernel leaves the length of the text."""


class _Printer:
    def __init__(self, text: Pointer) -> None:
        self.text, self.at = text, Variable(0)

    def put(self, *characters: Vector | int) -> None:
        for character in characters:
            self.text[self.at.value] = character
            self.at.value += 1

    def put_decimal(self, number: Vector, places: Vector | int = 0) -> None:
        """`number` / 10^`places`, with a digit before the point, and no point if `places` is 0."""
        places = Variable(places).value
        count = maximum(_count_digits(number), places + 1)
        self.at.value += count + (places > 0).to(I64)
        self.text[self.at.value - places - 1] = ord(".")  # With no places, a digit replaces it.
        rest = Variable(number)
        for place in loop(count):
            past_point = ((places > 0) & (place >= places)).to(I64)
            self.text[self.at.value - 1 - place - past_point] = (rest.value % 10).to(U8) + ord("0")
            rest.value //= 10

    def put_float(self, digits: Vector, exponent: Vector) -> None:
        """`digits` * 10^`exponent`. A whole number keeps ".0", so that it reads back as a float."""
        count = _count_digits(digits)
        leading = exponent + count - 1
        is_scientific = (leading < -4) | (leading > 15)
        number, places = Variable(digits), Variable(select(is_scientific, count - 1, -exponent))
        with loop_while(lambda: ~is_scientific & (places.value < 1)):
            number.value *= 10
            places.value += 1
        self.put_decimal(number.value, places.value)
        with when(is_scientific):
            self.put(ord("e"), select(leading < 0, ord("-"), ord("+")).to(U8))
            with when(abs(leading) < 10):
                self.put(ord("0"))
            self.put_decimal(abs(leading).to(U64))


def _count_digits(number: Vector) -> Vector:
    return sum(((number >= 10**power).to(I64) for power in range(1, 20)), Variable(1).value)


@task_kernel
def _print_rows(
    parameters: Pointer, buffers: Pointer, task: Vector, thread: Vector, *, dtype: DType
) -> None:
    job = records.read(_Rows, parameters)
    printer, column = _Printer(job.text), Variable(job.first_column)
    for index in loop(job.size):
        bits = job.values.view(U32 if dtype is FLOAT32 else U64)[index].to(U64)
        if dtype.is_float:
            _print_float(printer, bits, dtype, job.powers.view(U64))
        else:
            is_negative = (bits >= 2**63) & (dtype is INT64)
            with when(is_negative):
                printer.put(ord("-"))
            printer.put_decimal(select(is_negative, -bits, bits))
        column.value = select(column.value + 1 == job.columns, 0, column.value + 1)
        printer.put(select(column.value == 0, ord("\n"), job.delimiter).to(U8))
    job.length.view(I64)[0] = printer.at.value


def _print_float(printer: _Printer, bits: Vector, dtype: DType, powers: Pointer) -> None:
    sign = 1 << (dtype.bits - 1)
    magnitude, infinity = bits & (sign - 1), sign - (1 << dtype.mantissa_bits)
    with when((bits >= sign) & (magnitude <= infinity)):
        printer.put(ord("-"))
    for special, is_it in (
        (b"0.0", magnitude == 0),
        (b"inf", magnitude == infinity),
        (b"nan", magnitude > infinity),
    ):
        with when(is_it, likely=False):
            printer.put(*special)
    with when((magnitude != 0) & (magnitude < infinity), likely=True):
        digits, exponent = map(Variable, _shortest(magnitude, dtype, powers))
        if dtype is FLOAT32:
            with when(magnitude == _MISREAD_BITS, likely=False):
                digits.value, exponent.value = _MISREAD_DIGITS, _MISREAD_EXPONENT
        with loop_while(lambda: digits.value % 10 == 0):
            digits.value //= 10
            exponent.value += 1
        printer.put_float(digits.value, exponent.value)


def _shortest(magnitude: Vector, dtype: DType, powers: Pointer) -> tuple[Vector, Vector]:
    """The digits and exponent of the shortest decimal that rounds to a positive, finite float.

    This is Giulietti's Schubfach. In units of the right 10^k, the numbers that round to the float
    include a whole number, and at most one multiple of ten, which is then the shortest.
    """
    unit, bias = 1 << dtype.mantissa_bits, (1 << (dtype.bits - dtype.mantissa_bits - 2)) - 1
    biased = maximum(magnitude >> dtype.mantissa_bits, 1)
    significand = magnitude - (biased - 1) * unit
    twos = biased.to(I64) - bias - dtype.mantissa_bits
    # Below a power of two, floats lie twice as close.
    is_lopsided = (significand == unit) & (biased > 1)
    # The constants are log10(2), log10(4/3) and log2(10), in fixed point.
    k = (twos * 1262611 - is_lopsided.to(I64) * 524031) >> 22
    shift = (twos + (k * -1741647 >> 19) + 1).to(U64)
    low, high = (powers[2 * (k - _EXPONENTS.start) + word].to(U128) for word in (0, 1))

    def scaled(quarters: Vector) -> Vector:
        """Quarters of the float's last place, as quarters of 10^k. It is odd if inexact."""
        factor = (quarters << shift).to(U128)
        product = high * factor + (low * factor >> 64)
        return (product >> 64).to(U64) | (product.to(U64) > 1).to(U64)

    # The ends of the range are ties, which round to this float only if it is even.
    exact, is_odd = scaled(4 * significand), significand & 1
    least = scaled(4 * significand - 2 + is_lopsided.to(U64)) + is_odd
    most = scaled(4 * significand + 2) - is_odd
    floor, ten = exact // 4, most // 40 * 10
    is_nearer_above = exact + (floor & 1) > 4 * floor + 2
    is_above = (4 * floor < least) | (is_nearer_above & (4 * floor + 4 <= most))
    return select((4 * ten >= least) & (floor >= 10), ten, floor + is_above.to(U64)), k
