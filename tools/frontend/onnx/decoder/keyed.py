"""The operators that a step may apply to its cache, and to tensors with one place for each key.

The model's tensors grow with the text, and the device's have the whole context. The results are
the same only if no later place reaches one, which the rules here make sure of: they follow the
axis of keys from the cache, through a softmax that hides the later places, to the sum over it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from weftcore.compiler.ir import GraphTensor
from weftcore.compiler.ops.cache import CacheUpdate
from weftcore.compiler.ops.move import Broadcast, Copy, Permute, Reshape
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.decoder.positions import ByPosition, Positions
from weftcore.frontend.onnx.operators import grouped_attention, rotary, transformers
from weftcore.frontend.onnx.operators.table import OPERATORS
from weftcore.frontend.operators.arithmetic import Importer
from weftcore.frontend.operators.gemms import matmul
from weftcore.frontend.values import Value, as_constant
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

NOT_ATTENTION = "it uses the cache in another way than attention does, so that cannot stay in place"


class Role(Enum):
    PAST = auto()  # An input, with no place yet for the new token.
    CACHE = auto()
    SCORES = auto()
    WEIGHTS = auto()  # They are 0 after the position.


@dataclass(frozen=True)
class Keyed(GraphTensor):
    """Its `axis`, from the end, has a place for each key.

    The model's tensor is this one times the `scale`, which waits until after a matmul: the cache
    is never copied.
    """

    axis: int
    role: Role
    scale: float = 1.0

    def moved(self, y: Value, axis: int) -> "Keyed":
        if not isinstance(y, GraphTensor):
            raise Error(NOT_ATTENTION)
        return replace(self, name=y.name, shape=y.shape, dtype=y.dtype, axis=axis)


def has_keys(x: Any) -> bool:
    """Whether the model's tensor grows with the text."""
    return isinstance(x, Keyed) or (isinstance(x, ByPosition) and not x.has_one_shape)


def _has(x: Any, role: Role, axis: int | None = None) -> bool:
    return isinstance(x, Keyed) and x.role == role and axis in (None, x.axis)


def _is_cache(x: Any) -> bool:
    return _has(x, Role.PAST) or _has(x, Role.CACHE)


def _require(is_met: Any) -> None:
    if not is_met:
        raise Error(NOT_ATTENTION)


def _stored(positions: Positions, node: Node, past: Any, new: Any) -> Keyed:
    _require(_has(past, Role.PAST))
    _not_keyed([new])
    if new.shape != (*past.shape[:2], 1, past.shape[3]):
        raise Error(f"one token adds {list(new.shape)} to a past of shape {list(past.shape)}")
    whole = positions.cache.store(node, past.name, as_tensor(node, new))
    return Keyed(whole.name, whole.shape, whole.dtype, -2, Role.CACHE)


def as_tensor(node: Node, x: Value) -> GraphTensor:
    y = node.plain(x)
    return y if isinstance(y, GraphTensor) else node.constant(node.name, y.astype(np.float32))


def _concat(positions: Positions, node: Node, *parts: Any) -> Keyed:
    _require(len(parts) == 2 and node.axis(parts[0], 0) == 2)
    return _stored(positions, node, *parts)


def _transpose(_: Positions, node: Node, x: Keyed) -> Keyed:
    _require(x.role != Role.PAST)
    rank = len(x.shape)
    order = list(node.get("perm", range(rank)[::-1]))
    return x.moved(OPERATORS["Transpose"](node, x), order.index(x.axis % rank) - rank)


def _view(operator: str, positions: Positions, node: Node, x: Any, *parameters: Any) -> Keyed:
    """A target shape has the number of keys at their axis, or else leaves that size open."""
    _require(isinstance(x, Keyed) and x.role != Role.PAST)
    given = [own.last if isinstance(own, ByPosition) else own for own in parameters]
    y, keys = OPERATORS[operator](node, x, *given), x.shape[x.axis]
    if operator == "Expand":
        axis = x.axis
    else:
        before = math.prod(x.shape[: x.axis])
        fitting = (n for n in range(-len(y.shape), 0) if math.prod(y.shape[:n]) == before)
        axis = next((n for n in fitting if y.shape[n] == keys), 0)
        _require(axis)
    is_counted = False
    for target in (own for own in parameters if isinstance(own, ByPosition)):
        counts = target.counts_keys
        _require(operator in ("Reshape", "Expand") and counts is not None)
        is_counted = (np.flatnonzero(np.asarray(counts)) - target.last.size).tolist() == [axis]
        _require(is_counted)
    if operator == "Reshape" and not is_counted:
        size, is_same_axis = given[0][axis], axis % len(y.shape) == x.axis % len(x.shape)
        _require(size == -1 or (size == 0 and is_same_axis) or positions.is_single)
    return x.moved(y, axis)


def _slice(_: Positions, node: Node, x: Any, *parameters: Any) -> Keyed:
    """Exporters write slices that take everything."""
    _require(isinstance(x, Keyed) and OPERATORS["Slice"](node, x, *parameters) is x)
    return x


def _cast(operator: str, positions: Positions, node: Node, x: Any, *others: Any) -> Keyed:
    """The cache has its own type."""
    if not _is_cache(x):
        return _elementwise(operator, positions, node, x, *others)
    _require(is_float(OPERATORS[operator](node, np.zeros((), np.float32), *others)))
    return x


def _scaling(operator: str, positions: Positions, node: Node, a: Any, b: Any) -> Keyed:
    x, other = (b, a) if operator == "Mul" and _is_cache(b) else (a, b)
    if not _has(x, Role.CACHE):
        return _elementwise(operator, positions, node, a, b)
    number = as_constant(other)
    if number is None or number.size != 1 or number.ndim > len(x.shape):
        raise Error(NOT_ATTENTION)
    factor = float(number.item())
    return replace(x, scale=x.scale * factor if operator == "Mul" else x.scale / factor)


def _elementwise(operator: str, positions: Positions, node: Node, *inputs: Any) -> Keyed:
    """On scores or weights, whose last axis has the keys."""
    for x in inputs:
        if isinstance(x, Keyed):
            _require(x.axis == -1 and not _is_cache(x))
        elif x is not None and not has_keys(x):
            _require(x.shape[-1:] in ((), (1,)) or positions.is_single)
    y = OPERATORS[operator](node, *(_on_device(positions, node, x) for x in inputs))

    def is_zero_later(x: Any) -> bool:
        return _has(x, Role.WEIGHTS) or (isinstance(x, np.ndarray) and not x.any())

    if operator == "Where":
        are_weights = all(map(is_zero_later, inputs[1:]))
    else:
        are_weights = operator in ("Mul", "Cast", "CastLike") and any(
            _has(x, Role.WEIGHTS) for x in inputs
        )
    _require(isinstance(y, GraphTensor))
    return Keyed(y.name, y.shape, y.dtype, -1, Role.WEIGHTS if are_weights else Role.SCORES)


def _on_device(positions: Positions, node: Node, x: Any) -> Any:
    if not isinstance(x, ByPosition):
        return x
    return positions.table(node, x) if x.has_one_shape else positions.mask(node, x)


def _softmax(positions: Positions, node: Node, x: Keyed) -> Keyed:
    axis = node.axis(x, -1 if node.opset >= 13 else 1)
    _require(isinstance(x, Keyed) and not _is_cache(x) and x.axis == axis - len(x.shape) == -1)
    masked = node.lanes("add", [x, positions.band(node, np.float32)])
    return replace(x.moved(node.lanes("softmax", [masked], axes=(-1,)), -1), role=Role.WEIGHTS)


def _matmul(_: Positions, node: Node, a: Any, b: Any) -> Value:
    """Of queries and keys, or of weights and values. It has the attributes of `FusedMatMul`."""
    _require(_has(b, Role.CACHE) and len(b.shape) > 1 and b.axis >= -2)
    for name in ("transA", "transBatchA", "transBatchB"):
        node.choice(name, 0)
    swapped = [*range(len(b.shape) - 2), len(b.shape) - 1, len(b.shape) - 2]
    if node.get("transB"):
        b = b.moved(node.transpose(b, swapped), -3 - b.axis)
    if b.axis == -2:
        _require(_has(a, Role.WEIGHTS, -1))
        y = matmul(node, a, _by_strides(node, b))
    else:
        _require(not isinstance(a, Keyed | ByPosition))
        keys = _by_strides(node, node.transpose(b, swapped))
        y = matmul(node, a, node.transpose(keys, swapped))
    if (scale := b.scale * node.get("alpha", 1.0)) != 1:
        y = node.times(y, scale)
    return y if b.axis == -2 else replace(b.moved(y, -1), role=Role.SCORES, scale=1.0)


def _by_strides(node: Node, x: Value) -> Value:
    """Exporters repeat a cache's heads in many ways, and attention sees through this one."""
    assert isinstance(x, GraphTensor)
    name, moves = x.name, []
    while isinstance(maker := node.makers.get(name), Reshape | Permute | Broadcast | Copy):
        moves.append(maker)
        name = maker.inputs[0]
    cache = node.tensor(name)
    if not isinstance(maker, CacheUpdate) or len(x.shape) != 4 or x.shape[2:] != cache.shape[2:]:
        return x
    found = places = np.arange(math.prod(cache.shape), dtype=np.int32).reshape(cache.shape)
    for move in reversed(moves):
        found = move.evaluate([found], node.graph.types[move.output], None)
    batch, heads, *rest = cache.shape
    group = x.shape[1] // heads
    if not np.array_equal(found, places.repeat(group, 1)):
        return x
    if group == 1:
        return cache
    repeated = node.expand(
        node.reshape(cache, (batch, heads, 1, *rest)), (batch, heads, group, *rest)
    )
    return node.reshape(repeated, x.shape)


def _key_mask(positions: Positions, node: Node, x: Any) -> Any:
    """An input of an attention node that has a place for each key."""
    _require(not isinstance(x, Keyed))
    if isinstance(x, ByPosition):
        return positions.mask(node, x)
    _require(x is None or x.shape[-1:] == (1,) or positions.is_single)
    return x


def _not_keyed(operands: Sequence[Any]) -> None:
    _require(not any(isinstance(x, Keyed | ByPosition) for x in operands))


def _multi_head_attention(
    positions: Positions,
    node: Node,
    query: Any,
    key: Any = None,
    value: Any = None,
    bias: Any = None,
    mask: Any = None,
    added: Any = None,
    *past: Any,
) -> tuple[Value, ...]:
    """With a past, or with keys and values that the nodes before it took from the cache."""
    transformers.refuse_shared_buffer(past[2:])
    _not_keyed([query, bias])
    has_past = any(x is not None for x in past)
    if has_past:
        _require(len(past) >= 2)
        _not_keyed([key, value])
    else:
        _require(all(_has(x, Role.CACHE, -2) and x.scale == 1 for x in (key, value)))
    q, *shared = transformers.projections(node, query, key, value, bias)
    _require(q.shape[2] == 1)
    present = []
    if has_past:
        shared = present = [_stored(positions, node, *x) for x in zip(past, shared, strict=False)]
    if mask is not None and len(mask.shape) == 1:
        _require(positions.offset(mask, 1))
        mask = None
    mask, added = (_key_mask(positions, node, x) for x in (mask, added))
    heads = [q, *(_by_strides(node, x) for x in shared)]
    y, _ = transformers.attend(node, heads, 0, mask, added, positions.band(node, np.float32))
    return y, *present


def _group_query_attention(
    positions: Positions,
    node: Node,
    query: Any,
    key: Any,
    value: Any,
    past_key: Any,
    past_value: Any,
    last_place: Any,
    total: Any,
    cos: Any = None,
    sin: Any = None,
    ids: Any = None,
    bias: Any = None,
    *later: Any,
) -> tuple[Value, ...]:
    _not_keyed([query, key, value, cos, sin])
    if not (positions.offset(last_place, 0) and positions.offset(total, 1)):
        raise Error("its seqlens_k must be the position, and its total_sequence_length one more")
    q, k, v = grouped_attention.projections(node, query, key, value, later)
    ids = last_place if ids is None else ids
    _require(not has_keys(ids))
    q, k = grouped_attention.with_rotation(node, q, k, cos, sin, ids, positions.angles)
    k, v = _stored(positions, node, past_key, k), _stored(positions, node, past_value, v)
    seen = positions.band(node, np.uint8, grouped_attention.window_of(node))
    masks, bias = [seen, positions.cache.position(node)], _key_mask(positions, node, bias)
    return grouped_attention.attend(node, (q, k, v), bias, masks, has_position=True), k, v


def _rotary_embedding(positions: Positions, node: Node, x: Any, ids: Any, *tables: Any) -> Value:
    _not_keyed([x, *tables])
    _require(not has_keys(ids) and x.shape[-2] == 1)
    return rotary.rotary_embedding(node, x, ids, *tables, angles=positions.angles)


def _unchanged(operator: str, _: Positions, node: Node, x: Any, *others: Any) -> Keyed:
    _require(isinstance(x, Keyed))
    OPERATORS[operator](node, x, *others)
    return x


_FORMULAS = "Add", "Sub", "Neg", "Min", "Max", "Clip", "Tanh", "Where", "IsNaN", "Not", "And", "Or"
# Each takes the `Positions` before the node.
KEYED_OPERATORS: dict[str, Importer] = {
    "Concat": _concat,
    "Transpose": _transpose,
    "Slice": _slice,
    "Softmax": _softmax,
    **dict.fromkeys(["MatMul", "com.microsoft.FusedMatMul"], _matmul),
    **{name: partial(_unchanged, name) for name in ("Identity", "Dropout")},
    **{name: partial(_view, name) for name in ("Reshape", "Squeeze", "Unsqueeze", "Expand")},
    **{name: partial(_cast, name) for name in ("Cast", "CastLike")},
    **{name: partial(_scaling, name) for name in ("Mul", "Div")},
    **{name: partial(_elementwise, name) for name in _FORMULAS},
}
# These take what depends on the position as it is, and not as a table.
POSITIONAL_OPERATORS: dict[str, Importer] = {
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
}
