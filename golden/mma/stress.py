"""Operands aimed at the corners of a tensor core, which random normals never reach."""

from collections.abc import Callable
from typing import Any

import numpy as np

from weftcore.golden.mma.rounding import from_patterns, round_to, to_patterns
from weftcore.golden.mma.scaled_stress import SCALED_CLASSES, scaled_operands
from weftcore.golden.mma.sparse import Sparse24
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FP32, INT32, Format, Mode, Specials

Patterns = tuple[np.ndarray, np.ndarray, np.ndarray]

_KEPT_PAIRS = np.array([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)], np.uint8)


def input_classes(mode: Mode) -> tuple[str, ...]:
    if mode.is_scaled:
        return tuple(SCALED_CLASSES)
    return tuple(_FLOAT_CLASSES if mode.a.is_float else _INTEGER_CLASSES)


def stress_operands(
    mode: Mode, kind: str, random: np.random.Generator, tiles: int, shape: tuple[int, int, int]
) -> tuple[Any, Any, np.ndarray]:
    """a [tiles, m, k], b [tiles, k, n] and c [tiles, m, n] of one of the `input_classes`.

    `shape` is (m, n, k). If sparse, `a` is a `Sparse24` that keeps k, which must be even, of 2k.
    In a block-scaled mode, `a` and `b` are `BlockScaled`.
    """
    if kind not in input_classes(mode):
        raise Error(f"{mode} has no input class {kind!r}, only {', '.join(input_classes(mode))}")
    if mode.is_scaled:
        return scaled_operands(mode, kind, random, tiles, shape)
    draw = _Draw(mode, random, tiles, shape)
    a, b, c = (_FLOAT_CLASSES if mode.a.is_float else _INTEGER_CLASSES)[kind](draw)
    return draw.typed_a(a), from_patterns(b, mode.b), from_patterns(c, mode.accumulator)


class _Draw:
    def __init__(
        self, mode: Mode, random: np.random.Generator, tiles: int, shape: tuple[int, int, int]
    ) -> None:
        m, n, k = shape
        self.mode, self.random, self.tiles, self.terms = mode, random, tiles, k
        self.formats = mode.a, mode.b, mode.accumulator
        self.shapes = (tiles, m, k), (tiles, k << mode.sparse, n), (tiles, m, n)
        if mode.sparse:
            pairs = random.integers(len(_KEPT_PAIRS), size=(tiles, m, k // 2))
            self._index = _KEPT_PAIRS[pairs].reshape(tiles, m, k)

    def typed_a(self, patterns: np.ndarray) -> Any:
        values = from_patterns(patterns, self.mode.a)
        return Sparse24(values, self._index) if self.mode.sparse else values

    def each(self, make: Callable[[int, Format], np.ndarray]) -> Patterns:
        a, b, c = (make(operand, format) for operand, format in enumerate(self.formats))
        return a, b, c

    def per_tile(self, choices: Any) -> np.ndarray:
        return self.random.choice(choices, (self.tiles, 1, 1))

    def bits(self, operand: int, format: Format) -> np.ndarray:
        dtype = format.pattern_dtype
        return self.random.integers(1 << format.bits, size=self.shapes[operand], dtype=dtype)

    def floats(self, centres: tuple[Any, Any, Any], spread: Any) -> Patterns:
        """Random signs and fractions; exponents within `spread` of `centres`, kept in range."""

        def make(operand: int, format: Format) -> np.ndarray:
            offset = np.rint(self.random.uniform(-1, 1, self.shapes[operand]) * spread)
            highest = 2 * format.bias + (not format.has_infinity)
            field = np.clip(centres[operand] + offset + format.bias, 0, highest)
            shifted = field.astype(format.pattern_dtype) << _below_exponent(format)
            patterns = self.bits(operand, format) & _mask(format, ~format.exponent_mask) | shifted
            is_nan = patterns & format.magnitude_mask == format.magnitude_mask
            return patterns - is_nan if format.specials is Specials.NAN_ONLY else patterns

        return self.each(make)

    def sprinkle(
        self, patterns: Patterns, share: Any, choices: Callable[[Format], Any]
    ) -> Patterns:
        """Replace a share of the elements by one of the format's `choices`, of either sign."""

        def make(operand: int, format: Format) -> np.ndarray:
            shape = self.shapes[operand]
            chosen = self.random.choice(np.array(choices(format), format.pattern_dtype), shape)
            chosen |= self.bits(operand, format) & _sign(format)
            return np.where(self.random.random(shape) < share, chosen, patterns[operand])

        return self.each(make)


def _sign(format: Format) -> int:
    return 1 << format.bits - 1


def _mask(format: Format, bits: int) -> int:
    return bits & (1 << format.bits) - 1


def _below_exponent(format: Format) -> int:
    return format.fraction_bits + format.ignored_bits


def _cancel(draw: _Draw) -> Patterns:
    """Neighbouring products that all but cancel, or a c that all but cancels their sum."""
    mode, pairs, group = draw.mode, draw.terms // 2 * 2, 2 << draw.mode.sparse
    a, b, c = draw.floats((0, 0, draw.per_tile([-30, -12, 0])), draw.per_tile([1, 4]))
    paired = draw.per_tile([False, True])
    nudge = (draw.random.random(a.shape) < 0.2).astype(a.dtype) << mode.a.ignored_bits
    opposite = (a ^ nudge ^ _sign(mode.a))[..., :pairs:2]
    a[..., 1:pairs:2] = np.where(paired, opposite, a[..., 1:pairs:2])
    b = np.where(paired, b[:, np.arange(b.shape[1]) // group * group], b)

    dense = draw.typed_a(a).to_dense() if mode.sparse else draw.typed_a(a)
    total = dense.astype(np.float64) @ from_patterns(b, mode.b).astype(np.float64)
    against = to_patterns(round_to(-total, mode.accumulator.dtype), mode.accumulator)
    return a, b, np.where(paired, c, against ^ c & 3)


def _carry(draw: _Draw) -> Patterns:
    """Significands of nearly all ones and terms of one sign: the widest sums."""
    patterns = draw.floats((0, 0, draw.per_tile([-1, 0, 1, 5])), draw.per_tile([0, 0, 1]))
    negative = draw.per_tile([0, 1])

    def make(operand: int, format: Format) -> np.ndarray:
        ones = (1 << _below_exponent(format)) - 1 ^ 1 << format.ignored_bits
        sign = (negative * (operand != 1)).astype(format.pattern_dtype) << format.bits - 1
        return patterns[operand] & format.magnitude_mask | ones | sign

    return draw.each(make)


def _ties(draw: _Draw) -> Patterns:
    """A few powers of two, near half the last place of c or the last bit that is aligned."""
    last_place = draw.mode.accumulator.fraction_bits
    a, b, c = draw.floats((0, 0, draw.per_tile([last_place + 1] * 3 + [13, 25])), 1)
    keep = draw.random.random(a.shape) < draw.per_tile([1, 2, 4]) / max(draw.terms, 1)
    a_power, b_power = (_sign(format) | format.exponent_mask for format in draw.formats[:2])
    return (a & a_power) * keep, b & b_power, c


def _tiny(draw: _Draw) -> Patterns:
    """Sums around the least that the result can hold, where the floor of the exponent matters."""
    out = draw.mode.accumulator
    centre = out.lowest_exponent - draw.per_tile(np.arange(-2, out.fraction_bits + 6))
    a, b, c = draw.floats((centre // 2, -(-centre // 2), centre), draw.per_tile([1, 3]))
    return a, b, c * draw.per_tile([False, True])


def _huge(draw: _Draw) -> Patterns:
    centre = draw.mode.accumulator.bias - draw.per_tile([-4, 0, 2, 4, 6])
    return draw.floats((centre // 2, centre // 2, centre), 2)


def _subnormal(draw: _Draw) -> Patterns:
    """Subnormal factors, whose products have leading zeros, against partners of any size."""
    a, b, out = draw.formats
    partner = draw.per_tile([-b.bias, 0, b.bias - 2])
    addend = np.maximum(partner - a.bias - draw.per_tile([0, 8, 30]), -out.bias)
    x, y, c = draw.floats((-a.bias, partner, addend), 1)
    shift = draw.random.integers(a.fraction_bits + 1, size=x.shape, dtype=x.dtype)
    return (x & a.magnitude_mask) >> shift | x & _sign(a), y, c


def _zeros(draw: _Draw) -> Patterns:
    a, b, c = draw.sprinkle(draw.floats((0, 0, 0), 8), draw.per_tile([0.5, 0.9, 1]), lambda _: [0])
    # In some tiles every term is -0.
    all_negative = draw.per_tile([False, False, False, True])
    a_sign, c_sign = (np.array(_sign(f), f.pattern_dtype) for f in draw.formats[::2])
    b = np.where(all_negative, b & draw.mode.b.magnitude_mask, b)
    return np.where(all_negative, a_sign, a), b, np.where(all_negative, c_sign, c)


def _nullified(draw: _Draw) -> Patterns:
    """Zeros times the largest numbers, amid small products that their exponents must not hide."""
    lows = [-min(format.bias, FP32.bias // 3) for format in draw.formats[:2]]
    a, b, c = draw.floats((lows[0], lows[1], sum(lows)), 2)
    large_a, large_b, _ = draw.floats((draw.mode.a.bias, draw.mode.b.bias, 0), 0)
    # A sparse term may take any row of its group of four.
    group = 1 + draw.mode.sparse
    turn = draw.random.integers(4, size=(draw.tiles, -(-draw.terms // group)))
    of_a = turn.repeat(group, 1)[:, None, : draw.terms]
    of_b = turn.repeat(group**2, 1)[:, : b.shape[1], None]
    a = np.where(of_a == 0, large_a, a) * (of_a != 1)
    return a, np.where(of_b == 1, large_b, b) * (of_b != 0), c


def _special(draw: _Draw) -> Patterns:
    def choices(format: Format) -> list[int]:
        infinity = format.exponent_mask
        return [0, 0, infinity, infinity, infinity, infinity + 1, infinity - 1, format.nan]

    return draw.sprinkle(draw.floats((0, 0, 0), 2), draw.per_tile([0.02, 0.06, 0.2]), choices)


def _extremes(draw: _Draw) -> Patterns:
    patterns = draw.each(draw.bits)
    return draw.sprinkle(patterns, 0.9, lambda format: [0, 1, _sign(format) - 1])


def _limits(draw: _Draw) -> Patterns:
    """A c so near either end of its range that the sum may leave it, and may come back."""
    a, b, _ = _extremes(draw)
    reach = 1 << draw.per_tile(np.arange(1, 2 * draw.mode.a.bits + 3))
    distance = draw.random.integers(-reach, reach, draw.shapes[2])
    return a, b, (_sign(INT32) + distance).astype(np.uint32)


_FLOAT_CLASSES: dict[str, Callable[[_Draw], Patterns]] = {
    "normal": lambda draw: draw.floats((-1, -1, 0), 2),
    "wide": lambda draw: draw.floats((0, 0, 0), draw.per_tile([6, 14, FP32.bias // 3])),
    "bits": lambda draw: draw.each(draw.bits),
    "cancel": _cancel,
    "carry": _carry,
    "ties": _ties,
    "tiny": _tiny,
    "huge": _huge,
    "subnormal": _subnormal,
    "zeros": _zeros,
    "nullified": _nullified,
    "special": _special,
}
_INTEGER_CLASSES: dict[str, Callable[[_Draw], Patterns]] = {
    "bits": lambda draw: draw.each(draw.bits),
    "extremes": _extremes,
    "limits": _limits,
}
