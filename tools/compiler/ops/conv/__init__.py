"""Two-dimensional convolution."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import CHANNELS_LAST, Placement
from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Shape, TensorType
from weftcore.compiler.ir.fused import Fused
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.conv.lowering import lower_conv
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.gemm.drain import GemmOutput
from weftcore.compiler.ops.move import Broadcast, Copy
from weftcore.compiler.ops.move.building import reshape
from weftcore.golden.mma import Sparse24
from weftcore.golden.operators.gemm_arithmetic import convolve
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.gpus import Gpu
from weftcore.golden.spec.reduction_order import is_summed_on_lanes
from weftcore.golden.spec.window import Window


class Conv(Gemm):
    """Weights are [out, in / groups, kh, kw], the bias is [out], and padding is `input_zero`."""

    operator = "conv2d"
    channel_axis = -3

    window: Window
    groups: int = 1
    # `expand` sets it. A core's share may have one group, and must still be summed as the whole is.
    on_lanes: bool = False

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        image, weights = shapes[:2]
        return image[0], weights[0], *self.window.output_size(*image[2:])

    def depth(self, graph: Graph) -> int:
        return math.prod(graph.shape(self.inputs[1])[1:])

    def as_matrix(self, weights: Array) -> Array:
        return weights.reshape(len(weights), -1).T

    def multiplies_bytes(self, graph: Graph) -> bool:
        return all(map(graph.holds_bytes, self.inputs[:2]))

    def has_dense_constants(self, graph: Graph) -> bool:
        """Whether the weights are neither sparse, packed nor computed."""
        return isinstance(graph.constants.get(self.inputs[1]), np.ndarray)

    def is_depthwise(self, config: Config, graph: Graph) -> bool:
        """Whether the configuration's depthwise unit can run it."""
        _, weights, *bias = self.inputs
        is_dense = not isinstance(graph.constants.get(weights), Sparse24)
        is_plain = is_dense and not self.saturate and (not bias or self.has_channel_bias(graph))
        has_one_each = self.groups > 1 and graph.shape(weights)[1] == 1
        return (
            has_one_each
            and self.multiplies_bytes(graph)
            and is_plain
            and config.has_array
            and config.taps_per_cycle > 0
        )

    def expand(self, build: Builder) -> GraphTensor | None:
        """The float lanes give each channel one output, so a channel with more is repeated."""
        x, w, *bias = map(build.tensor, self.inputs)
        is_dense = not isinstance(build.value(w.name), Sparse24)
        if self.on_lanes or not (is_dense and is_summed_on_lanes(x.dtype, w.shape, self.groups)):
            return None
        if (outputs := w.shape[0]) > self.groups:
            (images, _, *size), repeating = x.shape, build.named(self.name, f"{x.name} repeated")
            x = reshape(repeating, x, (images, self.groups, 1, *size))
            shape = images, self.groups, outputs // self.groups, *size
            x = repeating.emit(Copy, [repeating.emit(Broadcast, [x], shape=shape)])
            x = reshape(repeating, x, (images, outputs, *size))
        dtype = build.graph.dtype(self.output)
        return build.emit(self, [x, w, *bias], dtype, groups=outputs, on_lanes=True)

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        window, groups, arithmetic = self.window, self.groups, self.arithmetic(result.dtype)
        operands = self.unpacked(operands, axes=(1, 1))
        return convolve(*operands, window=window, groups=groups, arithmetic=arithmetic, gpu=gpu)

    def partition(self, config: Config, graph: Graph, fused: Fused | None = None) -> Partition:
        """With groups, a shard has whole ones."""
        engine, shape = self.engine(config, graph), graph.shape(self.output)
        per_group = shape[1] // self.groups if self.groups > 1 else 1
        channels = per_group * max(engine.columns // per_group, 1)

        is_depthwise = self.is_depthwise(config, graph)

        def cycles(part: Shape) -> float:
            images, outputs, height, width = part
            if self.on_lanes:
                steps = self.depth(graph) + 1
                return images * height * width * -(-outputs // config.fp32_lanes) * steps
            if is_depthwise:
                steps = -(-self.depth(graph) // config.taps_per_cycle)
                return images * height * width * -(-outputs // config.depthwise_lanes) * steps
            return images * self._engine_cycles(engine, graph, height * width, outputs)

        return Partition(shape, cycles, {1: channels}, CHANNELS_LAST)

    def shard(self, shard: Shard, box: Box) -> Self:
        (x, w, *bias), outputs = self.inputs, box[1]
        filters, depth = shard.graph.shape(w)[0], shard.graph.shape(x)[1] // self.groups
        per_group = filters // self.groups
        groups = range(outputs.start // per_group, -(-outputs.stop // per_group))
        channels = range(groups.start * depth, groups.stop * depth)
        x, window = shard.take_patch(x, self.window, box, channels)
        w = shard.take(shard.part(w, (outputs, None, None, None))._replace(sparse_box=(outputs,)))
        inputs = x, w, *(shard.read(name, [outputs]) for name in bias)
        return self._with_channels(outputs, inputs=inputs, window=window, groups=len(groups))

    def lower(self, workspace: Workspace, placement: Placement, fused: Fused | None = None) -> None:
        drain = GemmOutput.of(workspace.config, placement, self, fused, CHANNELS_LAST)
        lower_conv(workspace, placement, self, drain)
