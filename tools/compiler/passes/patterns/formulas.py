"""Finds normalisations and activations that an exporter spelled out."""

import math
from collections.abc import Mapping
from typing import Any

from weftcore.compiler.ir import Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.patterns import Called, Pattern
from weftcore.compiler.ops.elementwise.lanes import Lanes, apply_formula
from weftcore.golden.spec.formulas import Formula, Input, table

_NORMS = ("layer_norm", "rms_norm")


def _times(x: Pattern, factor: float) -> Pattern:
    return [("multiply", x, factor), ("divide", x, 1 / factor)]


def _gated(gate: Pattern) -> Pattern:
    """x * (1 + gate) / 2, in any order."""
    gate = "add", gate, 1.0
    return [
        _times(("multiply", "x", gate), 0.5),
        ("multiply", _times("x", 0.5), gate),
        ("multiply", "x", _times(gate, 0.5)),
    ]


_CUBE = [Called("cube", ("power", "x")), ("multiply", "x", ("multiply", "x", "x"))]
_CUBIC = "add", "x", ("multiply", _CUBE, 0.044715)
_ACTIVATIONS = {
    "gelu": _gated(("erf", _times("x", math.sqrt(0.5)))),
    "gelu_tanh": _gated(("tanh", _times(_CUBIC, math.sqrt(2 / math.pi)))),
}

# The table's own formula is shorter, but loses the lower tail's relative accuracy.
_SILU = Formula("silu", 1, table.multiply(_X := Input(0), table.sigmoid(_X)))

_SQUARE = [Called("square", ("power", "x")), ("multiply", "x", "x")]
_VARIANCE = "add", Called("mean", ("reduce_mean", _SQUARE)), "epsilon"
_ROOT = "sqrt", _VARIANCE
_RMS_NORM = [
    ("divide", "x", _ROOT),
    ("multiply", "x", [("reciprocal", _ROOT), ("divide", 1.0, _ROOT), ("inverse_root", _VARIANCE)]),
]
_CENTRED = "subtract", "x", Called("mean", ("reduce_mean", "x"))


def formula_constants(matcher: Matcher, name: str) -> Mapping[str, Any]:
    """Those of the formula that makes a tensor."""
    layer = matcher.makers[name]
    return layer.constants if isinstance(layer, Lanes) else {}


def activation(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    for name, pattern in _ACTIVATIONS.items():
        found = matcher.first(pattern, layer.output)
        if found and (
            "cube" not in found or formula_constants(matcher, found["cube"])["exponent"] == 3
        ):
            return apply_formula(build, name, [build.value(found["x"])])
    if found := matcher.first(("multiply", "x", ("sigmoid", "x")), layer.output):
        return apply_formula(build, _SILU, [build.value(found["x"])])
    return None


def normalisation(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """A layer norm is the RMS norm of x less its mean."""
    for found in matcher.matches(_RMS_NORM, layer.output):
        epsilon, over = matcher.number(found["epsilon"]), formula_constants(matcher, found["mean"])
        is_square = (
            "square" not in found or formula_constants(matcher, found["square"])["exponent"] == 2
        )
        if epsilon is None or epsilon <= 0 or not is_square:
            continue
        centred = matcher.first(_CENTRED, found["x"])
        if centred and formula_constants(matcher, centred["mean"]) == over:
            return apply_formula(
                build, "layer_norm", [build.value(centred["x"])], epsilon=epsilon, **over
            )
        return apply_formula(build, "rms_norm", [build.value(found["x"])], epsilon=epsilon, **over)
    return None


def affine(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """A norm takes in the product with its weight, and then the sum with its bias."""
    for norm in _NORMS:
        weighted = "multiply", Called("norm", (norm, "x")), "weight"
        biased = "add", Called("norm", (norm, "x", "weight")), "bias"
        found = matcher.first([weighted, biased], layer.output)
        if not found or matcher.uses[found["norm"]] > 1:
            continue
        names = [found[key] for key in ("x", "weight", "bias") if key in found]
        if matcher.graph.shape(found["x"]) == matcher.graph.shape(layer.output):
            build = build.named(matcher.makers[found["norm"]].name, layer.output)
            operands = [build.value(name) for name in names]
            return apply_formula(build, norm, operands, **formula_constants(matcher, found["norm"]))
    return None
