"""Fuses element-wise layers into the layer that feeds them. Each head says what it can absorb."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ir.fused import Fused, FusionHead
from weftcore.compiler.ops.elementwise.lanes import Lanes

# A tile needs room for each operand and result, and a drain shares the scratchpad with a GEMM.
_MOST_OPERANDS = 8
_MOST_TERMS = 96


@dataclass(eq=False)
class _Group:
    """It runs at `place` among the groups. It `is_read` once a layer outside needs a result."""

    head: Layer
    place: int
    epilogue: list[Layer] = field(default_factory=list)
    is_read: bool = False


def fuse(graph: Graph) -> None:
    uses, groups = graph.uses(), dict[str, _Group]()
    for place, layer in enumerate(graph.layers):
        sources = {groups[name] for name in layer.inputs if name in groups}
        latest_first = sorted(sources, key=lambda group: -group.place)
        for host in latest_first:
            # The host must wait for the layer's other operands. A residual add always has it wait.
            must_wait = host is not latest_first[0] or not isinstance(layer, Lanes)
            if not (must_wait and host.is_read) and _can_join(graph, uses, host, layer):
                host.epilogue.append(layer)
                host.place = place if must_wait else host.place
                break
        else:
            host = _Group(layer, place)
        groups[layer.output] = host
        for source in sources - {host}:
            source.is_read = True
    in_turn = sorted(set(groups.values()), key=lambda group: group.place)
    graph.layers = [_as_layer(uses, group) for group in in_turn]


def _can_join(graph: Graph, uses: Counter[str], host: _Group, guest: Layer) -> bool:
    head = host.head
    if not (isinstance(head, FusionHead) and head.can_absorb(graph, host.epilogue, guest)):
        return False
    if not isinstance(guest, Lanes):
        # The integer lanes have one result.
        return uses[(head, *host.epilogue)[-1].output] == 1
    is_int32 = not isinstance(head, Lanes) and graph.dtype(head.output) == np.int32
    if is_int32 and uses[head.output] > 1:
        # The float lanes would round the accumulators for their other readers.
        return False
    members = head, *host.epilogue, guest
    read = {name for layer in members for name in layer.inputs if not graph.is_number(name)}
    operands = read - {layer.output for layer in members}
    terms = sum(len(layer.terms) for layer in members if isinstance(layer, Lanes))
    return len(operands) <= _MOST_OPERANDS and terms <= _MOST_TERMS


def _as_layer(uses: Counter[str], group: _Group) -> Layer:
    if not (group.epilogue and isinstance(group.head, FusionHead)):
        return group.head
    inside = Counter(name for layer in group.epilogue for name in layer.inputs)
    made = (layer.output for layer in (group.head, *group.epilogue))
    return Fused.of(group.head, group.epilogue, [x for x in made if uses[x] > inside[x]])
