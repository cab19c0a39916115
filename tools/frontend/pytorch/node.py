"""The builder that an ATen operator's handler gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor, Layer, Shape, TensorType
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.move import Permute, Reshape
from weftcore.frontend.node import Node
from weftcore.frontend.operators.arithmetic import converted
from weftcore.frontend.pytorch.sizes import Sizes
from weftcore.frontend.values import Value
from weftcore.golden.operators.lanes import is_float

_KEPT_TYPES = ("float16", "bfloat16", "float32")


@dataclass(frozen=True)
class AtenNode(Node):
    """`source` is the node of PyTorch's graph, and `results` has the types that PyTorch gives.

    All nodes of a model share `weights`, the constants so far by the memory that they view;
    `paths`, the name of the parameter at each address; and the `sizes` that the program left open.
    """

    source: Any = None
    results: tuple[TensorType, ...] = ()
    weights: dict[tuple[Any, ...], GraphTensor] = field(default_factory=dict)
    paths: dict[int, str] = field(default_factory=dict)
    sizes: Sizes = field(default_factory=lambda: Sizes({}))

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.results[0].dtype

    def as_tensor(self, value: Value) -> GraphTensor:
        return self._as_tensor(self.plain(value), 0)

    def rounded(self, value: Value, dtype: np.dtype[Any], own: Sequence[Layer]) -> Value:
        """In PyTorch's type. Where one of the node's `own` layers computes it, that one rounds."""
        if isinstance(value, GraphTensor) and value.dtype == FLOAT32 and dtype.name in _KEPT_TYPES:
            names = self._back_to_computation(value.name, own)
            for name in names:
                self.graph.types[name] = replace(self.graph.types[name], dtype=dtype)
            if names:
                return replace(value, dtype=dtype)
        return converted(self, value, dtype)

    def _back_to_computation(self, name: str, own: Sequence[Layer]) -> list[str]:
        """The tensor, and those of which it is a view, if no other layer reads any of them."""
        read = [source for layer in own for source in layer.inputs]
        names: list[str] = []
        while (maker := self.makers.get(name)) in own and read.count(name) == bool(names):
            names.append(name)
            if not isinstance(maker, Reshape | Permute):
                return names if isinstance(maker, Lanes | Gemm) else []
            name = maker.inputs[0]
        return []

    def _as_tensor(self, operand: GraphTensor | Array, index: int) -> GraphTensor:
        """Weights keep their type and their memory, and tied ones are one constant."""
        if isinstance(operand, GraphTensor) or not (operand.ndim and is_float(operand)):
            return super()._as_tensor(operand, index)
        if operand.dtype.name not in _KEPT_TYPES:
            return super()._as_tensor(operand, index)
        address = operand.ctypes.data
        key = address, operand.shape, operand.strides, operand.dtype
        if key not in self.weights:
            name = self.paths.get(address, f"{self.name} operand {index}")
            self.weights[key] = self.constant(name, operand)
        return self.weights[key]
