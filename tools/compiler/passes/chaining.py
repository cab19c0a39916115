"""Pairs each depthwise layer or product with the 1×1 convolution that alone reads it."""

import math
from collections import Counter

from weftcore.compiler.backend.kernel.depthwise import most_taps
from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.conv.chained import Chained
from weftcore.compiler.ops.elementwise.integers import Lut, Multiply
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.reduction_order import lane_part
from weftcore.golden.spec.window import Window


def chain(graph: Graph, config: Config, has_depthwise: bool) -> None:
    """A pair runs where its convolution did. No core can read another's scratchpad."""
    if config.cores > 1:
        return
    readers = Counter(name for layer in graph.layers for name in layer.inputs)
    firsts = {
        layer.output: layer
        for layer in graph.layers
        if _can_lead(config, graph, layer, has_depthwise)
        and layer.outputs == (layer.output,)
        and readers[layer.output] == 1
    }
    pairs = {
        layer: Chained.of(firsts[layer.inputs[0]], layer)
        for layer in graph.layers
        if _is_pointwise(graph, layer) and layer.inputs[0] in firsts
    }
    taken = {pair.first for pair in pairs.values()}
    graph.layers = [pairs.get(layer, layer) for layer in graph.layers if layer not in taken]


def _can_lead(config: Config, graph: Graph, layer: Layer, has_depthwise: bool) -> bool:
    """A float layer also stores its result, if the host has to check its range."""
    if isinstance(conv := layer.members[0], Conv) and conv.on_lanes:
        is_one_pass = lane_part(conv.window.kernel) == conv.window.kernel
        return is_one_pass and _has_taps(conv) and layer.output not in graph.outputs
    if layer.output in graph.kept or not config.has_array:
        return False
    return isinstance(layer, Multiply) or (has_depthwise and _is_depthwise(config, graph, layer))


def _is_depthwise(config: Config, graph: Graph, layer: Layer) -> bool:
    """In one pass of the unit, and for any channels that are a step of the convolution's sum."""
    conv, *epilogue = layer.members
    if not (isinstance(conv, Conv) and conv.is_depthwise(config, graph)):
        return False
    multiplier = graph.shape(conv.output)[1] // conv.groups
    is_one_pass = math.prod(conv.window.kernel) <= most_taps(config)
    is_plain = all(isinstance(guest, Lut) for guest in epilogue)
    return is_one_pass and _has_taps(conv) and is_plain and config.pe_rows % multiplier == 0


def _has_taps(conv: Conv) -> bool:
    """A 1×1 layer merges its pixels into rows, which the tiles of the next would not match."""
    return conv.window.kernel != (1, 1)


def _is_pointwise(graph: Graph, layer: Layer) -> bool:
    conv = layer.members[0]
    if not (isinstance(conv, Conv) and conv.groups == 1 and conv.window == Window()):
        return False
    is_plain = conv.has_dense_constants(graph) and not (conv.saturate or conv.preloads)
    return is_plain and (conv.multiplies_bytes(graph) or is_float(graph.types[conv.inputs[0]]))
