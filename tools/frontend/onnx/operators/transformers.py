"""The attention and embedding nodes that ONNX Runtime's transformer optimiser writes.

They become matmul, masks, softmax and matmul, in which a pass finds one attention layer.
"""

import math
from collections.abc import Sequence

import numpy as np

from weftcore.compiler.ir import Shape
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.operators.fused import last_axis_norm, matmul_to_float
from weftcore.frontend.operands import broadcast
from weftcore.frontend.operators.arithmetic import chained
from weftcore.frontend.operators.gemms import matmul
from weftcore.frontend.operators.joining import joined, stacked
from weftcore.frontend.operators.look_ups import gather
from weftcore.frontend.operators.reductions import reduced
from weftcore.frontend.operators.selection import parts_along, where
from weftcore.frontend.values import Value, scalar
from weftcore.golden.spec.errors import Error

# What ONNX Runtime adds to the score of a later key, whatever `mask_filter_value` is.
_FUTURE = float(np.finfo(np.float32).min)


def attention(
    node: Node,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
) -> tuple[Value | None, ...]:
    """`past_length` is for `past_present_share_buffer`, which is refused."""
    projected = node.plus(matmul(node, x, weights), bias)
    return _self_attention(node, projected, mask, past, attention_bias)


def quantized_attention(
    node: Node,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
) -> tuple[Value | None, ...]:
    projected = matmul_to_float(node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(node, projected, mask, past, None)


def multi_head_attention(
    node: Node,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *shared_buffer: Value | None,
) -> tuple[Value, ...]:
    refuse_shared_buffer(shared_buffer)
    q, k, v = projections(node, query, key, value, bias)
    if (past_key is None) != (past_value is None):
        raise Error("it needs both past_key and past_value, or neither")
    earlier = 0
    if past_key is not None and past_value is not None:
        k, v = joined(node, [past_key, k], 2), joined(node, [past_value, v], 2)
        earlier = past_key.shape[2]
    y, scores = attend(node, (q, k, v), earlier, mask, attention_bias)
    return y, k, v, scores


def refuse_shared_buffer(operands: Sequence[Value | None]) -> None:
    if any(operand is not None for operand in operands):
        raise Error("past_sequence_length and cache_indirection are not supported")


def projections(
    node: Node, query: Value, key: Value | None, value: Value | None, bias: Value | None
) -> tuple[Value, Value, Value]:
    """q, k and v of `MultiHeadAttention`, as [batch, head, token, depth]."""
    if key is None:
        query, key, value = _unpacked(node, query, 3)
    elif value is None:
        key, value = _unpacked(node, key, 2)

    operands = [query, key, value]
    biases: Sequence[Value | None] = [None] * 3
    if bias is not None:
        hidden = query.shape[-1]
        biases = _columns(node, bias, [hidden, hidden, bias.shape[-1] - 2 * hidden])
    # Keys and values that come in heads are a cache of cross-attention, and have their bias.
    q, k, v = (
        x if index and len(x.shape) == 4 else in_heads(node, node.plus(x, own))
        for index, (x, own) in enumerate(zip(operands, biases, strict=True))
    )
    return q, k, v


def embed_layer_normalization(
    node: Node,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
) -> tuple[Value, ...]:
    if len(ids.shape) != 2 or (segment_ids is None) != (segments is None):
        raise Error("it needs ids of two axes, and segment ids together with their embedding")
    position_ids = np.arange(ids.shape[1]) if position_ids is None else position_ids
    look_ups = [(words, ids), (positions, position_ids), (segments, segment_ids)]
    rows = [gather(node, table, at) for table, at in look_ups if not (table is None or at is None)]
    total = chained("add")(node, *rows)
    lengths: Value = np.zeros(ids.shape[0], np.int32)
    if mask is not None:
        is_word = node.lanes("equal", [mask, scalar(1)], np.int32)
        lengths = reduced(node, "reduce_sum", is_word, [1], keep=False)
    return last_axis_norm(node, "layer_norm", total, scale, shift), lengths, total


def _self_attention(
    node: Node, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> tuple[Value | None, ...]:
    """`projected` has q, k and v side by side. The past and the present stack k on v."""
    sizes = node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    q, k, v = (in_heads(node, part) for part in _columns(node, projected, sizes))
    earlier = 0
    if past is not None:
        if len(past.shape) != 5 or past.shape[0] != 2:
            raise Error(f"its past of shape {list(past.shape)} does not stack keys and values")
        halves = (node.select(past, index) for index in (0, 1))
        k, v = (joined(node, pair, 2) for pair in zip(halves, (k, v), strict=True))
        earlier = past.shape[3]
    # One column stands for no mask.
    is_dummy = mask is not None and mask.shape[1:] == (1,)
    y, _ = attend(node, (q, k, v), earlier, None if is_dummy else mask, bias)
    if node.output_count == 1 or k.shape != v.shape:
        return (y,)
    return y, stacked(node, (k, v), 0)


def attend(
    node: Node,
    heads: Sequence[Value],
    earlier: int,
    mask: Value | None,
    bias: Value | None,
    unwritten: Value | None = None,
) -> tuple[Value, Value]:
    """The output and the scores, from q, k and v. `earlier` keys precede the first query.

    `unwritten` is the mask of a cache on the device.
    """
    q, k, v = heads
    scale = node.get("scale") or 1 / math.sqrt(q.shape[-1])
    scores = node.times(matmul(node, q, node.transpose(k, (0, 1, 3, 2))), scale)
    shape = *_, queries, keys = scores.shape

    hidden, added = scalar(node.get("mask_filter_value", -10000.0)), None
    if mask is not None:
        added = where(node, _shown(node, mask, shape), scalar(0), hidden)
    if node.get("unidirectional") and queries > 1:
        if keys != earlier + queries:
            raise Error(f"unidirectional needs a new key for each of its {queries} queries")
        is_past = np.tri(queries, keys, earlier, bool)
        if added is None:
            added = np.where(is_past, np.float32(0), np.float32(_FUTURE))
        else:
            added = where(node, is_past, added, scalar(_FUTURE))
    for addend in (bias, added, unwritten):
        if addend is not None and broadcast(addend.shape, shape) != shape:
            raise Error(f"a bias of shape {list(addend.shape)} does not fit {list(shape)}")
        scores = node.plus(scores, addend)

    y = matmul(node, node.lanes("softmax", [scores], axes=(-1,)), v)
    return side_by_side(node, y), scores


def _shown(node: Node, mask: Value, scores: Shape) -> Value:
    """Which keys each query sees, in a shape that broadcasts to that of the scores."""
    batch, _, queries, keys = scores
    if mask.shape in ((batch, keys), (batch, queries, keys)):
        flags = node.reshape(mask, (batch, 1, math.prod(mask.shape[1:-1]), keys))
        if isinstance(flags, np.ndarray):
            return flags > 0
        return node.lanes("greater", [flags, scalar(0)], np.bool_)
    if mask.shape not in ((batch,), (2 * batch,), (3 * batch + 2,)):
        raise Error(
            f"a mask of shape {list(mask.shape)} is not supported for {list(scores)} scores"
        )

    def is_before(first: int) -> Value:
        bounds = node.take_slices(mask, {0: slice(first, first + batch)})
        operands = [np.arange(keys, dtype=np.float32), node.reshape(bounds, (batch, 1, 1, 1))]
        return node.lanes("less", operands, np.bool_)

    # Where each sequence ends comes first. In a mask of twice that length, where it starts follows.
    if mask.shape != (2 * batch,):
        return is_before(0)
    return node.lanes("greater", [is_before(0), is_before(batch)], np.bool_)


def in_heads(node: Node, x: Value, heads: int | None = None) -> Value:
    """[batch, token, hidden] as [batch, head, token, depth]."""
    heads = int(node.attributes["num_heads"]) if heads is None else heads
    if len(x.shape) != 3 or heads < 1 or x.shape[2] % heads:
        raise Error(f"a tensor of shape {list(x.shape)} does not split into {heads} heads")
    return node.transpose(node.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def side_by_side(node: Node, x: Value) -> Value:
    """The inverse of `in_heads`."""
    y = node.transpose(x, (0, 2, 1, 3))
    return node.reshape(y, (*y.shape[:2], math.prod(y.shape[2:])))


def _unpacked(node: Node, x: Value, count: int) -> list[Value]:
    """[batch, token, head, count, depth] as that many of [batch, token, hidden]."""
    if len(x.shape) != 5 or x.shape[2:4] != (node.attributes["num_heads"], count):
        raise Error(f"a tensor of shape {list(x.shape)} does not pack {count} for each head")
    shape = *x.shape[:2], x.shape[2] * x.shape[4]
    return [node.reshape(node.take_slices(x, {3: slice(i, i + 1)}), shape) for i in range(count)]


def _columns(node: Node, x: Value, sizes: Sequence[int]) -> list[Value]:
    if len(sizes) != 3 or min(sizes) < 1 or sum(sizes) != x.shape[-1]:
        raise Error(f"{x.shape[-1]} columns do not split into q, k and v of {list(sizes)}")
    return parts_along(node, x, len(x.shape) - 1, sizes)
