"""Which results are written straight into the tensor that joins them."""

from collections.abc import Collection

from weftcore.compiler.backend.placement import JoinedPart
from weftcore.compiler.ir import Graph
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.integers import IntegerLanes
from weftcore.compiler.ops.move import Join, Pad, Resize
from weftcore.compiler.ops.pool import AveragePool, MaxPool

# These write a result of any strides.
_MAKERS = (Conv, IntegerLanes, AveragePool, MaxPool, Join, Pad, Resize)


def joined_parts(graph: Graph, ordered: Collection[str]) -> dict[str, JoinedPart]:
    """An 8-bit result lies in the first join that takes it, where its other users read it too.

    The `ordered` tensors must be dense, and so are copied.
    """
    free = {
        layer.output
        for layer in graph.layers
        if isinstance(layer.members[0], _MAKERS) and graph.holds_bytes(layer.output)
    }
    parts: dict[str, JoinedPart] = {}
    for join in (layer for layer in graph.layers if isinstance(layer, Join)):
        for name, key in zip(join.inputs, join.keys(graph), strict=True):
            if name in free and name not in ordered:
                parts.setdefault(name, JoinedPart(join.output, key))
    return parts
