"""Max and average pooling, of integers and of floats."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from weftcore.compiler.backend.lowering.pooling import Pooling
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import CHANNELS_LAST, Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Graph, Layer, Shape
from weftcore.compiler.ir.ranges import SLACK, UNKNOWN, Range
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.pool import floats, integers, on_array
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.operators.pooling import average, maximum
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.window import NO_PADDING, Padding, Window


class Pool(Layer, ABC):
    window: Window

    @property
    def pooling(self) -> Pooling:
        """What the integer lanes do."""
        return Pooling(self.window)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return *shapes[0][:2], *self.window.output_size(*shapes[0][2:])

    def uses_float_lanes(self, graph: Graph) -> bool:
        return is_float(graph.types[self.inputs[0]])

    def partition(self, config: Config, graph: Graph) -> Partition:
        def cycles(shape: Shape) -> float:
            return math.prod(shape) / config.byte_lanes * math.prod(self.window.kernel)

        channels = max(config.byte_lanes, config.fp32_lanes)
        return Partition(graph.shape(self.output), cycles, {1: channels}, CHANNELS_LAST)

    def shard(self, shard: Shard, box: Box) -> Self:
        x, window = shard.take_patch(self.inputs[0], self.window, box, box[1])
        return replace(self, inputs=(x,), window=window)

    def planned_cycles(self, workspace: Workspace, x: View, y: View) -> float:
        """For integers."""
        return integers.planned_cycles(workspace, self.pooling, x, y)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        x, y = placement.view(self.inputs[0]), placement.result(self.output, CHANNELS_LAST)
        self.lower_between(workspace, placement, x, y)

    @abstractmethod
    def lower_between(
        self, workspace: Workspace, placement: Placement, x: View, y: View
    ) -> None: ...


class MaxPool(Pool):
    """Padding holds the least value of the type, which for floats is -∞."""

    operator = "max_pool2d"
    definition = maximum

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        (x,), least = operands, Range.of_type(graph.dtype(self.output)).low
        return replace(x, low=least) if np.any(self.window.padding) else x

    def lower_between(self, workspace: Workspace, placement: Placement, x: View, y: View) -> None:
        if is_float(x):
            floats.maximum(workspace, self.window, x, y)
        else:
            integers.pool(workspace, self.pooling, x, y)


class AveragePool(Pool):
    """Requantize the window's sum of x - `input_zero`, with the scale float32(scale / taps).

    The taps that count lie in the image or in `counted_padding`, a part of the window's padding;
    a window with none counts one. The division is one float32 operation, with a single scale.

    Floats have no `requantization`. Their window, padded with 0, is summed along its height and
    then its width, multiplied by float32(1 / taps), and rounded to the output's type.
    """

    operator = "avg_pool2d"
    definition = average

    requantization: Requantization | None = None
    input_zero: int = 0
    counted_padding: Padding = NO_PADDING

    @property
    def pooling(self) -> Pooling:
        return Pooling(self.window, self.requantization, self.input_zero, self.counted_padding)

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        if self.requantization:
            return Range(self.requantization.low, self.requantization.high)
        mean = Range.around_zero(operands[0].peak * SLACK)
        return mean.rounded(graph.dtype(self.output)) if operands[0].is_finite else UNKNOWN

    def shard(self, shard: Shard, box: Box) -> Self:
        part = super().shard(shard, box)
        counted = np.minimum(self.counted_padding, part.window.padding).tolist()
        return replace(part, counted_padding=tuple(map(tuple, counted)))

    def planned_cycles(self, workspace: Workspace, x: View, y: View) -> float:
        if pixels := on_array.pixels_as_weights(workspace.config, self.window, x):
            return on_array.planned_cycles(workspace, self.pooling, pixels, y)
        return super().planned_cycles(workspace, x, y)

    def lower_between(self, workspace: Workspace, placement: Placement, x: View, y: View) -> None:
        if is_float(x):
            floats.average(workspace, placement, self, x, y)
        elif pixels := on_array.pixels_as_weights(workspace.config, self.window, x):
            on_array.average(workspace, placement, self.pooling, pixels, y)
        else:
            integers.pool(workspace, self.pooling, x, y)
