"""One core's share of a layer: a smaller layer of the same kind, over parts of the tensors."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from weftcore.compiler.backend.lowering.axes import at
from weftcore.compiler.ir.graph import Array, Graph, Shape, TensorType
from weftcore.compiler.ir.layer import Layer
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.golden.mma import Sparse24
from weftcore.golden.spec.window import Window

# A range along each axis of a tensor.
Box = tuple[range, ...]


@dataclass(frozen=True)
class Partition:
    """How a layer's results, which span `shape`, can be cut into boxes.

    `cycles` is roughly what a box of a given shape takes when it never waits for the bus. Along
    an axis in `steps`, a box starts at a multiple of that. `order` is how the output is likely to
    lie in memory; None is as the largest input does.
    """

    shape: Shape
    cycles: Callable[[Shape], float]
    steps: Mapping[int, int] = field(default_factory=dict)
    order: tuple[int, ...] | None = None


class TensorPart(NamedTuple):
    """Of weights that may be a `Sparse24`, `sparse_box` is the box in its stored leading axes."""

    tensor: str
    box: Box
    sparse_box: Box = ()

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.box))


class Shard:
    """`layer` makes one box of the whole layer's results. `reads` and `writes` have the parts in
    memory that it names.
    """

    def __init__(self, graph: Graph, whole: Layer, box: Box) -> None:
        self.graph = graph
        self.reads: dict[str, TensorPart] = {}
        self._made = {layer.output: self.part(layer.output, box) for layer in whole.members}
        self.writes = {name: self._made[name] for name in whole.outputs}
        self.layer = whole.shard(self, box)

    def part(self, tensor: str, box: Sequence[range | None]) -> TensorPart:
        """Of a tensor that broadcasts to the box. None stands for a whole axis."""
        shape = self.graph.shape(tensor)
        own = [*[None] * len(shape), *box][len(box) :]
        ranges = (range(n) if r is None or n == 1 else r for n, r in zip(shape, own, strict=True))
        return TensorPart(tensor, tuple(ranges))

    def read(self, tensor: str, box: Sequence[range | None]) -> str:
        return tensor if tensor in self._made else self.take(self.part(tensor, box))

    def take(self, part: TensorPart) -> str:
        """The shard's name for a part that it reads. It may read two of one tensor."""
        name = part.tensor
        while self.reads.setdefault(name, part).box != part.box:
            name += " (another part)"
        return name

    def make(self, layer: Layer) -> Layer:
        """The shard of an earlier member, which makes what a later one has just asked to read."""
        box = self.reads.pop(layer.output).box
        self._made |= {own.output: self.part(own.output, box) for own in layer.members}
        return layer.shard(self, box)

    def take_patch(
        self, image: str, window: Window, box: Box, channels: range
    ) -> tuple[str, Window]:
        """What these outputs read of an image, and the window with its share of the padding."""
        reached, padding = [], []
        for axis, size in enumerate(self.graph.shape(image)[2:]):
            outputs, stride, before = box[2 + axis], window.stride[axis], window.padding[axis][0]
            start = outputs[0] * stride - before
            stop = outputs[-1] * stride - before + window.span(axis)
            reached.append(range(max(start, 0), min(stop, size)))
            padding.append((max(-start, 0), max(stop - size, 0)))
        name = self.take(TensorPart(image, (box[0], channels, *reached)))
        return name, replace(window, padding=tuple(padding))

    def own_graph(self) -> Graph:
        """The graph as `layer` sees it: with the parts in place of the tensors."""
        graph, parts = self.graph, self.reads | self._made
        types = {name: TensorType(x.shape, graph.dtype(x.tensor)) for name, x in parts.items()}
        constants = {
            name: _cut(graph.constants[part.tensor], part)
            for name, part in self.reads.items()
            if part.tensor in graph.constants
        }
        # A copy of all tensors for each shard would take time by the square of the layers.
        return replace(
            graph,
            types=ChainMap(types, graph.types),
            constants=ChainMap(constants, graph.constants),
        )


def _cut(constant: Array | Sparse24 | QuantizedWeights, part: TensorPart) -> Any:
    if isinstance(constant, QuantizedWeights):
        return constant.rows(at(part.box[-1])[0])
    if not isinstance(constant, Sparse24):
        return constant[(*at(*part.box), ...)]
    # Their groups of four lie along the sum, which stays whole.
    key, columns = at(*part.sparse_box), constant.shape[constant.axis]
    return Sparse24(constant.values[key], constant.index[key], columns, axis=constant.axis)
