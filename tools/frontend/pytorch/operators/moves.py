"""Operators that only move elements. Most are views."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.compiler.ops.move import Concat
from weftcore.frontend.operands import axis_of
from weftcore.frontend.operators import joining, selection
from weftcore.frontend.operators.arithmetic import converted
from weftcore.frontend.pytorch.exporting import CALL_EVAL
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators.elementwise import Handler
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def axis_in(x: Value, dim: int) -> int:
    """PyTorch lets a scalar have an axis 0."""
    return axis_of(dim, max(len(x.shape), 1))


def identity(node: AtenNode, x: Value) -> Value:
    return x


def dropout(node: AtenNode, x: Value, probability: float, is_training: bool | None) -> Value:
    if probability and is_training is not False:
        raise Error(f"it drops elements at random, as in training: {CALL_EVAL}")
    return x


def native_dropout(node: AtenNode, *arguments: Any) -> tuple[Value, None]:
    return dropout(node, *arguments), None


def reshape(node: AtenNode, x: Value, *_: Any) -> Value:
    if x.dtype != node.dtype:
        raise Error(f"the device cannot read the bits of {x.dtype} as {node.dtype}")
    return node.reshape(x, node.shape)


def expand(node: AtenNode, x: Value, *_: Any, implicit: bool = False) -> Value:
    return node.expand(x, node.shape)


def copy(node: AtenNode, target: Value, source: Value, non_blocking: bool = False) -> Value:
    return node.expand(converted(node, source, node.dtype), node.shape)


def permute(node: AtenNode, x: Value, dims: Sequence[int]) -> Value:
    return node.transpose(x, [axis_in(x, dim) for dim in dims])


def transpose(node: AtenNode, x: Value, first: int = -2, second: int = -1) -> Value:
    if len(x.shape) < 2:
        return x
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return node.transpose(x, order)


def reverse_axes(node: AtenNode, x: Value) -> Value:
    return node.transpose(x, range(len(x.shape))[::-1])


def slice_(
    node: AtenNode, x: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    return node.take_slices(x, {axis_in(x, dim): slice(start, end, step)})


def narrow(node: AtenNode, x: Value, dim: int, start: int, length: int) -> Value:
    start %= x.shape[dim]
    return slice_(node, x, dim, start, start + length, 1)


def select(node: AtenNode, x: Value, dim: int, index: int) -> Value:
    return node.select(x, index % x.shape[dim], axis_in(x, dim))


def split(node: AtenNode, x: Value, _: Any, dim: int) -> list[Value]:
    sizes = [part.shape[dim] for part in node.results]
    return selection.parts_along(node, x, axis_in(x, dim), sizes)


def unbind(node: AtenNode, x: Value, dim: int) -> list[Value]:
    return [select(node, x, dim, index) for index in range(x.shape[dim])]


def flip(node: AtenNode, x: Value, dims: Sequence[int]) -> Value:
    return node.take_slices(x, {axis_in(x, dim): slice(None, None, -1) for dim in dims})


def repeat(node: AtenNode, x: Value, counts: Sequence[int]) -> Value:
    x = node.reshape(x, (1,) * (len(counts) - len(x.shape)) + x.shape)
    return selection.tile(node, x, np.array(counts))


def repeat_each(node: AtenNode, x: Value, count: int, dim: int | None, **_: Any) -> Value:
    """As a view that repeats, which a matmul can read with no copy."""
    x = node.reshape(x, (math.prod(x.shape),)) if dim is None else x
    axis = axis_in(x, dim or 0)
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    y = node.expand(node.reshape(x, (*before, 1, *after)), (*before, count, *after))
    return node.reshape(y, (*before[:-1], math.prod(before[-1:]) * count, *after))


def concatenate(node: AtenNode, parts: Sequence[Value], dim: int) -> Value:
    kept = [converted(node, part, node.dtype) for part in parts if 0 not in part.shape]
    if len(kept) == 1:
        return kept[0]
    return node.emit(Concat, list(map(node.as_tensor, kept)), axis=axis_in(kept[0], dim))


def stack(node: AtenNode, parts: Sequence[Value], dim: int) -> Value:
    axis = axis_of(dim, len(node.shape))
    shape = (*node.shape[:axis], 1, *node.shape[axis + 1 :])
    return concatenate(node, [node.reshape(part, shape) for part in parts], axis)


def pad(
    node: AtenNode, x: Value, widths: Sequence[int], mode: str, value: float | None = None
) -> Value:
    """PyTorch lists the last axis first."""
    axes = -1 - np.arange(len(widths) // 2)
    padding = node.with_attributes(mode=_PAD_MODES[mode], value=value or 0)
    return joining.pad(padding, x, np.array([*widths[::2], *widths[1::2]]), None, axes)


def constant_pad(node: AtenNode, x: Value, widths: Sequence[int], value: float) -> Value:
    return pad(node, x, widths, "constant", value)


def slice_scatter(
    node: AtenNode, x: Value, part: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    """What an assignment to a slice becomes: x, with `part` at those places."""
    size = x.shape[dim]
    if step != 1:
        sources = np.arange(size)
        sources[start:end:step] = size + np.arange(part.shape[dim])
        return node.pick(concatenate(node, [x, part], dim), {axis_in(x, dim): sources})
    first = range(size)[start:end].start
    before = slice_(node, x, dim, 0, first, 1)
    after = slice_(node, x, dim, first + part.shape[dim], None, 1)
    return concatenate(node, [before, part, after], dim)


def select_scatter(node: AtenNode, x: Value, part: Value, dim: int, index: int) -> Value:
    axis, index = axis_in(x, dim), index % x.shape[dim]
    part = node.reshape(part, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return slice_scatter(node, x, part, axis, index, index + 1, 1)


def triangle(upper: bool) -> Handler:
    return lambda node, x, diagonal: selection.trilu(
        node.with_attributes(upper=upper), x, np.array(diagonal)
    )
