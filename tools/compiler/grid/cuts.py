"""Chooses how many blocks to make along each axis."""

import itertools
import math
from collections.abc import Iterator, Sequence

from weftcore.compiler.grid.block import Block, Part
from weftcore.compiler.grid.spaces import Space
from weftcore.compiler.lowering.axes import at
from weftcore.compiler.lowering.costs import command_clocks, transfer_clocks
from weftcore.compiler.placement import Placement
from weftcore.compiler.view import View
from weftcore.golden.spec.config import Config

# What a clock of the bus adds even where the engines take longer: after a barrier, nothing hides
# the first loads.
_BUS_WEIGHT = 0.1


def best_blocks(config: Config, placement: Placement, space: Space) -> list[Block]:
    """At most one for each core: the cut whose largest block, or the bus, finishes soonest."""
    if math.prod(space.shape) < 2:
        return []
    axes = list(zip(space.shape, space.steps, strict=True))

    def cut(counts: Sequence[int]) -> list[list[range]]:
        return [_pieces(*axis, count) for axis, count in zip(axes, counts, strict=True)]

    def clocks(counts: Sequence[int]) -> float:
        boxes = [tuple(pieces[place] for pieces in cut(counts)) for place in (0, -1)]
        first, last = map(space.block, boxes)
        # A block whose windows lie wholly in the padding would have no image.
        if any(0 in part.shape for block in (first, last) for part in block.reads.values()):
            return math.inf
        bus = math.prod(counts) * _bus_clocks(config, placement, space, first)
        return max(space.clocks(tuple(map(len, boxes[0]))), bus) + _BUS_WEIGHT * bus

    best = min(_grids([-(-size // step) for size, step in axes], config.cores), key=clocks)
    return [space.block(box) for box in itertools.product(*cut(best))]


def _grids(most: Sequence[int], cores: int) -> Iterator[tuple[int, ...]]:
    """Counts of blocks along each axis. Cuts of the outer axes come first, and so win ties."""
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


def _bus_clocks(config: Config, placement: Placement, space: Space, block: Block) -> float:
    """Of the busier direction, if each part crosses the bus once."""
    types = placement.graph.types
    known = [placement.views[p.tensor] for p in block.reads.values() if p.tensor in placement.views]
    alike = (view.order for view in known if view.shape == space.shape)
    order = space.order or next(alike, None)

    def clocks(part: Part, whole: View | None) -> float:
        if whole is None:
            size = math.prod(part.shape) * types[part.tensor].dtype.itemsize
            return size / config.bus_bytes + command_clocks(config)
        view = whole[at(*part.box)]
        return transfer_clocks(config, view, View.dense(0, view.shape, view.dtype, view.order))

    reads = sum(clocks(part, placement.views.get(part.tensor)) for part in block.reads.values())
    writes = sum(
        clocks(part, View.dense(0, types[name].shape, types[name].dtype, order))
        for name, part in block.writes.items()
    )
    return max(reads, writes)
