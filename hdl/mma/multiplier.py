"""The multiplier behind 16 bits of A and of B: one wide product, two of 8 bits or four of 4.

It has two halves, `low` and `high`. With integers, each half is x0·y0 + 16·x1·y1 on 4-bit y:

| Format | low | high | Result |
|---|---|---|---|
| 11-bit significands | b·a[:4] + 16·a[4:]·b[:3] | a[4:]·b[3:] | low + 128·high |
| FP8 | the second product | the first, as above | both |
| INT8 | the first product | the second | low + high |
| INT4 | 16 × two products | 16 × the other two | low + high |
| Two of FP4 | as INT4, counting halves | as INT4 | low + high |

FP6, and FP4 beside a wider operand, go as FP8. Without integers and FP4, `high` is one plain
multiplier and `low` exists only for FP8.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed

from weftcore.golden.spec.formats import FP16, INT4, Format, Packing
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.mma.floats import UnpackedFloat
from weftcore.hdl.mma.stages import FormatSelect, sized

SHARED_PRECISION = FP16.fraction_bits + 1
NARROW_PRECISION = 4
INT4_SCALE = 4
HALF = signed(17)


def is_narrow(format: Format) -> bool:
    """Whether it has a product in each byte: FP8, FP6, or FP4 beside one of them."""
    return format.is_float and format.bits <= 8 and not is_grouped(format)


def is_grouped(format: Format) -> bool:
    """Whether it is FP4 beside FP4."""
    return format.packing is Packing.HALVES


def is_whole(format: Format) -> bool:
    """Whether its elements are multiplied as whole numbers, and have no exponents."""
    return is_integer(format) or is_grouped(format)


def is_integer(format: Format) -> bool:
    return not format.is_float


def shared_factors(
    select: FormatSelect, words: list[Any], wide: list[UnpackedFloat], narrow: list[UnpackedFloat]
) -> list[Any]:
    """Two words: integers as they are, or significands laid out to pass for unsigned bytes."""
    a, b = (x.significand for x in wide)
    x0, y0 = b[:8], a[:4]
    if narrow:
        # The narrow significands are zero in other formats, and FP8's wide ones below bit 7.
        x0 = Cat(b[:7] | narrow[1].significand, b[7] & ~select.where(is_narrow))
        y0 = y0 | narrow[0].significand
    floats = Cat(x0, a[4:]), Cat(y0, b[:3], Const(0, 1), b[3:])
    return [select.choose(is_whole, *pair) for pair in zip(words, floats, strict=True)]


def shared_halves(
    m: Module, name: str, selects: list[FormatSelect], words: list[Any]
) -> tuple[Any, Any]:
    select, (a, b) = selects[0], words
    low, high = (_byte_factors(selects, a.word_select(n, 8), b.word_select(n, 8)) for n in (0, 1))
    low[0] = select.choose(_is_wide_float, Cat(a[:8], b[13:]), low[0])
    low[2] = select.choose(is_whole, low[2], a[8:15])
    return _half(m, f"{name}_low", *low), _half(m, f"{name}_high", *high)


def _half(m: Module, name: str, x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
    terms0, excess0 = _signed_product(m, f"{name}_0", x0, y0)
    terms1, excess1 = _signed_product(m, f"{name}_1", x1, y1)
    terms = [*terms0, *(term.shift_left(4) for term in terms1)]
    correction = -(excess0 + 16 * excess1) % (1 << HALF.width)
    return sized(m, name, HALF, sum(terms[1:], terms[0]) + correction)


def _signed_product(m: Module, name: str, x: Any, y: Any) -> tuple[list[Any], int]:
    """Unsigned terms, and the constant by which their sum exceeds x·y.

    The two rows that a sign bit subtracts are inverted and added, after Baugh and Wooley. Left to
    itself, Yosys extends the sign of every row, which makes a half a quarter larger.
    """
    x, y = named(m, f"{name}_x", x), named(m, f"{name}_y", y)
    x_rest, y_rest = x[:-1], y[:-1]
    x_weight, y_weight = 1 << len(x_rest), 1 << len(y_rest)
    terms = [
        x_rest * y_rest,
        (~Mux(x[-1], y_rest, 0)).shift_left(len(x_rest)),
        Cat(~Mux(y[-1], x_rest, 0), x[-1] & y[-1]).shift_left(len(y_rest)),
    ]
    return terms, (y_weight - 1) * x_weight + (x_weight - 1) * y_weight


def _is_wide_float(format: Format) -> bool:
    return format.is_float and format.bits > 8


def _byte_factors(selects: list[FormatSelect], a: Any, b: Any) -> list[Any]:
    a_signed, b_signed = (x.where(lambda f: is_integer(f) and f.signed) for x in selects)
    select, whole = selects[0], _extend(a, a_signed)
    x0 = select.choose(_is_int4, _extend(a[:4].shift_left(INT4_SCALE), a_signed), whole)
    x1 = select.choose(_is_int4, _extend(a[4:], a_signed), whole)
    integers = x0, _extend(b[:4], b_signed & select.where(_is_int4)), x1, _extend(b[4:], b_signed)
    (x0, y0), (x1, y1) = _fp4_factors(a[:4], b[:4]), _fp4_factors(a[4:], b[4:])
    pairs = zip((x0.shift_left(INT4_SCALE), y0, x1, y1), integers, strict=True)
    return [select.choose(is_grouped, *pair) for pair in pairs]


def _fp4_factors(a: Any, b: Any) -> tuple[Any, Any]:
    """Two E2M1 in halves, from 0 to 12. The first takes the sign of their product."""

    def halves(word: Any) -> Any:
        return Mux(word[2], Cat(Const(0, 1), word[0], Const(1, 1)) << word[1], word[:2])

    return Mux(a[3] ^ b[3], -halves(a), halves(a)), _extend(halves(b), 0)


def _is_int4(format: Format) -> bool:
    return format.family == INT4.name


def _extend(value: Any, is_signed: Any) -> Any:
    return Cat(value, value[-1] & is_signed).as_signed()


def shared_product(m: Module, name: str, select: FormatSelect, low: Any, high: Any) -> Any:
    """The wide float product, or the sum of the integer products in two's complement."""
    low = Mux(select.where(is_narrow), 0, low)
    total = low + select.choose(is_whole, high, high.shift_left(7))
    return sized(m, name, 2 * SHARED_PRECISION, total)
