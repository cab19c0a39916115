"""ONNX Runtime's `GroupQueryAttention`, which becomes one attention layer with grouped heads."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from weftcore.compiler.ops.attention import Attention
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.operators import rotary
from weftcore.frontend.onnx.operators.transformers import in_heads, side_by_side
from weftcore.frontend.operands import broadcast
from weftcore.frontend.operators.joining import joined, padded
from weftcore.frontend.operators.look_ups import gather, gather_elements
from weftcore.frontend.operators.selection import parts_along, where
from weftcore.frontend.values import Value, as_constant, scalar
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

_LATER_INPUTS = "head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"


def group_query_attention(
    node: Node,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    bias: Value | None = None,
    *later: Value | None,
) -> tuple[Value, ...]:
    """`last_places` is `seqlens_k`. The past may be longer than a text, as a shared buffer is."""
    q, k, v = projections(node, query, key, value, later)
    batch, _, tokens, _ = q.shape
    if (held := _past_length(k, past_key, past_value)) and node.output_count < 3:
        # ONNX Runtime then gives another result than its definition does.
        raise Error("with a past, it needs the outputs present_key and present_value")
    if math.prod(last_places.shape) != batch or math.prod(total.shape) != 1:
        raise Error("it needs a seqlens_k for each text, and one total_sequence_length")
    first, keys = _first_places(node, node.reshape(last_places, (batch,)), total, tokens, held)

    if position_ids is None:
        position_ids = rotary.counting_from(node, first, tokens)
        # A computed position is compared with each row's number.
        cos, sin = (x if x is None else node.take_slices(x, {0: slice(keys)}) for x in (cos, sin))
    elif keys == tokens:
        start = node.take_slices(position_ids, {0: slice(1), 1: slice(1)})
        position_ids = rotary.counting_from(node, start, tokens)
    q, k = with_rotation(node, q, k, cos, sin, position_ids)

    pairs = (past_key, k), (past_value, v)
    present = [_appended(node, past, new, first, max(keys, held)) for past, new in pairs]
    k, v = (node.take_slices(x, {2: slice(keys)}) for x in present)
    masks, fields = _visible(node, first, tokens, keys)
    return attend(node, (q, k, v), bias, masks, **fields), *present


def projections(
    node: Node, query: Value, key: Value | None, value: Value | None, later: Sequence[Any]
) -> list[Value]:
    """q, k and v as [batch, head, token, depth]. The `later` inputs are refused."""
    for name, operand in zip_longest(_LATER_INPUTS, later, fillvalue=None):
        if operand is not None:
            raise Error(f"its input {name or 'after query_seqlens'} is not supported")
    counts = [node.attributes[name] for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if min(counts) < 1 or counts[0] % counts[1]:
        raise Error(f"{counts[0]} heads of queries do not share {counts[1]} heads of keys")
    if (key is None) != (value is None):
        raise Error("it needs both key and value, or neither")
    if key is None or value is None:
        depth = query.shape[-1] // sum(counts)
        parts = parts_along(node, query, len(query.shape) - 1, [n * depth for n in counts])
    else:
        parts = [query, key, value]
    q, k, v = (in_heads(node, x, count) for x, count in zip(parts, counts, strict=True))
    if not k.shape == v.shape == (q.shape[0], counts[1], *q.shape[2:]):
        raise Error("it needs a key and a value of the query's depth for each token")
    return [q, k, v]


def with_rotation(
    node: Node,
    q: Value,
    k: Value,
    cos: Value | None,
    sin: Value | None,
    ids: Any,
    angles: rotary.Angles = rotary.angles_at,
) -> list[Value]:
    is_interleaved = bool(node.get("rotary_interleaved"))
    if not node.get("do_rotary"):
        return [q, k]
    if cos is None or sin is None:
        raise Error("do_rotary needs cos_cache and sin_cache")
    rotary.turned_width(cos, sin)
    factors = angles(node, cos, sin, ids, is_interleaved)
    return [rotary.rotated(node, x, factors, (1, q.shape[2]), is_interleaved) for x in (q, k)]


def window_of(node: Node) -> int | None:
    """How many keys a query sees, its own included."""
    if (window := node.get("local_window_size", -1)) < 1 and window != -1:
        raise Error(f"its local_window_size must be -1 or at least 1, not {window}")
    return None if window == -1 else window


def attend(
    node: Node, heads: Sequence[Value], bias: Value | None, masks: Sequence[Value], **fields: Any
) -> Value:
    """The `masks` and the `fields` are the attention layer's."""
    q, k, _ = heads
    if bias is not None:
        scores = (*q.shape[:3], k.shape[2])
        if broadcast(bias.shape, scores) != scores:
            raise Error(f"a bias of shape {list(bias.shape)} does not fit {list(scores)}")
        masks = masks if isinstance(bias, np.ndarray) and not bias.any() else [bias, *masks]
    if (cap := node.get("softcap", 0)) < 0:
        raise Error(f"its softcap must not be negative, as {cap} is")
    fields |= {"scale": node.get("scale") or 1 / math.sqrt(q.shape[-1]), "cap": cap or None}
    operands = [node.plain(x) for x in (*heads, *masks)]
    return side_by_side(node, node.emit(Attention, operands, np.float32, **fields))


def _past_length(new: Value, past_key: Value | None, past_value: Value | None) -> int:
    if past_key is None and past_value is None:
        return 0
    if past_key is None or past_value is None or past_key.shape != past_value.shape:
        raise Error("it needs a past_key and a past_value of one shape, or neither")
    batch, heads, held, depth = past_key.shape
    if not is_float(past_key) or (held and (batch, heads, new.shape[2], depth) != new.shape):
        past = f"{past_key.dtype} {list(past_key.shape)}"
        raise Error(f"its past of {past} does not fit new keys of shape {list(new.shape)}")
    return held


def _first_places(
    node: Node, last: Value, total: Value, tokens: int, held: int
) -> tuple[Value, int]:
    """Where each text's new tokens start, and how many keys the longest text has.

    The total decides a shape, so one that is known only at run time must be the usual one.
    """
    fixed = as_constant(total)
    keys = held + tokens if fixed is None else int(fixed.item())
    if not tokens <= keys <= held + tokens:
        raise Error(f"{held} past and {tokens} new keys make no total_sequence_length of {keys}")
    if fixed is not None and keys == tokens:
        # A prompt is padded at its end, which no real token sees.
        return np.zeros(1, np.int64), keys
    if fixed is not None and isinstance(last, np.ndarray):
        if (wrong := last[(last < tokens - 1) | (last >= keys)]).size:
            raise Error(f"its seqlens_k must be from {tokens - 1} to {keys - 1}, not {wrong[0]}")
        return last + 1 - tokens, keys
    first = _checked(node, last, tokens - 1, keys - 1)
    if fixed is None:
        first = node.lanes("add", [first, _checked(node, total, keys, keys)], np.int32)
    return first, keys


def _checked(node: Node, x: Value, low: int, high: int) -> Value:
    """x - low, by way of a look-up, whose range the host checks after each run."""
    count = high - low + 1
    offset = node.lanes("subtract", [x, scalar(low)], np.int32)
    is_before = node.lanes("less", [offset, scalar(0)], np.bool_)
    index = node.lanes("where", [is_before, scalar(count), offset], np.int32)
    return gather(node.with_attributes(axis=0), np.arange(count, dtype=np.int32), index)


def _common(first: Value) -> int | None:
    """The place at which all texts start, if that is known."""
    return int(first[0]) if isinstance(first, np.ndarray) and not np.ptp(first) else None


def _appended(node: Node, past: Value | None, new: Value, first: Value, length: int) -> Value:
    """The past before each text's first place, then `new`, and zeros up to the length."""
    tokens = new.shape[2]
    past = np.empty((*new.shape[:2], 0, new.shape[3]), np.float32) if past is None else past
    if (start := _common(first)) is not None:
        whole = joined(node, [node.take_slices(past, {2: slice(start)}), new], 2)
        return padded(node, whole, {2: (0, length - start - tokens)}, 0)
    places = np.arange(length, dtype=np.float32)[:, None]
    token = node.lanes("subtract", [places, node.reshape(first, (first.shape[0], 1, 1, 1))])
    if tokens > 1:
        index = node.lanes("clip", [token], np.int32, low=0.0, high=tokens - 1.0)
        shape = (*new.shape[:2], length, new.shape[3])
        new = gather_elements(node.with_attributes(axis=2), new, node.expand(index, shape))
    is_old, is_held = (node.lanes("less", [token, scalar(n)], np.bool_) for n in (0, tokens))
    present = where(node, is_held, new, scalar(0))
    if not past.shape[2]:
        return present
    return where(node, is_old, padded(node, past, {2: (0, length - past.shape[2])}, 0), present)


def _visible(node: Node, first: Value, tokens: int, keys: int) -> tuple[list[Value], Any]:
    """The masks and the fields by which each query sees the keys up to its own."""
    window = window_of(node) or keys
    ages = np.arange(tokens, dtype=np.float32)[:, None] - np.arange(keys, dtype=np.float32)
    if (start := _common(first)) is not None:
        is_recent = ages + start < window
        return [is_recent] * (not is_recent.all()), {"causal": True, "causal_offset": start}
    age = node.lanes("add", [ages, node.reshape(first, (first.shape[0], 1, 1, 1))])
    is_later, is_recent = (node.lanes("less", [age, scalar(n)], np.bool_) for n in (0, window))
    return [node.lanes("greater", [is_recent, is_later], np.bool_)], {}
