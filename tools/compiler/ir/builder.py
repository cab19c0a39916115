"""The one way to add to a graph: for ONNX nodes, a device's methods, passes and random tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from weftcore.compiler.ir.dequantized import origin_of
from weftcore.compiler.ir.graph import FLOAT32, Array, Graph, Shape, TensorType
from weftcore.compiler.ir.layer import Layer
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.golden.operators.lanes import is_float


@dataclass(frozen=True)
class GraphTensor:
    """A tensor of the graph that is being built. `dtype` may be a model's own, such as bool where
    the graph has uint8.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Builder:
    """Appends layers that are called `name`. With none, they go by their operators.

    Their tensors are called after `output`, or else after them. `feeds` says where each input
    comes from, and `makers` which layer makes a tensor. The copies that `named` gives share those
    and the graph.
    """

    graph: Graph = field(default_factory=Graph)
    name: str = ""
    output: str = ""
    float_type: np.dtype[Any] = FLOAT32
    feeds: dict[str, Any] = field(default_factory=dict)
    makers: dict[str, Layer] = field(default_factory=dict)

    def named(self, name: str, output: str = "", **changes: Any) -> Self:
        return replace(self, name=name, output=output, **changes)

    def declare(self, name: str, shape: Shape, dtype: DTypeLike) -> GraphTensor:
        """A new tensor, called `name` if that is free."""
        name = self.graph.free_name(name)
        self.graph.types[name] = TensorType(tuple(map(int, shape)), np.dtype(dtype))
        return self.tensor(name)

    def input(self, name: str, shape: Shape, dtype: DTypeLike, feed: Any = None) -> GraphTensor:
        tensor = self.declare(name, shape, dtype)
        self.graph.inputs.append(tensor.name)
        self.feeds[tensor.name] = feed
        return tensor

    def constant(self, name: str, value: Any, shape: Shape | None = None) -> GraphTensor:
        """`shape` is for `Sparse24` weights, where they are stored transposed."""
        tensor = self.declare(name, shape or value.shape, value.dtype)
        self.graph.constants[tensor.name] = value
        self.graph.float_types[tensor.name] = self.float_type
        return tensor

    def emit(
        self,
        kind: type[Layer] | Layer,
        operands: Sequence[GraphTensor | Array],
        dtype: DTypeLike | None = None,
        **fields: Any,
    ) -> GraphTensor:
        """A layer of this class, or with the fields of this one. It works out its result's shape.

        The result has the first operand's type, unless `dtype` is given. An array becomes a
        constant, and float32 if it holds floats.
        """
        if not self.name:
            return self.named(kind.operator).emit(kind, operands, dtype, **fields)
        inputs = [self._as_tensor(operand, index) for index, operand in enumerate(operands)]
        output = self.graph.free_name(self.output or self.name)
        fields |= {"name": self.name, "inputs": tuple(x.name for x in inputs), "output": output}
        layer = replace(kind, **fields) if isinstance(kind, Layer) else kind(**fields)
        shape = layer.result_shape([x.shape for x in inputs])
        result = self.declare(output, shape, inputs[0].dtype if dtype is None else dtype)
        self.graph.float_types[output] = self.float_type
        self.add(layer)
        return result

    def add(self, layer: Layer) -> None:
        """A layer whose tensors are declared already."""
        self.graph.layers.append(layer)
        self.makers[layer.output] = layer

    def tensor(self, name: str) -> GraphTensor:
        return GraphTensor(name, self.graph.shape(name), self.graph.dtype(name))

    def value(self, name: str) -> GraphTensor | Array:
        """The array of a constant, or else the tensor."""
        return self.graph.constants[name] if name in self.graph.constants else self.tensor(name)

    def _as_tensor(self, operand: GraphTensor | Array, index: int) -> GraphTensor:
        if isinstance(operand, GraphTensor):
            return operand
        if isinstance(operand, QuantizedWeights) or origin_of(operand):
            return self.constant(f"{self.name} operand {index}", operand)
        with np.errstate(over="ignore"):
            array = np.asarray(operand, np.float32 if is_float(operand) else None, order="C")
        return self.constant(f"{self.name} operand {index}", array)
