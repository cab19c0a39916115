"""A convolution and the pooling of its result, as one layer."""

import contextlib
from dataclasses import replace
from typing import Self

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import CHANNELS_LAST, Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Graph, Layer, Shape
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.conv.chained import with_drain
from weftcore.compiler.ops.conv.lowering import lower_conv, planned_cycles
from weftcore.compiler.ops.pool import Pool
from weftcore.golden.spec.config import Config

# A pass of its own also takes the image over the bus and back, so a near tie goes to the drain.
_OWN_PASS = 1.15


class Pooled(Layer):
    """The lanes pool each tile of `conv` while the engine makes the next. The tensor between them
    reaches memory only if it `is_shared` with other users. Where that would be slower, or would
    not fit, they take turns.
    """

    operator = "pooled"

    conv: Layer
    pool: Pool
    is_shared: bool

    @classmethod
    def of(cls, conv: Layer, pool: Pool, is_shared: bool) -> Self:
        names = {"name": conv.name, "inputs": conv.inputs, "output": pool.output}
        return cls(**names, conv=conv, pool=pool, is_shared=is_shared)

    @property
    def kind(self) -> str:
        return f"{self.conv.kind}+{self.pool.kind}"

    @property
    def members(self) -> tuple[Layer, ...]:
        return *self.conv.members, self.pool

    @property
    def outputs(self) -> tuple[str, ...]:
        return *self.conv.outputs * self.is_shared, self.output

    def engine(self, config: Config, graph: Graph) -> Engine | None:
        return self.conv.engine(config, graph)

    def macs(self, graph: Graph) -> int:
        return self.conv.macs(graph)

    def partition(self, config: Config, graph: Graph) -> Partition:
        """Neighbouring shards both compute the rows that their windows share."""
        conv, pool = self.conv.partition(config, graph), self.pool.partition(config, graph)
        assert conv is not None
        window = self.pool.window

        def cycles(part: Shape) -> float:
            reach = (
                min((part[2 + axis] - 1) * window.stride[axis] + window.span(axis), size)
                for axis, size in enumerate(conv.shape[2:])
            )
            return max(conv.cycles((*part[:2], *reach)), pool.cycles(part))

        return replace(conv, shape=pool.shape, cycles=cycles)

    def shard(self, shard: Shard, box: Box) -> Self:
        pool = self.pool.shard(shard, box)
        return self.of(shard.make(self.conv), pool, is_shared=False)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        between = self.conv.output
        with contextlib.nullcontext() if self.is_shared else placement.in_passing(between):
            conv, drain = with_drain(workspace.config, placement, self.conv)
        x, y = drain.drained["output"], placement.result(self.output, CHANNELS_LAST)
        together = drain.pooled(self.pool.pooling, y)

        x = x if self.is_shared else View.dense(0, x.shape, x.dtype, CHANNELS_LAST)
        in_turn = planned_cycles(workspace, placement, conv, drain.into(x))
        in_turn += _OWN_PASS * self.pool.planned_cycles(workspace, x, y)
        if planned_cycles(workspace, placement, conv, together) < in_turn:
            lower_conv(workspace, placement, conv, together)
            return
        x = x if self.is_shared else placement.result(between, CHANNELS_LAST)
        lower_conv(workspace, placement, conv, drain.into(x))
        self.pool.lower_between(workspace, placement, x, y)
