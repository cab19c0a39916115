"""Layers that run as one, for integers and floats alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.ir.graph import Graph
from weftcore.compiler.ir.layer import Layer
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.golden.spec.config import Config

if TYPE_CHECKING:
    from weftcore.compiler.backend.lowering.workspace import Workspace
    from weftcore.compiler.backend.placement import Placement


class FusionHead(Layer, ABC):
    """An operator that can do element-wise layers on its result before that leaves the chip.

    Its methods get the `fused` layer that it is the head of, if any.
    """

    @abstractmethod
    def can_absorb(self, graph: Graph, epilogue: Sequence[Layer], guest: Layer) -> bool:
        """Whether `guest` can follow the `epilogue` that it has so far."""

    @abstractmethod
    def partition(
        self, config: Config, graph: Graph, fused: "Fused | None" = None
    ) -> Partition: ...

    @abstractmethod
    def lower(
        self, workspace: "Workspace", placement: "Placement", fused: "Fused | None" = None
    ) -> None: ...


class Fused(Layer):
    """`head`, and then the layers of `epilogue`. Only the tensors in `results` reach memory.

    The others stay on chip, and are still rounded to their own types.
    """

    operator = "fused"

    head: FusionHead
    epilogue: tuple[Layer, ...]
    results: tuple[str, ...]

    @classmethod
    def of(cls, head: FusionHead, epilogue: Sequence[Layer], results: Sequence[str]) -> Self:
        members = head, *epilogue
        made = {layer.output for layer in members}
        return cls(
            name=head.name,
            inputs=tuple(name for layer in members for name in layer.inputs if name not in made),
            output=results[-1],
            head=head,
            epilogue=tuple(epilogue),
            results=tuple(results),
        )

    @property
    def kind(self) -> str:
        return "+".join(dict.fromkeys(layer.kind for layer in self.members))

    @property
    def members(self) -> tuple[Layer, ...]:
        return self.head, *self.epilogue

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.results

    def engine(self, config: Config, graph: Graph) -> Engine | None:
        return self.head.engine(config, graph)

    def macs(self, graph: Graph) -> int:
        return self.head.macs(graph)

    def macs_at(self, graph: Graph, count: int) -> int:
        return self.head.macs_at(graph, count)

    def partition(self, config: Config, graph: Graph) -> Partition:
        return self.head.partition(config, graph, self)

    def shard(self, shard: Shard, box: Box) -> Self:
        head = self.head.shard(shard, box)
        return self.of(head, [layer.shard(shard, box) for layer in self.epilogue], self.results)

    def lower(self, workspace: "Workspace", placement: "Placement") -> None:
        self.head.lower(workspace, placement, self)
