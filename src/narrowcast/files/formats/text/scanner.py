"""A kernel that reads plain rows of plain numbers, at half a gigabyte a second on one core.

It never decides anything hard. A field that is not a short decimal, or that lies too near the
midpoint of two floats, is handed back by its place. A line of another shape fails the whole piece.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT64, INT64, DType
from narrowcast.files.formats.text.dialect import SPACES, Dialect
from narrowcast.files.io.scratch import Bytes
from narrowcast.jit import (
    F64,
    I32,
    I64,
    MASK,
    U8,
    U64,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    loop,
    loop_while,
    minimum,
    records,
    select,
    task_kernel,
    when,
)
from narrowcast.jit.lanes import any_lane

PADDING = b"\n" * 16
"""What must follow the text: digits are read eight at a time, and no scan passes a line's end."""

# Less text than this is parsed in less time than it takes to compile the scanner.
FAST_BYTES = 256 << 10
# Within these powers of ten, no result is subnormal or infinite.
_POWERS = range(-280, 281)
# No run of this many digits passes 2^64.
_MOST_DIGITS = 19
# If more is handed back than this allows, Python is quicker at reading whole lines.
_BYTES_FOR_EACH_LEFT = 32
# float64 holds this many powers of ten exactly.
_EXACT_POWERS = 23
U128 = Type("unsigned", 128)


class Scanned(NamedTuple):
    values: NDArray[Any]
    left: list[list[int]]
    """For each value that is still to be read: its position, and where its text starts and ends."""


class _Scan(NamedTuple):
    text: records.Address
    length: records.Word
    fields: records.Word
    first_wanted: records.Word
    stop_wanted: records.Word
    most_left: records.Word
    tables: records.Address
    values: records.Address
    left: records.Address
    counts: records.Address
    """Where the kernel says how many values it has read, and how many of those it has left."""


def scan(text: Bytes, dialect: Dialect, dtype: DType) -> Scanned | None:
    """`text` ends with `PADDING`. None if a line has another shape, or much would be left."""
    most_left = len(text) // _BYTES_FOR_EACH_LEFT + 16
    # A value that is not left takes two bytes. The limit is checked only at the end of a line.
    values = np.empty(len(text) // 2 + most_left + dialect.fields, dtype.storage)
    left, counts = np.empty((most_left + dialect.fields, 3), np.int32), np.zeros(2, np.int64)
    kernel = _scan_rows.address(delimiter=dialect.delimiter, decimal=dialect.decimal, dtype=dtype)
    length, columns = len(text) - len(PADDING), dialect.columns
    wanted = dialect.fields, columns.start, columns.stop
    job = _Scan(text, length, *wanted, most_left, _tables(), values, left, counts)
    if Job(kernel, job, tasks=1, nanoseconds=0).run():
        return None
    return Scanned(values[: counts[0]].reshape(-1, len(columns)), left[: counts[1]].tolist())


@functools.cache
def _tables() -> NDArray[np.int64]:
    """Powers of ten: 8 integers, the exact floats, and `_POWERS` as 63 bits and a power of two."""
    words = [10**count for count in range(8)]
    words += np.array([float(10**count) for count in range(_EXACT_POWERS)]).view(np.int64).tolist()
    for power in _POWERS:
        scaled = (10 ** max(power, 0) << 1024) // 10 ** max(-power, 0)
        excess = scaled.bit_length() - 63
        words += [scaled >> excess, excess - 1024]
    return np.array(words, np.int64)


class _TextCursor:
    def __init__(self, text: Pointer, delimiter: str) -> None:
        self.text, self.delimiter, self.at = text, delimiter, Variable(0)

    def sees(self, characters: str) -> Vector:
        here = self.text[self.at.value]
        return functools.reduce(Vector.__or__, (here == ord(each) for each in characters))

    def take(self, characters: str) -> Vector:
        """Step over one of `characters`, and say whether there was one."""
        is_there = self.sees(characters)
        self.at.value += is_there.to(I64)
        return is_there

    def skip_blanks(self) -> None:
        with loop_while(lambda: self.sees(" " if self.delimiter == "\t" else " \t")):
            self.at.value += 1

    def ends_field(self) -> Vector:
        return self.sees("\r\n" + (" \t" if self.delimiter == SPACES else self.delimiter))

    def skip_field(self) -> Vector:
        """Step to the field's end, and say whether the line ended within quotes."""
        is_quoted = Variable(constant(0, MASK))
        with loop_while(lambda: ~(self.sees("\r\n") | (self.ends_field() & ~is_quoted.value))):
            is_quoted.value ^= self.sees('"')
            self.at.value += 1
        return is_quoted.value

    def take_line_end(self) -> Vector:
        return self.take("\r") | self.take("\n")

    def take_few_digits(self, number: Variable) -> Vector:
        """Append a run of digits to `number`, which may wrap, and count them."""
        start = self.at.value
        with loop_while(lambda: self.text[self.at.value] - ord("0") <= 9):
            number.value = number.value * 10 + (self.text[self.at.value] - ord("0")).to(U64)
            self.at.value += 1
        return self.at.value - start

    def take_digits(self, number: Variable, tens: Pointer) -> Vector:
        """The same, eight at a time, for runs that are long or of any length."""
        start = self.at.value
        with loop_while(lambda: ~any_lane(self._next_eight() > 9)):
            number.value = number.value * 10**8 + _as_number(self._next_eight().view(U64))
            self.at.value += 8
        others = (self._next_eight() > 9).view(U8).to(U64)
        count = ((others - 1) & ~others).apply("ctpop")
        # Two shifts, since one by all 64 bits would be undefined.
        last = self._next_eight().view(U64) << 8 << (56 - 8 * count)
        number.value = number.value * tens[count] + _as_number(last)
        self.at.value += count.to(I64)
        return self.at.value - start

    def _next_eight(self) -> Vector:
        return (self.text + self.at.value).load(8) - ord("0")


def _as_number(digits: Vector) -> Vector:
    """Eight digits, one in each byte and the first in the lowest, joined in pairs thrice."""
    for width, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF)):
        digits = (digits * (1 + (10**width << 8 * width)) >> 8 * width) & mask
    return digits


@task_kernel
def _scan_rows(
    parameters: Pointer,
    buffers: Pointer,
    task: Vector,
    thread: Vector,
    *,
    delimiter: str,
    decimal: str,
    dtype: DType,
) -> Vector:
    job = records.read(_Scan, parameters)
    cursor, tables = _TextCursor(job.text, delimiter), job.tables.view(U64)
    values, left = job.values.view(U64), job.left.view(I32)
    done, handed_back, is_wrong = Variable(0), Variable(0), Variable(constant(0, MASK))
    with loop_while(lambda: (cursor.at.value < job.length) & ~is_wrong.value):
        cursor.skip_blanks()
        is_blank = cursor.take_line_end()
        is_wrong.value = is_blank & (job.fields == 1)  # It may be a missing value.
        with when(~is_blank):
            is_wrong.value = cursor.sees("#")
            for column in loop(job.fields):
                is_wrong.value |= cursor.sees("\r\n")
                start = cursor.at.value
                is_wanted = (job.first_wanted <= column) & (column < job.stop_wanted)
                bits, is_hard = _take_number(cursor, tables, decimal, dtype)
                with when(is_hard, likely=False):
                    cursor.at.value = start
                    is_wrong.value |= cursor.skip_field()
                    for word, place in enumerate((done.value, start, cursor.at.value)):
                        left[3 * handed_back.value + word] = place.to(left.type)
                    handed_back.value += is_wanted.to(I64)
                values[done.value] = bits
                done.value += is_wanted.to(I64)
                with when(cursor.sees(delimiter), likely=True):
                    cursor.at.value += 1
                cursor.skip_blanks()
            is_wrong.value |= ~cursor.take_line_end() | (handed_back.value > job.most_left)
    counts = job.counts.view(I64)
    counts[0], counts[1] = done.value, handed_back.value
    failed: Vector = is_wrong.value
    return failed


def _take_number(
    cursor: _TextCursor, tables: Pointer, decimal: str, dtype: DType
) -> tuple[Vector, Vector]:
    """A field's value as 64 bits, and whether it must be handed back instead."""
    is_quoted = cursor.sees('"')
    with when(is_quoted, likely=False):
        cursor.at.value += 1
    is_negative = cursor.take("-")
    if dtype is FLOAT64:
        magnitude, is_hard = _take_float(cursor, tables, decimal, is_quoted)
        bits = magnitude.view(U64) | (is_negative.to(U64) << 63)
    else:
        digits = Variable(constant(0, U64))
        count = cursor.take_digits(digits, tables)
        bits = select(is_negative, -digits.value, digits.value)
        is_too_wide = digits.value >= 2**63 if dtype is INT64 else is_negative
        is_hard = (count == 0) | (count > _MOST_DIGITS) | is_too_wide
    is_unfinished = Variable(is_quoted | ~cursor.ends_field())
    with when(is_unfinished.value, likely=False):
        is_closed = cursor.take('"') == is_quoted
        if cursor.delimiter != SPACES:
            cursor.skip_blanks()
        is_unfinished.value = ~(is_closed & cursor.ends_field())
    return bits, is_hard | is_unfinished.value


def _take_float(
    cursor: _TextCursor, tables: Pointer, decimal: str, is_quoted: Vector
) -> tuple[Vector, Vector]:
    digits, fraction, power = Variable(constant(0, U64)), Variable(0), Variable(0)
    whole = cursor.take_few_digits(digits)
    significant = Variable(select(digits.value == 0, 0, whole))
    with when(cursor.sees(decimal) & (is_quoted | (decimal != cursor.delimiter))):
        cursor.at.value += 1
        fraction.value = cursor.take_digits(digits, tables)
        significant.value += fraction.value
        # Leading zeros do not count, as in 0.00012345678901234567.
        with (
            when((significant.value > _MOST_DIGITS) & (significant.value == fraction.value)),
            loop_while(lambda: cursor.text[cursor.at.value - significant.value] == ord("0")),
        ):
            significant.value -= 1
    with when(cursor.sees("eE")):
        power.value = _take_exponent(cursor)
    places = (fraction.value - power.value).to(U64)
    magnitude, is_unsure = Variable(constant(0, F64)), Variable(constant(0, MASK))
    is_one_division = (digits.value <= 2**53) & (places < _EXACT_POWERS)
    with when(is_one_division):
        magnitude.value = digits.value.view(I64).to(F64) / (tables + 8).view(F64)[places]
    with when(~is_one_division):
        powers = tables + 8 + _EXACT_POWERS
        magnitude.value, is_unsure.value = _nearest_float(digits.value, -places.to(I64), powers)
    # Whether float64 may round a long whole number is not for the kernel to say.
    is_long = (whole > 15) | (significant.value > _MOST_DIGITS)
    return magnitude.value, is_unsure.value | is_long | (whole + fraction.value == 0)


def _take_exponent(cursor: _TextCursor) -> Vector:
    """One that is missing or long comes out beyond `_POWERS`."""
    cursor.at.value += 1
    is_negative, size = cursor.sees("-"), Variable(constant(0, U64))
    cursor.take("+-")
    count = cursor.take_few_digits(size)
    power = select(is_negative, -size.value, size.value).to(I64)
    return select((count == 0) | (count > 4), 2**32, power)


def _nearest_float(digits: Vector, power: Vector, powers: Pointer) -> tuple[Vector, Vector]:
    """digits * 10^power, and whether that is unsure. It is the idea of Eisel and Lemire.

    Both factors are cut to 63 or 64 bits, so the top half of their product is under the truth by
    less than 2. If both ends of that range round to one float, so does the truth.
    """
    row = (power - _POWERS.start).to(U64)
    leading, twos = (powers[2 * minimum(row, len(_POWERS) - 1) + word] for word in (0, 1))
    # A float's exponent tells where the top bit is, or else one place too high.
    shift = 1085 - minimum((digits >> 1 | 1).view(I64).to(F64).view(U64) >> 52, 1085)
    product = (((digits << shift).to(U128) * leading.to(U128)) >> 64).to(I64)
    low, high = product.to(F64), (product + 2).to(F64)
    unit = ((1023 + 64 + twos - shift) << 52).view(F64)
    is_unsure = (row >= len(_POWERS)) | ((low != high) & (digits != 0))
    return low * unit, is_unsure
