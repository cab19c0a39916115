"""Decides whether the layers that need no matrix engine run beside a graph's matmuls."""

import math

from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.passes.streaming import has_room
from weftcore.golden.spec.config import Config

# The engine must have so many cycles for each pass of the float lanes over their results.
_LEAST_RATIO = 16
# Less than this is not worth the smaller tiles, and the time to compile.
_LEAST_CYCLES = 100_000


def scratchpad_parts(config: Config, graph: Graph) -> list[range] | None:
    """The bytes that each layer may use, if the engine's work can hide that of the float lanes.

    The layers that run aside get the top quarter. Attention needs all, so nothing runs beside it.
    """
    engine_cycles = lane_cycles = 0.0
    for layer in graph.layers:
        head = layer.members[0]
        if any(isinstance(own, Gemm) and not isinstance(own, MatMul) for own in layer.members):
            return None
        if engine := layer.engine(config, graph):
            engine_cycles += layer.macs(graph) / engine.peak_macs
        elif isinstance(head, Lanes):
            lane_cycles += math.prod(graph.shape(layer.output)) / config.fp32_lanes
    size = config.scratchpad_bytes
    is_worth_it = lane_cycles and engine_cycles >= max(_LEAST_RATIO * lane_cycles, _LEAST_CYCLES)
    if not (is_worth_it and has_room(config, size // 4)):
        return None

    def part(layer: Layer) -> range:
        if layer.engine(config, graph) is None:
            return range(size - size // 4, size)
        return range(size - size // 4 * isinstance(layer.members[0], MatMul))

    return list(map(part, graph.layers))
