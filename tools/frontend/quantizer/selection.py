"""Which nodes of a float model become integers."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from weftcore.frontend.quantizer.gemms import GEMMS

# They use the matrix engine too, and have no QDQ form.
_OTHER_LAYERS = (
    *("LSTM", "GRU", "RNN", "Einsum", "DeformConv", "FusedConv", "FusedGemm", "FusedMatMul"),
    *("Attention", "MultiHeadAttention", "GroupQueryAttention", "MatMulNBits"),
)
_ACTIVATIONS = ("Relu", "Clip")
_MOVES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "MaxPool")
# The device runs these on integers, and they need integers to be given to them.
_SUMS = ("Add", "AveragePool", "GlobalAveragePool", "ReduceMean")
# Between convolutions, it runs these on integers too. A chain of the first kind is one table, and
# so is rounded only at its ends.
_POINTWISE = (
    *("Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "LeakyRelu", "PRelu", "Elu", "Gelu", "Erf"),
    *("Softplus", "Mish", "Mul", "Div", "Sub", "BatchNormalization"),
)
_IMAGE_OPERATORS = (
    *("Mul", "Concat", "Split", "Slice", "Resize", "Expand", "Pad", "DepthToSpace", "SpaceToDepth"),
    *("GlobalMaxPool", "ReduceMax"),
)
_CONVOLUTIONS, _MATMULS = ("Conv", "ConvTranspose"), ("Gemm", "MatMul")
_BINARY = ("Add", "Mul", "Div", "Sub")
_FLOATS = ir.TensorType(ir.DataType.FLOAT)


class Selection:
    """`layers` are the GEMMs with constant weights, which can be quantized.

    `all_layers` has every node that multiplies matrices, and `reasons` why the others cannot be.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        multiplying = (x for x in graph.all_nodes() if x.op_type in (*GEMMS, *_OTHER_LAYERS))
        self.all_layers = {str(node.name): node for node in multiplying}
        reasons = {name: self._why_float(node) for name, node in self.all_layers.items()}
        self.reasons = {name: reason for name, reason in reasons.items() if reason}
        self.layers = {name: x for name, x in self.all_layers.items() if name not in self.reasons}
        self._in_tables, self._on_images = _image_nodes(graph)

    def nodes(self, layers: Collection[str]) -> list[ir.Node]:
        """Those that get QDQ pairs."""
        return [node for node in self._in_integers(layers) if node not in self._in_tables]

    def table_inputs(self, layers: Collection[str]) -> list[str]:
        """The results of matmuls that get a QDQ pair although no node that reads them does."""
        tables = (node for node in self._in_integers(layers) if node in self._in_tables)
        return [
            str(value.name)
            for value in dict.fromkeys(x for node in tables for x in activations(node)[:-1])
            if (maker := value.producer()) and (maker.op_type in _MATMULS or _is_bias(maker))
        ]

    def _in_integers(self, layers: Collection[str]) -> list[ir.Node]:
        """These layers, and the nodes that lie between them. Sums and poolings may end the model.

        The others may not, as an output often joins values of very different sizes.
        """
        leading, needed = set[ir.Node](), set[ir.Value | None](self._graph.outputs)
        rounded = set[ir.Value | None]()
        for node in reversed(self._graph):
            is_between = node.op_type in (*_ACTIVATIONS, *_MOVES, *_SUMS) and not node.domain
            # No integer stands for the infinities that a mask adds.
            is_between = is_between and (node.op_type != "Add" or _has_finite_constants(node))
            is_rounded = not rounded.isdisjoint(node.outputs)
            if node in self._in_tables or node in self._on_images:
                is_between = is_rounded
            if node.name in layers or (is_between and not needed.isdisjoint(node.outputs)):
                leading.add(node)
                needed.update(node.inputs)
                if is_rounded or node.name in layers or node.op_type in _SUMS:
                    rounded.update(node.inputs)

        chosen: list[ir.Node] = []
        integers = {activations(self.layers[name])[0] for name in layers}
        integers.update(value for value in self._graph.inputs if value.type == _FLOATS)
        for node in self._graph:
            follows = node in leading and integers.issuperset(activations(node)[:-1])
            if node.name in layers or (follows and node.name not in self.layers):
                integers.update(node.outputs)
                if not _is_bias(node):
                    chosen.append(node)
        return chosen

    def weights(self, layer: str) -> tuple[str, int | None]:
        """Their name, and the axis of the output channels if each can have a scale of its own."""
        node = self.layers[layer]
        left, right = map(_constant, node.inputs[:2])
        if right is None:
            return str(left and left.name), None
        rank = len(right.shape)
        axes = {
            "Conv": 0,
            # Groups would share the scales along that axis.
            "ConvTranspose": 1 if node.attributes.get_int("group", 1) == 1 else None,
            "Gemm": 0 if node.attributes.get_int("transB") else 1,
            "MatMul": rank - 1 if rank > 1 else None,
        }
        return str(right.name), axes[node.op_type]

    def float_operators(self, layers: Collection[str]) -> Counter[str]:
        """The nodes besides layers that compute floats, when these layers are quantized."""
        others = {*self._in_integers(layers), *self.all_layers.values()}
        return Counter(
            node.op_type
            for node in self._graph
            if any(value.type == _FLOATS for value in node.outputs)
            and not (node in others or node.op_type in _MOVES or _is_bias(node))
        )

    def result(self, layer: str) -> str | None:
        """A layer's output, after the activation that the quantizer may merge into it."""
        if (node := self.all_layers[layer]).graph is not self._graph:
            return None
        value = next(value for value in node.outputs if value.name)
        while len(readers := [x for x, _ in value.uses() if x.graph is self._graph]) == 1:
            if readers[0].op_type not in _ACTIVATIONS:
                break
            value = readers[0].outputs[0]
        return value.name

    def _why_float(self, node: ir.Node) -> str | None:
        if node.graph is not self._graph:
            return "it is inside a branch or a loop"
        if node.domain or node.op_type not in GEMMS:
            return "this operator has no QDQ form"
        left, right = map(_constant, node.inputs[:2])
        if left is not None and right is not None:
            return "both operands are constants"
        weights = left if right is None and node.op_type in _MATMULS else right
        if weights is None:
            return "it has no constant weights"
        if weights.dtype != ir.DataType.FLOAT:
            return f"its weights are {weights.dtype.numpy()}"
        if not weights.size:
            return "its weights are empty"
        return None if _has_finite_constants(node) else "a constant is not finite"


def activations(node: ir.Node) -> list[ir.Value]:
    """The node's inputs that hold data and are not constant, and then its output."""
    data = node.inputs[:2] if node.op_type in (*_BINARY, *GEMMS) else node.inputs[:1]
    data = node.inputs if node.op_type == "Concat" else data
    return [*(value for value in data if value and not value.is_initializer()), node.outputs[0]]


def _image_nodes(graph: ir.Graph) -> tuple[set[ir.Node], set[ir.Node]]:
    """Of the nodes that follow from convolutions alone: those that are a function of one rounded
    tensor, and the other `_IMAGE_OPERATORS`.
    """
    in_tables, others = set[ir.Node](), set[ir.Node]()
    # For each image, the one that is rounded last on the way to it.
    origins: dict[ir.Value, ir.Value] = {}
    for node in graph:
        kind, inputs = node.op_type, activations(node)[:-1]
        sources = {origins.get(value) for value in inputs}
        follows = bool(sources) and None not in sources and _has_finite_constants(node)
        if node.domain or not (follows or kind in _CONVOLUTIONS):
            continue
        continues = kind in ("Add", *_ACTIVATIONS) and any(
            x.producer() in in_tables for x in inputs
        )
        is_scalar = all(x.size == 1 for x in filter(None, map(_constant, node.inputs)))
        if len(sources) == 1 and (is_scalar or kind != "Mul") and (kind in _POINTWISE or continues):
            in_tables.add(node)
            origins[node.outputs[0]] = origins[inputs[0]]
            continue
        blends = kind == "Resize" and node.attributes.get_string("mode", "nearest") != "nearest"
        if kind in _IMAGE_OPERATORS and not blends:
            others.add(node)
        # Such a matmul is a CNN's head, or the gate of a squeeze-excite block.
        is_layer = kind in _CONVOLUTIONS or (kind in _MATMULS and len(inputs) == 1)
        if is_layer or node in others or kind in (*_ACTIVATIONS, *_MOVES, *_SUMS):
            origins.update(zip(node.outputs, node.outputs, strict=True))
    return in_tables, others


def _constant(value: ir.Value | None) -> ir.TensorProtocol | None:
    return value and value.const_value


def _has_finite_constants(node: ir.Node) -> bool:
    return all(np.isfinite(x.numpy()).all() for x in filter(None, map(_constant, node.inputs)))


def _is_bias(node: ir.Node) -> bool:
    """Left in float, it is added to the GEMM's accumulators at their own precision."""
    *inputs, _ = activations(node)
    maker = inputs[0].producer() if len(inputs) == 1 else None
    return node.op_type == "Add" and maker is not None and maker.op_type in _MATMULS
