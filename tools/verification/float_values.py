"""Values aimed at the corners of the vector unit's lanes."""

import itertools
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from weftcore.golden.spec.commands import Function
from weftcore.golden.spec.formats import FORMATS, Format

# Signed zeros, the ends of the subnormals and of the normals, 1, infinities, and two NaNs.
_MAGNITUDES = [0, 1, 0x7FFFFF, 0x800000, 0x3F800000, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000]
SPECIALS = np.array([x | sign for x in _MAGNITUDES for sign in (0, 1 << 31)], "u4").view("f4")
LANE_FORMATS = [FORMATS[name] for name in FORMATS if name not in ("fp64", "int4", "uint4")]


def bits(values: Any) -> NDArray[Any]:
    values = np.asarray(values)
    return values.view(f"u{values.itemsize}")


def with_exponents(rng: Generator, exponents: Any) -> NDArray[Any]:
    """Fractions are random, or end in runs of zeros or ones, which make ties and long carries."""
    count = len(exponents)
    fractions, runs = rng.integers(0, 1 << 23, count), (1 << rng.integers(0, 24, count)) - 1
    fractions = np.choose(
        rng.integers(0, 3, count), [fractions, fractions & ~runs, fractions | runs]
    )
    fields = np.clip(exponents + 127, 0, 254)
    fractions >>= np.clip(-127 - exponents, 0, 23)
    return (rng.integers(0, 2, count) << 31 | fields << 23 | fractions).astype("u4").view("f4")


def anywhere(rng: Generator, count: int, low: int = -150, high: int = 128) -> NDArray[Any]:
    values = with_exponents(rng, rng.integers(low, high, count))
    return np.where(rng.random(count) < 0.05, rng.choice(SPECIALS, count), values)


def triples(rng: Generator, count: int) -> tuple[NDArray[Any], ...]:
    """a, b and c for cancellation, ties, underflow, overflow, and c at any distance from a·b."""
    ends = [rng.integers(*span, count) for span in ((-155, -120), (124, 130), (-60, 60))]
    product = np.choose(rng.integers(0, 3, count), ends)
    first = rng.integers(np.maximum(product - 127, -149), np.minimum(product + 149, 127) + 1)
    a, b = with_exponents(rng, first), with_exponents(rng, product - first)
    with np.errstate(all="ignore"):
        close = (bits(a * b) + rng.integers(-2, 3, count)).astype(np.uint32).view(np.float32)
    near = with_exponents(rng, product + rng.integers(-55, 30, count))
    c = np.choose(rng.integers(0, 6, count), [close, -close, near, near, a, anywhere(rng, count)])
    odd = rng.random((2, count)) < 0.03
    return (*np.where(odd, rng.choice(SPECIALS, (2, count)), [a, b]), c)


def quotients(rng: Generator, count: int) -> tuple[NDArray[Any], ...]:
    """a and b whose quotient is exact, or all but halfway between two floats; many subnormal."""
    a, b, _ = triples(rng, count)
    small = with_exponents(rng, rng.integers(-151, -124, count)).astype(np.float64)
    with np.errstate(all="ignore"):
        q = np.where(rng.random(count) < 0.3, small, a)
        halfway = q + np.spacing(q.astype(np.float32)).astype(np.float64) / 2
        return (np.where(rng.random(count) < 0.5, q, halfway) * b).astype(np.float32), b


def nearest_ties(rng: Generator, count: int) -> tuple[NDArray[Any], ...]:
    """a and b whose quotient misses a tie, or a float, by a remainder as small as its last bit."""
    b = rng.integers(1 << 23, 1 << 24, count) | 1
    remainder = (rng.integers(-(1 << 16), 1 << 16, count) >> rng.integers(0, 17, count)) | 1
    # a * 2**25 = tie * b + remainder, for an odd `tie` of up to 25 bits.
    tie = -remainder * np.array([pow(each, -1, 1 << 25) for each in b.tolist()]) % (1 << 25)
    return ((tie * b + remainder) >> 25).astype(np.float32), b.astype(np.float32)


def near_whole(rng: Generator, count: int) -> tuple[NDArray[Any], ...]:
    """a, b and c of which a·b + c is whole, or so nearly that rounding would make it so."""
    b = with_exponents(rng, rng.integers(-4, 8, count))
    whole, c = np.round(with_exponents(rng, rng.integers(-1, 26, 2 * count))).reshape(2, -1)
    tiny = with_exponents(rng, rng.integers(-149, -10, count))
    return (
        np.where(rng.random(count) < 0.8, whole / b, tiny),
        b,
        c * rng.integers(0, 2, count, "i1"),
    )


def residues(rng: Generator, count: int, dtype: Any) -> tuple[NDArray[Any], ...]:
    """a, b and c of which a·b + c leaves only the product's last bits, however few."""
    places = np.finfo(dtype).nmant
    steps = rng.choice([1, 1, 3, 5], (2, count)) << rng.integers(0, places - 2, (2, count))
    steps >>= rng.integers(0, 2, count) * rng.integers(0, places, count)
    a, b = (1 + np.maximum(steps, 1) * 2.0**-places).astype(dtype)
    # Only under the product of the least subnormal and a power of two has c a bit beyond its last.
    is_least = rng.random(count) < 0.05
    a = np.where(is_least, np.finfo(dtype).smallest_subnormal, a)
    b = np.where(is_least, np.ldexp(dtype(1), rng.integers(places + 1, 2 * places, count)), b)
    return a, b, -np.where(is_least, np.nextafter(a * b, dtype(0)), a * b)


def broken_ties(rng: Generator, count: int, dtype: Any) -> tuple[NDArray[Any], ...]:
    """a·b lies halfway between two floats, and c, however far below, decides between them."""
    places = np.finfo(dtype).nmant + 1
    odd = 2 * rng.integers(0, 1 << places // 2 - 3, (2, count)) + 1
    a, b = 1 + np.ldexp(odd, -np.array([[places // 2], [places - places // 2]]))
    c = np.ldexp(rng.uniform(-1, 1, count), -rng.integers(places, 4 * places, count))
    return tuple(x.astype(dtype) for x in (a, b, c))


def neighbours(rng: Generator, values: NDArray[Any]) -> NDArray[Any]:
    """Each differs from its value in one bit, and often in any of those below it."""
    bit = 1 << rng.integers(0, 32, len(values))
    below = rng.integers(0, bit) * rng.integers(0, 2, len(values))
    return (bits(values) ^ (bit | below)).astype(bits(values).dtype).view(values.dtype)


def sparse_words(rng: Generator, count: int) -> NDArray[Any]:
    """Integers of any size and sign, often with few bits set, which make ties and near ties."""
    few = np.bitwise_or.reduce(1 << rng.integers(0, 32, (3, count)))
    words = np.choose(rng.integers(0, 3, count), [few, few & -few, rng.integers(0, 1 << 32, count)])
    words = (words >> rng.integers(0, 32, count) * rng.integers(0, 2, count)) * rng.choice(
        [1, -1], count
    )
    return words.astype(np.int32)


def special_triples(values: Any = SPECIALS) -> NDArray[Any]:
    return np.array(list(itertools.product(values, repeat=3))).T


def arguments(rng: Generator, function: Function, count: int) -> NDArray[Any]:
    """Mostly where the function's table has a say, and around where that ends."""
    inside = anywhere(rng, count, -13, 4)
    if function == Function.EXP:
        inside = np.where(rng.random(count) < 0.6, rng.uniform(-106, 90, count), inside)
    elif function == Function.EX2:
        spread = rng.uniform(-130, 130, count)
        spread = np.where(rng.random(count) < 0.2, spread.round(), spread)
        inside = np.where(rng.random(count) < 0.6, spread, anywhere(rng, count, -26, 8))
    elif function not in (Function.ERF, Function.TANH):
        inside = np.where(rng.random(count) < 0.8, abs(inside), anywhere(rng, count, 125, 128))
    values = np.where(rng.random(count) < 0.7, inside.astype(np.float32), anywhere(rng, count))
    return np.concatenate([SPECIALS, values])[:count]


def for_rounding(rng: Generator, format: Format, count: int) -> NDArray[Any]:
    """Over the range of `format`, and a little beyond both ends."""
    if not format.is_float:
        return anywhere(rng, count, -3, format.bits + 2)
    return anywhere(rng, count, format.lowest_exponent - format.fraction_bits - 3, format.bias + 4)
