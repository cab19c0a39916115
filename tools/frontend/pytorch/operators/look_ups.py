"""Operators that take elements by index."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ops.move import Gather
from weftcore.frontend.boundary import Feed
from weftcore.frontend.operands import broadcast
from weftcore.frontend.operators import look_ups
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators import elementwise, moves
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error


def embedding(node: AtenNode, table: Value, indices: Value, *_: Any) -> Value:
    """The other arguments are about gradients."""
    return _take_from_the_start(node, table, 0, indices)


def index_select(node: AtenNode, x: Value, dim: int, indices: Value) -> Value:
    return node.reshape(_take_from_the_start(node, x, dim, indices), node.shape)


def gather(node: AtenNode, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> Value:
    return look_ups.gather_elements(node.with_attributes(axis=dim), x, indices)


def index(node: AtenNode, x: Value, indices: Sequence[Value | None]) -> Value:
    """x[*indices], where None stands for a whole axis."""
    places = _by_axis(indices)
    axes = list(places)
    are_neighbours = axes == list(range(axes[0], axes[-1] + 1))
    if len(places) == 1:
        return _take(node, x, axes[0], places[axes[0]])
    if are_neighbours and (picks := _each_alone(list(places.values()))) is not None:
        for axis, own in zip(axes, picks, strict=True):
            x = _take(node, x, axis, own)
        return node.reshape(x, node.shape)
    # The indexed axes become one: where they are if they are neighbours, or else in front.
    first = axes[0] if are_neighbours else 0
    others = [axis for axis in range(len(x.shape)) if axis not in places]
    sizes, rest = [x.shape[axis] for axis in axes], [x.shape[axis] for axis in others]
    table = node.transpose(x, [*others[:first], *axes, *others[first:]])
    table = node.reshape(table, (*rest[:first], math.prod(sizes), *rest[first:]))
    return _take(node, table, first, _flattened(node, list(places.values()), sizes))


def index_put(
    node: AtenNode, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    """x[*indices] = values: a choice by a mask, or a look-up in x and the values together."""
    if accumulate:
        raise Error("accumulation is not supported")
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == np.bool_ and not values.shape:
        mask = node.reshape(mask, (*mask.shape, *[1] * (len(x.shape) - len(mask.shape))))
        return elementwise.where(node, mask, values, x)
    if not all(at is None or isinstance(at, np.ndarray) for at in indices):
        raise Error("its indices must be constants")
    size, count = math.prod(x.shape), math.prod(values.shape)
    sources: Any = np.arange(size).reshape(x.shape)
    key = tuple(slice(None) if at is None else at for at in indices)
    sources[key] = size + np.arange(count).reshape(values.shape)
    both = moves.concatenate(node, [node.reshape(x, (size,)), node.reshape(values, (count,))], 0)
    return node.reshape(node.pick(both, {0: sources.ravel()}), x.shape)


def rearranged(node: AtenNode, x: Value, *arguments: Any) -> Value:
    """For an operator that only picks elements: PyTorch applies it to their places."""
    size = math.prod(x.shape)
    places = node.source.target(torch.arange(size).reshape(x.shape), *arguments).numpy()
    return node.reshape(node.pick(node.reshape(x, (size,)), {0: places.ravel()}), node.shape)


def _take(node: AtenNode, x: Value, axis: int, indices: Value) -> Value:
    """A table of weights is one constant, of its own type."""
    table = x if isinstance(indices, np.ndarray) else node.as_tensor(x)
    return look_ups.gather(node.with_attributes(axis=axis), table, indices)


def _take_from_the_start(node: AtenNode, x: Value, axis: int, indices: Value) -> Value:
    """As in PyTorch, a negative token is an error, and not the vocabulary's last."""
    y = _take(node, x, axis, indices)
    maker = node.makers.get(y.name) if isinstance(y, GraphTensor) else None
    if isinstance(maker, Gather) and isinstance(feed := node.feeds.get(maker.inputs[1]), Feed):
        node.feeds[maker.inputs[1]] = replace(feed, may_be_negative=False)
    return y


def _by_axis(indices: Sequence[Value | None]) -> dict[int, Value]:
    """A constant mask stands for the indices of its true elements."""
    listed: list[Value | None] = []
    for at in indices:
        if at is None or at.dtype != np.bool_:
            listed.append(at)
        elif isinstance(at, np.ndarray):
            listed += at.nonzero()
        else:
            raise Error("the shape of its result depends on the values of its mask")
    return {axis: at for axis, at in enumerate(listed) if at is not None}


def _each_alone(places: Sequence[Value]) -> list[Array] | None:
    """Constant indices as vectors, if they vary along different axes in order, as np.ix_'s do."""
    arrays = [at for at in places if isinstance(at, np.ndarray)]
    varying = [axis - x.ndim for x in arrays for axis, size in enumerate(x.shape) if size > 1]
    is_grid = len(arrays) == len(places) and varying == sorted(set(varying))
    return [array.ravel() for array in arrays] if is_grid else None


def _flattened(node: AtenNode, places: Sequence[Value], sizes: Sequence[int]) -> Value:
    """One index for several. If one of those is out of range, so is this."""
    if all(isinstance(at, np.ndarray) for at in places):
        return look_ups.flat_indices(list(map(np.asarray, places)), tuple(sizes))

    def whole(formula: str, *operands: Any) -> Value:
        values = [elementwise.as_value(x, np.dtype(np.int64)) for x in operands]
        return node.lanes(formula, values, np.int64)

    shape = broadcast(*(at.shape for at in places))
    flat: Value = np.zeros(shape, np.int64)
    is_outside: Value = np.zeros(shape, np.int64)
    for at, size in zip(places, sizes, strict=True):
        at = whole("multiply_add", whole("less", at, 0), size, at)
        flat = whole("multiply_add", flat, size, at)
        is_wrong = whole("logical_or", whole("less", at, 0), whole("less", size - 1, at))
        is_outside = whole("logical_or", is_outside, is_wrong)
    return whole("where", is_outside, math.prod(sizes), flat)
