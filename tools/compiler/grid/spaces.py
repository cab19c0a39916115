"""For each kind of layer: the axes along which it can be cut, and what a block of it is."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weftcore.compiler.fusion import Residual
from weftcore.compiler.grid.block import Block, Box, Part
from weftcore.compiler.kernel.engine import Engine
from weftcore.compiler.lowering.products import engine_of
from weftcore.compiler.residence import CHANNELS_LAST
from weftcore.compiler.rewrites.chains import Chain
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Fold
from weftcore.golden.spec.formulas.terms import in_order
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.window import Window
from weftcore.graph.float_layers import Attention
from weftcore.graph.graph import Graph
from weftcore.graph.layers import (
    Add,
    AveragePool,
    Conv,
    Layer,
    MatMul,
    MaxPool,
    Product,
    Requantize,
)

# The float lanes' steps for one score of attention.
_SOFTMAX_STEPS = 4


@dataclass
class Space:
    """The output of a layer that works element by element, and the base of the other kinds.

    `head` is the layer itself, or the one that a chain starts with.
    """

    config: Config
    graph: Graph
    layer: Layer
    head: Any
    residual: Residual | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.graph.types[self.layer.output].shape

    @property
    def steps(self) -> tuple[int, ...]:
        """Along each axis, a block starts at a multiple of this."""
        return (1,) * len(self.shape)

    @property
    def order(self) -> tuple[int, ...] | None:
        """How the output is likely to lie in memory. None is as the largest input does."""
        return None

    def clocks(self, shape: tuple[int, ...]) -> float:
        """Roughly what a block of this shape takes when it never waits for the bus."""
        return math.prod(shape) * len(self.layer.inputs) / self.config.byte_lanes

    def block(self, box: Box) -> Block:
        layer, residual = self.layer, self.residual
        block = Block(self.graph, layer, residual)
        block.layer = head = self._cut_head(block, box)
        results = [(residual or layer).output]
        if residual is not None:
            block.residual = replace(residual, other=block.read(residual.other, box))
        if isinstance(layer, Chain):
            others = tuple(block.read(name, box) for name in layer.operands[1:])
            operands, results = (head.output, *others), layer.results
            block.layer = replace(layer, head=head, inputs=head.inputs + others, operands=operands)
        block.inner[head.output] = Part(head.output, box)
        block.writes = {name: Part(name, box) for name in results}
        return block

    def _cut_head(self, block: Block, box: Box) -> Layer:
        head = replace(self.head, inputs=tuple(block.read(x, box) for x in self.head.inputs))
        if isinstance(head, Requantize):
            channels = box[head.axis % len(box)]
            return replace(head, requantization=_of_channels(head.requantization, channels))
        return head


class _Lanes(Space):
    """A chain of formulas. An axis stays whole if it is folded, or if a result lacks it."""

    @property
    def shape(self) -> tuple[int, ...]:
        names = *self.head.operands, *self.head.results
        return np.broadcast_shapes(*(self.graph.types[name].shape for name in names))

    @property
    def steps(self) -> tuple[int, ...]:
        shape, terms = self.shape, in_order(list(self.head.results.values()))
        whole = {term.axis % len(shape) for term in terms if isinstance(term, Fold)}
        for name in self.head.results:
            whole |= {axis for axis, size in enumerate(self.graph.types[name].shape) if size == 1}
        return tuple(size if axis in whole else 1 for axis, size in enumerate(shape))

    def clocks(self, shape: tuple[int, ...]) -> float:
        terms = in_order(list(self.head.results.values()))
        return math.prod(shape) * len(terms) / self.config.fp32_lanes

    def block(self, box: Box) -> Block:
        block = Block(self.graph, self.layer, None)
        operands = tuple(block.read(name, box) for name in self.head.operands)
        block.layer = replace(self.head, operands=operands, inputs=operands or self.head.inputs)
        for name in self.head.results:
            sizes = zip(self.graph.types[name].shape, box, strict=True)
            block.writes[name] = Part(name, tuple(own if n > 1 else range(1) for n, own in sizes))
        return block


class _Pool(Space):
    @property
    def steps(self) -> tuple[int, ...]:
        return 1, max(self.config.byte_lanes, self.config.fp32_lanes), 1, 1

    @property
    def order(self) -> tuple[int, ...]:
        return CHANNELS_LAST

    def clocks(self, shape: tuple[int, ...]) -> float:
        return super().clocks(shape) * math.prod(self.head.window.kernel)

    def _cut_head(self, block: Block, box: Box) -> Layer:
        head = self.head
        window, x = _patch(block, head.window, head.inputs[0], box, box[1])
        head = replace(head, inputs=(x,), window=window)
        if isinstance(head, AveragePool):
            counted = np.minimum(head.counted_padding, window.padding).tolist()
            return replace(head, counted_padding=tuple(map(tuple, counted)))
        return head


class _Product(Space):
    @property
    def engine(self) -> Engine:
        return engine_of(self.config, self.graph, self.head)

    def _engine_clocks(self, rows: int, terms: int, outputs: int) -> float:
        """For one matrix. A tile lasts at least while the next loads."""
        engine = self.engine
        tiles = -(-terms // engine.row_elements) * -(-outputs // engine.columns)
        flowing = tiles * max(rows * engine.row_clocks, engine.shortest_tile)
        return max(flowing, rows * outputs / self.config.byte_lanes)

    def _with_channels(self, channels: range, **changes: Any) -> Product:
        head, zero = self.head, np.asarray(self.head.weight_zero)
        if zero.size > 1:
            changes["weight_zero"] = zero[channels.start : channels.stop]
        if head.requantization is not None:
            changes["requantization"] = _of_channels(head.requantization, channels)
        return replace(head, **changes)


class _Convolution(_Product):
    """With groups, a block has whole ones."""

    @property
    def steps(self) -> tuple[int, ...]:
        columns = self.engine.columns
        per_group = self.shape[1] // self.head.groups if self.head.groups > 1 else 1
        return 1, per_group * max(columns // per_group, 1), 1, 1

    @property
    def order(self) -> tuple[int, ...]:
        return CHANNELS_LAST

    def clocks(self, shape: tuple[int, ...]) -> float:
        images, outputs, height, width = shape
        terms = math.prod(self.graph.types[self.head.inputs[1]].shape[1:])
        return images * self._engine_clocks(height * width, terms, outputs)

    def _cut_head(self, block: Block, box: Box) -> Layer:
        (x, weights, *bias), outputs = self.head.inputs, box[1]
        groups = range(1)
        if self.head.groups > 1:
            per_group = self.shape[1] // self.head.groups
            groups = range(outputs.start // per_group, outputs.stop // per_group)
        depth = self.graph.types[weights].shape[1]
        channels = range(groups.start * depth, groups.stop * depth)
        window, x = _patch(block, self.head.window, x, box, channels)
        others = [block.read(weights, (outputs, None, None, None))]
        others += [block.read(name, [outputs]) for name in bias]
        return self._with_channels(outputs, inputs=(x, *others), window=window, groups=len(groups))


class _MatrixProduct(_Product):
    @property
    def steps(self) -> tuple[int, ...]:
        return *super().steps[:-1], self.engine.columns

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape)))

    def clocks(self, shape: tuple[int, ...]) -> float:
        *batch, rows, outputs = shape
        terms = self.graph.types[self.head.inputs[0]].shape[-1]
        return math.prod(batch) * self._engine_clocks(rows, terms, outputs)

    def _cut_head(self, block: Block, box: Box) -> Layer:
        (a, b, *bias), (*batch, rows, outputs) = self.head.inputs, box
        factors = block.read(a, (*batch, rows, None)), block.read(b, (*batch, None, outputs))
        return self._with_channels(outputs, inputs=(*factors, *(block.read(x, box) for x in bias)))


class _Attention(Space):
    @property
    def steps(self) -> tuple[int, ...]:
        return *super().steps[:-1], self.shape[-1]

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape)))

    def clocks(self, shape: tuple[int, ...]) -> float:
        (*batch, queries, width), k = shape, self.graph.types[self.head.inputs[1]]
        (keys, depth), engine = k.shape[-2:], Engine.of(self.config, k.dtype, k.dtype)
        tiles = keys * (depth + width) / (engine.row_elements * engine.columns)
        lanes = queries * keys * _SOFTMAX_STEPS / self.config.fp32_lanes
        return math.prod(batch) * max(tiles * max(queries, engine.shortest_tile), lanes)

    def _cut_head(self, block: Block, box: Box) -> Layer:
        (q, k, v, *masks), (*batch, queries, _) = self.head.inputs, box
        own, whole = (*batch, queries, None), (*batch, None, None)
        inputs = [block.read(q, own), block.read(k, whole), block.read(v, whole)]
        inputs += [block.read(mask, own) for mask in masks]
        offset = self.head.causal_offset + queries.start
        return replace(self.head, inputs=tuple(inputs), causal_offset=offset)


_SPACES: dict[type[Layer], type[Space]] = {
    Conv: _Convolution,
    MatMul: _MatrixProduct,
    Attention: _Attention,
    MaxPool: _Pool,
    AveragePool: _Pool,
    Chain: _Lanes,
    Add: Space,
    Requantize: Space,
}


def space_of(config: Config, graph: Graph, layer: Layer, residual: Residual | None) -> Space | None:
    """None for a layer that only moves elements: one core keeps the bus busy with that. A look-up
    also relies on its commands' keeping their positions.
    """
    head = (layer.head or layer) if isinstance(layer, Chain) else layer
    kind = _SPACES.get(type(head))
    return None if kind is None else kind(config, graph, layer, head, residual)


def _patch(block: Block, window: Window, x: str, box: Box, channels: range) -> tuple[Window, str]:
    """The part of an image that these outputs read, and the window with its share of padding."""
    reached, padding = [], []
    for axis, size in enumerate(block.graph.types[x].shape[2:]):
        outputs, stride, before = box[2 + axis], window.stride[axis], window.padding[axis][0]
        start = outputs[0] * stride - before
        stop = outputs[-1] * stride - before + window.span(axis)
        reached.append(range(max(start, 0), min(stop, size)))
        padding.append((max(-start, 0), max(stop - size, 0)))
    name = block.take(Part(x, (box[0], channels, *reached)))
    return replace(window, padding=tuple(padding)), name


def _of_channels(whole: Requantization, channels: range) -> Requantization:
    if whole.scale.size == 1:
        return whole
    return replace(whole, scale=whole.scale[channels.start : channels.stop])
