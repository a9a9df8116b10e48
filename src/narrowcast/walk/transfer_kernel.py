"""The kernel that moves real values from one operand to another: every cast and every copy."""

from dataclasses import dataclass
from typing import NamedTuple

from narrowcast.codec.decoder import code_type, decode, float_format
from narrowcast.codec.encoder import Overflow, encode
from narrowcast.codec.philox import Purpose, random_words
from narrowcast.codec.rounding import Rounder, Rounding, is_same_number
from narrowcast.codec.tally import Reason, Tally
from narrowcast.dtypes import BOOL, FLOAT64
from narrowcast.jit import (
    F64,
    I64,
    MASK,
    U64,
    Variable,
    Vector,
    constant,
    minimum,
    select,
)
from narrowcast.jit.lanes import (
    any_lane,
    any_nan,
    count_lanes,
    fold,
)
from narrowcast.jit.records import field_pointers
from narrowcast.layout import MAX_SIZE
from narrowcast.walk.byte_tables import ByteTable, EveryByte, move_by_table
from narrowcast.walk.storing import encode_real
from narrowcast.walk.tile import Port, Span, Tile, body, work_type

REASONS: tuple[Reason, ...] = ("too_wide", "nan", "overflow", "inexact")


class Rules(NamedTuple):
    rounding: Rounding = "nearest_even"
    overflow: Overflow = "auto"
    is_exact: bool = False
    """Refuse a value that does not survive unchanged."""
    is_counted: bool = False
    """Return a `Tally`."""
    keeps_infinity: bool = False
    """A code that is infinite stays so, even where the overflow rule clamps."""


@dataclass(frozen=True)
class Ports:
    source: Port
    destination: Port
    bias: Port | None = None
    scale: Port | None = None
    nan: Port | None = None
    key: Port | None = None
    index: Port | None = None
    report: Port | None = None


class _Converted(NamedTuple):
    value: Vector
    codes: Vector
    refused: dict[Reason, Vector]
    events: list[Vector]
    """A mask for each field of `Tally`, if the rules count."""


@body
def move_values(
    tile: Tile, *, rules: Rules, lookahead: int = 0, by_table: bool = False, **operands: Port
) -> Vector:
    """Write the destination, add to the counts at `report`, and say whether any was refused."""
    ports = Ports(**operands)
    if by_table:
        every = _convert(EveryByte(), ports, rules)
        table = ByteTable(every.codes, [*every.refused.values()], rules.rounding)
        return move_by_table(tile, ports.source, ports.destination, table)
    refused = Variable(constant(0, MASK))
    counts = [Variable(0) for _ in Tally._fields]
    for span in tile.spans():
        if lookahead:
            span.prefetch(ports.source, lookahead)
        outcome = _convert(span, ports, rules)
        span.store(ports.destination, outcome.codes)
        for reason, is_refused in outcome.refused.items():
            is_quick = reason == "nan" and span.count is None
            refused.value |= (
                any_nan(outcome.value) if is_quick else any_lane(is_refused & span.is_live)
            )
        for count, event in zip(counts, outcome.events, strict=False):
            count.value += count_lanes(event & span.is_live)
    if ports.report is not None:
        totals = field_pointers(Tally, tile.pointer(ports.report))
        for total, count in zip(totals.values(), counts, strict=True):
            total.atomic("add", count.value)
    return refused.value


@body
def find_refused(tile: Tile, *, rules: Rules, **operands: Port) -> None:
    """Write nothing, but lower each reason's word at `report` to the first position it refuses."""
    ports = Ports(**operands)
    assert ports.index is not None
    assert ports.report is not None
    firsts = {reason: Variable(constant(MAX_SIZE, U64, tile.lanes)) for reason in REASONS}
    for span in tile.spans():
        positions = span.positions(ports.index).indices
        for reason, is_refused in _convert(span, ports, rules).refused.items():
            found = select(is_refused & span.is_live, positions, MAX_SIZE)
            firsts[reason].value = minimum(firsts[reason].value, found)
    for field, first in enumerate(firsts.values()):
        word = tile.pointer(ports.report).view(I64) + field
        word.atomic("min", fold(first.value, minimum).to(I64))


def _convert(span: Span, ports: Ports, rules: Rules) -> _Converted:
    source, destination = ports.source, ports.destination
    refused: dict[Reason, Vector] = {}
    real = span.real(source, destination.dtype)
    real_format = float_format(real.type) if source.scaling else source.dtype
    shifted = value = real
    is_computed = bool(ports.bias or ports.scale)
    if is_computed:
        work = work_type(real_format, destination.dtype)
        if not FLOAT64.holds(real_format):
            refused["too_wide"] = ~is_same_number(real, real.to(F64))
        shifted = real.to(work) - span.value(ports.bias).to(work) if ports.bias else real.to(work)
        value = shifted * span.value(ports.scale).to(work) if ports.scale else shifted
    is_nan = value.is_nan()
    nan = span.load(ports.nan) if ports.nan else None
    if nan is None and destination.dtype.has_nan and (is_computed or source.scaling):
        # Processors disagree on the sign of a NaN that arithmetic makes.
        nan = constant(destination.dtype.nan_code, code_type(destination.dtype))

    holder = float_format(value.type) if is_computed or source.scaling else source.dtype
    rounder = _rounder(span, ports, rules)
    codes, overflowed = encode_real(span, value, destination, rounder, rules.overflow, holder, nan)
    if rules.keeps_infinity and source.dtype.has_infinity:
        is_infinite = abs(span.value(source)) == float("inf")
        codes = select(is_infinite, encode(value, destination.dtype).codes, codes)
    stored = decode(codes, destination.dtype)
    was_finite = span.value(source).is_finite().broadcast(span.lanes)
    if is_computed or source.scaling:
        overflowed |= (abs(value) == float("inf")) & was_finite
    if _is_copy(ports, rules):
        codes = span.load(source)
    if value.type.is_float and not (
        ports.nan or destination.dtype.has_nan or destination.dtype is BOOL
    ):
        refused["nan"] = is_nan
    if rules.overflow == "raise":
        refused["overflow"] = overflowed
    if rules.is_exact:
        refused["inexact"] = ~(is_same_number(value, stored) | is_nan | overflowed)

    if not rules.is_counted:
        return _Converted(value, codes, refused, [])

    is_nonzero = (shifted != 0) & value.is_finite()
    is_flushed = is_nonzero & ~overflowed & _stands_for_zero(span, stored, destination)
    return _Converted(value, codes, refused, [overflowed, is_flushed, ~was_finite, is_nonzero])


def _rounder(span: Span, ports: Ports, rules: Rules) -> Rounder:
    if ports.key is None or ports.index is None:
        return Rounder(rules.rounding)
    noise = random_words(span.load(ports.key)[0], span.positions(ports.index), Purpose.ROUNDING)
    return Rounder(rules.rounding, noise)


def _is_copy(ports: Ports, rules: Rules) -> bool:
    """Whether the bits can move as they are, NaN payloads included."""
    source, destination = ports.source, ports.destination
    is_changed = ports.nan or ports.bias or ports.scale or source.scaling or destination.scaling
    clamps = rules.overflow == "saturate" and destination.dtype.has_infinity
    return source.dtype is destination.dtype and not is_changed and not clamps


def _stands_for_zero(span: Span, stored: Vector, destination: Port) -> Vector:
    if destination.scaling is None or destination.scaling.zero_point is None:
        return stored == 0
    return is_same_number(stored, span.value(destination.scaling.zero_point))
