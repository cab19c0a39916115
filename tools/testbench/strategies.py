"""hypothesis strategies for tensors, views, tensor cores, commands, configurations and timing.

Wherever a type or a shape is asked for, a strategy for one will do.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.compiler.backend.view import View
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FORMATS
from weftcore.testbench.bits import is_float
from weftcore.testbench.command_streams import command_streams
from weftcore.testbench.mma_strategies import products, profiles

__all__ = [
    "command_streams",
    "configs",
    "floats",
    "memory_views",
    "products",
    "profiles",
    "seeds",
    "shapes",
    "stalls",
    "tensors",
    "values",
    "views",
]

Shape = int | Sequence[int] | st.SearchStrategy[Any]

# Larger tensors come from a seed: hypothesis can neither draw nor shrink them value by value.
_MOST_DRAWN_VALUES = 32


def seeds() -> st.SearchStrategy[int]:
    """Seeds of 32 bits."""
    return st.integers(0, 2**32 - 1)


def stalls() -> st.SearchStrategy[float]:
    """From a port that never holds back to one that mostly does."""
    return st.sampled_from([0.0, 0.1, 0.3, 0.7])


def shapes(
    min_dims: int = 1, max_dims: int = 4, max_side: int = 6
) -> st.SearchStrategy[tuple[int, ...]]:
    """Shapes with no empty axis."""
    return st.lists(st.integers(1, max_side), min_size=min_dims, max_size=max_dims).map(tuple)


def values(low: int, high: int) -> st.SearchStrategy[int]:
    """Integers from `low` to `high`, about half of them at the ends or next to zero."""
    return st.integers(low, high) | st.sampled_from(_extremes(low, high))


@st.composite
def tensors(
    draw: st.DrawFn, dtype: Any = np.int8, shape: Shape | None = None, *, bits: int | None = None
) -> NDArray[Any]:
    """Integer arrays that favour the extremes of their type, or of its lowest `bits`."""
    dtype, sides = _drawn_type(draw, dtype), _drawn_shape(draw, shape)
    (low, high), size = _limits(dtype, bits), math.prod(sides)
    wide = np.int64 if low < 0 else np.uint64
    if size <= _MOST_DRAWN_VALUES and not draw(st.booleans()):
        flat = np.array([draw(values(low, high)) for _ in range(size)], wide)
    else:
        random = np.random.default_rng(draw(seeds()))
        flat = random.integers(low, high, size, wide, endpoint=True)
        is_extreme = random.random(size) < draw(st.sampled_from([0.25, 0.25, 1.0]))
        flat[is_extreme] = random.choice(np.array(_extremes(low, high), wide), is_extreme.sum())
    return flat.astype(dtype).reshape(sides)


@st.composite
def floats(
    draw: st.DrawFn, dtype: Any = np.float32, shape: Shape | None = None, *, finite: bool = False
) -> NDArray[Any]:
    """Arrays of any float type of numpy or ml_dtypes, drawn as sign, exponent and fraction.

    They favour zeros, subnormals, the neighbours of 1, the largest values, fractions that end in
    a tie or a long carry, and unless `finite` infinities and NaNs.
    """
    dtype, sides = _drawn_type(draw, dtype), _drawn_shape(draw, shape)
    if not is_float(dtype):
        raise Error(f"floats are of float types, not {dtype}")
    limits, size = ml_dtypes.finfo(dtype), math.prod(sides)
    top, one = (1 << limits.nexp) - 1, 1 - limits.minexp
    runs = [(1 << length) - 1 for length in range(limits.nmant + 1)]
    fields = [
        (1, [0, 1]),
        (top, [0, 0, 1, one - 1, one, one, one + 1, top - 1, top, top]),
        # All ones is the only NaN of E4M3.
        (runs[-1], [*[0] * len(runs), *runs, runs[-1], runs[-1], *(run + 1 for run in runs[:-1])]),
    ]
    if size <= _MOST_DRAWN_VALUES and not draw(st.booleans()):
        choices = [st.integers(0, most) | st.sampled_from(corners) for most, corners in fields]
        parts = np.array([draw(st.tuples(*choices)) for _ in range(size)], np.uint64)
        sign, exponent, fraction = parts.reshape(size, 3).T
    else:
        random = np.random.default_rng(draw(seeds()))
        sign, exponent, fraction = (
            np.where(
                random.random(size) < 0.5,
                random.choice(corners, size),
                random.integers(0, most, size, endpoint=True),
            ).astype(np.uint64)
            for most, corners in fields
        )
    patterns = (sign << limits.nexp | exponent) << limits.nmant | fraction
    array = patterns.astype(f"u{dtype.itemsize}").view(dtype)
    if finite:
        with np.errstate(invalid="ignore"):
            array[~np.isfinite(array)] = limits.max
    return array.reshape(sides)


@st.composite
def memory_views(
    draw: st.DrawFn, dtype: Any = np.int8, shape: Shape | None = None, *, broadcast: bool = True
) -> View:
    """Addresses and strides: sliced, reversed, transposed, broadcast and at any byte.

    The lowest byte is one of the first 64. Without `broadcast`, no two elements overlap.
    """
    dtype, sides = _drawn_type(draw, dtype), _drawn_shape(draw, shape)
    strides, pitch = [0] * len(sides), dtype.itemsize
    for axis in reversed(draw(st.permutations(range(len(sides))))):
        step = draw(st.sampled_from([1, 1, 1, 2, 3, -1, -2] + [0] * broadcast))
        strides[axis] = step * pitch
        if step:
            pitch = abs(step) * pitch * max(sides[axis], 1) + draw(st.sampled_from([0, 0, 0, 1, 5]))
    view = View(0, sides, tuple(strides), dtype)
    return replace(view, address=draw(st.integers(0, 63)) - view.bounds[0])


@st.composite
def views(
    draw: st.DrawFn, dtype: Any = np.int8, shape: Shape | None = None, *, broadcast: bool = True
) -> NDArray[Any]:
    """`tensors` laid out as `memory_views`, in a buffer whose other bytes are random."""
    view = draw(memory_views(dtype, shape, broadcast=broadcast))
    buffer = np.random.default_rng(view.address).integers(0, 256, view.bounds[1], np.uint8)
    array = np.ndarray(view.shape, view.dtype, buffer, view.address, view.strides)
    array[...] = draw(tensors(view.dtype, view.shape))
    return array


@st.composite
def configs(draw: st.DrawFn, *, max_side: int = 8, max_bus_bits: int = 512, **fixed: Any) -> Config:
    """Valid configurations with small memories. `fixed` keys are taken as they are given."""
    keys: dict[str, Any] = {
        "rows": draw(st.integers(2, max_side)),
        "cols": draw(st.integers(2, max_side)),
        "bus_bits": 32 << draw(st.integers(0, (max_bus_bits // 32).bit_length() - 1)),
        "lanes": draw(st.sampled_from([1, 2, 4, 8])),
        "formats": draw(st.sampled_from([("int8",), ("int8", "int4")])),
        "accumulator_kib": draw(st.integers(1, 8)),
        "depthwise_taps": draw(st.sampled_from([None, None, 1, 4])),
        "depthwise_outputs": draw(st.sampled_from([None, 2])),
    } | fixed
    least_kib = max(2, math.ceil(8 * max(keys["rows"], keys["cols"]) ** 2 / 1024))
    keys.setdefault("scratchpad_kib", least_kib * draw(st.sampled_from([1, 2, 3, 4, 8])))
    return Config().replace(**keys)


def _drawn_type(draw: st.DrawFn, dtype: Any) -> np.dtype[Any]:
    dtype = draw(dtype) if isinstance(dtype, st.SearchStrategy) else dtype
    return np.dtype(FORMATS[dtype].dtype if isinstance(dtype, str) and dtype in FORMATS else dtype)


def _drawn_shape(draw: st.DrawFn, shape: Shape | None) -> tuple[int, ...]:
    shape = shapes() if shape is None else shape
    sides = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    return (sides,) if isinstance(sides, int) else tuple(sides)


def _limits(dtype: np.dtype[Any], bits: int | None) -> tuple[int, int]:
    try:
        whole = ml_dtypes.iinfo(dtype)
    except ValueError:
        raise Error(f"tensors are of integer types, not {dtype}") from None
    if bits is not None and not 1 <= bits <= whole.bits:
        raise Error(f"bits must be from 1 to {whole.bits} for {dtype}, not {bits}")
    spare = whole.bits - (bits or whole.bits)
    return int(whole.min) >> spare, int(whole.max) >> spare


def _extremes(low: int, high: int) -> list[int]:
    """The ends count twice. In an unsigned range, the middle is where a sign bit would flip."""
    middle = (low + high) // 2
    candidates = (0, 1, -1, low, high, low, high, low + 1, high - 1, middle, middle + 1)
    return [value for value in candidates if low <= value <= high]
