"""The functions against float64. With `-s`, the sweeps print the errors that the docs give."""

import math
import zlib

import numpy as np
import pytest

from weftcore.golden.floats import apply
from weftcore.golden.spec.commands import Function
from weftcore.golden.spec.functions import SUM_BITS, VALUE_BITS, table
from weftcore.verification.float_values import bits

EXACT = {
    "exp": np.exp,
    "reciprocal": np.reciprocal,
    "inverse_root": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: np.fromiter(map(math.erf, x.tolist()), np.float64, len(x)),
    "tanh": np.tanh,
}
# Exponents that the thorough sweep takes whole: where the error peaks, or a result is subnormal.
WHOLE = {
    "exp": (-1, 6),
    "reciprocal": (0, 126),
    "inverse_root": (0, 1),
    "erf": (-127, 0, 1),
    "tanh": (0, 1, 2),
}
INF, NAN = math.inf, math.nan


def sweep(name, stride, exponents=()):
    for start in range(0, 1 << 32, stride << 18):
        yield np.arange(start, min(start + (stride << 18), 1 << 32), stride)
    for exponent in exponents:
        for start in range(exponent + 127 << 23, exponent + 128 << 23, 1 << 18):
            yield np.arange(start, start + (1 << 18)) | (name == "exp") << 31


def errors(name, patterns):
    """The largest: relative, of normal results; in units, of subnormal ones; and absolute."""
    x = patterns.astype(np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        y, exact = apply(name, x), EXACT[name](x.astype(np.float64))
        nearest, error = exact.astype(np.float32), abs(y - exact)
    is_finite, is_small = np.isfinite(nearest), abs(exact) < 2.0**-126
    assert np.array_equal(y[~is_finite], nearest[~is_finite], equal_nan=True)
    assert np.array_equal(np.signbit(y), np.signbit(exact) & ~np.isnan(exact))
    assert name not in ("erf", "tanh") or not (abs(y) > 1).any()
    is_normal = is_finite & ~is_small
    relative, units = error[is_normal] / abs(exact[is_normal]), error[is_small] * 2.0**149
    return [part.max(initial=0) for part in (relative, units, error[is_finite])]


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("is_dense", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_error(name, is_dense):
    parts = sweep(name, 251, WHOLE[name]) if is_dense else sweep(name, 4093)
    relative, units, absolute = np.max([errors(name, patterns) for patterns in parts], axis=0)
    also = f", absolute 2^{math.log2(absolute):.1f}" if name in ("erf", "tanh") else ""
    print(f"\n{name}: relative 2^{math.log2(relative):.1f}, subnormal {units:.2f} units{also}")
    assert relative <= 2.0**-20
    assert units <= 1


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("exp", [(0.0, 1), (-0.0, 1), (1e-40, 1), (-INF, 0), (INF, INF), (-104, 0), (-3e38, 0)]),
        ("exp", [(88.72284, INF), (128, INF), (-103.97, 2.0**-149)]),
        ("reciprocal", [(1, 1), (-4, -0.25), (0.0, INF), (-0.0, -INF), (-INF, -0.0)]),
        ("reciprocal", [(2.0**-127, 2.0**127), (2.0**127, 2.0**-127), (2.0**-128, INF)]),
        ("inverse_root", [(1, 1), (4, 0.5), (2.0**-148, 2.0**74), (INF, 0), (0.0, INF)]),
        ("inverse_root", [(-0.0, -INF), (-1e-45, NAN), (-INF, NAN)]),
        ("erf", [(0.0, 0.0), (-0.0, -0.0), (4, 1), (-INF, -1)]),
        ("tanh", [(-0.0, -0.0), (1e-45, 1e-45), (1e-9, 1e-9), (8, 1), (-INF, -1)]),
    ],
)
def test_exact_values(name, cases):
    x, y = np.float32([*cases, (-NAN, NAN)]).T
    assert bits(apply(name, x)).tolist() == np.where(np.isnan(y), 0x7FFFFFFF, bits(y)).tolist()


def test_the_largest_finite_exp():
    assert np.isfinite(apply("exp", np.nextafter(np.float32(88.72284), np.float32(0))))


@pytest.mark.parametrize("name", ["erf", "tanh", "reciprocal"])
def test_odd(name):
    x = np.arange(0, 0x7F800001, 0x7F80, dtype=np.uint32).view(np.float32)
    assert np.array_equal(bits(apply(name, -x)), bits(-apply(name, x)))


def test_the_tables_do_not_depend_on_the_host_s_math_library():
    segments = [segment for name in EXACT for segment in table(Function.named(name)).segments]
    entries = [(value >> SUM_BITS - VALUE_BITS, slope, bend) for value, slope, bend in segments]
    assert (len(entries), zlib.crc32(np.array(entries, "<i4").tobytes())) == (1184, 0x8AF5CB77)
