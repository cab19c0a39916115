"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.lowering.dma import without_repeats
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder, Graph, GraphTensor, Layer, Shape
from weftcore.compiler.ir.fused import Fused, FusionHead
from weftcore.compiler.ir.ranges import SLACK, Range
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.attention import kernel, planning, through_memory
from weftcore.compiler.ops.attention.problem import Problem
from weftcore.compiler.ops.calls import builds
from weftcore.compiler.ops.elementwise.lanes import composed, is_elementwise
from weftcore.compiler.ops.move.building import reshape, transpose
from weftcore.golden.operators.attending import (
    Softmax,
    attend,
    attend_by_heads,
    attended_shape,
    group_size,
    query_blocks,
)
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Step
from weftcore.golden.spec.formulas.terms import in_order, substituted

# The float lanes' steps for one score.
_SOFTMAX_STEPS = 4


class Attention(FusionHead):
    """softmax(q kᵀ * `scale` + masks) v. Inputs: q, k, v, any masks, and perhaps a position.

    q is [..., queries, depth], k is [..., keys, depth] and v is [..., keys, width], all of one
    float type. Their leading axes, such as batch and head, broadcast. k and v may also have one
    head for each group of neighbouring heads of q.

    A mask broadcasts to [..., queries, keys]: a float one is added, and a uint8 one hides the keys
    where it is 0. The last masks may have `fills`, as `attention_scores` takes them. With `causal`,
    query i sees the keys up to i + `causal_offset`. A query that sees no key gives zeros. A `cap`
    turns each score x into cap * tanh(x / cap), before the masks.

    A `softmax` takes the place of the scale, the cap and the fills. It must give the weight 0 to
    a key that is hidden. With `causal`, it may read one more mask, of the keys that are seen.

    If it `has_position`, the last input is the graph's position, and k and v are a cache. The masks
    must hide the keys after the position, and those and their values must be finite.
    """

    operator = "attention"
    definition = attend
    factors = 3

    scale: float = 1.0
    causal: bool = False
    causal_offset: int = 0
    fills: tuple[float | None, ...] = ()
    cap: float | None = None
    softmax: Softmax | None = None
    has_position: bool = False

    @property
    def masks(self) -> tuple[str, ...]:
        return self.inputs[3 : len(self.inputs) - self.has_position]

    @property
    def roundings(self) -> list[Element]:
        terms = in_order([self.softmax.weights, self.softmax.output] if self.softmax else [])
        return [term.rounding for term in terms if isinstance(term, Step)]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return attended_shape(*shapes)

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        """Its scores may overflow, and then its weights are NaN."""
        if self.softmax is not None:
            return super().value_range(graph, operands)
        peak = operands[2].peak * SLACK
        return Range(-peak, peak, may_be_nan=True).rounded(graph.dtype(self.output))

    def uses_float_lanes(self, graph: Graph) -> bool:
        return True

    def engine(self, config: Config, graph: Graph) -> Engine:
        q, k = map(graph.dtype, self.inputs[:2])
        return Engine.of(config, q, k, names=("q", "k"))

    def macs(self, graph: Graph) -> int:
        return self.macs_at(graph, graph.shape(self.inputs[1])[-2])

    def macs_at(self, graph: Graph, count: int) -> int:
        """Blocks of keys that the causal mask hides do not count, nor those that do not exist."""
        keys, depth = graph.shape(self.inputs[1])[-2:]
        *heads, queries, width = graph.shape(self.output)
        keys = min(keys, count) if self.has_position else keys
        blocks = query_blocks(queries, keys, self.causal_offset if self.causal else None)
        return math.prod(heads) * sum(len(x.queries) * x.keys for x in blocks) * (depth + width)

    def can_absorb(self, graph: Graph, epilogue: Sequence[Layer], guest: Layer) -> bool:
        """Formulas of its own result, which need no further operand."""
        made = {layer.output for layer in (self, *epilogue)}
        is_closed = all(name in made or graph.is_number(name) for name in guest.inputs)
        return is_closed and is_elementwise(graph, guest, graph.shape(self.output))

    def partition(self, config: Config, graph: Graph, fused: Fused | None = None) -> Partition:
        engine, shape = self.engine(config, graph), graph.shape(self.output)
        (keys, depth), group = graph.shape(self.inputs[1])[-2:], self._group(graph)

        def cycles(part: Shape) -> float:
            *batch, queries, width = part
            tiles = keys * (depth + width) / (engine.vector_elements * engine.columns)
            lanes = group * queries * keys * _SOFTMAX_STEPS / config.fp32_lanes
            matrix = tiles * engine.timing.tile(group * queries)
            return math.prod(batch) / group * max(matrix, lanes)

        steps = {len(shape) - 1: shape[-1]} | ({len(shape) - 3: group} if group > 1 else {})
        return Partition(shape, cycles, steps, tuple(range(len(shape))))

    def shard(self, shard: Shard, box: Box) -> Self:
        (q, k, v, *rest), (*batch, queries, _) = self.inputs, box
        own, shared = (*batch, queries, None), [*batch, None, None]
        if (group := self._group(shard.graph)) > 1:
            shared[-3] = range(batch[-1].start // group, batch[-1].stop // group)
        inputs = [shard.read(q, own), shard.read(k, shared), shard.read(v, shared)]
        inputs += [shard.read(name, own) for name in rest]
        return replace(self, inputs=tuple(inputs), causal_offset=self.causal_offset + queries.start)

    def lower(self, workspace: Workspace, placement: Placement, fused: Fused | None = None) -> None:
        problem = self._problem(placement, composed(placement.graph, fused or self)[1])
        if (found := planning.plan(workspace, problem)) is not None:
            kernel.attend(workspace, problem, found)
        else:
            through_memory.attend(workspace, placement, problem, self)

    def _group(self, graph: Graph) -> int:
        q, k, v = map(graph.shape, self.inputs[:3])
        return max(group_size(q, k), group_size(q, v))

    def _problem(self, placement: Placement, results: dict[str, Step]) -> Problem:
        targets = [placement.result(name) for name in results]
        q, k, v, *masks = map(placement.view, (*self.inputs[:3], *self.masks))
        softmax = self.softmax or Softmax.deferred(
            v.dtype, masks, scale=self.scale, cap=self.cap, fills=self.fills, causal=self.causal
        )
        (*batch, queries, _), keys = targets[0].shape, k.shape[-2]
        if self.causal:
            # Each row of the mask is the one before, moved on by an element.
            is_seen = np.arange(1 - queries, keys) <= self.causal_offset
            line = placement.constant(is_seen.astype(np.uint8))
            masks.append(View(line.address + queries - 1, (queries, keys), (-1, 1), line.dtype))

        group = self._group(placement.graph)
        if batch and all(without_repeats(x).shape[-3:-2] in ((), (1,)) for x in (k, v)):
            group = batch[-1]
        heads = [*batch[:-1], batch[-1] // group] if batch else []

        def by_group(view: View, last: int) -> View:
            grouped = view.broadcast_to((*batch, queries, last)).reshaped(
                (*heads, group, queries, last)
            )
            assert grouped is not None, "splitting an axis needs no copy"
            return grouped

        k, v = (x[..., : heads[-1], :, :] if x.ndim > 2 else x for x in (k, v))
        return Problem(
            by_group(q, q.shape[-1]),
            *(x.broadcast_to((*heads, *x.shape[-2:])) for x in (k, v)),
            masks=[by_group(mask, keys) for mask in masks],
            softmax=softmax,
            results=substituted(list(results.values()), [softmax.output]),
            targets=[by_group(view, view.shape[-1]) for view in targets],
            causal_offset=self.causal_offset if self.causal else None,
            is_counted=self.has_position,
        )


@builds(attend_by_heads)
def _by_heads(build: Builder, *operands: GraphTensor, heads: int, **attributes: Any) -> GraphTensor:
    def tokens_and_heads_swapped(x: GraphTensor) -> GraphTensor:
        *batch, tokens, head, depth = range(len(x.shape))
        return transpose(build, x, (*batch, head, tokens, depth))

    split = [reshape(build, x, (*x.shape[:-1], heads, x.shape[-1] // heads)) for x in operands[:3]]
    inputs = [*map(tokens_and_heads_swapped, split), *operands[3:]]
    y = tokens_and_heads_swapped(build.emit(Attention, inputs, **attributes))
    return reshape(build, y, (*y.shape[:-2], heads * y.shape[-1]))
