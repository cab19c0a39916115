"""The node of a graph, and all that the compiler asks of an operator."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast, dataclass_transform

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.ir.graph import Array, Graph, Shape, TensorType
from weftcore.compiler.ir.ranges import Range
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import Format
from weftcore.golden.spec.gpus import Gpu

if TYPE_CHECKING:
    from weftcore.compiler.backend.lowering.workspace import Workspace
    from weftcore.compiler.backend.placement import Placement
    from weftcore.compiler.ir.builder import Builder, GraphTensor
    from weftcore.compiler.ir.shard import Box, Partition, Shard


# The class of layers for each golden definition.
LAYERS: "dict[Callable[..., Array], type[Layer]]" = {}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class _Fields:
    """Each subclass is a frozen dataclass of keywords, which compares by identity."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False)(cls)
        if "definition" in vars(cls):
            LAYERS[vars(cls)["definition"]] = cast("type[Layer]", cls)


class Layer(_Fields):
    """An operator is a subclass, with its attributes as fields. It refers to tensors by name.

    It has a `definition` or `evaluate`, and `lower` or `expand`. Every other default is safe for
    an operator whose inputs broadcast to its result: an unknown range, one core, and no MACs.
    """

    operator: ClassVar[str]
    # The golden function. Its keywords are the layer's attributes, the result's `dtype`, or `gpu`.
    definition: ClassVar[Any]
    # So many of the first inputs enter the matrix engine.
    factors: ClassVar[int] = 0
    # The input that may be `QuantizedWeights`. Any other gets their floats.
    quantized_input: ClassVar[int | None] = None
    uses_activation_unit: ClassVar[bool] = False

    name: str
    inputs: tuple[str, ...]
    output: str

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """hypothesis would take the class's variables for fields, and not all layers have them."""
        printer.text(repr(self))

    @property
    def kind(self) -> str:
        """What reports and messages call the layer's operator."""
        return self.operator

    @property
    def members(self) -> "tuple[Layer, ...]":
        """Those that it stands for, if it is fused."""
        return (self,)

    @property
    def outputs(self) -> tuple[str, ...]:
        """Only a fused layer has several. The last is `output`."""
        return (self.output,)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        """For inputs of these shapes, which the frontend has checked."""
        return np.broadcast_shapes(*shapes)

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        """The golden operator's result. Floats are multiplied as on `gpu`."""
        definition, given = type(self).definition, {"dtype": result.dtype, "gpu": gpu}
        names = inspect.getfullargspec(definition).kwonlyargs
        attributes = {name: given[name] if name in given else getattr(self, name) for name in names}
        return definition(*operands, **attributes)

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        """The values that the result can take, given those of the inputs."""
        return Range.of_type(graph.dtype(self.output))

    def uses_float_lanes(self, graph: Graph) -> bool:
        return False

    @property
    def roundings(self) -> list[Element]:
        """What the float lanes round to between its steps, besides its tensors' types."""
        return []

    def scaled_formats(self) -> tuple[Format, ...]:
        """Those of its factors, if these are the bytes of block-scaled formats."""
        return ()

    def engine(self, config: Config, graph: Graph) -> Engine | None:
        """The matrix engine, in the mode in which the layer uses it."""
        return None

    def macs(self, graph: Graph) -> int:
        """As the operator's definition counts them."""
        return 0

    def macs_at(self, graph: Graph, count: int) -> int:
        """In a run with this dynamic count."""
        return self.macs(graph)

    def partition(self, config: Config, graph: Graph) -> "Partition | None":
        """How its output can be cut, so that each core makes a part. None keeps it on one."""
        return None

    def shard(self, shard: "Shard", box: "Box") -> Self:
        """The smaller layer that makes this box of the output, from parts that `shard` names."""
        return replace(self, inputs=tuple(shard.read(name, box) for name in self.inputs))

    def expand(self, build: "Builder") -> "GraphTensor | None":
        """Emit simpler layers that give the same bits. The last one's result takes its place."""
        return None

    def lower(self, workspace: "Workspace", placement: "Placement") -> None:
        """Append its commands to the workspace's program, or place its output as a view."""
        raise Error(f"the compiler has no mapping for {self.operator}")
