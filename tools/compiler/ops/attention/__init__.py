"""Scaled dot-product attention."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.lowering.lanes import tiles
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder, Graph, Layer, Shape, Tensor
from weftcore.compiler.ir.fused import Fused, FusionHead
from weftcore.compiler.ir.ranges import SLACK, Range
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.attention import kernel
from weftcore.compiler.ops.calls import builds
from weftcore.compiler.ops.elementwise.lanes import apply_formula, composed, is_pointwise
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move.building import reshape, swap_last_axes, transpose
from weftcore.golden.operators.attending import attend, attend_by_heads
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Input, Step, table
from weftcore.golden.spec.formulas.terms import operand_rounding, substituted

# The float lanes' steps for one score.
_SOFTMAX_STEPS = 4


class Attention(FusionHead):
    """softmax(q kᵀ * `scale` + mask) v. Inputs: q, k, v and any masks.

    q is [..., queries, depth], k is [..., keys, depth] and v is [..., keys, width], all of one
    float type. Their leading axes, such as batch and head, broadcast. A mask broadcasts to
    [..., queries, keys]: a float one is added, and a uint8 one hides the keys where it is 0. With
    `causal`, query i sees the keys up to i + `causal_offset`. A query that sees no key gives zeros.
    A layer that is not causal may have `fills`, as `attention_scores` takes them.

    `golden.attention` has the order of its steps.
    """

    operator = "attention"
    definition = attend
    factors = 3

    scale: float
    causal: bool = False
    causal_offset: int = 0
    fills: tuple[float | None, ...] = ()

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        batch = np.broadcast_shapes(*(shape[:-2] for shape in shapes))
        return *batch, shapes[0][-2], shapes[2][-1]

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        """Its scores may overflow, and then its weights are NaN."""
        peak = operands[2].peak * SLACK
        return Range(-peak, peak, may_be_nan=True).rounded(graph.dtype(self.output))

    def uses_float_lanes(self, graph: Graph) -> bool:
        return True

    def engine(self, config: Config, graph: Graph) -> Engine:
        q, k = map(graph.dtype, self.inputs[:2])
        return Engine.of(config, q, k, names=("q", "k"))

    def macs(self, graph: Graph) -> int:
        keys, depth = graph.shape(self.inputs[1])[-2:]
        *queries, width = graph.shape(self.output)
        return math.prod(queries) * keys * (depth + width)

    def can_absorb(self, graph: Graph, epilogue: Sequence[Layer], guest: Layer) -> bool:
        """Formulas of its own result, which need no further operand."""
        made = {layer.output for layer in (self, *epilogue)}
        is_closed = all(name in made or graph.is_number(name) for name in guest.inputs)
        return is_closed and is_pointwise(graph, guest, graph.shape(self.output))

    def partition(self, config: Config, graph: Graph, fused: Fused | None = None) -> Partition:
        engine, shape = self.engine(config, graph), graph.shape(self.output)
        keys, depth = graph.shape(self.inputs[1])[-2:]

        def cycles(part: Shape) -> float:
            *batch, queries, width = part
            tiles = keys * (depth + width) / (engine.vector_elements * engine.columns)
            lanes = queries * keys * _SOFTMAX_STEPS / config.fp32_lanes
            return math.prod(batch) * max(tiles * engine.timing.tile(queries), lanes)

        return Partition(shape, cycles, {len(shape) - 1: shape[-1]}, tuple(range(len(shape))))

    def shard(self, shard: Shard, box: Box) -> Self:
        (q, k, v, *masks), (*batch, queries, _) = self.inputs, box
        own, whole = (*batch, queries, None), (*batch, None, None)
        inputs = [shard.read(q, own), shard.read(k, whole), shard.read(v, whole)]
        inputs += [shard.read(mask, own) for mask in masks]
        return replace(self, inputs=tuple(inputs), causal_offset=self.causal_offset + queries.start)

    def lower(self, workspace: Workspace, placement: Placement, fused: Fused | None = None) -> None:
        problem = self._problem(placement, composed(placement.graph, fused or self)[1])
        if (plan := kernel.plan(workspace.config, workspace.room, problem)) is not None:
            kernel.attend(workspace, plan)
        else:
            self._lower_through_memory(workspace, placement, problem)

    def _problem(self, placement: Placement, results: dict[str, Step]) -> kernel.Problem:
        targets = [placement.result(name) for name in results]
        q, k, v, *masks = map(placement.view, self.inputs)
        batch, queries, keys = targets[0].shape[:-2], q.shape[-2], k.shape[-2]
        if self.causal and self.causal_offset < keys - 1:
            # Each row of the mask is the one before, moved on by an element.
            is_seen = np.arange(1 - queries, keys) <= self.causal_offset
            line = placement.constant(is_seen.astype(np.uint8))
            masks.append(View(line.address + queries - 1, (queries, keys), (-1, 1), line.dtype))
        q, k, v = (x.broadcast_to((*batch, *x.shape[-2:])) for x in (q, k, v))
        masks = [mask.broadcast_to((*batch, queries, keys)) for mask in masks]
        formulas = list(results.values())
        return kernel.Problem(q, k, v, masks, self.scale, self.fills, formulas, targets)

    def _lower_through_memory(
        self, workspace: Workspace, placement: Placement, problem: kernel.Problem
    ) -> None:
        """For rows of scores, or heads, too long for the scratchpad. The bits are the same."""
        build = Builder(replace(placement.graph, layers=[]), self.name, f"{self.output} part")

        def given(view: View) -> Tensor:
            tensor = build.declare(build.output, view.shape, view.dtype)
            placement.views[tensor.name] = view
            return tensor

        q, k, v, *masks = map(given, (problem.q, problem.k, problem.v, *problem.masks))
        dots = build.emit(MatMul, [q, swap_last_axes(build, k)], np.float32)
        keeps = [not is_float(mask) for mask in masks]
        scoring = {"scale": self.scale, "keeps": keeps, "fills": self.fills}
        scores = apply_formula(build, "attention_scores", [dots, *masks], np.float32, **scoring)
        rounding = operand_rounding(v.dtype)
        weights = apply_formula(build, "attention_weights", [scores], v.dtype, rounding=rounding)
        ones = build.constant(build.output, np.ones((k.shape[-2], 1), v.dtype))
        total, weighted = (build.emit(MatMul, [weights, x], np.float32) for x in (ones, v))
        for layer in build.graph.layers:
            layer.lower(workspace, placement)

        results = substituted(problem.results, [table.attention_output(Input(0), Input(1))])
        inputs, order = [placement.view(x.name) for x in (weighted, total)], range(len(q.shape))
        tiles.compute(workspace, results, inputs, problem.targets, order)


@builds(attend_by_heads)
def _by_heads(build: Builder, *operands: Tensor, heads: int, **attributes: Any) -> Tensor:
    def tokens_and_heads_swapped(x: Tensor) -> Tensor:
        *batch, tokens, head, depth = range(len(x.shape))
        return transpose(build, x, (*batch, head, tokens, depth))

    split = [reshape(build, x, (*x.shape[:-1], heads, x.shape[-1] // heads)) for x in operands[:3]]
    inputs = [*map(tokens_and_heads_swapped, split), *operands[3:]]
    y = tokens_and_heads_swapped(build.emit(Attention, inputs, **attributes))
    return reshape(build, y, (*y.shape[:-2], heads * y.shape[-1]))
