"""Spares a decoder of 16-bit floats the roundings that save it next to nothing."""

import itertools

from weftcore.compiler.ir import Graph, TensorType
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.matmul import MatMul


def keep_wide(graph: Graph) -> None:
    """A result stays float32 if only the lanes read it, and the next layer is among those.

    Most of these never leave the chip. The others are the residual stream, whose roundings would
    add up over all layers.
    """
    narrow = {*graph.kept}
    narrow.update(x for layer in graph.layers if not isinstance(layer, Lanes) for x in layer.inputs)
    for layer, following in itertools.pairwise(graph.layers):
        name = layer.output
        is_free = isinstance(layer, Lanes | MatMul) and name in following.inputs
        if is_free and name not in narrow and graph.dtype(name).name in ("float16", "bfloat16"):
            graph.types[name] = TensorType(graph.shape(name), FLOAT32)
