"""Splits a layer over the cores, as a grid of boxes of its output."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from weftcore.compiler.backend.lowering.axes import at
from weftcore.compiler.backend.lowering.costs import dma_work
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Order, Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ir.shard import Partition, Shard, TensorPart
from weftcore.golden.spec.config import Config

# What a cycle of the bus adds even where the engines take longer: after a barrier, nothing hides
# the first loads.
_BUS_WEIGHT = 0.1


def lower_on_cores(workspaces: Sequence[Workspace], placement: Placement, layer: Layer) -> None:
    """No sum is ever cut, so the results are the same in every bit. A layer that cannot be cut, or
    that would gain nothing, runs on core 0.
    """
    config, program = workspaces[0].config, workspaces[0].program
    shards = _best_shards(workspaces[0], placement, layer) if config.cores > 1 else []
    for workspace in workspaces:
        workspace.sharers = max(len(shards), 1)
    if len(shards) < 2:
        layer.lower(workspaces[0], placement)
        return
    constants = {}
    for core, shard in enumerate(shards):
        with program.core(core):
            shard.layer.lower(workspaces[core], _ShardPlacement(placement, shard, constants))


def least_cycles(config: Config, graph: Graph, layer: Layer) -> float:
    """Of the largest shard of a layer that can be cut, in its best cut, if the bus keeps up."""
    partition = layer.partition(config, graph)
    assert partition is not None
    largest = (tuple(len(pieces[0]) for pieces in cut) for cut in _cuts(partition, config.cores))
    return min(map(partition.cycles, largest))


class _ShardPlacement(Placement):
    """What a lowering sees of the `whole` graph: the shard's parts, in place of the tensors.

    Equal constants of the shards that have one `shared` lie in memory once.
    """

    def __init__(self, whole: Placement, shard: Shard, shared: dict[Hashable, View]) -> None:
        super().__init__(shard.own_graph(), {}, whole.allocate)
        self._whole, self._shard, self._shared = whole, shard, shared

    def view(self, name: str) -> View:
        if (part := self._shard.reads.get(name)) is None:
            return super().view(name)
        return self._whole.view(part.tensor)[at(*part.box)]

    def constant(self, array: NDArray[Any], order: Sequence[int] | None = None) -> View:
        key = array.dtype, array.shape, order and tuple(order), array.tobytes()
        if key not in self._shared:
            self._shared[key] = self._whole.constant(array, order)
        return self._shared[key]

    def result(self, name: str, preferred: Order | None = None) -> View:
        """The first shard chooses the order of the whole tensor."""
        if (part := self._shard.writes.get(name)) is None:
            return super().result(name, preferred)
        whole = self._whole.views.get(name) or self._whole.result(name, preferred)
        self.views[name] = whole[at(*part.box)]
        return self.views[name]


def _best_shards(workspace: Workspace, placement: Placement, layer: Layer) -> list[Shard]:
    """At most one for each core: the cut whose largest shard, or the bus, finishes soonest."""
    config, graph = workspace.config, placement.graph
    partition = layer.partition(config, graph)
    if partition is None or math.prod(partition.shape) < 2:
        return []

    def cycles(cut: list[list[range]]) -> float:
        boxes = [tuple(pieces[place] for pieces in cut) for place in (0, -1)]
        first, last = (Shard(graph, layer, box) for box in boxes)
        # A shard whose windows lie wholly in the padding would have no image.
        if any(0 in part.shape for shard in (first, last) for part in shard.reads.values()):
            return math.inf
        bus = math.prod(map(len, cut)) * _bus_cycles(workspace, placement, partition, first)
        return max(partition.cycles(tuple(map(len, boxes[0]))), bus) + _BUS_WEIGHT * bus

    best = min(_cuts(partition, config.cores), key=cycles)
    return [Shard(graph, layer, box) for box in itertools.product(*best)]


def _cuts(partition: Partition, cores: int) -> Iterator[list[list[range]]]:
    """The pieces of each axis, for each grid."""
    axes = [(size, partition.steps.get(axis, 1)) for axis, size in enumerate(partition.shape)]
    for counts in _grids([-(-size // step) for size, step in axes], cores):
        yield [_pieces(*axis, count) for axis, count in zip(axes, counts, strict=True)]


def _grids(most: Sequence[int], cores: int) -> Iterator[tuple[int, ...]]:
    """Counts of shards along each axis. Cuts of the outer axes come first, and so win ties."""
    if not most:
        yield ()
        return
    for count in range(1, min(most[-1], cores) + 1):
        yield from ((*outer, count) for outer in _grids(most[:-1], cores // count))


def _pieces(size: int, step: int, count: int) -> list[range]:
    """Nearly equal, and the larger ones first."""
    share, spare = divmod(-(-size // step), count)
    ends = [min((share * piece + min(piece, spare)) * step, size) for piece in range(count + 1)]
    return [range(start, stop) for start, stop in itertools.pairwise(ends)]


def _bus_cycles(
    workspace: Workspace, placement: Placement, partition: Partition, shard: Shard
) -> float:
    """If each part crosses the bus once."""
    types = placement.graph.types
    known = [placement.views[p.tensor] for p in shard.reads.values() if p.tensor in placement.views]
    alike = (view.order for view in known if view.shape == partition.shape)
    order = partition.order or next(alike, None)

    def cycles(part: TensorPart, whole: View | None) -> float:
        if whole is None:
            view = View.dense(0, part.shape, types[part.tensor].dtype)
        else:
            view = whole[at(*part.box)]
        local = View.dense(0, view.shape, view.dtype, view.order)
        weights, share = placement.graph.constants.get(part.tensor), 1.0
        if isinstance(weights, QuantizedWeights):
            # They stay packed, and their type is that of the floats which they stand for.
            share = weights.nbytes / (weights.size * view.dtype.itemsize)
        return share * workspace.bus_cycles(dma_work(workspace.config, view, local))

    reads = sum(cycles(part, placement.views.get(part.tensor)) for part in shard.reads.values())
    writes = sum(
        cycles(part, View.dense(0, types[name].shape, types[name].dtype, order))
        for name, part in shard.writes.items()
    )
    return workspace.memory.both_ways(reads, writes)
