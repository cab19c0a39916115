"""Decides whether a graph streams its weights, as a decoder's step does.

Its matmuls use each weight so briefly that the bus sets their pace. Then half of the scratchpad
becomes a ring of buffers for weights, which the bus goes on filling while other layers run.
"""

from weftcore.compiler.backend.lowering.workspace import Need
from weftcore.compiler.ir import Graph
from weftcore.compiler.ops.matmul import MatMul
from weftcore.golden.spec.config import Config, least_scratchpad_bytes

_BUFFERS = 6
# Any layer finds tiles that fit in this.
_LEAST_ROOM = 32 * 1024


def has_room(config: Config, room: int) -> bool:
    return room >= max(_LEAST_ROOM, least_scratchpad_bytes(config))


def weight_ring(config: Config, graph: Graph) -> Need | None:
    """The buffers, if the wait for several layers' weights is most of the graph's time."""
    half, word = config.scratchpad_bytes // 2, config.word_bytes
    if not has_room(config, half):
        return None
    streamed, other_cycles = list[int](), 0.0
    for layer in graph.layers:
        head = layer.members[0]
        if isinstance(head, MatMul) and (size := head.streamed_bytes(config, graph)):
            streamed.append(size)
        elif engine := layer.engine(config, graph):
            other_cycles += layer.macs_at(graph, 1) / engine.peak_macs
    least = max(2 * config.scratchpad_bytes, other_cycles * config.bus_bytes)
    ring = Need(half // _BUFFERS // word * word, _BUFFERS)
    return ring if len(streamed) > 1 and sum(streamed) >= least else None
