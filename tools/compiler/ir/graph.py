"""A network as the compiler takes it: named tensors, and the layers between them.

Shapes are logical, and images are [batch, channel, height, width]. How a tensor lies in memory is
the compiler's choice.
"""

import math
from collections import Counter
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from weftcore.compiler.ir.layer import Layer

Array = NDArray[Any]
Shape = tuple[int, ...]
FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: np.dtype[Any]


@dataclass
class Graph:
    """`layers` is in running order. `types` covers every input, constant and layer output.

    A constant is an array, `Sparse24` weights or `QuantizedWeights`. The `watched` tensors are no
    outputs, but the host reads them after a run: they reach memory, in any layout.

    `float_types` has the type in which a model declares the arithmetic that makes a float32 tensor,
    or that reads a constant. `labels` has what messages call a view: its source, as users know it.

    In a decoder's step, `position` names the input that holds its token's place in the cache. The
    program then runs with a dynamic count of one more, which is the number of keys that exist.
    """

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    layers: "list[Layer]" = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    types: dict[str, TensorType] = field(default_factory=dict)
    watched: list[str] = field(default_factory=list)
    float_types: dict[str, np.dtype[Any]] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    position: str | None = None
    # How many quantized weights the host has made floats of, by the reason.
    widened: Counter[str] = field(default_factory=Counter)
    # How many floats the host has quantized, by the format that was asked for, even if none.
    quantized: Counter[str] = field(default_factory=Counter)
    # How many weights the model states in FP4.
    fp4_weights: int = 0
    _namesakes: Counter[str] = field(default_factory=Counter, repr=False)

    @property
    def kept(self) -> list[str]:
        """The tensors that a run must leave in memory."""
        return [*self.outputs, *self.watched]

    @property
    def quantizing_work(self) -> list[str]:
        """The lines of the report that say what the host has `quantized`."""
        return [f"quantized {n:,} weights to {name}" for name, n in self.quantized.items()]

    def shape(self, name: str) -> Shape:
        return self.types[name].shape

    def dtype(self, name: str) -> np.dtype[Any]:
        return self.types[name].dtype

    def float_type(self, name: str) -> np.dtype[Any]:
        return self.float_types.get(name, FLOAT32)

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    def holds_bytes(self, name: str) -> bool:
        return self.dtype(name) in (np.int8, np.uint8)

    def is_number(self, name: str) -> bool:
        """Whether it is a constant with one element."""
        return name in self.constants and math.prod(self.shape(name)) == 1

    def free_name(self, name: str) -> str:
        """With a number if it is taken. No number is given twice, even if its tensor has gone."""
        free = name
        while free in self.types:
            self._namesakes[name] += 1
            free = f"{name}#{self._namesakes[name] + 1}"
        return free

    def uses(self) -> Counter[str]:
        """How often each tensor is a layer's input, or is kept."""
        return Counter([*self.kept, *(name for layer in self.layers for name in layer.inputs)])

    def copy(self) -> Self:
        """One that passes may change. It shares the layers and the arrays, which none changes."""
        return type(self)(**{name: copy(part) for name, part in vars(self).items()})

    def drop_unused(self) -> None:
        """Remove the layers and the tensors on which no kept tensor depends."""
        used = set(self.kept)
        for layer in reversed(self.layers):
            if layer.output in used:
                used.update(layer.inputs)
        self.layers = [layer for layer in self.layers if layer.output in used]
        self.inputs = [name for name in self.inputs if name in used]
        self.constants = {name: array for name, array in self.constants.items() if name in used}
        self.types = {name: kind for name, kind in self.types.items() if name in used}
