"""ONNX Runtime's rotary embedding, as a node of its own and as a part of its attention."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weftcore.compiler.ir import Shape
from weftcore.frontend.node import Node
from weftcore.frontend.operators.joining import joined
from weftcore.frontend.operators.look_ups import gather
from weftcore.frontend.values import Value, as_constant
from weftcore.golden.spec.errors import Error

# It has the parameters of `angles_at`. A decoder's step has its own.
Angles = Callable[[Node, Value, Value, Any, bool], tuple[Value, Value]]


def angles_at(
    node: Node, cos: Value, sin: Value, ids: Value, is_interleaved: bool
) -> tuple[Value, Value]:
    """For each id, the factors of an element and of its partner.

    They are [..., 2, pairs], or [..., pairs, 2] if partners are neighbours.
    """
    fixed, rows = as_constant(ids), cos.shape[0]
    if fixed is not None and (wrong := fixed[(fixed < 0) | (fixed >= rows)]).size:
        raise Error(f"its cos_cache has {rows:,} positions, and none for {wrong[0]:,}")
    signs = np.array([-1, 1] if is_interleaved else [[-1], [1]], np.float32)
    shape = (*ids.shape, *((cos.shape[1], 1) if is_interleaved else (1, cos.shape[1])))
    cos, sin = (
        node.reshape(gather(node.with_attributes(axis=0), x, ids), shape) for x in (cos, sin)
    )
    sin = sin * signs if isinstance(sin, np.ndarray) else node.lanes("multiply", [sin, signs])
    return node.expand(cos, sin.shape), sin


def rotary_embedding(
    node: Node, x: Value, ids: Value, cos: Value, sin: Value, *, angles: Angles = angles_at
) -> Value:
    if len(x.shape) not in (3, 4):
        raise Error(f"its input must have 3 or 4 axes, not the shape {list(x.shape)}")
    heads, turned = node.get("num_heads", 0), node.get("rotary_embedding_dim", 0)
    is_interleaved, width = bool(node.get("interleaved")), turned_width(cos, sin)
    batch, tokens, last = x.shape[0], x.shape[-2], x.shape[-1]
    depth = last // heads if heads > 0 and len(x.shape) == 3 else width
    depth = last if len(x.shape) == 4 else depth
    if width != (turned or depth) or not depth or last % depth:
        raise Error(f"its tables of {width // 2} angles do not fit the heads of {list(x.shape)}")

    if math.prod(ids.shape) == 1:
        ids = counting_from(node, ids, tokens)
    elif ids.shape != (batch, tokens):
        raise Error(f"its position_ids of shape {list(ids.shape)} do not fit {list(x.shape)}")
    factors = angles(node, cos, sin, ids, is_interleaved)
    if len(x.shape) == 4:
        return rotated(node, x, factors, (1, tokens), is_interleaved)
    by_head = node.reshape(x, (batch, tokens, last // depth, depth))
    return node.reshape(rotated(node, by_head, factors, (tokens, 1), is_interleaved), x.shape)


def turned_width(cos: Value, sin: Value) -> int:
    """How many elements of a head the tables turn."""
    if len(cos.shape) != 2 or cos.shape != sin.shape or 0 in cos.shape:
        raise Error("its cos_cache and sin_cache must be matrices of one shape")
    return 2 * cos.shape[1]


def counting_from(node: Node, first: Value, tokens: int) -> Value:
    """The positions of each text's tokens, from that of its first."""
    if tokens == 1:
        return first
    column, steps = node.reshape(first, (math.prod(first.shape), 1)), np.arange(tokens)
    if isinstance(column, np.ndarray):
        return column + steps
    return node.lanes("add", [column, steps], np.int32)


def rotated(
    node: Node, x: Value, factors: tuple[Value, Value], middle: Shape, is_interleaved: bool
) -> Value:
    """x has four axes. `middle` is what the factors have of its second and third."""
    pair = factors[0].shape[-2:]
    width, depth = math.prod(pair), x.shape[-1]
    if width > depth:
        raise Error(f"its tables turn {width} elements, and a head has {depth}")
    batch = math.prod(factors[0].shape[:-2]) // math.prod(middle)
    cos, sin = (node.reshape(factor, (batch, *middle, *pair)) for factor in factors)
    pairs = node.reshape(node.take_slices(x, {3: slice(width)}), (*x.shape[:3], *pair))
    partners = node.take_slices(pairs, {3 + is_interleaved: slice(None, None, -1)})
    y = node.lanes("multiply_add", [pairs, cos, node.lanes("multiply", [partners, sin])])
    parts = node.reshape(y, (*x.shape[:3], width)), node.take_slices(x, {3: slice(width, None)})
    return joined(node, parts, 3)
