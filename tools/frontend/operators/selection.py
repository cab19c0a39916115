"""Operators that take some of a tensor's elements, or repeat them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from weftcore.frontend.node import Node
from weftcore.frontend.operands import axis_of, broadcast, constant
from weftcore.frontend.operators.arithmetic import arithmetic
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error


def slice_(
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, stops = node.listed("starts", starts), node.listed("ends", ends)
    strides = node.listed("steps", steps) or [1] * len(firsts)
    chosen = [axis_of(axis, len(x.shape)) for axis in node.listed("axes", axes)]
    key: dict[int, slice] = {}
    for axis, first, stop, step in zip(
        chosen or range(len(firsts)), firsts, stops, strides, strict=True
    ):
        # Unlike Python's, a slice that runs backwards never starts before the first element.
        key[axis] = slice(max(first, -x.shape[axis]), stop, step)
    return node.take_slices(x, key)


def split(node: Node, x: Value, sizes: Value | None = None) -> tuple[Value, ...]:
    axis = node.axis(x, 0)
    count = node.choice("num_outputs", node.output_count)
    even = _even_parts(x.shape[axis], -(-x.shape[axis] // count))
    even += [0] * (node.output_count - len(even))
    return tuple(parts_along(node, x, axis, node.listed("split", sizes) or even))


def split_to_sequence(node: Node, x: Value, sizes: Value | None = None) -> list[Value]:
    axis = node.axis(x, 0)
    lengths = np.asarray(1) if sizes is None else constant(sizes, "split")
    even = lengths.tolist() if lengths.ndim else _even_parts(x.shape[axis], int(lengths))
    parts = parts_along(node, x, axis, even)
    if not node.get("keepdims", 1) and sizes is None:
        return [node.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]
    return parts


def sequence_at(node: Node, sequence: list[Value], position: Value) -> Value:
    return sequence[int(constant(position, "position").item())]


def expand(node: Node, x: Value, shape: Value) -> Value:
    return node.expand(x, broadcast(x.shape, tuple(constant(shape, "shape").tolist())))


def tile(node: Node, x: Value, repeats: Value) -> Value:
    counts = zip(x.shape, constant(repeats, "repeats").tolist(), strict=True)
    return node.pick(x, {axis: np.arange(n * k) % n for axis, (n, k) in enumerate(counts)})


def where(node: Node, condition: Value, x: Value, y: Value) -> Value:
    if isinstance(condition, np.ndarray) and (condition.all() or not condition.any()):
        shape = broadcast(condition.shape, x.shape, y.shape)
        return node.expand(x if condition.all() else y, shape)
    return arithmetic(node, "where", condition, x, y)


def trilu(node: Node, x: Value, diagonal: Value | None = None) -> Value:
    offset = 0 if diagonal is None else int(constant(diagonal, "k").item())
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    keep = above >= offset if node.get("upper", 1) else above <= offset
    return where(node, keep, x, np.zeros((), x.dtype))


def depth_to_space(node: Node, x: Value) -> Value:
    (batch, channels, height, width), side = x.shape, node.attributes["blocksize"]
    depth = channels // side**2
    if node.choice("mode", "DCR", "CRD") == "DCR":
        parts, order = (side, side, depth), (0, 3, 4, 1, 5, 2)
    else:
        parts, order = (depth, side, side), (0, 1, 4, 2, 5, 3)
    y = node.transpose(node.reshape(x, (batch, *parts, height, width)), order)
    return node.reshape(y, (batch, depth, height * side, width * side))


def space_to_depth(node: Node, x: Value) -> Value:
    (batch, channels, height, width), side = x.shape, node.attributes["blocksize"]
    y = node.reshape(x, (batch, channels, height // side, side, width // side, side))
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    shape = batch, channels * side**2, height // side, width // side
    return node.reshape(node.transpose(y, order), shape)


def _even_parts(length: int, size: int) -> list[int]:
    return [min(size, length - start) for start in range(0, length, size or 1)]


def parts_along(node: Node, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise Error(f"parts of {list(sizes)} do not make up axis {axis} of {list(x.shape)}")
    ends = pairwise(accumulate(sizes, initial=0))
    return [node.take_slices(x, {axis: slice(*part)}) for part in ends]
