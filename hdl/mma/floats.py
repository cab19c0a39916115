"""The one unpacked float, and the one rounder, that every format and unit shares."""

from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux

from weftcore.golden.spec.formats import Format, Specials
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.mma.stages import sized


class UnpackedFloat(NamedTuple):
    """`exponent` keeps its format's bias. A subnormal has exponent 1 and is not normalised."""

    negative: Any
    exponent: Any
    significand: Any
    zero: Any
    special: Any  # ±∞ or NaN
    nan: Any


def widen(word: Any, format: Format, exponent_bits: int, fraction_bits: int) -> Any:
    """The fields of `word` at the bits where `unpack` reads them, whatever the format."""
    field = word[-1 - format.exponent_bits : -1]
    fraction = word[format.ignored_bits :][: format.fraction_bits]
    special = {
        Specials.IEEE: field.all(),
        Specials.NAN_ONLY: word[:-1].all(),
        Specials.NONE: Const(0, 1),
    }[format.specials]
    below = Const(0, fraction_bits - format.fraction_bits)
    above = Const(0, exponent_bits - format.exponent_bits)
    return Cat(below, fraction, field, above, special, word[-1])


def unpack(
    m: Module, name: str, widened: Any, exponent_bits: int, fraction_bits: int
) -> UnpackedFloat:
    fields = sized(m, f"{name}_fields", fraction_bits + exponent_bits + 2, widened)
    fraction, field, special = fields[:fraction_bits], fields[fraction_bits:-2], fields[-2]
    normal = field.any()
    return UnpackedFloat(
        negative=fields[-1],
        exponent=field | ~normal,
        significand=Cat(fraction, normal),
        zero=fields[:-2] == 0,
        special=special,
        nan=special & fraction.any(),
    )


def unpack_as(m: Module, name: str, word: Any, format: Format) -> UnpackedFloat:
    widths = format.exponent_bits, format.fraction_bits
    return unpack(m, name, widen(word, format, *widths), *widths)


def product_exponent(x: UnpackedFloat, y: UnpackedFloat) -> Any:
    """With both biases. Any other product's is at least 2, so a zero's never is the largest."""
    return Mux(x.zero | y.zero, 0, x.exponent + y.exponent)


def infinities(x: UnpackedFloat, y: UnpackedFloat | None = None) -> Any:
    """Whether x, or x·y, brings +∞ (bit 0) or -∞ (bit 1) to a sum. Both together are NaN, so
    those of a sum are the OR of those of its terms."""
    if y is None:
        special, negative, nan = x.special, x.negative, x.nan
    else:
        special, negative = x.special | y.special, x.negative ^ y.negative
        nan = x.nan | y.nan | x.zero | y.zero
    return Mux(special, Mux(nan, 3, Mux(negative, 2, 1)), 0)


def leading_zeros(value: Any) -> Any:
    """Any count will do for zero."""
    if len(value) == 1:
        return Const(0, 0)
    half = 1 << (len(value) - 1).bit_length() - 1
    top, rest = value[-half:], value[:-half]
    return Mux(top == 0, leading_zeros(rest) | half, leading_zeros(top))


def shift_sticky(m: Module, value: Any, below: int, distance: Any) -> Any:
    """`value` with `below` zeros under it, shifted right. Bit 0 remembers what fell off."""
    width = len(value) + below
    distance = named(m, "wanted_distance", distance)
    distance = sized(m, "distance", range(width + 1), Mux(distance > width, width, distance))
    shifted = named(m, "shifted", Cat(Const(0, width), value) >> distance)
    return shifted[len(value) :] | shifted[: len(value)].any()


def normalise(m: Module, name: str, magnitude: Any, zeros: Any, room: Any) -> tuple[Any, Any]:
    """Shift out the leading `zeros`, but at most `room`: the exponent of the top bit above the
    format's lowest. Gives the fraction, without its leading bit, and the exponent's field."""
    spare = named(m, f"{name}_spare", room - zeros)
    shift = sized(m, f"{name}_shift", len(zeros), Mux(spare < 0, room, zeros))
    shifted = sized(m, f"{name}_shifted", len(magnitude), magnitude << shift)
    return shifted[:-1], Mux(shifted[-1], (spare + 1)[: len(room) + 1], 0)


def denormalise(m: Module, name: str, magnitude: Any, zeros: Any, room: Any) -> tuple[Any, Any]:
    """As `normalise`, for a signed `room`: below 0, the magnitude shifts right."""
    room = named(m, f"{name}_room", room)
    magnitude = shift_sticky(m, magnitude, 0, Mux(room < 0, -room, 0).as_unsigned())
    return normalise(m, name, magnitude, zeros, Mux(room < 0, 0, room[:-1]))


def pack(m: Module, name: str, format: Format, fraction: Any, field: Any, *, nearest: bool) -> Any:
    """The pattern without its sign: cut, or rounded to nearest even. Overflow gives infinity."""
    bits = format.fraction_bits
    fraction = Cat(Const(0, max(0, bits + 2 - len(fraction))), fraction)
    kept, half, sticky = fraction[-bits:], fraction[-bits - 1], fraction[: -bits - 1].any()
    pattern: Any = Cat(kept, field)
    if nearest:
        pattern = pattern[: format.bits - 1] + (half & (sticky | kept[0]))
    overflow = field >= (1 << format.exponent_bits) - 1
    return sized(m, name, format.bits - 1, Mux(overflow, format.infinity, pattern))


def floor(m: Module, format: Format, fraction: Any, field: Any, negative: Any) -> Any:
    """As `pack`, down to a whole number."""
    bits = format.fraction_bits
    pattern = sized(m, "unrounded", format.bits - 1, Cat(fraction[-bits:], field))
    is_small = named(m, "is_below_one", field < format.bias)
    places = sized(m, "whole_places", len(field), field - format.bias)
    mask = sized(
        m, "after_point", len(pattern), Mux(is_small, -1, Const((1 << bits) - 1) >> places)
    )
    grows = negative & Cat(pattern & mask, fraction[:-bits]).any()
    grown = Mux(is_small, format.bias << bits, (pattern | mask) + 1)
    overflow = field >= (1 << format.exponent_bits) - 1
    whole = Mux(overflow, format.infinity, Mux(grows, grown, pattern & ~mask))
    return sized(m, "floored", len(pattern), whole)


def result(format: Format, negative: Any, magnitude: Any, infinite: Any) -> Any:
    """The finished pattern, given what `pack` and `infinities` gave."""
    special = Mux(infinite.all(), format.nan, Cat(Const(format.infinity), infinite[1]))
    return Mux(infinite.any(), special, Cat(magnitude, negative))
