"""Finds softmax(q kᵀ * scale + masks) v, so that the scores stay on the chip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile
from typing import Any

import numpy as np

from weftcore.compiler.backend.lowering.lanes.simplify import rounded
from weftcore.compiler.ir import Array, Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.patterns import Called
from weftcore.compiler.ops.attention import Attention
from weftcore.compiler.ops.elementwise.lanes import Lanes, apply_formula
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Broadcast, Copy, Permute, Reshape
from weftcore.compiler.ops.move.building import reshape, transpose
from weftcore.compiler.passes.patterns.formulas import formula_constants
from weftcore.compiler.passes.patterns.masks import (
    Mask,
    as_truth,
    diagonal,
    hiding_score,
    position_mask,
)
from weftcore.compiler.passes.precision import fits_fp16
from weftcore.golden.operators.attending import Softmax
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.formulas import Input, Value, table
from weftcore.golden.spec.formulas.terms import element_for, substituted

# A scale from this to 1 may trade places with a matmul, as it moves little of float32's range.
_LEAST_MOVED_SCALE = 2.0**-8
_MOST_STEPS = 12

_SOFTMAX = Called("softmax", ("softmax", "scores"))
# PyTorch turns the NaN of a row that sees no key into zeros, which the device gives anyway.
_WEIGHTS = [_SOFTMAX, ("where", ("is_nan", "softmax"), 0.0, _SOFTMAX)]
_SCALED = [("multiply", "x", "factor"), ("divide", "x", "divisor")]
_FILLED = [("where", "shown", "x", "fill"), ("where", "hidden", "fill", "x")]


@dataclass(frozen=True)
class _Scores:
    matmul: MatMul
    scale: float = 1.0
    cap: float | None = None
    masks: tuple[Mask, ...] = ()


def attention(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """It rounds less often than the layers that it replaces, and normalises last."""
    graph = matcher.graph
    if not _is_plain_matmul(layer):
        return None
    found, v = matcher.first(_WEIGHTS, _uncast(matcher, layer.inputs[0])), layer.inputs[1]
    if not found or formula_constants(matcher, found["softmax"])["axes"] != (-1,):
        return None
    scores = _scores(matcher, found["scores"], _MOST_STEPS)
    if scores is None or graph.shape(scores.matmul.output) != graph.shape(found["scores"]):
        return None
    if graph.float_type(scores.matmul.output) != build.float_type:
        return None
    sides = [(name, 1.0) for name in scores.matmul.inputs]
    if not matcher.precision.loses_range(build.float_type):
        sides = [_unscaled(matcher, name, _LEAST_MOVED_SCALE, 1) for name, _ in sides]
    elif not all(_fits_fp16(matcher, name) for name in (*scores.matmul.inputs, v)):
        return None
    (q, q_scale), (keys, k_scale) = sides

    build = build.named(matcher.makers[found["softmax"]].name, layer.output)
    masks, fields = _masks(matcher, build, scores)
    fields |= {"scale": scores.scale * q_scale * k_scale, "cap": scores.cap}
    operands = [*_factors(matcher, build, q, keys, v), *masks]
    return build.emit(Attention, operands, graph.dtype(layer.output), **fields)


def exact_attention(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Two matmuls with a softmax and other formulas between them, and every rounding of those."""
    graph = matcher.graph
    chain = _formulas_after_matmul(matcher, layer.inputs[0]) if _is_plain_matmul(layer) else []
    kinds = [step.kind for step in chain]
    if kinds.count("softmax") != 1 or set(kinds[kinds.index("softmax") + 1 :]) - {"cast"}:
        return None
    (matmul, *steps), softmax = chain, chain[kinds.index("softmax")]
    if len({graph.dtype(name) for name in (*matmul.inputs, *layer.inputs)}) > 1:
        return None

    made = {step.output for step in chain}
    read = dict.fromkeys(name for step in steps for name in step.inputs if name not in made)
    values: dict[str, Value] = {
        x: number for x in read if (number := matcher.number(x)) is not None
    }
    masks = [name for name in read if name not in values]
    fields: dict[str, Any] = {}
    # Only the last mask before the softmax is sure to decide which weights are 0.
    for mask, _ in _last_masks(matcher, _uncast(matcher, softmax.inputs[0])):
        shape, hiding = graph.shape(matmul.output), hiding_score(graph, softmax.inputs[0])
        if mask.name not in masks:
            continue
        if position_mask(matcher, mask, shape, hiding):
            fields = {"has_position": True}
        elif found := diagonal(graph, [mask], shape, hiding):
            fields = {"causal": True, "causal_offset": found.offset}
    values |= {name: Input(place) for place, name in enumerate(masks, 1)}

    term = values[matmul.output] = rounded(Input(0), element_for(graph.dtype(matmul.output)))
    for step in steps:
        assert isinstance(step, Lanes)
        (exact,) = substituted([step.formula.result], [values[name] for name in step.inputs])
        term = values[step.output] = rounded(exact, element_for(graph.dtype(step.output)))

    build = build.named(softmax.name, layer.output)
    masks += [graph.position] if graph.position and "has_position" in fields else []
    (q, keys), v = matmul.inputs, layer.inputs[1]
    operands = [*_factors(matcher, build, q, keys, v), *map(build.tensor, masks)]
    fields["softmax"] = Softmax(term, table.cast(Input(0)))
    return build.emit(Attention, operands, graph.dtype(layer.output), **fields)


def _is_plain_matmul(layer: Layer | None) -> bool:
    return isinstance(layer, MatMul) and len(layer.inputs) == 2


def _formulas_after_matmul(matcher: Matcher, name: str) -> list[Layer]:
    """A matmul, and the formulas that make a tensor of its shape from it, each from the last."""
    layer, shape = matcher.private_maker(name), matcher.graph.shape(name)
    if layer is None or not is_float(matcher.graph.types[name]):
        return []
    if _is_plain_matmul(layer):
        return [layer]
    if isinstance(layer, Lanes) and layer.reduced_axes == (
        {-1} if layer.kind == "softmax" else set()
    ):
        for source in (x for x in layer.inputs if matcher.graph.shape(x) == shape):
            if chain := _formulas_after_matmul(matcher, source):
                return [*chain, layer]
    return []


def _uncast(matcher: Matcher, name: str) -> str:
    """The tensor before any casts between floats of 16 or 32 bits."""
    while (layer := matcher.private_maker(name)) and layer.kind == "cast":
        if not all(_is_wide_float(matcher, x) for x in (name, layer.inputs[0])):
            break
        name = layer.inputs[0]
    return name


def _is_wide_float(matcher: Matcher, name: str) -> bool:
    return is_float(matcher.graph.types[name]) and matcher.graph.dtype(name).itemsize in (2, 4)


def _scores(matcher: Matcher, name: str, steps: int) -> _Scores | None:
    name = _uncast(matcher, name)
    layer = matcher.private_maker(name)
    if layer is None or not _is_wide_float(matcher, name):
        return None
    if isinstance(layer, MatMul):
        return _Scores(layer) if _is_plain_matmul(layer) else None
    if not steps:
        return None
    source, scale = _unscaled(matcher, name, 2.0**-12, 2.0**12)
    if source != name:
        inner = _scores(matcher, source, steps - 1)
        if inner is None or inner.masks:
            return None
        return replace(inner, scale=inner.scale * scale, cap=inner.cap and inner.cap * scale)
    if layer.kind == "tanh":
        inner = _scores(matcher, layer.inputs[0], steps - 1)
        return replace(inner, cap=1.0) if inner and not (inner.masks or inner.cap) else None
    for mask, source in _last_masks(matcher, name):
        if inner := _scores(matcher, source, steps - 1):
            return replace(inner, masks=(*inner.masks, mask))
    return None


def _last_masks(matcher: Matcher, name: str) -> list[tuple[Mask, str]]:
    """Each way to read a tensor as a mask on another one."""
    ways = [(Mask(x["mask"]), x["x"]) for x in matcher.matches(("add", "x", "mask"), name)]
    for found in matcher.matches(_FILLED, name):
        if (fill := matcher.number(found["fill"])) is not None and fill <= 0:
            mask = Mask(found.get("shown") or found["hidden"], fill, "hidden" in found)
            ways.append((mask, found["x"]))
    return ways


def _unscaled(matcher: Matcher, name: str, least: float, most: float) -> tuple[str, float]:
    """The tensor of which this one is a multiple, and the factor, if that is within the bounds."""
    for found in matcher.matches(_SCALED, name):
        number = matcher.number(found.get("factor") or found["divisor"]) or math.nan
        factor = number if "factor" in found else 1 / number
        if least <= factor <= most and matcher.graph.types[found["x"]] == matcher.graph.types[name]:
            return found["x"], factor
    return name, 1.0


def _fits_fp16(matcher: Matcher, name: str) -> bool:
    """A constant that does not is scaled, in a matmul of its own."""
    return name not in matcher.graph.constants or fits_fp16(matcher.graph.constants[name])


def _factors(matcher: Matcher, build: Builder, q: str, keys: str, v: str) -> list[GraphTensor]:
    """q, k and v, from the operands of the two matmuls. Heads that were repeated are not."""
    order = list(range(len(matcher.graph.shape(keys))))
    if isinstance(layer := matcher.makers.get(keys), Permute):
        keys, order = layer.inputs[0], list(layer.axes)
    k = transpose(build, build.tensor(keys), [*order[:-2], order[-1], order[-2]])
    query, shared = build.tensor(q), [k, build.tensor(v)]
    fewer = [_before_repeating(matcher, build, x) for x in shared]
    heads = [{x.shape[-3:-2] for x in side} for side in ([query, *shared], fewer)]
    return [query, *(fewer if len(heads[0]) == len(heads[1]) == 1 else shared)]


def _before_repeating(matcher: Matcher, build: Builder, x: GraphTensor) -> GraphTensor:
    """The tensor [..., heads, tokens, depth] of which x has each head several times in a row."""
    if not isinstance(layer := matcher.makers.get(x.name), Reshape):
        return x
    while isinstance(layer := matcher.makers.get(layer.inputs[0]), Copy):
        pass
    if not isinstance(layer, Broadcast) or len(layer.shape) < 4:
        return x
    (*batch, heads, group, tokens, depth), source = layer.shape, build.tensor(layer.inputs[0])
    is_repeat = source.shape == (*batch, heads, 1, tokens, depth)
    if not is_repeat or x.shape != (*batch, heads * group, tokens, depth):
        return x
    return reshape(build, source, (*batch, heads, tokens, depth))


def _masks(
    matcher: Matcher, build: Builder, scores: _Scores
) -> tuple[list[GraphTensor | Array], dict[str, Any]]:
    """The layer's inputs after v, and its fields for them."""
    graph, masks, output = matcher.graph, scores.masks, scores.matmul.output
    shape, hiding = graph.shape(output), hiding_score(graph, output)
    if masks and (cached := position_mask(matcher, masks[-1], shape, hiding)):
        operands, fills = _operands(build, masks[:-1])
        operands += [as_truth(build, cached), build.tensor(cached.inputs[0])]
        return operands, {"fills": (*fills, -math.inf), "has_position": True}
    found = diagonal(graph, masks, shape, hiding)
    operands, fills = _operands(build, () if found and found.is_all else masks)
    causal = {"causal": True, "causal_offset": found.offset} if found else {}
    return operands, {"fills": fills, **causal}


def _operands(
    build: Builder, masks: Sequence[Mask]
) -> tuple[list[GraphTensor | Array], tuple[float | None, ...]]:
    """With the fills of the last ones. Those that are added before any fill become one."""
    added = [build.value(mask.name) for mask in takewhile(lambda x: x.fill is None, masks)]
    later = masks[len(added) :]
    added = [mask for mask in added if isinstance(mask, GraphTensor) or mask.any()]
    operands = [reduce(lambda a, b: apply_formula(build, "add", [a, b]), added)] if added else []
    for mask in later:
        x = build.value(mask.name)
        if mask.hides:
            is_constant = isinstance(x, np.ndarray)
            x = (
                np.asarray(x == 0, np.uint8)
                if is_constant
                else apply_formula(build, "logical_not", [x], np.uint8)
            )
        operands.append(x)
    return operands, tuple(mask.fill for mask in later)
