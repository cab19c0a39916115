"""Chooses the tiles of a contraction, and the order of its loops, by their cost in cycles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.kernel.operands import Local, run_axis, whole_words
from weftcore.compiler.backend.lowering.axes import tile_counts, tile_sizes
from weftcore.compiler.backend.lowering.contraction import Contraction, channel_group
from weftcore.compiler.backend.lowering.contraction_costs import (
    MatrixCycles,
    PlanCost,
    least_cycles,
    peak_cycles,
)
from weftcore.compiler.backend.lowering.contraction_plan import (
    ContractionPlan,
    Planner,
    with_own_code,
)
from weftcore.compiler.backend.lowering.flat_windows import FlatStrips, Gathered, TransposedStrips
from weftcore.compiler.backend.lowering.patches import Columns, Patches, Strips
from weftcore.compiler.backend.lowering.workspace import Workspace, footprint
from weftcore.compiler.backend.tiling import Tile
from weftcore.compiler.optimisations import Optimisation

# Beyond this many buffers for one operand, more reuse is not worth the search through them.
_MOST_SLOTS = 64


def plan(workspace: Workspace, problem: Contraction, *, packs_weights: bool) -> ContractionPlan:
    """With `packs_weights`, the weights will be laid out in the order that the plan chooses."""
    chosen = plan_if_any(workspace, problem, packs_weights=packs_weights)
    assert chosen is not None, "every configuration has room for the smallest tile"
    return chosen


def plan_if_any(
    workspace: Workspace, problem: Contraction, *, packs_weights: bool
) -> ContractionPlan | None:
    """None if there is no room for the buffers of the problem's prologue or pooling."""
    setting = workspace.room, workspace.sharers, workspace.awaits_channels
    key = problem.outline, packs_weights, setting
    if key not in workspace.plans:
        workspace.plans[key] = _best_plan(workspace, problem, packs_weights)
    return with_own_code(workspace.config, problem, workspace.plans[key])


def _best_plan(
    workspace: Workspace, problem: Contraction, packs_weights: bool
) -> ContractionPlan | None:
    search = _Search(workspace, problem, packs_weights)
    for taps in search.tap_tiles():
        best = min(search.plans(*taps), key=lambda plan: plan.cycles, default=None)
        if best is not None:
            return _keeping_constants(workspace, problem, best)
    return None


def _keeping_constants(
    workspace: Workspace, problem: Contraction, chosen: ContractionPlan
) -> ContractionPlan:
    """Where room is left, what is per output channel stays on chip. To load it again means to wait
    until an earlier tile has freed its buffer, with the next inputs held up behind. That costs
    most for zero points, which the engine needs first, and after a drain that transposes or pools.
    """
    blocks = -(-problem.y.shape[-1] // chosen.tile.outputs)
    if chosen.weights_stay or not 2 < blocks <= _MOST_SLOTS:
        return chosen
    has_slow_drain = chosen.drain["output"].is_turned or chosen.band is not None
    names = ["zeros"] + ["table"] * has_slow_drain
    kept = replace(chosen, kept=tuple((name, blocks) for name in names if name in chosen.drain))
    return kept if footprint(workspace.config, kept.needs) <= workspace.room else chosen


class _Search:
    def __init__(self, workspace: Workspace, problem: Contraction, packs_weights: bool) -> None:
        self.config, self.optimisations = workspace.config, workspace.optimisations
        self.workspace, self.room = workspace, workspace.room
        self.problem, self.engine, self.whole = problem, problem.engine, problem.whole
        self.planner = Planner(workspace, problem, packs_weights)
        self.matrix_cycles = MatrixCycles(self.planner)
        self.peak_cycles, self.best_cycles = peak_cycles(problem), math.inf

    def tap_tiles(self) -> Iterator[tuple[int, int]]:
        """The whole kernel; parts of it only where that does not fit."""
        down, across = self.whole.taps_down, self.whole.taps_across
        yield from ((part, across) for part in tile_sizes(down, most=MOST_COUNT))
        yield from ((1, part) for part in tile_sizes(across, most=MOST_COUNT)[1:])

    def plans(self, taps_down: int, taps_across: int) -> Iterator[ContractionPlan]:
        half, columns = self.config.accumulator_rows // 2, self.engine.columns
        steps = self._steps(taps_down)
        widest = (
            min(half * columns, MOST_COUNT) if Optimisation.REUSE in self.optimisations else columns
        )
        for outputs in tile_sizes(self.whole.outputs, columns, most=widest):
            most = half // -(-outputs // columns)
            shapes = [(1, *shape) for shape in self._pixel_tiles(most)]
            shapes += [(images, *self.whole[:2]) for images in self._image_tiles(most)]
            for (images, height, width), (kind, channels) in itertools.product(shapes, steps):
                tile = Tile(height, width, outputs, taps_down, taps_across, channels)
                yield from self._plans_for(kind, tile, images)

    def _steps(self, taps_down: int) -> Sequence[tuple[type[Patches], int]]:
        """The ways to put the input on chip, each with the channels of a step."""
        problem, vector, channels = self.problem, self.engine.vector_elements, self.whole.channels
        unit = problem.layout.block if problem.layout else vector
        depths = tile_sizes(channels, unit, most=MOST_COUNT // 2 // unit * unit)
        if problem.layout:
            return [(Patches, depth) for depth in depths]
        group = channel_group(self.engine)
        is_loaded, is_planar = not isinstance(problem.x, Local), run_axis(problem.x[0, 0]) == 1
        may_pack = is_loaded and Optimisation.PACKED_TAPS in self.optimisations
        if problem.is_flat:
            is_one_run = problem.x.shape[-1] <= group and problem.window.dilation[0] == 1
            may_transpose = may_pack and is_planar and problem.x.dtype.itemsize <= 4
            strips = [FlatStrips, *[TransposedStrips] * may_transpose] * is_one_run
            return [(kind, channels) for kind in strips] + [(Gathered, depth) for depth in depths]
        if self.engine.is_ordered and problem.window.kernel != (1, 1):
            return [(Patches, min(group, channels))]
        if chain := problem.promote_every:
            unit = math.gcd(chain, vector)
            sizes = range(unit, min(chain, channels + unit - 1) + 1, unit)
            return [(Patches, min(size, channels)) for size in sizes if chain % size == 0]
        has_few_channels = channels % vector and channels < 4 * vector
        kinds: list[type[Patches]] = [Patches]
        if may_pack and has_few_channels and taps_down > 1:
            kinds += [Strips, Columns] if is_planar and not self.engine.keeps_order else [Strips]
        return list(itertools.product(kinds, depths))

    def _pixel_tiles(self, most: int) -> list[tuple[int, int]]:
        """A few shapes near the most that the accumulators hold, then ever smaller ones."""
        if (pooled := self.problem.pooled) is not None:
            return pooled.pixel_tiles(most)
        shapes = []
        while most:
            widths = tile_sizes(self.whole.width, most=most)
            for width in widths[: 3 if self.whole.height > 1 else 1]:
                shapes.append((tile_sizes(self.whole.height, most=most // width)[0], width))
            most = min(most // 2, math.prod(shapes[-1]) - 1) if len(shapes) < 9 else most // 4
        return list(dict.fromkeys([*shapes, (1, 1)]))

    def _image_tiles(self, most: int) -> list[int]:
        """How many small images could share a tile, and so its weights and its commands."""
        if not (self.problem.can_span_images and Optimisation.REUSE in self.optimisations):
            return []
        most //= self.whole.height * self.whole.width
        return [n for n in tile_sizes(self.problem.y.shape[1], most=most)[::2] if n > 1]

    def _plans_for(self, kind: type[Patches], tile: Tile, images: int) -> Iterator[ContractionPlan]:
        """Those with this tile that fit, and are quicker than all before them."""
        problem, (down, across, blocks, *steps) = self.problem, tile_counts(self.whole, tile)
        patches, depth = -(-problem.y.shape[1] // images) * down * across, math.prod(steps)
        tiles = patches * blocks
        if least_cycles(problem, self.peak_cycles, tiles, depth) > self.best_cycles:
            return
        matrix = self.matrix_cycles(kind, tile, images)
        if least_cycles(problem, matrix, tiles, depth) > self.best_cycles:
            return
        base = self.planner.plan(kind, tile, images)
        needs = base.needs
        room = self.room - footprint(self.config, needs)
        if room < 0:
            return
        cost = PlanCost(self.workspace, problem, base, matrix, tiles, depth)
        if problem.is_streamed:
            yield from self._streaming(base, cost, room, (patches, blocks, depth))
            return
        # No choice of buffers does better than to load each operand once, far ahead.
        if cost.total((patches * depth, blocks * depth), ahead=3) >= self.best_cycles:
            return
        sizes = [whole_words(self.config, needs[name].size) for name in ("input", "weights")]
        for weights_stay in (False, True):
            for slots, loads in _reuse(patches, blocks, depth, weights_stay):
                spare = room - (slots[0] - 2) * sizes[0] - (slots[1] - 2) * sizes[1]
                if spare < 0:
                    continue
                # What is left lets the loads run further ahead.
                extra = min(spare // sum(sizes), 2)
                by_rows = patches > 1 and not weights_stay
                if (cycles := cost.total(loads, extra + 1, by_rows)) < self.best_cycles:
                    self.best_cycles, slots = cycles, (slots[0] + extra, slots[1] + extra)
                    yield replace(base, weights_stay=weights_stay, slots=slots, cycles=cycles)

    def _streaming(
        self, base: ContractionPlan, cost: PlanCost, room: int, counts: tuple[int, int, int]
    ) -> Iterator[ContractionPlan]:
        """Each tile of weights is loaded for each use, into a buffer of the ring."""
        ring, (patches, _, depth) = self.workspace.ring, counts
        assert ring is not None
        if base.weights.tile.nbytes > ring.size:
            return
        size, steps = whole_words(self.config, base.needs["input"].size), math.prod(counts)
        stays = depth < _MOST_SLOTS and (depth - 1) * size <= room
        slots, loads = (depth + 1, patches * depth) if stays else (2, steps)
        if (cycles := cost.total((loads, steps), ahead=ring.slots - 1)) < self.best_cycles:
            self.best_cycles = cycles
            yield replace(base, slots=(slots, ring.slots), cycles=cycles)


def _reuse(
    patches: int, blocks: int, depth: int, weights_stay: bool
) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The choices of buffers for (input, weights), with the loads that each then takes."""
    outer, inner = (blocks, patches) if weights_stay else (patches, blocks)
    streamed = 2, outer * inner * depth
    # The outer operand can keep one whole sum, and the inner one everything.
    staying = [(depth + 1, outer * depth), streamed]
    passing = [(max(inner * depth, 2), inner * depth), streamed]
    for stays, passes in itertools.product(staying, passing):
        if max(stays[0], passes[0]) <= _MOST_SLOTS:
            input, weights = (passes, stays) if weights_stay else (stays, passes)
            yield (input[0], weights[0]), (input[1], weights[1])
