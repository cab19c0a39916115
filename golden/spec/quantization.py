"""The constants of quantized operators."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from weftcore.golden.spec.arrays import as_numpy, numpy_type
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.commands import MULTIPLIER_BITS, SHIFT_BITS
from weftcore.golden.spec.errors import Error

_MOST_SHIFT = (1 << SHIFT_BITS) - 1
LARGEST_SCALE = float((1 << MULTIPLIER_BITS) - 1)


@dataclass(frozen=True, init=False, eq=False)
class Requantization:
    """y = clip(round(x * scale) + zero_point, low, high), as `dtype`.

    `scale` is a float32, or one per output channel. The product is exact, and is rounded once, to
    nearest with ties to even. The bounds default to those of `dtype`: int8, uint8 or int32.
    `low=zero_point` is a ReLU.
    """

    scale: NDArray[np.float32]
    zero_point: int
    dtype: np.dtype[Any]
    low: int
    high: int

    def __init__(
        self,
        scale: ArrayLike = 1.0,
        zero_point: int = 0,
        dtype: DTypeLike = np.int8,
        low: int | None = None,
        high: int | None = None,
    ) -> None:
        vars(self).update(
            scale=_scales("scale", scale, most=LARGEST_SCALE),
            **_output(zero_point, dtype, low, high, ("int8", "uint8", "int32")),
        )

    def fixed_point(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Multipliers and shifts. A scale too small for them rounds every int32 to 0 as they do."""
        fraction, exponent = np.frexp(self.scale.astype(np.float64))
        multiplier = np.ldexp(fraction, MULTIPLIER_BITS).astype(np.int64)
        return multiplier, np.minimum(MULTIPLIER_BITS - exponent.astype(np.int64), _MOST_SHIFT)


@dataclass(frozen=True, init=False, eq=False)
class ScaledAdd:
    """y = clip(round((a - zero_points[0]) * scales[0] + (b - zero_points[1]) * scales[1])
    + zero_point, low, high), for 8-bit a, b and y.

    Each scale is its input's scale over the output's. Both are first rounded to `fixed_point`;
    the rest is exact, with one rounding to nearest, ties to even.
    """

    scales: tuple[float, float]
    zero_points: tuple[int, int]
    zero_point: int
    dtype: np.dtype[Any]
    low: int
    high: int

    def __init__(
        self,
        scales: tuple[float, float],
        zero_points: tuple[int, int] = (0, 0),
        zero_point: int = 0,
        dtype: DTypeLike = np.int8,
        low: int | None = None,
        high: int | None = None,
    ) -> None:
        if np.shape(scales) != (2,) or np.shape(zero_points) != (2,):
            raise Error("a scaled add takes two scales and two zero points")
        # Above 2**15, rounding the other scale could move a result by more than half a step.
        checked = _scales("scales", scales, most=2.0**15)
        vars(self).update(
            scales=tuple(checked.tolist()),
            zero_points=tuple(whole_number("zero_points", zero, -128, 255) for zero in zero_points),
            **_output(zero_point, dtype, low, high, ("int8", "uint8")),
        )

    def fixed_point(self) -> tuple[int, int, int]:
        """Two multipliers and their common shift, at which the larger scale is exact."""
        shift = min(MULTIPLIER_BITS - math.frexp(max(self.scales))[1], _MOST_SHIFT)
        first, second = (round(math.ldexp(scale, shift)) for scale in self.scales)
        return first, second, shift


def _scales(name: str, value: ArrayLike, most: float) -> NDArray[np.float32]:
    given = as_numpy(name, value)
    if given.dtype.kind not in "fiu" or given.ndim > 1 or given.size == 0:
        raise Error(f"{name} must be a number or a list of numbers, not {value!r}")
    with np.errstate(over="ignore"):
        scales = given.astype(np.float32)
    wrong = ~((scales > 0) & (scales <= most))
    if wrong.any():
        raise Error(f"{name} must be above 0 and at most {most:.0f}, not {given[wrong].flat[0]}")
    return scales


def _output(
    zero_point: int, dtype: DTypeLike, low: int | None, high: int | None, allowed: tuple[str, ...]
) -> dict[str, Any]:
    try:
        name = np.dtype(numpy_type(dtype)).name
    except TypeError:
        name = repr(dtype)
    if name not in allowed:
        raise Error(f"dtype must be one of {', '.join(allowed)}, not {name}")
    limits = np.iinfo(name)
    low = limits.min if low is None else whole_number("low", low, limits.min, limits.max)
    high = limits.max if high is None else whole_number("high", high, low, limits.max)
    zero_point = whole_number("zero_point", zero_point, max(limits.min, -256), min(limits.max, 255))
    return {"zero_point": zero_point, "dtype": np.dtype(name), "low": low, "high": high}
