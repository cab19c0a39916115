"""A rotary embedding, x * cos + concat(-upper half, lower half) * sin, with no copy of x."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weftcore.compiler.ir import Array, Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.patterns import Bindings, Called
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.move import Slice
from weftcore.compiler.ops.move.building import reshape, take_slices
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.formulas import Formula, Step, Term, table
from weftcore.golden.spec.formulas.terms import element_for

_HALVES = "concat", ("negate", Called("upper", ("slice", "x"))), Called("lower", ("slice", "x"))
_ROTARY = (
    "add",
    Called("straight", ("multiply", "x", "cos")),
    Called("crossed", ("multiply", Called("rotated", _HALVES), "sin")),
)
_SIGNS = np.array([[-1], [1]], np.float32)


def in_one_pass(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """The halves get an axis of their own, which a stride reverses. Every bit stays."""
    graph = matcher.graph
    found = matcher.first(_ROTARY, layer.output)
    if not found or not _swaps_halves(matcher, found):
        return None
    shape, tables = graph.shape(layer.output), [graph.types[found[x]] for x in ("cos", "sin")]
    if not all(is_float(kind) and kind.shape[-1:] == shape[-1:] for kind in tables):
        return None

    def in_halves(name: str) -> GraphTensor | Array:
        return reshape(build, build.value(name), (*graph.shape(name)[:-1], 2, shape[-1] // 2))

    x, cos, sin = (in_halves(found[name]) for name in ("x", "cos", "sin"))
    swapped = take_slices(build, x, {len(x.shape) - 2: slice(None, None, -1)})
    if isinstance(sin, np.ndarray):
        sin = build.constant(f"{found['sin']} signed", (sin * _SIGNS).astype(sin.dtype))
    else:
        sin = apply_formula(build, "multiply", [sin, _SIGNS], sin.dtype)
    if isinstance(cos, np.ndarray):
        cos = build.constant(found["cos"], cos)
    roundings = [element_for(graph.dtype(found[name])) for name in ("straight", "crossed")]
    formula = Formula.of(_rotary, 4, roundings=roundings)
    y = apply_formula(build, formula, [x, cos, swapped, sin], graph.dtype(layer.output))
    return reshape(build, y, shape)


def _rotary(x: Term, cos: Term, swapped: Term, sin: Term, *, roundings: Sequence[Element]) -> Step:
    straight, crossed = table.multiply(x, cos), table.multiply(swapped, sin)
    return table.add(
        replace(straight, rounding=roundings[0]), replace(crossed, rounding=roundings[1])
    )


def _swaps_halves(matcher: Matcher, found: Bindings) -> bool:
    x = matcher.graph.types[found["x"]]
    if matcher.graph.types[found["rotated"]] != x or not is_float(x) or x.shape[-1] % 2:
        return False
    *whole, places = map(range, x.shape)
    half = len(places) // 2

    def taken(name: str) -> list[range]:
        layer = matcher.makers[found[name]]
        assert isinstance(layer, Slice)
        return [range(size)[part] for size, part in zip(x.shape, layer.key, strict=True)]

    return taken("lower") == [*whole, places[:half]] and taken("upper") == [*whole, places[half:]]
