"""Batched matrix multiplication."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.loops import Loop, loops_over, merged
from weftcore.compiler.backend.lowering.contraction import PER_CHANNEL, Contraction
from weftcore.compiler.backend.lowering.contraction_search import plan
from weftcore.compiler.backend.lowering.contraction_tiles import contract
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Array, Graph, Shape, TensorType
from weftcore.compiler.ir.fused import Fused
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.gemm.drain import GemmOutput
from weftcore.compiler.ops.gemm.packing import host_operand, packed_weights
from weftcore.golden.mma import Sparse24
from weftcore.golden.operators.gemm_arithmetic import multiply
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.gpus import Gpu
from weftcore.golden.spec.window import Window


class MatMul(Gemm):
    """[..., m, k] by [..., k, n], both of rank 2 or more; batches and the bias broadcast."""

    operator = "matmul"
    channel_axis = -1
    quantized_input = 1

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        a, b = shapes[:2]
        return *np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]

    def depth(self, graph: Graph) -> int:
        return graph.shape(self.inputs[0])[-1]

    def as_matrix(self, weights: Array) -> Array:
        return weights

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        a, b, *bias = self.unpacked(operands, axes=(-1, -2))
        b = np.asarray(b) if isinstance(b, QuantizedWeights) else b
        return multiply(a, b, *bias, arithmetic=self.arithmetic(result.dtype), gpu=gpu)

    def partition(self, config: Config, graph: Graph, fused: Fused | None = None) -> Partition:
        engine, shape = self.engine(config, graph), graph.shape(self.output)

        def cycles(part: Shape) -> float:
            return math.prod(part[:-2]) * self._engine_cycles(engine, graph, *part[-2:])

        return Partition(shape, cycles, {len(shape) - 1: engine.columns}, tuple(range(len(shape))))

    def shard(self, shard: Shard, box: Box) -> Self:
        (a, b, *bias), (*batch, rows, outputs) = self.inputs, box
        columns = shard.part(b, (*batch, None, outputs))
        columns = columns._replace(sparse_box=(*columns.box[:-2], columns.box[-1]))
        factors = shard.read(a, (*batch, rows, None)), shard.take(columns)
        return self._with_channels(outputs, inputs=(*factors, *(shard.read(x, box) for x in bias)))

    def lower(self, workspace: Workspace, placement: Placement, fused: Fused | None = None) -> None:
        config, graph = workspace.config, placement.graph
        drain = GemmOutput.of(config, placement, self, fused)
        changes: dict[str, Any] = {}
        if isinstance(weights := graph.constants.get(self.inputs[1]), QuantizedWeights):
            layout = weights.layout(config)
            records = placement.constant(weights.records(layout))
            changes = {"layout": layout, "weights": records[None, :, None]}
            # The records are the same for every batch.
            factors = placement.view(self.inputs[0]), records[0, :1, :1]
        else:
            factors = self._factors(placement, drain.engine)
        changes["is_streamed"] = bool(workspace.ring and self.streamed_bytes(config, graph))
        for problem in _contractions(workspace, drain, *factors):
            problem = replace(problem, **changes)
            contract(workspace, problem, plan(workspace, problem, packs_weights=False))

    def streamed_bytes(self, config: Config, graph: Graph) -> int:
        """Those of a constant matrix that the engine uses up as fast as the bus brings it, or 0."""
        weights, engine = graph.constants.get(self.inputs[1]), self.engine(config, graph)
        if weights is None or weights.ndim != 2:
            return 0
        is_quantized = isinstance(weights, QuantizedWeights)
        bits = weights.format.bits if is_quantized else engine.mode.a.bits >> engine.mode.sparse
        size = weights.nbytes if self.scaling else math.prod(weights.shape) * bits // 8
        return size if self.macs(graph) / engine.peak_macs <= size / config.bus_bytes else 0

    def _factors(self, placement: Placement, engine: Engine) -> tuple[View, View]:
        graph, (a_name, b_name) = placement.graph, self.inputs[:2]
        is_packed = engine.packs_nibbles
        if is_packed:
            a = placement.constant(packed_weights(engine, host_operand(graph, a_name)))
        else:
            a = placement.view(a_name)
        if not (is_packed or b_name in graph.constants):
            return a, placement.view(b_name)
        # With k innermost, a tile of any width is a few long bursts.
        constant = host_operand(graph, b_name)
        columns = constant if isinstance(constant, Sparse24) else constant.swapaxes(-1, -2)
        b = placement.constant(packed_weights(engine, columns))
        return a, b.transpose(*range(b.ndim - 2), -1, -2)


def _contractions(
    workspace: Workspace, drain: GemmOutput, a: View, b: View
) -> Iterator[Contraction]:
    batch, views = drain.drained["output"].shape[:-2], {"x": a, **drain.drained, "weights": b}
    channels = {name: views.pop(name) for name in PER_CHANNEL if name in views}
    views = {name: view.broadcast_to((*batch, *view.shape[-2:])) for name, view in views.items()}
    loops = merged(loops_over(list(views.values()), range(len(batch))))

    # The groups are a batch with weights of its own, and the images one that shares them.
    once = Loop(1, (0,) * len(views))
    own = next((loop for loop in reversed(loops) if loop.strides[-1]), once)
    shared = next((loop for loop in reversed(loops) if not loop.strides[-1]), once)
    outer = [loop for loop in loops if loop is not own and loop is not shared]
    counts = [loop.trips for loop in outer]
    for indices in workspace.within_limit(np.ndindex(*counts), math.prod(counts)):
        parts = {name: x.broadcast_to((own.trips, *x.shape)) for name, x in channels.items()}
        for number, (name, view) in enumerate(views.items()):
            offset = sum(i * loop.strides[number] for i, loop in zip(indices, outer, strict=True))
            shape = own.trips, shared.trips, 1, *view.shape[-2:]
            strides = own.strides[number], shared.strides[number], 0, *view.strides[-2:]
            parts[name] = replace(view, address=view.address + offset, shape=shape, strides=strides)
        parts["weights"] = parts["weights"][:, :1].transpose(0, 4, 1, 2, 3)
        yield drain.contraction(parts, Window())
