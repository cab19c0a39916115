"""Builds moves. One that changes nothing is left out, and an array is moved at once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from weftcore.compiler.ir import Array, Builder, GraphTensor, Shape
from weftcore.compiler.ops.move import Move, Permute, Reshape, Resize, Slice

# A result is a tensor if its operand is one.
_Movable = TypeVar("_Movable", GraphTensor, Array, GraphTensor | Array)


def reshape(build: Builder, x: _Movable, shape: Shape) -> _Movable:
    if not isinstance(x, GraphTensor):
        return x.reshape(shape)
    source = x
    if isinstance(maker := build.makers.get(x.name), Reshape):
        source = replace(build.tensor(maker.inputs[0]), dtype=x.dtype)
    unchanged = (tensor for tensor in (x, source) if tensor.shape == shape)
    y = next(unchanged, None) or _view(build, Reshape, source, np.reshape, shape=shape)
    return cast(_Movable, y)


def transpose(build: Builder, x: _Movable, axes: Sequence[int]) -> _Movable:
    if not isinstance(x, GraphTensor):
        return x.transpose(axes)
    if list(axes) == sorted(axes):
        return x
    return cast(_Movable, _view(build, Permute, x, np.transpose, axes=tuple(axes)))


def swap_last_axes(build: Builder, x: _Movable) -> _Movable:
    *batch, rows, columns = range(len(x.shape))
    return transpose(build, x, (*batch, columns, rows))


def take_slices(
    build: Builder, x: GraphTensor | Array, slices: Mapping[int, slice]
) -> GraphTensor | Array:
    """Along each axis that is given."""
    kept = [range(size)[slices.get(axis, slice(None))] for axis, size in enumerate(x.shape)]
    key = tuple(map(_as_slice, kept))
    if kept == list(map(range, x.shape)):
        return x
    return build.emit(Slice, [x], key=key) if isinstance(x, GraphTensor) else x[key]


def pick(
    build: Builder, x: GraphTensor | Array, places: Mapping[int, Array]
) -> GraphTensor | Array:
    """Along each axis that is given, the elements at those places. Even steps make a view."""
    ranges = {axis: _as_range(picks.tolist()) for axis, picks in places.items()}
    x = take_slices(build, x, {axis: _as_slice(r) for axis, r in ranges.items() if r is not None})
    if not (uneven := {axis: places[axis].tolist() for axis, r in ranges.items() if r is None}):
        return x
    picks = tuple(tuple(uneven.get(axis, range(size))) for axis, size in enumerate(x.shape))
    return build.emit(Resize, [x], picks=picks) if isinstance(x, GraphTensor) else x[np.ix_(*picks)]


def _view(
    build: Builder, kind: type[Move], x: GraphTensor, move: Any, **fields: Any
) -> GraphTensor:
    """A constant stays one, for the host to pack. Messages call a view by its source."""
    if (array := build.graph.constants.get(x.name)) is not None:
        y = build.constant(x.name, move(array, *fields.values()))
    else:
        y = build.emit(kind, [x], **fields)
    build.graph.labels[y.name] = build.graph.label(x.name)
    return y


def _as_range(places: list[int]) -> range | None:
    step = places[1] - places[0] if len(places) > 1 else 1
    steps = range(places[0], places[-1] + step, step) if places and step else range(0)
    return steps if list(steps) == places else None


def _as_slice(places: range) -> slice:
    if len(places) < 2:
        return slice(places.start, places.start + len(places), 1)
    stop = places[-1] + (1 if places.step > 0 else -1)
    return slice(places.start, None if stop < 0 else stop, places.step)
