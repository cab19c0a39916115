"""Pairs each depthwise layer or product with the 1×1 convolution that alone reads it."""

import math

import numpy as np

from weftcore.compiler.backend.kernel.depthwise import most_taps
from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.conv.chained import Chained
from weftcore.compiler.ops.elementwise.integers import Lut, Multiply
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.window import Window


def chain(graph: Graph, config: Config, has_depthwise: bool) -> None:
    """A pair runs where its convolution did. No core can read another's scratchpad."""
    if config.cores > 1 or not config.has_array:
        return
    uses, kept = graph.uses(), set(graph.kept)
    firsts = {
        layer.output: layer
        for layer in graph.layers
        if uses[layer.output] == 1
        and layer.output not in kept
        and (isinstance(layer, Multiply) or (has_depthwise and _is_depthwise(config, graph, layer)))
    }
    pairs = {
        layer: Chained.of(firsts[layer.inputs[0]], layer)
        for layer in graph.layers
        if _is_pointwise(graph, layer) and layer.inputs[0] in firsts
    }
    taken = {pair.first for pair in pairs.values()}
    graph.layers = [pairs.get(layer, layer) for layer in graph.layers if layer not in taken]


def _is_depthwise(config: Config, graph: Graph, layer: Layer) -> bool:
    """In one pass of the unit, and for any channels that are a step of the convolution's sum."""
    conv, *epilogue = layer.members
    if not (isinstance(conv, Conv) and conv.is_depthwise(config, graph)):
        return False
    multiplier = graph.shape(conv.output)[1] // conv.groups
    is_one_pass = 1 < math.prod(conv.window.kernel) <= most_taps(config)
    is_plain = all(isinstance(guest, Lut) for guest in epilogue)
    return is_one_pass and is_plain and config.rows % multiplier == 0


def _is_pointwise(graph: Graph, layer: Layer) -> bool:
    conv = layer.members[0]
    if not (isinstance(conv, Conv) and conv.groups == 1 and conv.window == Window()):
        return False
    are_bytes = all(graph.dtype(name) in (np.int8, np.uint8) for name in conv.inputs[:2])
    is_dense = isinstance(graph.constants.get(conv.inputs[1]), np.ndarray)
    return are_bytes and is_dense and not (conv.saturate or conv.preloads)
