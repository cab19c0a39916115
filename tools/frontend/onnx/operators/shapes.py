"""Operators that change only a tensor's shape or the order of its axes."""

import math

import numpy as np

from weftcore.frontend.node import Node
from weftcore.frontend.operands import axis_of, constant
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error


def identity(node: Node, x: Value) -> Value:
    return x


def dropout(
    node: Node, x: Value, ratio: Value | None = None, training: Value | None = None
) -> tuple[Value, Value]:
    if training is not None and constant(training, "training mode").any():
        raise Error("training mode is not supported")
    return x, np.broadcast_to(True, x.shape)


def shape(node: Node, x: Value) -> Value:
    return np.array(x.shape[node.get("start", 0) : node.get("end")], np.int64)


def size(node: Node, x: Value) -> Value:
    return np.array(math.prod(x.shape), np.int64)


def reshape(node: Node, x: Value, target: Value) -> Value:
    asked = constant(target, "shape").tolist()
    copies = not node.get("allowzero")
    sizes = [x.shape[axis] if size == 0 and copies else size for axis, size in enumerate(asked)]
    if sizes.count(-1) == 1 and math.prod(sizes):
        sizes[sizes.index(-1)] = math.prod(x.shape) // -math.prod(sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != math.prod(x.shape):
        raise Error(f"a tensor of shape {list(x.shape)} cannot take the shape {asked}")
    return node.reshape(x, tuple(sizes))


def flatten(node: Node, x: Value) -> Value:
    axis = node.get("axis", 1)
    if axis != len(x.shape):
        axis = axis_of(axis, len(x.shape))
    return node.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    dropped = {axis_of(axis, len(x.shape)) for axis in node.listed("axes", axes)} or ones
    if not dropped <= ones:
        raise Error(f"the axes {sorted(dropped)} of {list(x.shape)} are not all of size 1")
    return node.reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in dropped))


def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    added = node.listed("axes", axes)
    sizes = list(x.shape)
    for axis in sorted(axis_of(axis, len(x.shape) + len(added)) for axis in added):
        sizes.insert(axis, 1)
    return node.reshape(x, tuple(sizes))


def transpose(node: Node, x: Value) -> Value:
    axes = range(len(x.shape))
    order = list(node.get("perm", axes[::-1]))
    if sorted(order) != list(axes):
        raise Error(f"{order} is not an order of the axes of {list(x.shape)}")
    return node.transpose(x, order)
