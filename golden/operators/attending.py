"""Scaled dot-product attention."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden import mma
from weftcore.golden.operators.arguments import (
    Operand,
    broadcast,
    gpu_of,
    operand_type,
    result_type,
)
from weftcore.golden.operators.definition import Call, golden_operator
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.operators.lanes import FLOATS, is_float, real_number
from weftcore.golden.spec.checks import truth_value, whole_number
from weftcore.golden.spec.commands import Function
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Input, Step, Term, table
from weftcore.golden.spec.formulas.terms import Shape, in_order, operand_rounding
from weftcore.golden.spec.gpus import Gpu

# A causal query's products end with the block of so many keys that holds the last one it sees.
CAUSAL_BLOCK = 32


@golden_operator()
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None = None,
    *,
    heads: int | None = None,
    causal: bool = False,
    scale: float | None = None,
    out_dtype: DTypeLike | None = None,
    gpu: Gpu | str | None = None,
) -> Call:
    """softmax(q kᵀ * scale + mask) v, as float32 unless `out_dtype` is given.

    q is [..., queries, depth], k is [..., keys, depth] and v is [..., keys, width], of one type.
    Leading axes broadcast. With `heads`, each last axis holds so many heads side by side, and so
    does the result's. `scale` defaults to 1 / √depth of one head.

    The mask broadcasts to [..., queries, keys], or with `heads` to [..., heads, queries, keys]. A
    float one is added; a boolean one hides the keys where it is False. With `causal`, query i sees
    the keys up to i. A query that sees no key gives zeros.
    """
    operands = {"q": q, "k": k, "v": v}
    types = [operand_type(name, x, FLOATS).name for name, x in operands.items()]
    if len(set(types)) > 1:
        raise Error(f"q, k and v must have one type, not {', '.join(types)}")
    shapes = f"q is {q.shape}, k is {k.shape} and v is {v.shape}"
    if min(len(x.shape) for x in operands.values()) < 2:
        raise Error(f"each operand needs the axes [..., tokens, features], but {shapes}")
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise Error(f"q and k must have one depth, and k and v as many keys, but {shapes}")
    batch = broadcast(q.shape[:-2], k.shape[:-2])
    batch = None if batch is None else broadcast(batch, v.shape[:-2])
    if batch is None:
        raise Error(f"the leading axes do not broadcast: {shapes}")

    count = 1
    if heads is not None:
        heads = count = whole_number("heads", heads)
        if count < 1 or q.shape[-1] % count or v.shape[-1] % count:
            raise Error(f"heads = {count} does not divide the last axes: {shapes}")
        batch = (*batch, count)
    if mask is not None:
        operand_type("mask", mask, (*FLOATS, "bool"))
        operands["mask"] = mask
        scores = (*batch, q.shape[-2], k.shape[-2])
        if broadcast(mask.shape, scores) != scores:
            raise Error(f"mask of shape {mask.shape} does not broadcast to the scores' {scores}")
    causal = truth_value("causal", causal)
    depth = q.shape[-1] // count
    scale = 1 / math.sqrt(depth or 1) if scale is None else real_number("scale", scale)
    dtype = result_type(np.float32 if out_dtype is None else out_dtype, FLOATS)
    options: dict[str, Any] = {"scale": scale, "causal": causal, "dtype": dtype, "gpu": gpu}
    if heads is None:
        return Call(attend, operands, **options)
    return Call(attend_by_heads, operands, heads=heads, **options)


def attend_by_heads(*operands: NDArray[Any], heads: int, **options: Any) -> NDArray[Any]:
    """The last axes of q, k and v, and that of the result, hold the heads side by side."""
    parts = (np.stack(np.split(x, heads, axis=-1), axis=-3) for x in operands[:3])
    y = attend(*parts, *operands[3:], **options)
    return np.concatenate(list(np.moveaxis(y, -3, 0)), axis=-1)


@dataclass(frozen=True)
class Softmax:
    """What the float lanes compute after each of attention's two matmuls.

    `weights` is over q kᵀ as input 0 and then the masks. It reduces along the keys, and is rounded
    to v's type. `output` is over the weights' matmul with v as input 0 and, if it `needs_total`,
    their matmul with a column of ones as input 1.
    """

    weights: Term
    output: Term

    @classmethod
    def deferred(
        cls,
        dtype: DTypeLike,
        masks: Sequence[Any],
        *,
        scale: float,
        cap: float | None,
        fills: Sequence[float | None],
        causal: bool,
    ) -> Self:
        """It rounds the weights before they are normalised, and divides the output by their total.

        With `causal`, one more mask of truth values follows the `masks`.
        """
        keeps = [not is_float(mask) for mask in masks] + [True] * causal
        if causal and fills:
            fills = (*fills, -math.inf)
        sums, *inputs = map(Input, range(1 + len(keeps)))
        if cap is not None:
            sums, scale = Step(sums, scale / cap, function=Function.TANH), cap
        scores = table.attention_scores(sums, *inputs, scale=scale, keeps=keeps, fills=fills)
        weights = table.attention_weights(scores, rounding=operand_rounding(dtype))
        return cls(weights, table.attention_output(Input(0), Input(1)))

    @property
    def needs_total(self) -> bool:
        return any(isinstance(x, Input) and x.place == 1 for x in in_order([self.output]))


class QueryBlock(NamedTuple):
    """Neighbouring queries whose products take in the first `keys` keys."""

    queries: range
    keys: int


def query_blocks(queries: int, keys: int, causal_offset: int | None) -> list[QueryBlock]:
    """The keys beyond a block's have no effect on it, even if they are infinite or NaN."""
    if causal_offset is None:
        return [QueryBlock(range(queries), keys)]

    def reach(query: int) -> int:
        return min((max(query + causal_offset, 0) // CAUSAL_BLOCK + 1) * CAUSAL_BLOCK, keys)

    runs = ((list(run), count) for count, run in itertools.groupby(range(queries), reach))
    return [QueryBlock(range(run[0], run[-1] + 1), count) for run, count in runs]


def group_size(q: Shape, k: Shape) -> int:
    """The neighbouring heads of q that share one of k's, where k has fewer but more than one."""
    return q[-3] // k[-3] if min(len(q), len(k)) > 2 and 1 < k[-3] < q[-3] else 1


def attended_shape(q: Shape, k: Shape, v: Shape, *masks: Shape) -> Shape:
    leading = [(*x[:-3], 1) if group_size(q, x) > 1 else x[:-2] for x in (k, v)]
    return *np.broadcast_shapes(q[:-2], *leading, *(x[:-2] for x in masks)), q[-2], v[-1]


def attend(
    *operands: NDArray[Any],
    scale: float,
    causal: bool,
    dtype: DTypeLike,
    gpu: Gpu | str | None,
    causal_offset: int = 0,
    fills: tuple[float | None, ...] = (),
    cap: float | None = None,
    softmax: Softmax | None = None,
    has_position: bool = False,
) -> NDArray[Any]:
    """The operands and keywords are those of the compiler's layer `Attention`."""
    (q, k, v, *masks), gpu = operands, gpu_of(gpu)
    queries, keys = q.shape[-2], k.shape[-2]
    existing = min(int(masks.pop()) + 1, keys) if has_position else keys
    result = np.zeros(attended_shape(*(x.shape for x in (q, k, v, *masks))), dtype)
    if 0 in (result.size, existing):
        return result
    softmax = softmax or Softmax.deferred(
        v.dtype, masks, scale=scale, cap=cap, fills=fills, causal=causal
    )
    masks += [np.tri(queries, keys, causal_offset, np.uint8)] if causal else []
    masks = [np.broadcast_to(mask, (*mask.shape[:-2], queries, keys)) for mask in masks]
    for rows, count in query_blocks(queries, existing, causal_offset if causal else None):
        own = slice(rows.start, rows.stop)
        dots = _by_groups(q[..., own, :], k[..., :count, :].swapaxes(-1, -2), gpu)
        weights = evaluate(softmax.weights, [dots, *(x[..., own, :count] for x in masks)], v.dtype)
        factors = [v[..., :count, :], *[np.ones((count, 1), v.dtype)] * softmax.needs_total]
        sums = [_by_groups(weights, values, gpu) for values in factors]
        result[..., own, :] = evaluate(softmax.output, sums, dtype)
    return result


def _by_groups(x: NDArray[Any], y: NDArray[Any], gpu: Gpu) -> NDArray[Any]:
    """x @ y, where y may have one head for each group of x's."""
    if (group := group_size(x.shape, y.shape)) == 1:
        return mma.matmul(x, y, gpu=gpu)
    *batch, heads, rows, depth = x.shape
    sums = mma.matmul(x.reshape(*batch, heads // group, group * rows, depth), y, gpu=gpu)
    return sums.reshape(*sums.shape[:-3], heads, rows, -1)
