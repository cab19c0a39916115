"""Decides whether a graph streams its weights, as a decoder's step does.

Its matmuls use each weight so briefly that the bus sets their pace. Then half of the scratchpad
becomes a ring of buffers for weights, which the bus goes on filling while other layers run.
The vectors between those layers are small, and stay on chip where they can.
"""

import math

from weftcore.compiler.backend.kernel.operands import Local, whole_words
from weftcore.compiler.backend.lowering.workspace import Need
from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.passes.on_chip import highest_gap, readers_of
from weftcore.golden.spec.config import Config, least_scratchpad_bytes

_BUFFERS = 6
# Any layer finds tiles that fit in this.
_LEAST_ROOM = 32 * 1024
# The vectors take at most this share of what the ring leaves.
_VECTORS_SHARE = 0.25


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


def on_chip_vectors(config: Config, graph: Graph, room: int) -> tuple[dict[str, Local], list[int]]:
    """Their places below `room`, and for each layer the bytes that are left for its own buffers."""
    readers = readers_of(graph)
    vectors, alive, rooms, kept = {}, dict[str, tuple[int, int]](), [], set(graph.kept)
    works_in_place = [_works_in_place(config, graph, layer) for layer in graph.layers]
    for number, layer in enumerate(graph.layers):
        alive = {name: bounds for name, bounds in alive.items() if readers[name][-1] >= number}
        for name in layer.outputs if works_in_place[number] else ():
            users = readers[name]
            if name in kept or not users or not all(works_in_place[user] for user in users):
                continue
            vector = Local.dense(0, graph.shape(name), graph.dtype(name))
            size = whole_words(config, vector.nbytes)
            address = highest_gap(alive.values(), size, room)
            if address >= (1 - _VECTORS_SHARE) * room and has_room(config, address):
                vectors[name] = Local.dense(address, vector.shape, vector.dtype)
                alive[name] = address, address + size
        rooms.append(min((low for low, _ in alive.values()), default=room))
    return vectors, rooms


def _works_in_place(config: Config, graph: Graph, layer: Layer) -> bool:
    """A streamed matmul of floats, or a formula, all of whose activations are one row."""
    head, *epilogue = layer.members
    if isinstance(head, MatMul):
        is_float = head.engine(config, graph).mode.a.is_float
        is_plain = is_float and not (head.preloads or head.promote_every)
        is_known = is_plain and head.streamed_bytes(config, graph) > 0
    else:
        is_known = type(head) is Lanes
    activations = (name for name in (*layer.inputs, *layer.outputs) if name not in graph.constants)
    are_rows = all(math.prod(graph.shape(name)[:-1]) == 1 for name in activations)
    return is_known and are_rows and all(isinstance(guest, Lanes) for guest in epilogue)
