"""A strategy for attention as models use it: with grouped heads, many keys, or a cache."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.compiler.backend.lowering.lanes.simplify import rounded
from weftcore.compiler.ir import Builder, Graph, GraphTensor
from weftcore.compiler.ops.attention import Attention
from weftcore.compiler.ops.cache import CausalMask
from weftcore.golden.operators.attending import Softmax
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Input, Order, Reduce, ReduceOp, table
from weftcore.verification.float_calls import FloatDraws

# A head has up to so many times the keys that it has queries.
_MORE_KEYS = 8


@st.composite
def attention_layers(
    draw: st.DrawFn, config: Config, max_side: int = 40
) -> tuple[Graph, dict[str, NDArray[Any]]]:
    """A graph and its inputs. It has one layer or two alike, of which the second is a replay."""
    draws, build = FloatDraws(draw, config, max_side), Builder()
    dtype, heads, group = draws.factor_type(), draws.one_of(1, 2), draws.one_of(1, 1, 2, 3)
    depth, width, keys = draws.side(), draws.side(), draws.side() * draws.one_of(1, _MORE_KEYS)
    has_position = draws.one_of(False, True)
    queries = draws.one_of(1, 2) if has_position else draws.side() * draws.one_of(1, 2)

    def given(name: str, array: NDArray[Any]) -> GraphTensor:
        return build.input(name, array.shape, array.dtype, array)

    masks, position = [], []
    fields: dict[str, Any] = {"causal": draws.one_of(False, not has_position, True)}
    fields["causal_offset"] = draws.one_of(0, keys - queries, -1, 37)
    if draws.one_of(False, True):
        mask = draws.mask((heads * group, queries, keys))
        masks.append(given("mask", mask.astype(np.uint8) if mask.dtype == bool else mask))
    if has_position:
        place = draw(st.integers(0, keys - 1) | st.just(keys - 1))
        position.append(given("position", np.array(place, np.int32)))
        build.graph.position, window = position[0].name, draws.one_of(None, None, 5)
        masks.append(build.emit(CausalMask, position, np.uint8, keys=keys, window=window))
    if draws.one_of(False, True):
        fields["softmax"] = _normalised_first(len(masks) + fields["causal"])
    else:
        fields |= {"scale": 0.3, "cap": draws.one_of(None, 2.0)}
        fields["fills"] = (-math.inf,) * has_position

    # Only a cache must be finite.
    kinds = ("normal",) if has_position else draws.one_of(("normal",), ("normal", "specials"))
    shapes = {"q": (group * heads, queries, depth), "k": (heads, keys, depth)}
    shapes["v"], result_type = (heads, keys, width), draws.float_type()
    for _ in range(draws.one_of(1, 2)):
        factors = [given(name, draws.array(x, dtype, *kinds)) for name, x in shapes.items()]
        operands = [*factors, *masks, *position]
        y = build.emit(Attention, operands, result_type, has_position=has_position, **fields)
        build.graph.outputs.append(y.name)
    return build.graph, build.feeds


def _normalised_first(masks: int) -> Softmax:
    """Three passes, with scores of 16 bits and a sum whose order matters, as on a GPU."""
    sums, *inputs = map(Input, range(1 + masks))
    scores = table.multiply(sums, 0.3)
    for mask in inputs:
        scores = table.where(mask, scores, -60000.0)
    scores = rounded(scores, Element.FP16)
    peak = table.clip(Reduce(scores, ReduceOp.MAX), low=-1000.0)
    weights = table.exp(table.subtract(scores, peak))
    total = table.clip(Reduce(weights, ReduceOp.SUM, order=Order(32)), low=1.0)
    return Softmax(table.multiply(weights, table.reciprocal(total)), table.cast(Input(0)))
