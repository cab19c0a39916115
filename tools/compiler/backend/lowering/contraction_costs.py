"""What a plan for a contraction costs, in cycles."""

import itertools
import math
import operator
from functools import cache

from weftcore.compiler.backend.kernel.vectors import channel_groups, table_cycles
from weftcore.compiler.backend.lowering.contraction import Contraction
from weftcore.compiler.backend.lowering.contraction_plan import ContractionPlan, Planner
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES, command_cycles
from weftcore.compiler.backend.lowering.dma import DmaPlan
from weftcore.compiler.backend.lowering.patches import Columns, Patches
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.tiling import Tile
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import LUT_SETUP_COMMAND, engine_timing, transposed_block

# What a cycle of the bus, or of a unit that is not the slowest, adds: ties go to less traffic.
_TIE_WEIGHT = 0.02
# What a cycle at the ends of a streamed matmul costs, as the bus fetches later weights meanwhile.
_STREAMED_ENDS = 0.3
# What a matmul loses if the layers beside it cannot work on some of its rows while it does others.
_ALL_ROWS_WEIGHT = 0.03
# Of a prologue and the engine, what a cycle of the quicker adds, as the two wait for each other.
_PROLOGUE_WEIGHT = 0.15


def peak_cycles(problem: Contraction) -> float:
    """For one group, on an engine that is always full."""
    macs = problem.y.shape[1] * math.prod(problem.whole)
    return macs / problem.engine.columns / problem.engine.vector_elements


class MatrixCycles:
    """The engine's cycles for one group, as three factors that each serve many tiles."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._whole = planner, planner.problem.whole
        self._pixels, self._steps = cache(self._pixel_cycles), cache(self._engine_tiles)

    def __call__(self, kind: type[Patches], tile: Tile, images: int) -> int:
        problem, columns = self._planner.problem, self._planner.engine.columns
        parts = _parts(self._whole.outputs, tile.outputs)
        blocks = sum(count * -(-outputs // columns) for outputs, count in parts)
        in_turn = -(-tile.outputs // columns) if problem.layout else 1
        pixels = self._pixels(images, tile.height, tile.width, in_turn)
        # The columns of a single row of windows continue each other.
        height = min(tile.height, 2) if kind is Columns else 1
        steps = self._steps(kind, height, tile.width, *tile[3:])
        return pixels * blocks * steps

    def _pixel_cycles(self, images: int, height: int, width: int, in_turn: int) -> int:
        """For all pixels of all images to pass one of the engine's tiles."""
        timing, batch = self._planner.engine.timing, self._planner.problem.y.shape[1]
        if images > 1:
            lines = _lines(height, width)
            vectors = height * width // lines
            return lines * sum(n * timing.tile(own * vectors) for own, n in _parts(batch, images))
        if self._planner.problem.layout:
            timing = engine_timing(self._planner.config, on_mma=True, packed=True)
        parts = map(_parts, self._whole[:2], (height, width))
        return batch * sum(
            rows * columns * timing.tile(down * across, in_turn)
            for (down, rows), (across, columns) in itertools.product(*parts)
        )

    def _engine_tiles(self, kind: type[Patches], height: int, width: int, *depth: int) -> int:
        """Those of a whole sum, in steps of this depth."""
        return sum(
            math.prod(count for _, count in step)
            * self._planner.engine_tiles(kind, height, width, *(size for size, _ in step))
            for step in itertools.product(*map(_parts, self._whole[3:], depth))
        )


def least_cycles(problem: Contraction, matrix: float, tiles: int, depth: int) -> float:
    """No choice of buffers gets below the engine's own time and the commands'."""
    commands = tiles * (depth + 1) * command_cycles(problem.engine.config)
    # Of the units in `PlanCost.total`, the engine has all of `matrix` and the accumulators half.
    return problem.y.shape[0] * (matrix * (1 + 1.5 * _TIE_WEIGHT) + commands)


class PlanCost:
    """For a plan whose groups each have `tiles` output tiles, of `depth` steps of the sum, and keep
    the engine busy for `matrix` cycles.
    """

    def __init__(
        self,
        workspace: Workspace,
        problem: Contraction,
        plan: ContractionPlan,
        matrix: int,
        tiles: int,
        depth: int,
    ) -> None:
        self.groups, self.matrix, self.tiles, self.depth = problem.y.shape[0], matrix, tiles, depth
        self.command = command_cycles(problem.engine.config)
        # The matrix commands of a step.
        blocks = -(-plan.tile.outputs // problem.engine.columns)
        self.matmuls = _lines(*plan.tile[:2]) * blocks if plan.images > 1 else 1
        self.refill, sharers, bus = workspace.memory.refill, workspace.sharers, workspace.bus_cycles
        self.both_ways = workspace.memory.both_ways
        # For one tile of the input, and one of the weights.
        self.fetches = [sharers * bus(operand.work) for operand in (plan.input, plan.weights)]
        # A first step with all channels waits for the last tile before: about a store and a load.
        waits = workspace.awaits_channels and plan.tile.channels == problem.whole.channels
        self.wait = 2 * self.refill * waits
        self.is_streamed, self.is_overlapped = problem.is_streamed, workspace.is_overlapped
        self.transposes = plan.input.vector_cycles, plan.weights.vector_cycles
        # For one output tile: its drain, its stores, and the loads that go with them.
        self.drain = _drain_cycles(problem, plan)
        self.prologue = 0.0
        if problem.prologue is not None:
            # The lanes are often the slowest unit then, and tiles at the edges give them less.
            inputs, outputs = (_mean_share(problem, plan.tile, x) for x in ("channels", "outputs"))
            self.prologue, self.fetches[0] = inputs * self.transposes[0], inputs * self.fetches[0]
            self.transposes = self.prologue, self.transposes[1]
            self.drain = outputs * self.drain + problem.prologue.cycles_to_resume
        if plan.band is not None:
            if self.transposes[0]:
                # Transposes queue behind the pooling, so the lanes cannot work ahead meanwhile.
                spare = matrix / tiles - self.transposes[0] - self.drain
                self.drain += plan.band.unpooled_share * max(spare, 0)
            # The pooling sets the lanes up in its own way, and so the next drain reloads its table.
            self.drain += plan.band.cycles + LUT_SETUP_COMMAND * (problem.lut is not None)
        targets = problem.targets
        self.stores = sharers * bus(*(plan.drain[name].work for name in targets))
        unread = (*targets, "total", "integers", "lut")
        read = (dma for name, dma in plan.drain.items() if name not in unread)
        self.beside = sharers * bus(*(dma.work for dma in read))

    def total(self, loads: tuple[int, int], ahead: int, by_rows: bool = True) -> float:
        """The slowest unit, plus the first loads and the last drain, which nothing hides.

        Input and weights take so many `loads`, which run `ahead` of the engine by so many steps.
        A plan goes `by_rows` if it finishes some rows before it starts on others.
        """
        tiles, steps = self.tiles, self.tiles * self.depth
        per_step = max(self.matrix / steps, self.command)

        # A step whose loads outlast the step before it leaves the engine waiting.
        fewer = loads.index(min(loads))
        both = sum(self.fetches) + self.beside / self.depth
        single = self.fetches[1 - fewer] + self.beside / self.depth
        engine = per_step * (steps - max(loads))
        for count, bus, prologue in (
            (min(loads), both, self.prologue),
            (max(loads) - min(loads), single, self.prologue * (loads[0] > loads[1])),
        ):
            engine += count * max(per_step, prologue, (bus + self.refill) / ahead)

        reads = sum(map(operator.mul, loads, self.fetches)) + tiles * self.beside
        units = [
            engine,
            # Each half of the accumulators fills and drains in turn.
            (self.matrix + tiles * (self.drain + self.refill)) / min(tiles, 2),
            reads,
            sum(map(operator.mul, loads, self.transposes)) + tiles * self.drain,
            tiles * self.stores,
        ]
        ends = self.wait + both + self.transposes[0] + self.drain + self.stores
        if self.is_streamed:
            ends = _STREAMED_ENDS * (ends - self.fetches[1])
        overhead = _TIE_WEIGHT * sum(units) + (steps * self.matmuls + tiles) * self.command
        overhead += _PROLOGUE_WEIGHT * min(loads[0] * self.prologue, self.matrix)
        if self.is_overlapped and not by_rows:
            overhead += _ALL_ROWS_WEIGHT * engine
        slowest = max(*units, self.both_ways(reads, tiles * self.stores))
        return self.groups * (slowest + overhead) + ends


def _mean_share(problem: Contraction, tile: Tile, depth: str) -> float:
    """How much of the largest tile the mean one has, in its pixels and along the axis `depth`."""
    sizes = ((getattr(problem.whole, x), getattr(tile, x)) for x in ("height", "width", depth))
    return math.prod(size / (-(-size // part) * part) for size, part in sizes)


def _drain_cycles(problem: Contraction, plan: ContractionPlan) -> float:
    """The vector unit's, for one output tile."""
    config, drain = problem.engine.config, plan.drain
    is_wide = any(drain[n].tile.dtype.itemsize > 1 for n in ("output", "other") if n in drain)
    lanes = config.int32_lanes if is_wide else config.byte_lanes
    lanes = config.fp32_lanes if problem.engine.mode.a.is_float and config.has_floats else lanes
    table = table_cycles(config) if "table" in drain else 0
    per_group = _group_cycles(config, drain["output"], lanes) + table
    outputs, cols = plan.tile.outputs, config.engine_cols(problem.engine.on_mma)
    commands = -(-outputs // cols) if cols < config.accumulator_cols else 1
    cycles = channel_groups(outputs, lanes, cols) * per_group + commands * VECTOR_COMMAND_CYCLES
    if problem.promote_every:
        cycles *= 1 + -(-math.prod(problem.whole[3:]) // problem.promote_every)
    if plan.code is not None:
        cycles = plan.code.cycles + cycles * ("integers" in drain or "total" in drain)
    return cycles + sum(dma.vector_cycles for dma in drain.values())


def _group_cycles(config: Config, output: DmaPlan, lanes: int) -> float:
    """The drain of one group of channels. Short runs of pixels wait for the transposer."""
    *pixels, _ = output.tile.shape
    if not output.is_turned:
        return math.prod(pixels)
    run = math.prod(pixels) if output.order == (2, 0, 1) else pixels[output.order[-1]]
    blocks = _parts(run, config.transposer_bytes)
    return math.prod(pixels) // run * sum(n * transposed_block(lines, lanes) for lines, n in blocks)


def _lines(height: int, width: int) -> int:
    """A matrix command has two loops over pixels, so it takes only one row of several images."""
    return height if width > 1 else 1


def _parts(size: int, part: int) -> list[tuple[int, int]]:
    """The sizes of an axis's tiles, and how many there are of each."""
    whole, rest = divmod(size, part)
    return [(part, whole)] * (whole > 0) + [(rest, 1)] * (rest > 0)
