"""Nodes whose inputs are all constant, such as the arithmetic on shapes that exporters write."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ir.reference import evaluate
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.model_file import read_tensor
from weftcore.frontend.onnx.subgraphs import bodies
from weftcore.frontend.operators.arithmetic import Importer
from weftcore.frontend.values import Value, as_constant
from weftcore.golden.operators.lanes import is_float

_RANDOM = ("Bernoulli", "Multinomial", "Random")


def can_fold(node: ir.Node) -> bool:
    """Whether the node is a standard function of its listed inputs alone."""
    return not (node.domain or node.op_type.startswith(_RANDOM) or [*bodies(node)])


def fold(node: ir.Node, inputs: Sequence[Array | None], opset: int) -> list[Array]:
    if (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
        return [read_tensor(tensor)]
    return evaluator(node, opset)(inputs)


def evaluator(node: ir.Node, opset: int) -> Callable[[Sequence[Array | None]], list[Array]]:
    """From the node's inputs to its outputs."""
    # Slow to load, and most models never need it.
    from onnx.reference import ReferenceEvaluator

    proto = ir.serde.serialize_node(node)
    # A tensor may come twice, and an optional one not at all.
    names = [name and f"input {place}" for place, name in enumerate(proto.input)]
    proto.input[:] = names
    # Given a node alone, the evaluator would take the newest opset.
    sides = filter(None, names), proto.output
    given, made = ([onnx.ValueInfoProto(name=n) for n in side] for side in sides)
    graph = onnx.helper.make_graph([proto], "fold", given, made)
    reference = ReferenceEvaluator(graph, opsets={"": opset})

    def evaluated(inputs: Sequence[Array | None]) -> list[Array]:
        feeds = {name: array for name, array in zip(names, inputs, strict=True) if name}
        # A float16 model's activations are float32 here, and so are constants cast to their type.
        if len({x.dtype for x in feeds.values() if x is not None}) > 1:
            floats = {name: x for name, x in feeds.items() if x is not None and is_float(x)}
            if len({x.dtype for x in floats.values()}) > 1 and node.op_type != "CastLike":
                feeds |= {name: x.astype(np.float32) for name, x in floats.items()}
        with np.errstate(all="ignore"):
            return [np.asarray(output) for output in reference.run(None, feeds)]

    return evaluated


def folding(importer: Importer) -> Importer:
    """For an operator that ONNX's reference evaluator gets wrong or lacks.

    Given constants alone, the golden operators run the importer's layers at once.
    """

    def folded(node: Node, *inputs: Value | None) -> Any:
        arrays = [as_constant(value) for value in inputs]
        if any(x is None and value is not None for x, value in zip(arrays, inputs, strict=True)):
            return importer(node, *inputs)
        apart = node.apart()

        def computed(value: Value) -> Array:
            y = apart.plain(value)
            y = evaluate(apart.graph, {})[y.name] if isinstance(y, GraphTensor) else y
            return y.astype(np.asarray(arrays[0]).dtype)

        result = importer(apart, *arrays)
        if isinstance(result, tuple):
            return tuple(None if value is None else computed(value) for value in result)
        return computed(result)

    return folded
