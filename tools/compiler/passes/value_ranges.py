"""Where a layer is right only for some values: proves that it gets no others, or guards it.

The float lanes do a model's integer arithmetic too, and they hold whole numbers below 2**24.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer
from weftcore.compiler.ir.ranges import ZERO, Range, Ranges
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.dynamic_gemm import DynamicGemm
from weftcore.compiler.ops.elementwise.composites import LARGEST_ANGLE
from weftcore.compiler.ops.elementwise.integers import Add, Requantize
from weftcore.compiler.ops.elementwise.lanes import Lanes, apply_formula
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.move.building import pick
from weftcore.compiler.ops.pool import AveragePool
from weftcore.compiler.passes.guards import RangeGuard
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.quantization import Requantization

_INT32 = np.iinfo(np.int32)
_EXACT = Range.around_zero(2**24 - 1)
_INEXACT = (
    "it meets an integer of about {value}, and the device's arithmetic is exact only below 2**24"
)
_ZERO = np.zeros((), np.float32)
_LARGEST_TERM = 255 * 255
# Sums that may not fit int32 are taken a second time, in steps of this size.
_COARSE = 2**16

# Rounding keeps signs and order, so these need only one small operand.
_COMPARISONS = ("equal", "less", "less_equal", "greater", "greater_equal")
# An operand that was rounded makes their result large too, or does not count.
_KEEP_MAGNITUDE = (
    *("absolute", "cast", "clip", "look_up", "maximum", "minimum", "multiply", "negate"),
    *("reduce_max", "reduce_min", "where"),
)
_SELECTIONS = ("look_up", "maximum", "minimum", "reduce_max", "reduce_min", "where")
_RIGHT_FOR_ALL = ("dynamic_zero", "is_infinite", "is_nan", "quantize", "sign", "truth")

_Condition = tuple[str, Range, str]


def guard_ranges(graph: Graph) -> tuple[dict[str, list[RangeGuard]], list[tuple[Layer, str]]]:
    """The guards by their layer's output, and the layers that are wrong in every run, with why."""
    root, ranges = Builder(graph), Ranges(graph)
    root.makers.update((layer.output, layer) for layer in graph.layers)
    guards, problems, uses = {}, [], graph.uses()
    readers = {name: layer for layer in graph.layers for name in layer.inputs if uses[name] == 1}
    for layer in list(graph.layers):
        is_long = (
            isinstance(layer, AveragePool) and 255 * math.prod(layer.window.kernel) > _INT32.max
        )
        if is_long and not is_float(graph.types[layer.output]):
            problems.append((layer, "the sum of its window may not fit int32"))
        build = root.named(layer.name, f"{layer.output} check")
        for tensor, allowed, reason in _conditions(build, ranges, layer):
            guard = RangeGuard(layer.name, tensor, allowed, reason)
            if tensor in graph.constants:
                if violation := guard.violation(graph.constants[tensor]):
                    problems.append((layer, violation))
            elif not allowed.holds(ranges[tensor]):
                guard = replace(guard, tensor=_where_it_counts(build, readers, layer, tensor))
                guards.setdefault(layer.output, []).append(guard)
    return guards, problems


def _where_it_counts(build: Builder, readers: dict[str, Layer], layer: Layer, name: str) -> str:
    """The tensor, with zeros where the model later discards the layer's result."""
    x = build.tensor(name)
    while isinstance(layer, Lanes) and not layer.reduced_axes and layer.output in readers:
        reader = readers[layer.output]
        if reader.kind == "where" and layer.output != reader.inputs[0]:
            sides = [x, _ZERO] if layer.output == reader.inputs[1] else [_ZERO, x]
            return apply_formula(build, "where", [build.value(reader.inputs[0]), *sides]).name
        layer = reader
    return name


def _is_read_exactly(build: Builder, ranges: Ranges, name: str) -> bool:
    """Whether every element of an int32 tensor is a float32 too, as those from the lanes are."""
    if (array := build.graph.constants.get(name)) is not None:
        return bool((array.astype(np.float32) == array).all())
    return _EXACT.holds(ranges[name]) or isinstance(build.makers.get(name), Lanes)


def _conditions(build: Builder, ranges: Ranges, layer: Layer) -> Iterator[_Condition]:
    if isinstance(layer, Gemm | DynamicGemm) and not is_float(build.tensor(layer.output)):
        if layer.accumulator_peak(build.graph, ranges[layer.inputs[0]]) > _INT32.max:
            yield _sums_fit(build, layer)
    elif isinstance(layer, Lanes) and layer.kind not in _RIGHT_FOR_ALL:
        yield from _arguments(build, layer)
        if not is_float(build.tensor(layer.output)):
            yield from _integers(build, ranges, layer)


def _arguments(build: Builder, layer: Lanes) -> Iterator[_Condition]:
    """Of the functions that are not defined everywhere."""
    last = build.value(layer.inputs[-1])
    if layer.kind in ("sin", "cos"):
        largest = layer.constants.get("largest_angle", LARGEST_ANGLE)
        reason = f"it meets the angle {{value}}, and is accurate up to {int(largest):,}"
        yield layer.inputs[0], Range(-largest, largest, may_be_nan=True), reason
    elif layer.kind == "look_up":
        rows = layer.constants["rows"]
        reason = f"the index {{value}} is outside an axis of size {rows}"
        yield layer.inputs[-1], Range(-rows, rows - 1), reason
    elif layer.kind == "whole_quotient":
        if not (isinstance(last, np.ndarray) and last.all()):
            is_zero = apply_formula(build, "logical_not", [last], np.uint8)
            yield is_zero.name, ZERO, "it divides by 0"
        if is_float(build.tensor(layer.output)):
            reason = "a quotient is {value}, and the device's are exact only below 2**24"
            yield layer.output, Range(_EXACT.low, _EXACT.high, may_be_nan=True), reason


def _integers(build: Builder, ranges: Ranges, layer: Lanes) -> Iterator[_Condition]:
    x, result = build.tensor(layer.inputs[0]), build.tensor(layer.output)
    wide = [name for name in layer.inputs if build.tensor(name).dtype == np.int32]
    rounded = [name for name in wide if not _is_read_exactly(build, ranges, name)]
    if layer.kind == "truncate" or (layer.kind == "cast" and result.dtype != np.int32):
        limits = np.iinfo(result.dtype)
        ends = np.nextafter([limits.min - 1.0, limits.max + 1.0], 0).tolist()
        yield x.name, Range(*ends), f"it meets {{value}}, which the device's {result.dtype} lacks"
    elif layer.kind in _COMPARISONS:
        if rounded and not any(_EXACT.holds(ranges[name]) for name in layer.inputs):
            sizes = [apply_formula(build, "absolute", [build.value(name)]) for name in layer.inputs]
            yield apply_formula(build, "minimum", sizes).name, _EXACT, _INEXACT
    elif layer.kind in _SELECTIONS and not rounded:
        return
    elif layer.kind == "where" and not set(rounded) & build.graph.constants.keys():
        # A sentinel beside them may be large.
        sides = [build.value(name) if name in rounded else _ZERO for name in layer.inputs[1:]]
        chosen = apply_formula(build, "where", [build.value(layer.inputs[0]), *sides])
        yield chosen.name, _EXACT, _INEXACT
    elif layer.kind == "reduce_sum":
        # No partial sum is larger than that of the magnitudes.
        axes, sizes = layer.constants["axes"], apply_formula(build, "absolute", [x])
        yield apply_formula(build, "reduce_sum", [sizes], axes=axes).name, _EXACT, _INEXACT
    else:
        operands = wide if layer.kind == "whole_quotient" else rounded
        operands = [] if layer.kind in _KEEP_MAGNITUDE else operands
        yield from ((name, _EXACT, _INEXACT) for name in (*operands, result.name))


def _sums_fit(build: Builder, layer: Gemm | DynamicGemm) -> _Condition:
    """The GEMM again, in parts that cannot wrap, and added in coarse steps."""
    x, w, *rest = map(build.value, layer.inputs)
    is_conv = isinstance(layer.gemm if isinstance(layer, DynamicGemm) else layer, Conv)
    x_axis, w_axis = (1, 1) if is_conv else (len(x.shape) - 1, len(w.shape) - 2)
    depth, taps = w.shape[w_axis], math.prod(w.shape[2:]) if is_conv else 1
    step = max(_INT32.max // (_LARGEST_TERM * taps), 1)
    is_dynamic, coarse = isinstance(layer, DynamicGemm), Requantization(1 / _COARSE, 0, np.int32)

    parts: list[GraphTensor | Array] = []
    for start in range(0, depth, step):
        terms = np.arange(start, min(start + step, depth))
        in_each_group = (np.arange(0, x.shape[x_axis], depth)[:, None] + terms).ravel()
        sides = pick(build, x, {x_axis: in_each_group}), pick(build, w, {w_axis: terms})
        operands = [*sides, *(rest if is_dynamic else ())]
        like = layer if is_dynamic else replace(layer, requantization=None, is_correction=True)
        sums = build.emit(like, operands, np.int32)
        parts.append(build.emit(Requantize, [sums], np.int32, requantization=coarse))
    if rest and not is_dynamic:
        bias = np.rint(np.asarray(rest[0]) / _COARSE).astype(np.int32)
        parts.append(bias[:, None, None] if is_conv else bias)
    total = reduce(lambda a, b: build.emit(Add, [a, b], np.int32), parts)
    assert isinstance(total, GraphTensor)
    allowed = Range.around_zero(_INT32.max // _COARSE - len(parts))
    return total.name, allowed, "its sums do not fit the device's int32 accumulators"
