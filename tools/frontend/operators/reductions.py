"""Operators that combine the elements along axes, on the float lanes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.frontend.node import Node
from weftcore.frontend.operands import along, axis_of, constant
from weftcore.frontend.operators.arithmetic import (
    arithmetic,
    check_float,
    like_its_operand,
    result_type,
)
from weftcore.frontend.operators.joining import padded
from weftcore.frontend.values import Value

_SINGLE_AXIS_SOFTMAX_OPSET = 13


def reduced(node: Node, formula: str, x: Value, axes: Sequence[int], keep: bool) -> Value:
    if not axes:
        return x
    if formula in ("reduce_mean", "log_sum_exp"):
        check_float(x)
    count = {"count": math.prod(x.shape[axis] for axis in axes)} if formula == "reduce_mean" else {}
    y = node.reduce(formula, [x], axes, dtype=result_type(formula, x), **count)
    y = like_its_operand(node, y, x)
    return y if keep else _without(node, y, axes)


def reduction(
    formula: str, node: Node, x: Value, axes: Value | None = None, *, over: Any = reduced
) -> Value:
    rank = len(x.shape)
    given = sorted({axis_of(axis, rank) for axis in node.listed("axes", axes)})
    chosen = given if node.get("noop_with_empty_axes") or given else range(rank)
    return over(node, formula, x, chosen, node.get("keepdims", 1))


def arg_extreme(node: Node, x: Value, *, largest: bool) -> Value:
    axis = node.axis(x, 0)
    places = along(np.arange(x.shape[axis], dtype=np.float32), axis, len(x.shape))
    last = bool(node.get("select_last_index"))
    y = node.reduce("arg_extreme", [x, places], [axis], dtype=np.int64, largest=largest, last=last)
    return y if node.get("keepdims", 1) else _without(node, y, [axis])


def softmax(formula: str, node: Node, x: Value) -> Value:
    if node.opset < _SINGLE_AXIS_SOFTMAX_OPSET:
        return node.reduce(formula, [x], range(node.axis(x, 1), len(x.shape)))
    return node.reduce(formula, [x], [node.axis(x, -1)])


def cumulative_sum(node: Node, x: Value, axis: Value) -> Value:
    """Each pass adds the sums so far to themselves, shifted twice as far as in the last."""
    along_axis = axis_of(int(constant(axis, "axis").item()), len(x.shape))
    length, is_reversed = x.shape[along_axis], node.get("reverse")

    def shifted(y: Value, steps: int) -> Value:
        widths = {along_axis: (0, steps) if is_reversed else (steps, 0)}
        kept = slice(steps, None) if is_reversed else slice(length)
        return node.take_slices(padded(node, y, widths, 0), {along_axis: kept})

    sums = node.plain(x)
    if node.get("exclusive"):
        sums = shifted(sums, 1)
    for power in range((length - 1).bit_length()):
        sums = arithmetic(node, "add", sums, shifted(sums, 1 << power))
    return sums


def _without(node: Node, x: Value, axes: Sequence[int]) -> Value:
    return node.reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
