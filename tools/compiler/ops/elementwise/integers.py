"""Sums, products, requantization and look-up tables, on the integer lanes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from weftcore.compiler.backend.kernel.vectors import channel_table
from weftcore.compiler.backend.lowering.elementwise import compute
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Shape
from weftcore.compiler.ir.ranges import Range
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.calls import builds
from weftcore.golden.operators.elementwise import integer_product, integer_sum, looked_up, rescaled
from weftcore.golden.spec.commands import LUT_ENTRIES
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.quantization import Requantization, ScaledAdd


class IntegerLanes(Layer):
    def partition(self, config: Config, graph: Graph) -> Partition | None:
        def cycles(shape: Shape) -> float:
            return math.prod(shape) * len(self.inputs) / config.byte_lanes

        return Partition(graph.shape(self.output), cycles)

    def _views(self, placement: Placement) -> list[View]:
        """The result, which lies as an operand of its shape does, and then the operands."""
        operands, shape = list(map(placement.view, self.inputs)), placement.graph.shape(self.output)
        order = next((view.order for view in operands if view.shape == shape), None)
        return [placement.result(self.output, order), *operands]


class Add(IntegerLanes):
    """Two inputs that broadcast. Without `scaled`, the sum wraps to the output's type."""

    operator = "add"
    definition = integer_sum

    scaled: ScaledAdd | None = None

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        if self.scaled:
            return Range(self.scaled.low, self.scaled.high)
        a, b = operands
        return Range(a.low + b.low, a.high + b.high).wrapped(graph.dtype(self.output))

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        y, a, b = self._views(placement)
        compute(workspace, y, a, b, scaled=self.scaled)

    def starting_with(self, name: str) -> Self:
        """The same sum, with this input first."""
        if self.inputs[0] == name:
            return self
        scaled = self.scaled and replace(
            self.scaled, scales=self.scaled.scales[::-1], zero_points=self.scaled.zero_points[::-1]
        )
        return replace(self, inputs=self.inputs[::-1], scaled=scaled)


class Requantize(IntegerLanes):
    """Requantize x - `input_zero`; with a scale of 1, a ReLU or a clip.

    A scale per channel runs along `axis`.
    """

    operator = "requantize"
    definition = rescaled

    requantization: Requantization
    input_zero: int = 0
    axis: int = -1

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        step = self.requantization
        peak = operands[0].shifted(-self.input_zero).peak * float(step.scale.max()) + 1
        ends = np.clip(step.zero_point + np.array([-peak, peak]), step.low, step.high)
        return Range(*ends.tolist())

    def shard(self, shard: Shard, box: Box) -> Self:
        own = of_channels(self.requantization, box[self.axis % len(box)])
        return replace(super().shard(shard, box), requantization=own)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        (y, x), table, scale = self._views(placement), None, self.requantization
        bias = int(np.int64(-self.input_zero).astype(np.int32))
        if scale.scale.size > 1:
            entries = placement.constant(channel_table(bias, scale))
            table, bias = (entries, self.axis % x.ndim), 0
        compute(workspace, y, x, None, table, bias=bias, requantize=scale)


class Multiply(IntegerLanes):
    """The requantized product of two 8-bit inputs that broadcast, each less its zero point.

    It is quicker if the second is the smaller.
    """

    operator = "multiply_bytes"
    definition = integer_product
    uses_activation_unit = True

    zero_points: tuple[int, int]
    requantization: Requantization

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        return Range(self.requantization.low, self.requantization.high)

    @property
    def arithmetic(self) -> dict[str, Any]:
        """The options of `Program.vector`."""
        zeros = {"bias": -self.zero_points[0], "other_zero": self.zero_points[1]}
        return {"multiply": True, "requantize": self.requantization, **zeros}

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        y, a, b = self._views(placement)
        compute(workspace, y, a, b, **self.arithmetic)


class Lut(IntegerLanes):
    """Each byte x becomes entries[..., x % 256]. Any axes before the last broadcast to x."""

    operator = "lut"
    definition = looked_up
    uses_activation_unit = True

    entries: Array

    @property
    def is_one_table(self) -> bool:
        return self.entries.ndim == 1

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        return Range.of_array(self.entries)

    def partition(self, config: Config, graph: Graph) -> Partition | None:
        return super().partition(config, graph) if self.is_one_table else None

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        """A pass for each table, whose results then lie side by side."""
        tables, x = placement.constant(self.entries), placement.view(self.inputs[0])
        tables = tables[(None,) * (x.ndim + 1 - tables.ndim)]
        sizes = tables.shape[:-1]
        y = placement.result(self.output, tuple(sorted(x.order, key=lambda own: sizes[own] == 1)))
        for place in np.ndindex(sizes):
            key = tuple(
                n if size > 1 else slice(None) for n, size in zip(place, sizes, strict=True)
            )
            compute(workspace, y[key], x[key], lut=tables[place])


def every_byte(dtype: np.dtype[Any]) -> Array:
    """The values of an 8-bit type, in the order of a table's entries."""
    return np.arange(LUT_ENTRIES, dtype=np.uint8).view(dtype)


def of_channels(whole: Requantization, channels: range) -> Requantization:
    if whole.scale.size == 1:
        return whole
    return replace(whole, scale=whole.scale[channels.start : channels.stop])


@builds(rescaled)
def _requantize(build: Builder, x: GraphTensor, **attributes: Any) -> GraphTensor:
    return build.emit(Requantize, [x], attributes["requantization"].dtype, **attributes)
