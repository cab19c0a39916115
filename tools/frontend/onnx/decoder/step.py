"""The walk over a decoder's nodes for one token at any position."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from weftcore.compiler.ir import Array
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.decoder.keyed import (
    KEYED_OPERATORS,
    NOT_ATTENTION,
    POSITIONAL_OPERATORS,
    Keyed,
    has_keys,
)
from weftcore.frontend.onnx.decoder.positions import ByPosition, Positions
from weftcore.frontend.onnx.folding import can_fold, evaluator
from weftcore.frontend.onnx.operators.table import EXPANDED, NEVER_FOLDED, OPERATORS
from weftcore.frontend.onnx.schemas import check_schema
from weftcore.frontend.onnx.walk import Known, Unknown, Walk, is_constant, operator_name
from weftcore.frontend.values import as_constant
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

# They are not folded, but their importers give arrays for arrays.
_BY_THEIR_IMPORTERS = ("Squeeze", "Unsqueeze")


class StepWalk(Walk):
    """It has two more kinds of value: `ByPosition` on the host, and `Keyed` on the device."""

    def __init__(self, root: Node, inputs: dict[ir.Value, Any], positions: Positions) -> None:
        super().__init__(root, inputs)
        self._positions = positions

    def _applied(self, node: ir.Node, name: str, opset: int, inputs: list[Any]) -> Sequence[Known]:
        operator = operator_name(node)
        if not any(isinstance(x, Keyed | ByPosition) for x in inputs):
            return super()._applied(node, name, opset, inputs)
        if any(isinstance(x, Unknown) for x in inputs):
            return [Unknown(constant=True)] * len(node.outputs)
        if operator == "If":
            raise Error("its condition changes with the position, so take a smaller context")
        check_schema(node, opset)
        if operator == "CastLike" and not is_constant(like := inputs[1]):
            dtype = np.float32 if is_float(like) else like.dtype
            return self._applied(node, name, opset, [inputs[0], np.empty(0, dtype)])
        if operator in ("Shape", "Size") and isinstance(x := inputs[0], Keyed):
            inputs = [self._positions.shaped(x.shape, x.axis)]
        if operator == "Gather" and isinstance(inputs[0], QuantizedWeights):
            inputs = [self.value(node.inputs[0]), *inputs[1:]]

        is_known = all(isinstance(x, ByPosition) or is_constant(x) for x in inputs)
        folds = operator in _BY_THEIR_IMPORTERS or operator not in NEVER_FOLDED
        if is_known and folds and can_fold(node):
            return self._on_the_host(node, name, opset, inputs)
        if operator in EXPANDED:
            return self._expanded(node, name, opset, inputs)
        importer = POSITIONAL_OPERATORS.get(operator)
        if importer is None and any(map(has_keys, inputs)):
            importer = KEYED_OPERATORS.get(operator)
            if importer is None:
                raise Error(NOT_ATTENTION)
        if importer is not None:
            return self._imported(partial(importer, self._positions), node, name, opset, inputs)
        build = self.root.named(name)
        inputs = [
            self._positions.table(build, x) if isinstance(x, ByPosition) else x for x in inputs
        ]
        return super()._applied(node, name, opset, inputs)

    def _on_the_host(self, node: ir.Node, name: str, opset: int, inputs: list[Any]) -> list[Any]:
        operands = [x if isinstance(x, ByPosition) else as_constant(x) for x in inputs]

        def results() -> list[Any]:
            function = self._function(node, name, opset)
            self._foresee(
                node, opset, [x.last if isinstance(x, ByPosition) else x for x in operands]
            )
            return [
                self._positions.computed(lambda arrays, n=number: function(arrays)[n], operands)
                for number in range(len(node.outputs))
            ]

        self.folded += 1
        attributes = [x.SerializeToString() for x in ir.serde.serialize_node(node).attribute]
        key = [node.op_type, opset, len(node.outputs), *attributes, *operands]
        return self._positions.once(key, results)

    def _function(self, node: ir.Node, name: str, opset: int) -> Callable[..., Sequence[Array]]:
        if node.op_type not in _BY_THEIR_IMPORTERS:
            return evaluator(node, opset)
        attributes = {key: attribute.value for key, attribute in node.attributes.items()}
        build = self.root.named(name, attributes=attributes)
        return lambda arrays: [OPERATORS[node.op_type](build, *arrays)]
