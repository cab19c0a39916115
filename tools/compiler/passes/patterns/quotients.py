"""Division. A product with the inverse may differ from the quotient in the last bit."""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from weftcore.compiler.ir import Array, Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.move import Pad
from weftcore.compiler.ops.move.building import take_slices
from weftcore.compiler.ops.pool import AveragePool
from weftcore.compiler.passes.patterns.formulas import formula_constants
from weftcore.golden.operators.images import counted_taps


def constant_divisor(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Three steps give the bits of a quotient's dozen. A mean divides so too."""
    x = build.value(layer.inputs[0])
    if layer.kind == "reduce_mean":
        axes, count = (formula_constants(matcher, layer.output)[key] for key in ("axes", "count"))
        return _divided(build, apply_formula(build, "reduce_sum", [x], axes=axes), count)
    divisor = matcher.graph.constants.get(layer.inputs[-1]) if layer.kind == "divide" else None
    # Far from the ends of float32's range, the inverse is finite and keeps all its bits.
    if divisor is None or not ((divisor > 2.0**-100) & (divisor < 2.0**100)).all():
        return None
    return _divided(build, x, divisor)


def _divided(build: Builder, x: GraphTensor | Array, divisor: ArrayLike) -> GraphTensor:
    divisor = np.asarray(divisor, np.float32)
    inverse = np.asarray(1 / divisor)
    if (np.frexp(divisor)[0] == 0.5).all():
        return apply_formula(build, "multiply", [x, inverse])
    return apply_formula(build, "quotient", [x, divisor, inverse, np.asarray(-inverse)])


def exact_quotient(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Where the last bit decides, poolings and reciprocals divide as the model does."""
    x = build.value(layer.inputs[0])
    if layer.kind == "reciprocal":
        return apply_formula(build, "divide", [np.array(1.0), x])
    if isinstance(layer, AveragePool):
        return apply_formula(build, "divide", _sums_and_taps(build, layer, x))
    return None


def _sums_and_taps(
    build: Builder, layer: AveragePool, x: GraphTensor | Array
) -> list[GraphTensor | Array]:
    window, shape, sums = layer.window, build.graph.shape(layer.output), x
    for axis, (before, after) in enumerate(window.padding, 2):
        stride, dilation = window.stride[axis - 2], window.dilation[axis - 2]
        starts = range(0, window.kernel[axis - 2] * dilation, dilation)
        places = [slice(start, start + (shape[axis] - 1) * stride + 1, stride) for start in starts]
        sides = tuple((before, after) if own == axis else (0, 0) for own in range(4))
        whole = build.emit(Pad, [sums], padding=sides) if before or after else sums
        parts = [take_slices(build, whole, {axis: place}) for place in places]
        sums = reduce(lambda a, b: apply_formula(build, "add", [a, b]), parts)

    return [sums, counted_taps(window, layer.counted_padding, x.shape[2:]).astype(np.float32)]
