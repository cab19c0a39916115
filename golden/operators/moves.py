"""Operators that only move elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.operators.arguments import (
    ELEMENTS,
    TO_NCHW,
    Operand,
    image_shape,
    operand_type,
    zero_point_of,
)
from weftcore.golden.operators.definition import Call, golden_operator
from weftcore.golden.operators.lanes import FLOATS, axis_of, is_float, real_number
from weftcore.golden.spec.arrays import takes_any_array
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error

_TYPES = FLOATS + ELEMENTS


@golden_operator()
def concat(parts: Sequence[Operand], axis: int = 0) -> Call:
    """Arrays of one type, one after another along `axis`."""
    if not isinstance(parts, list | tuple) or not parts:
        raise Error("parts must be a list of one or more arrays")
    types = [operand_type(f"parts[{place}]", part, _TYPES) for place, part in enumerate(parts)]
    first = parts[0].shape
    axis = axis_of(parts[0], axis) % len(first)
    for place, part in enumerate(parts):
        others = [shape[:axis] + shape[axis + 1 :] for shape in (first, part.shape)]
        if len(part.shape) != len(first) or others[0] != others[1] or types[place] != types[0]:
            raise Error(
                f"parts[{place}] is {types[place]} {part.shape} and parts[0] is {types[0]} "
                f"{first}: they may differ only in the size of axis {axis}"
            )
    named = {f"parts[{place}]": part for place, part in enumerate(parts)}
    filled = {name: part for name, part in named.items() if part.shape[axis]}
    return Call(concatenated, filled or named, axis=axis)


@takes_any_array
def split(x: Operand, sections: int | Sequence[int], axis: int = 0) -> list[Any]:
    """Views of x along `axis`: so many of equal size, or with the sizes in a list."""
    operand_type("x", x, _TYPES)
    axis = axis_of(x, axis) % len(x.shape)
    length = x.shape[axis]
    if isinstance(sections, list | tuple) or np.ndim(sections):
        sizes = [whole_number("each of sections", size) for size in sections]  # pyright: ignore
    else:
        count = whole_number("sections", sections)
        sizes = [length // count] * count if 0 < count <= max(length, 1) else []
    if not sizes or min(sizes) < 0 or sum(sizes) != length:
        raise Error(f"sections = {sections!r} does not divide axis {axis} of x, of size {length}")
    whole: Any = x
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [whole[(*[slice(None)] * axis, slice(*part))] for part in ends]


@golden_operator()
def pad(x: Operand, padding: Any, value: float = 0) -> Call:
    """x within a border of `value`. `padding` is a number, (before, after), or that per axis."""
    dtype = operand_type("x", x, _TYPES)
    try:
        pairs = np.broadcast_to(padding, (len(x.shape), 2))
    except ValueError:
        pairs = np.array(None)
    if pairs.dtype.kind not in "iu" or (pairs < 0).any():
        raise Error(
            "padding must be a whole number from 0, a pair (before, after), or a pair for each "
            f"of the {len(x.shape)} axes of x, not {padding!r}"
        )
    if is_float(x):
        value = real_number("value", value, is_finite=False)
    else:
        value = int(zero_point_of("value", value, dtype))
    return Call(padded, {"x": x}, padding=tuple(map(tuple, pairs.tolist())), value=value)


@golden_operator()
def resize(x: Operand, size: Any = None, *, scale: Any = None, layout: str = "NCHW") -> Call:
    """The nearest pixel, for a `size` or a `scale`, each a number or (height, width).

    Output i is input floor(i * old size / new size). A scaled size is rounded down.
    """
    operand_type("x", x, _TYPES)
    old = image_shape(x, layout)[2:]
    if (size is None) == (scale is None):
        raise Error("resize takes either size or scale")
    name, given = ("size", size) if scale is None else ("scale", scale)
    pair = given if isinstance(given, list | tuple) or np.ndim(given) else (given, given)
    if len(pair) != 2:
        raise Error(f"{name} must be a number or (height, width), not {given!r}")
    new = [
        whole_number(name, own) if scale is None else int(length * real_number(name, own))
        for length, own in zip(old, pair, strict=True)
    ]
    if min(*old, *new) < 1:
        raise Error(f"{name} = {given!r} takes an image of {old} to {tuple(new)}: none may be 0")
    picks = [tuple(range(length)) for length in x.shape]
    for axis, before, after in zip(TO_NCHW[layout][2:], old, new, strict=True):
        picks[axis] = tuple(place * before // after for place in range(after))
    return Call(picked, {"x": x}, picks=tuple(picks))


def concatenated(*parts: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.concatenate(parts, axis)


def interleaved(*parts: NDArray[Any], steps: Sequence[int]) -> NDArray[Any]:
    y = np.empty(interleaved_shape([part.shape for part in parts], steps), parts[0].dtype)
    for part, key in zip(parts, phases(steps), strict=True):
        y[key] = part
    return y


def phases(steps: Sequence[int]) -> list[tuple[slice, ...]]:
    """Every way to take each `steps[axis]`th element along each axis, in C order."""
    return list(itertools.product(*([slice(n, None, step) for n in range(step)] for step in steps)))


def interleaved_shape(shapes: Sequence[Sequence[int]], steps: Sequence[int]) -> tuple[int, ...]:
    """Each phase of an axis comes once for each phase of the others."""
    totals = np.sum(shapes, 0) * steps // len(shapes)
    return tuple(totals.tolist())


def picked(x: NDArray[Any], *, picks: Sequence[Sequence[int]]) -> NDArray[Any]:
    return x[np.ix_(*(np.array(own, np.intp) for own in picks))]


def padded(x: NDArray[Any], *, padding: Sequence[tuple[int, int]], value: float) -> NDArray[Any]:
    axes = list(zip(x.shape, padding, strict=True))
    y = np.full([size + sum(side) for size, side in axes], np.array(value).astype(x.dtype))
    y[tuple(slice(before, before + size) for size, (before, _) in axes)] = x
    return y


def checked_indices(name: str, indices: NDArray[Any], size: int) -> NDArray[np.int64]:
    """Counted from the start."""
    wrong = indices[(indices < -size) | (indices >= size)]
    if wrong.size:
        raise Error(f"{name!r} holds the index {wrong[0]}, and the table has {size} entries")
    return indices.astype(np.int64) % size
