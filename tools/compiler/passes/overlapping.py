"""Decides whether the layers that need no matrix engine run beside those that do."""

import itertools
import math

from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.pool import Pool
from weftcore.compiler.passes.streaming import has_room
from weftcore.golden.spec.config import Config

# The engine must have so many cycles for each pass of the float lanes over their results.
_LEAST_RATIO = 16
# Less than this is not worth the smaller tiles, and the time to compile.
_LEAST_CYCLES = 100_000
# Pools must save this share of the engine's cycles, since no image stays on chip beside them.
_LEAST_SHARE = 0.03


def scratchpad_parts(config: Config, graph: Graph) -> list[range] | None:
    """The bytes that each layer may use, if the engine's work can hide that of the lanes.

    The layers that run aside get the top quarter.
    """
    size = config.scratchpad_bytes
    if not has_room(config, size // 4):
        return None
    whole, below, top = range(size), range(size - size // 4), range(size - size // 4, size)
    if _hides_pools(config, graph):
        return [top if isinstance(layer, Pool) else below for layer in graph.layers]
    if not _hides_formulas(config, graph):
        return None

    def part(layer: Layer) -> range:
        """Attention needs all, so nothing runs beside it."""
        if layer.engine(config, graph) is None:
            return top
        return below if isinstance(layer.members[0], MatMul) else whole

    return list(map(part, graph.layers))


def _hides_pools(config: Config, graph: Graph) -> bool:
    """Of the pools that joined no drain. Each can run beside the layers of other branches, from
    the one that makes its input to the first that reads its result.
    """
    engines = [_engine_cycles(config, graph, layer) for layer in graph.layers]
    ends = [0.0, *itertools.accumulate(engines)]
    made, first_read = dict[str, float](), dict[str, float]()
    for place, layer in enumerate(graph.layers):
        made |= dict.fromkeys(layer.outputs, ends[place + 1])
        for name in layer.inputs:
            first_read.setdefault(name, ends[place])
    hidden = 0.0
    for pool in (layer for layer in graph.layers if isinstance(layer, Pool)):
        beside = first_read.get(pool.output, ends[-1]) - made.get(pool.inputs[0], 0)
        hidden += min(pool.partition(config, graph).cycles(graph.shape(pool.output)), beside)
    return hidden > _LEAST_SHARE * max(ends[-1], _LEAST_CYCLES)


def _engine_cycles(config: Config, graph: Graph, layer: Layer) -> float:
    engine = layer.engine(config, graph)
    return layer.macs(graph) / engine.peak_macs if engine else 0


def _hides_formulas(config: Config, graph: Graph) -> bool:
    engine_cycles = lane_cycles = 0.0
    for layer in graph.layers:
        head = layer.members[0]
        if any(isinstance(own, Gemm) and not isinstance(own, MatMul) for own in layer.members):
            return False
        engine_cycles += _engine_cycles(config, graph, layer)
        if isinstance(head, Lanes):
            lane_cycles += math.prod(graph.shape(layer.output)) / config.fp32_lanes
    return lane_cycles > 0 and engine_cycles >= max(_LEAST_RATIO * lane_cycles, _LEAST_CYCLES)
