"""Chooses the tiles of a contraction, and the order of its loops, by their cost in clocks."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from weftcore.compiler.kernel.loops import MOST_COUNT
from weftcore.compiler.kernel.operands import Local, is_run
from weftcore.compiler.kernel.products import reduction_loops
from weftcore.compiler.kernel.vectors import block_clocks, can_transpose
from weftcore.compiler.lowering.axes import tile_sizes
from weftcore.compiler.lowering.contraction import Contraction, channel_group
from weftcore.compiler.lowering.costs import (
    REFILL_CLOCKS,
    VECTOR_START_CLOCKS,
    command_clocks,
)
from weftcore.compiler.lowering.flat_windows import FlatStrips, Gathered
from weftcore.compiler.lowering.lanes.code import LaneCode
from weftcore.compiler.lowering.patches import Patches, Reach, Strips
from weftcore.compiler.lowering.routes import Route, unbroadcast, with_shape, without_repeats
from weftcore.compiler.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.optimisations import Optimisation
from weftcore.compiler.tiling import Tile
from weftcore.compiler.view import View
from weftcore.golden.spec.commands import TABLE_ENTRY_BYTES
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.reduction_order import stretches

# Beyond this many buffers for one operand, more reuse is not worth the search through them.
_MOST_SLOTS = 64
# What a clock of the bus, or of a unit that is not the slowest, adds: ties go to less traffic.
_TIE_WEIGHT = 0.02


@dataclass(frozen=True)
class Plan:
    """The sum is always the innermost loop. With `weights_stay`, the loop over output channels is
    the outermost, and otherwise that over pixels. A tile is loaded only if no buffer holds it.
    The routes of the drain in `kept` have a buffer for each of so many tiles of output channels.
    """

    tile: Tile
    input: Patches
    weights: Route
    drain: dict[str, Route]
    code: LaneCode | None
    weights_stay: bool = False
    slots: tuple[int, int] = (2, 2)
    kept: tuple[tuple[str, int], ...] = ()
    clocks: float = 0

    @property
    def needs(self) -> dict[str, Need]:
        routes = [self.input, self.weights, *self.drain.values()]
        needs = {name: need for route in routes for name, need in route.needs.items()}
        for name, slots in (*zip(("input", "weights"), self.slots, strict=True), *self.kept):
            needs[name] = Need(needs[name].size, slots)
        if self.code is not None:
            needs["scratch"] = Need(self.code.scratch_bytes, slots=1)
        return needs


def plan(workspace: Workspace, problem: Contraction, *, packs_weights: bool) -> Plan:
    """With `packs_weights`, the weights will be laid out in the order that the plan chooses."""
    key = problem.outline, packs_weights, workspace.room, workspace.sharers
    if key not in workspace.plans:
        workspace.plans[key] = _best_plan(workspace, problem, packs_weights)
    chosen, epilogue = workspace.plans[key], problem.epilogue
    return replace(chosen, code=epilogue and epilogue.code(workspace.config, chosen.drain))


def _best_plan(workspace: Workspace, problem: Contraction, packs_weights: bool) -> Plan:
    search = _Search(workspace, problem, packs_weights)
    for taps in search.tap_tiles():
        best = min(search.plans(*taps), key=lambda plan: plan.clocks, default=None)
        if best is not None:
            return _keeping_constants(workspace, problem, best)
    raise AssertionError("every configuration has room for the smallest tile")


def _keeping_constants(workspace: Workspace, problem: Contraction, chosen: Plan) -> Plan:
    """Where room is left, what is per output channel stays on chip. To load it again means to wait
    until an earlier tile has freed its buffer, with the next inputs held up behind. That costs
    most for zero points, which the engine needs first, and after a drain that transposes.
    """
    blocks = -(-problem.y.shape[-1] // chosen.tile.outputs)
    if chosen.weights_stay or not 2 < blocks <= _MOST_SLOTS:
        return chosen
    names = ["zeros"] + ["table"] * (chosen.drain["output"].order[-1] != 2)
    kept = replace(chosen, kept=tuple((name, blocks) for name in names if name in chosen.drain))
    return kept if footprint(workspace.config, kept.needs) <= workspace.room else chosen


class _Search:
    def __init__(self, workspace: Workspace, problem: Contraction, packs_weights: bool) -> None:
        self.config, self.problem, self.packs_weights = workspace.config, problem, packs_weights
        self.room, self.optimisations = workspace.room, workspace.optimisations
        self.sharers = workspace.sharers
        _, self.images, height, width, outputs = problem.y.shape
        self.whole = Tile(height, width, outputs, *problem.sum_shape)
        self.engine, self.best_clocks = problem.engine, math.inf
        macs = self.images * math.prod(self.whole)
        self.peak_clocks = macs / self.engine.columns / self.engine.row_elements
        self.input, self.weights = cache(self._input), cache(self._weights)
        self.drain, self.code = cache(self._drain), cache(self._code)
        self.row_tiles = cache(self._row_tiles)

    def tap_tiles(self) -> Iterator[tuple[int, int]]:
        """The whole kernel; parts of it only where that does not fit."""
        down, across = self.whole.taps_down, self.whole.taps_across
        yield from ((part, across) for part in tile_sizes(down, most=MOST_COUNT))
        yield from ((1, part) for part in tile_sizes(across, most=MOST_COUNT)[1:])

    def plans(self, taps_down: int, taps_across: int) -> Iterator[Plan]:
        half, columns = self.config.accumulator_rows // 2, self.engine.columns
        steps = self._steps(taps_down)
        widest = (
            min(half * columns, MOST_COUNT) if Optimisation.REUSE in self.optimisations else columns
        )
        for outputs in tile_sizes(self.whole.outputs, columns, most=widest):
            for height, width in self._pixel_tiles(half // -(-outputs // columns)):
                for kind, channels in steps:
                    tile = Tile(height, width, outputs, taps_down, taps_across, channels)
                    yield from self._plans_for(kind, tile)

    def _steps(self, taps_down: int) -> Sequence[tuple[type[Patches], int]]:
        """The ways to put the input on chip, each with the channels of a step."""
        problem, row, channels = self.problem, self.engine.row_elements, self.whole.channels
        depths = tile_sizes(channels, row, most=MOST_COUNT // 2 // row * row)
        group = channel_group(self.engine)
        if problem.is_flat:
            is_one_run = problem.x.shape[-1] <= group and problem.window.dilation[0] == 1
            return [(FlatStrips, channels)] * is_one_run + [(Gathered, depth) for depth in depths]
        if chain := problem.promote_every:
            unit = math.gcd(chain, row)
            sizes = range(unit, min(chain, channels + unit - 1) + 1, unit)
            return [(Patches, min(size, channels)) for size in sizes if chain % size == 0]
        if self.engine.is_ordered and problem.window.kernel != (1, 1):
            return [(Patches, min(group, channels))]
        has_few_channels = channels % row and channels < 4 * row
        may_pack = Optimisation.PACKED_TAPS in self.optimisations and not isinstance(
            problem.x, Local
        )
        kinds = [Patches, Strips] if may_pack and has_few_channels and taps_down > 1 else [Patches]
        return list(itertools.product(kinds, depths))

    def _pixel_tiles(self, most: int) -> list[tuple[int, int]]:
        """A few shapes near the most that the accumulators hold, then ever smaller ones."""
        shapes = []
        while most:
            widths = tile_sizes(self.whole.width, most=most)
            for width in widths[: 3 if self.whole.height > 1 else 1]:
                shapes.append((tile_sizes(self.whole.height, most=most // width)[0], width))
            most = min(most // 2, math.prod(shapes[-1]) - 1) if len(shapes) < 9 else most // 4
        return list(dict.fromkeys([*shapes, (1, 1)]))

    def _input(self, kind: type[Patches], height: int, width: int, *depth: int) -> Patches:
        window, image = self.problem.window, self.problem.x[0, 0]
        taps = window.kernel if self.problem.is_flat else depth[:2]
        reaches = Reach(range(height), range(taps[0])), Reach(range(width), range(taps[1]))
        if kind is Gathered:
            order = stretches(window.kernel, image.shape[2], channel_group(self.engine))
            return Gathered(self.config, window, image, reaches, tuple(order), depth[2])
        return kind(self.config, window, image[:, :, : depth[2]], reaches)

    def _weights(self, order: tuple[int, ...], *shape: int) -> Route:
        weights, along_k = self.problem.weights[0], [axis + 1 for axis in order]
        if self.packs_weights:
            weights = View.dense(0, weights.shape, weights.dtype, (0, *along_k))
        # The array takes a tile in either orientation, and the MMA unit along k alone.
        is_turned = weights.shape[0] > 1 and is_run(weights, 0) and not self.engine.on_mma
        tile = with_shape(weights, (*shape[:3], self.engine.weight_elements(shape[3])))
        return Route(self.config, "weights", tile, (*along_k, 0) if is_turned else (0, *along_k))

    def _drain(self, *shape: int) -> dict[str, Route]:
        """The routes of all that has the extent of an output tile."""
        problem = self.problem
        tiles = {"output": with_shape(problem.y[0, 0], shape)}
        for name, view in (("other", problem.other), ("seed", problem.seed)):
            if view is not None:
                tiles[name] = unbroadcast(with_shape(view[0, 0], shape), keep=-1)
        for name, view in (("table", problem.table), ("zeros", problem.weight_zero)):
            if isinstance(view, View):
                tiles[name] = with_shape(view[0], shape[2:])
        for name, view in problem.beside.items():
            tiles[name] = with_shape(view[0, 0], shape)
        if (epilogue := problem.epilogue) is not None:
            tiles |= {name: without_repeats(tiles[name]) for name in epilogue.operands}
            if epilogue.integers is not None:
                tiles["integers"] = View.dense(0, shape, epilogue.integers)
        if problem.promote_every:
            tiles["total"] = View.dense(0, shape, self.engine.mode.accumulator.dtype)
        routes = {
            name: Route(self.config, name, tile, tuple(range(tile.ndim)))
            for name, tile in tiles.items()
        }
        if self._drain_transposes(routes["output"]):
            routes["output"] = replace(routes["output"], order=tiles["output"].order)
        return routes

    def _drain_transposes(self, output: Route) -> bool:
        """The integer lanes then write a tile as memory has it, and it needs no staging."""
        is_on_lanes = not self.engine.mode.a.is_float and self.problem.epilogue is None
        may_fuse = Optimisation.FUSED_TRANSPOSE in self.optimisations and is_on_lanes
        return may_fuse and output.is_staged and can_transpose(self.config, output.tile)

    def _code(self, *shape: int) -> LaneCode | None:
        epilogue = self.problem.epilogue
        return epilogue and epilogue.code(self.config, self.drain(*shape))

    def _row_tiles(self, kind: type[Patches], width: int, *depth: int) -> int:
        """How many of the engine's tiles a step of the sum takes, with k packed as it can be."""
        if self.problem.is_flat:
            return -(-depth[2] // self.engine.row_elements)
        patches = self.input(kind, 1, width, *depth)
        weights = self.weights(patches.order, 2, *depth)
        on_chip = weights.place(0, weights.tile.shape).transpose(1, 2, 3, 0)
        outer, along = reduction_loops(self.engine, patches.taps(), on_chip)
        return math.prod(loop.turns for loop in outer) * -(-along.turns // self.engine.row_elements)

    def _matrix_clocks(self, kind: type[Patches], tile: Tile) -> float:
        """For one image of one group. A tile of the engine lasts at least while the next loads."""
        whole = self.whole
        parts = [_parts(size, part) for size, part in zip(whole, tile, strict=True)]
        shortest = self.engine.shortest_tile
        flowing = sum(
            rows * columns * max(height * width, shortest)
            for (height, rows), (width, columns) in itertools.product(*parts[:2])
        )
        blocks = sum(count * -(-outputs // self.engine.columns) for outputs, count in parts[2])
        steps = sum(
            math.prod(count for _, count in depth)
            * self.row_tiles(kind, tile.width, *(size for size, _ in depth))
            for depth in itertools.product(*parts[3:])
        )
        return flowing * blocks * steps

    def _plans_for(self, kind: type[Patches], tile: Tile) -> Iterator[Plan]:
        config = self.config
        counts = [-(-size // part) for size, part in zip(self.whole, tile, strict=True)]
        patch_count, blocks = self.images * counts[0] * counts[1], counts[2]
        depth = math.prod(counts[3:])

        def is_beaten(matrix: float) -> bool:
            """No choice of buffers gets below the engine's own time and the commands'."""
            commands = patch_count * blocks * (depth + 1) * command_clocks(config)
            least = matrix * (1 + 1.5 * _TIE_WEIGHT) + commands
            return self.problem.y.shape[0] * least > self.best_clocks

        if is_beaten(self.peak_clocks):
            return
        matrix = self.images * self._matrix_clocks(kind, tile)
        if is_beaten(matrix):
            return

        patches = self.input(kind, *tile[:2], *tile[3:])
        weights, drain = self.weights(patches.order, *tile[2:]), self.drain(*tile[:3])
        base = Plan(tile, patches, weights, drain, self.code(*tile[:3]))
        needs = base.needs
        room = self.room - footprint(config, needs)
        if room < 0:
            return
        sizes = [
            footprint(config, {name: Need(needs[name].size, 1)}) for name in ("input", "weights")
        ]
        for weights_stay in (False, True):
            for slots, loads in _reuse(patch_count, blocks, depth, weights_stay):
                spare = room - sum(
                    (count - 2) * size for count, size in zip(slots, sizes, strict=True)
                )
                if spare < 0:
                    continue
                # What is left lets the loads run further ahead.
                extra = min(spare // sum(sizes), 2)
                clocks = self._clocks(base, matrix, patch_count * blocks, depth, loads, extra + 1)
                slots = slots[0] + extra, slots[1] + extra
                if clocks < self.best_clocks:
                    self.best_clocks = clocks
                    yield replace(base, weights_stay=weights_stay, slots=slots, clocks=clocks)

    def _clocks(
        self, plan: Plan, matrix: float, tiles: int, depth: int, loads: tuple[int, int], ahead: int
    ) -> float:
        """The slowest unit, plus the first loads and the last drain, which nothing hides."""
        config, tile, drain = self.config, plan.tile, plan.drain
        operands, steps = (plan.input, plan.weights), tiles * depth
        epilogue = self.problem.epilogue
        targets = ("output",) if epilogue is None else epilogue.targets
        fetch_clocks = [self.sharers * operand.bus_clocks for operand in operands]
        stores = self.sharers * sum(drain[name].bus_clocks for name in targets)
        unread = (*targets, "total", "integers")
        beside = sum(route.bus_clocks for name, route in drain.items() if name not in unread)
        beside *= self.sharers
        per_step = max(matrix / steps, command_clocks(config))

        # A step whose loads outlast the step before it leaves the engine waiting.
        fewer = loads.index(min(loads))
        both = sum(fetch_clocks) + beside / depth
        single = fetch_clocks[1 - fewer] + beside / depth
        engine = per_step * (steps - max(loads))
        for count, bus in ((min(loads), both), (max(loads) - min(loads), single)):
            engine += count * max(per_step, (bus + REFILL_CLOCKS) / ahead)

        is_wide = any(drain[n].tile.dtype.itemsize > 1 for n in ("output", "other") if n in drain)
        lanes = config.int32_lanes if is_wide else config.byte_lanes
        lanes = config.fp32_lanes if self.engine.mode.a.is_float and config.has_floats else lanes
        groups = sum(
            count * -(-outputs // lanes) for outputs, count in _parts(tile.outputs, config.cols)
        )
        table = ("table" in drain) * -(-config.byte_lanes * TABLE_ENTRY_BYTES // config.word_bytes)
        per_drain = groups * (_group_clocks(config, drain["output"], lanes) + table)
        per_drain += VECTOR_START_CLOCKS
        if self.problem.promote_every:
            per_drain *= 1 + -(-self.whole.channels // self.problem.promote_every)
        if plan.code is not None:
            per_drain = plan.code.clocks + per_drain * ("integers" in drain or "total" in drain)
        per_drain += sum(route.vector_clocks for route in drain.values())
        fetches = list(zip(loads, operands, strict=True))
        units = [
            engine,
            # Each half of the accumulators fills and drains in turn.
            (matrix + tiles * (per_drain + REFILL_CLOCKS)) / min(tiles, 2),
            sum(map(operator.mul, loads, fetch_clocks)) + tiles * beside,
            sum(count * operand.vector_clocks for count, operand in fetches) + tiles * per_drain,
            tiles * stores,
        ]
        ends = both + plan.input.vector_clocks + per_drain + stores
        overhead = _TIE_WEIGHT * sum(units) + (steps + tiles) * command_clocks(config)
        return self.problem.y.shape[0] * (max(units) + overhead) + ends


def _group_clocks(config: Config, output: Route, lanes: int) -> float:
    """The drain of one group of channels. Short runs of pixels wait for the transposer."""
    height, width, _ = output.tile.shape
    if output.order[-1] == 2:
        return height * width
    run = height * width if output.order == (2, 0, 1) else output.tile.shape[output.order[-1]]
    blocks = _parts(run, config.transposer_bytes)
    return height * width // run * sum(n * block_clocks(lines, lanes) for lines, n in blocks)


def _parts(size: int, part: int) -> list[tuple[int, int]]:
    """The sizes of an axis's tiles, and how many there are of each."""
    whole, rest = divmod(size, part)
    return [(part, whole)] * (whole > 0) + [(rest, 1)] * (rest > 0)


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
