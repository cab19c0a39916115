"""Keeps a quantized model's element-wise work on the integer lanes.

A byte has 256 values, so any chain of element-wise layers between two 8-bit tensors is a look-up
table. The golden operators of those layers fill it, and so it has all their roundings.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeGuard

import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.patterns import Called, rewrite
from weftcore.compiler.ops.elementwise.integers import Add, Lut, Multiply, Requantize, every_byte
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.move import Join, Permute, Reshape, Resize, Slice
from weftcore.compiler.ops.pool import MaxPool
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.quantization import LARGEST_SCALE, Requantization

_MOVES = (Permute, Reshape, Resize, Slice)
_LONGEST_CHAIN = 64
# Constants that differ along an axis need a table, and a pass, for each place. That pays for the
# channels of an image; beyond those, it only serves a device with no float lanes.
_FEW_TABLES, _MOST_TABLES = 4, 4096
_PRODUCT = Called("product", ("multiply", "a", "b"))


def find(graph: Graph, config: Config | None, may_change_bits: bool) -> None:
    """Replace float layers by tables, which change no bit, and by products of integers."""
    if config and not config.activation_unit:
        return
    has_floats = config is None or config.has_floats
    if not (config and has_floats):
        rewrite(graph, _quantized_sooner)
    places = {layer.output: place for place, layer in enumerate(graph.layers)}
    table = partial(_as_table, places, has_floats)
    rules = [partial(table, _FEW_TABLES), *[_as_product] * may_change_bits]
    rewrite(graph, *rules, *[partial(table, _MOST_TABLES)] * (not has_floats))


def move_to_drains(graph: Graph, config: Config) -> None:
    """Tables and rescalings go back to where their bytes are made, and become one table there."""
    rewrite(graph, _before_move)
    if config.activation_unit:
        rewrite(graph, _merged)


def _quantized_sooner(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Rounding keeps order, so it can pass a maximum, a join or a resizing, to end a chain."""
    graph = matcher.graph

    def is_passed(maker: Layer | None) -> TypeGuard[Layer]:
        if isinstance(maker, MaxPool):
            # Padding is the least byte, which a clip may exclude.
            is_clipped = bounds["low"] > np.iinfo(graph.dtype(layer.output)).min
            return not (is_clipped and np.any(maker.window.padding))
        return isinstance(maker, Join | Resize)

    def quantized(name: str) -> GraphTensor:
        if is_passed(maker := matcher.private_maker(name)):
            parts = list(map(quantized, maker.inputs))
            return build.named(maker.name, layer.output).emit(maker, parts)
        return build.emit(layer, [build.tensor(name)], graph.dtype(layer.output))

    if not (isinstance(layer, Lanes) and layer.kind == "quantize" and layer.constants):
        return None
    bounds, (x,) = layer.constants, layer.inputs
    return quantized(x) if is_passed(matcher.private_maker(x)) else None


def _as_table(
    places: Mapping[str, int],
    has_floats: bool,
    most: int,
    matcher: Matcher,
    build: Builder,
    last: Layer,
) -> GraphTensor | None:
    graph = matcher.graph
    # Other bytes, such as masks, are better left to fuse with the formulas around them.
    is_quantized = last.kind == "quantize" or isinstance(last, Requantize)
    if not (graph.holds_bytes(last.output) and (is_quantized or not has_floats)):
        return None
    if (found := _chain(matcher, places, last)) is None:
        return None
    source, chain = found
    if len(chain) == 1 and not isinstance(last, Lanes):
        return None
    if (entries := _tabulated(graph, source, chain, most)) is None:
        return None
    x = build.tensor(source)
    for move in (layer for layer in chain if isinstance(layer, _MOVES)):
        x = build.named(move.name, f"{move.output} as bytes").emit(move, [x])
    if x.shape != graph.shape(last.output):
        return None
    # The quantization that ends a chain says least about it.
    name = next((own.name for own in chain[::-1] if "quantize" not in own.kind), last.name)
    return build.named(name, last.output).emit(Lut, [x], entries.dtype, entries=entries)


def _chain(
    matcher: Matcher, places: Mapping[str, int], last: Layer
) -> tuple[str, list[Layer]] | None:
    """The nearest 8-bit tensor of which a layer's result is a function, and the layers between."""
    graph, needed, chain = matcher.graph, {last.output}, list[Layer]()
    while needed and len(chain) < _LONGEST_CHAIN:
        needed.remove(latest := max(needed, key=lambda name: places.get(name, -1)))
        if chain and not needed and graph.holds_bytes(latest):
            return latest, chain[::-1]
        layer = matcher.makers.get(latest)
        # A move must take all that the later layers read, or their elements would not line up.
        if layer is None or not (
            _is_elementwise(layer) or (isinstance(layer, _MOVES) and not needed)
        ):
            return None
        chain.append(layer)
        needed.update(name for name in layer.inputs if name not in graph.constants)
    return None


def _tabulated(graph: Graph, source: str, chain: Sequence[Layer], most: int) -> Array | None:
    """A `Lut`'s entries, unless they would be more than so many tables."""

    def spread(entries: Array, name: str) -> Array:
        return entries.reshape(-1, *[1] * len(graph.shape(name)))

    values = {source: spread(every_byte(graph.dtype(source)), source)}
    for layer in chain:
        operands = [values[x] if x in values else graph.constants[x] for x in layer.inputs]
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        varying = [name for name in layer.inputs if name in values]
        is_spread = isinstance(layer, _MOVES) or all(
            graph.shape(name) == graph.shape(layer.output) for name in varying
        )
        if not (varying and is_spread) or math.prod(shape[1:]) > most:
            return None
        if isinstance(layer, Permute):
            values[layer.output] = operands[0].transpose(0, *(axis + 1 for axis in layer.axes))
        elif not isinstance(layer, _MOVES):
            values[layer.output] = layer.evaluate(operands, graph.types[layer.output], None)
        elif math.prod(shape[1:]) == 1:
            values[layer.output] = spread(operands[0], layer.output)
        else:
            return None
    entries = np.moveaxis(values[chain[-1].output], 0, -1)
    return entries.ravel() if math.prod(entries.shape[:-1]) == 1 else entries


def _as_product(matcher: Matcher, build: Builder, last: Layer) -> GraphTensor | None:
    """The product of the integers is exact, and is rounded once, where the floats round thrice."""
    graph = matcher.graph
    found = matcher.first(("quantize", [_PRODUCT, Called("clip", ("clip", _PRODUCT))]), last.output)
    if not (found and isinstance(last, Lanes) and last.constants):
        return None
    factors = [factor for key in "ab" if (factor := _dequantized(matcher, found[key]))]
    if len(factors) < 2:
        return None
    factors.sort(key=lambda factor: -math.prod(graph.shape(factor[0])))
    names, scales, zeros = zip(*factors, strict=True)
    scale, zero, *bounds = (last.constants[key] for key in ("scale", "zero", "low", "high"))
    if isinstance(clip := matcher.makers.get(found.get("clip", "")), Lanes):
        with np.errstate(over="ignore"):
            ends = (
                np.float32(clip.constants.get("low", -np.inf)),
                np.float32(clip.constants.get("high", np.inf)),
            )
            bounds = np.clip(np.rint(np.divide(ends, np.float32(scale))) + zero, *bounds).tolist()
    # Beyond these, every product rounds to 0, or saturates.
    ratio = np.clip(math.prod(scales) / scale, np.finfo(np.float32).tiny, LARGEST_SCALE)
    how = Requantization(ratio, zero, graph.dtype(last.output), *map(int, bounds))
    own = build.named(matcher.makers[found["product"]].name, last.output)
    operands = list(map(build.tensor, names))
    return own.emit(Multiply, operands, how.dtype, zero_points=zeros, requantization=how)


def _dequantized(matcher: Matcher, name: str) -> tuple[str, float, int] | None:
    """The bytes behind a float tensor, with their one scale and zero point."""
    layer = matcher.makers.get(name)
    if (
        layer is None
        or layer.kind != "dequantize"
        or not matcher.graph.holds_bytes(layer.inputs[0])
    ):
        return None
    scale, zero, *_ = *map(matcher.number, layer.inputs[1:]), 0
    if scale is None or zero is None or scale <= 0:
        return None
    return layer.inputs[0], scale, int(zero)


def _before_move(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Before a resizing there are fewer bytes, and before a join each part has a drain."""
    graph = matcher.graph
    if not _maps_bytes(graph, layer) or (move := matcher.private_maker(layer.inputs[0])) is None:
        return None
    sizes = [math.prod(graph.shape(name)) for name in (move.inputs[0], move.output)]
    grows = isinstance(move, Resize) and sizes[0] < sizes[1]
    if not (
        grows or (isinstance(move, Join) and all(_takes_table(matcher, x) for x in move.inputs))
    ):
        return None
    dtype = graph.dtype(layer.output)
    parts = [build.emit(layer, [build.tensor(name)], dtype) for name in move.inputs]
    return build.named(move.name, layer.output).emit(move, parts)


def _merged(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    graph, (source, *_) = matcher.graph, layer.inputs
    if not (_maps_bytes(graph, layer) and _takes_table(matcher, source)):
        return None
    chain = [layer]
    if _maps_bytes(graph, before := matcher.makers[source]):
        chain, source = [before, layer], before.inputs[0]
    entries = _tabulated(graph, source, chain, most=1)
    own, dtype = build.named(chain[0].name, layer.output), graph.dtype(layer.output)
    return own.emit(Lut, [build.tensor(source)], dtype, entries=entries)


def _takes_table(matcher: Matcher, name: str) -> bool:
    """Whether a table after this tensor would need no pass of its own."""
    maker = matcher.private_maker(name)
    if isinstance(maker, Gemm):
        return maker.requantization is not None
    return maker is not None and _maps_bytes(matcher.graph, maker)


def _maps_bytes(graph: Graph, layer: Layer) -> bool:
    """Whether it is the same function of every byte."""
    if isinstance(layer, Lut):
        return layer.is_one_table
    are_bytes = all(graph.holds_bytes(name) for name in (*layer.inputs, layer.output))
    return isinstance(layer, Requantize) and _is_elementwise(layer) and are_bytes


def _is_elementwise(layer: Layer) -> bool:
    if isinstance(layer, Requantize):
        return layer.requantization.scale.size == 1
    if isinstance(layer, Lut):
        return layer.is_one_table
    return isinstance(layer, Add | Multiply) or (
        isinstance(layer, Lanes) and not layer.reduced_axes
    )
