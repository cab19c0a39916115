"""A convolution with one input channel in each group, on the depthwise unit."""

import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from weftcore.compiler.backend.kernel.depthwise import depthwises, most_taps
from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local, whole_words
from weftcore.compiler.backend.kernel.vectors import channel_groups
from weftcore.compiler.backend.lowering.axes import at, cut, tile_counts, tile_sizes
from weftcore.compiler.backend.lowering.contraction import Contraction
from weftcore.compiler.backend.lowering.contraction_plan import (
    ContractionPlan,
    Planner,
    with_own_code,
)
from weftcore.compiler.backend.lowering.contraction_tiles import OutputTile, TileLoops
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES, DmaWork, command_cycles
from weftcore.compiler.backend.lowering.dma import DmaPlan, needs_of, with_shape
from weftcore.compiler.backend.lowering.patches import Patches, Terms
from weftcore.compiler.backend.lowering.prologue import (
    PREFIX,
    SLOTS,
    Box,
    Prologue,
    ProloguePlan,
)
from weftcore.compiler.backend.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.backend.tiling import Tile
from weftcore.compiler.backend.view import View
from weftcore.compiler.optimisations import Optimisation
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import Element, depthwise_group

# What a cycle of a unit that is not the slowest adds: ties go to less traffic.
_TIE_WEIGHT = 0.05
_WIDTHS_TRIED = 6
_NOT_LOADED = "parts", "integers", "lut"


def plan_depthwise(
    workspace: Workspace, problem: Contraction, search: "type[DepthwiseSearch] | None" = None
) -> ContractionPlan | None:
    """For one group with all channels of x, and weights [1, o, kh, kw, 1]. A tile's `channels` are
    those that its outputs read. None if not even one pixel of one channel fits.
    """
    key = "depthwise", problem.outline, problem.scaled is None, workspace.room, workspace.sharers
    if key not in workspace.plans:
        plans = (search or DepthwiseSearch)(workspace, problem).plans()
        workspace.plans[key] = min(plans, key=lambda plan: plan.cycles, default=None)
    return with_own_code(workspace.config, problem, workspace.plans[key])


def convolve_channels(workspace: Workspace, problem: Contraction, plan: ContractionPlan) -> None:
    nest = _DepthwiseLoops(workspace, problem, plan)
    nest.divide()
    workspace.emit_loop(problem, plan, nest.run)


@dataclass(frozen=True)
class DepthwisePrologue(Prologue):
    """Of a problem that takes one pass of the unit, and has no second operand."""

    problem: Contraction

    @property
    def outline(self) -> Hashable:
        return self.problem.outline

    @property
    def cycles_to_resume(self) -> int:
        return timing.LUT_SETUP_COMMAND * (self.problem.lut is not None)

    def search(self, workspace: Workspace) -> "DepthwiseSearch":
        return DepthwiseSearch(workspace, self.problem)

    def plan(self, workspace: Workspace, shape: tuple[int, ...]) -> ProloguePlan:
        search = self.search(workspace)
        rows, columns, outputs = shape
        own = search.plan(Tile(rows, columns, outputs, *search.taps, outputs // search.multiplier))
        cycles = search.unit_cycles(own) + own.input.vector_cycles + own.weights.vector_cycles

        def renamed(dma: DmaPlan) -> DmaPlan:
            return replace(dma, name=PREFIX + dma.name)

        drain = {name: renamed(dma) for name, dma in own.drain.items() if name != "output"}
        patches, weights = replace(own.input, pool=PREFIX + "input"), renamed(own.weights)
        needs = {
            name: Need(need.size, 1 if name == PREFIX + "lut" else SLOTS)
            for name, need in needs_of(patches.dma, weights, *drain.values()).items()
        }
        beside = (dma.work for name, dma in drain.items() if name not in _NOT_LOADED)
        work = DmaWork.total(patches.work, weights.work, *beside)
        own = replace(own, input=patches, weights=weights, drain=drain)
        return ProloguePlan(needs, patches.first_pool, work, cycles, own)

    def emit(
        self, workspace: Workspace, plan: ProloguePlan, target: Local, image: int, box: Box
    ) -> None:
        _DepthwiseLoops(workspace, self.problem, plan.own).requantize(
            target, OutputTile(0, image, *box)
        )


def kernel_parts(problem: Contraction, tile: Tile) -> list[tuple[range, range]]:
    down, across = map(cut, problem.window.kernel, tile[3:5])
    return list(itertools.product(down, across))


class DepthwiseSearch:
    """The pool "parts" holds what the lanes take in a pass of their own: the sums of each part of
    a large kernel, or the bytes to which they add a residual.
    """

    def __init__(self, workspace: Workspace, problem: Contraction) -> None:
        self.workspace, self.config, self.problem = workspace, workspace.config, problem
        self.planner = Planner(workspace, problem, packs_weights=False)
        # The unit's results do not pass through the transposer.
        self.planner.optimisations -= {Optimisation.FUSED_TRANSPOSE}
        self.channels = problem.x.shape[-1]
        self.multiplier = problem.y.shape[-1] // self.channels
        self.taps, self.group = self.limits()
        self.weights = cache(self._weights)

    def limits(self) -> tuple[tuple[int, int], int]:
        """The taps of one call, and the outputs that the lanes take together."""
        down, across = self.problem.window.kernel
        across = tile_sizes(across, most=most_taps(self.config))[0]
        down = tile_sizes(down, most=most_taps(self.config) // across)[0]
        return (down, across), depthwise_group(self.config, Element.INT8)

    def plans(self) -> Iterator[ContractionPlan]:
        """For each width and number of channels, the two highest tiles that fit."""
        (height, width), unit = self.problem.y.shape[2:4], max(self.group // self.multiplier, 1)
        for depths, widths in (
            (tile_sizes(self.channels, unit), tile_sizes(width)[:_WIDTHS_TRIED]),
            (tile_sizes(min(self.channels, unit)), tile_sizes(width)),
        ):
            found = [
                plan
                for channels, columns in itertools.product(depths, widths)
                for plan in itertools.islice(self._fitting(height, columns, channels), 2)
            ]
            if found:
                yield from found
                return

    def _fitting(self, height: int, width: int, channels: int) -> Iterator[ContractionPlan]:
        outputs, room = channels * self.multiplier, self.workspace.room
        # A bound that spares most plans: what is not on chip already has two buffers.
        moved = sum(not isinstance(view, Local) for view in (self.problem.x, self.problem.y))
        for rows in tile_sizes(height):
            if 2 * moved * rows * width * channels > room:
                continue
            plan = self.plan(Tile(rows, width, outputs, *self.taps, channels))
            if (spare := room - footprint(self.config, plan.needs)) >= 0:
                # What is left lets the loads run further ahead.
                ahead = sum(
                    whole_words(self.config, plan.needs[x].size) for x in ("input", "weights")
                )
                slots = 2 + (spare >= ahead)
                yield replace(plan, slots=(slots, slots), cycles=self._cycles(plan))

    def plan(self, tile: Tile) -> ContractionPlan:
        patches = self.planner.input(Patches, *tile[:2], *tile[3:])
        drain, parts = self.planner.drain(*tile[:3]), len(kernel_parts(self.problem, tile))
        if parts > 1 or self.problem.scaled:
            shape = (parts, *tile[:3])
            sums = View.dense(0, shape, np.int32 if parts > 1 else np.int8)
            drain = drain | {"parts": DmaPlan(self.config, "parts", sums, (0, 1, 2, 3))}
        weights = self.weights(tile.outputs)
        return ContractionPlan(tile, patches, weights, drain, self.planner.code(*tile[:3]))

    def _weights(self, outputs: int) -> DmaPlan:
        tile = with_shape(self.problem.weights[0, ..., 0], (outputs, *self.taps))
        return DmaPlan(self.config, "weights", tile, (1, 2, 0))

    def _cycles(self, plan: ContractionPlan) -> float:
        """The slowest unit, plus the first loads and the last store, which nothing hides."""
        problem, workspace, drain = self.problem, self.workspace, plan.drain
        tiles = problem.y.shape[1] * math.prod(tile_counts(problem.y.shape[2:], plan.tile[:3]))
        parts = len(kernel_parts(problem, plan.tile))
        targets = problem.targets
        beside = [dma for name, dma in drain.items() if name not in (*targets, *_NOT_LOADED)]
        loads = parts * workspace.bus_cycles(plan.input.work, plan.weights.work)
        loads += workspace.bus_cycles(*(dma.work for dma in beside))
        stores = workspace.bus_cycles(*(drain[name].work for name in targets))
        vector = parts * (self.unit_cycles(plan) + plan.input.vector_cycles)
        vector += sum(dma.vector_cycles for dma in drain.values())
        vector += self.parts_cycles(plan) if "parts" in drain else 0
        vector += 0 if plan.code is None else plan.code.cycles
        loads, stores = (workspace.sharers * cycles for cycles in (loads, stores))
        # A buffer that is free takes a while to fill again.
        units = vector, loads, stores, (vector + loads + workspace.memory.refill) / 2
        each = (
            max(*units, workspace.memory.both_ways(loads, stores))
            + _TIE_WEIGHT * sum(units)
            + command_cycles(self.config)
        )
        return tiles * each + loads + stores

    def parts_cycles(self, plan: ContractionPlan) -> float:
        """The pass that takes a tile out of the pool "parts"."""
        parts = len(kernel_parts(self.problem, plan.tile))
        lanes = self.config.int32_lanes if parts > 1 else self.config.byte_lanes
        groups = math.prod(plan.tile[:2]) * channel_groups(plan.tile.outputs, lanes, None)
        return groups * (parts + 1) + VECTOR_COMMAND_CYCLES

    def unit_cycles(self, plan: ContractionPlan) -> float:
        tile, drain = plan.tile, plan.drain
        first = next(drain[name] for name in ("parts", "integers", "output") if name in drain)
        target = Local.dense(0, tile[:3], first.tile.dtype)
        weights = plan.weights.place(0, plan.weights.tile.shape).transpose(1, 2, 0)
        zero_points = 0, (weights[0, 0] if "zeros" in drain else 0)
        table = target if "table" in drain else None
        commands = depthwises(self.config, target, plan.input.taps(), weights, zero_points, table)
        each = command_cycles(self.config)
        return sum(timing.depthwise_cycles(self.config, command) + each for command in commands)


class _DepthwiseLoops(TileLoops):
    """It uses no accumulators: a tile's sums are made as they are drained."""

    def run(self) -> None:
        for tile in self.tiles():
            self.drain(tile, AccumulatorView(0, self.problem.y[tile.place].shape))

    def plain(self, tile: OutputTile, x: AccumulatorView | Local, name: str) -> Local:
        problem, program, dmas = self.problem, self.workspace.program, self.plan.drain
        parts = kernel_parts(problem, self.plan.tile)
        if len(parts) > 1:
            sums = dmas["parts"].reserve(self.workspace, (len(parts), *x.shape))
            for number, taps in enumerate(parts):
                self._convolve(sums[number], tile, taps)
            return super().plain(tile, sums.transpose(1, 2, 0, 3), name)
        result = self.room_for(tile, name)
        if problem.scaled is None:
            self.requantize(result, tile)
            return result
        own = dmas["parts"].reserve(self.workspace, (1, *x.shape))[0]
        own = replace(own, dtype=(problem.lut or problem.requantize or own).dtype)
        self.requantize(own, tile)
        program.vector(result, own, self.fetch("other", tile), scaled=problem.scaled)
        return result

    def requantize(self, target: Local, tile: OutputTile) -> None:
        """The whole kernel, and all that the lanes do to its sums with no second operand."""
        (taps,), requantize = kernel_parts(self.problem, self.plan.tile), self.problem.requantize
        table = self.fetch("table", tile)
        self._convolve(target, tile, taps, table=table, requantize=requantize, lut=self.lut())

    def _convolve(
        self, target: Local, tile: OutputTile, taps: tuple[range, range], **arithmetic: Any
    ) -> None:
        problem, program = self.problem, self.workspace.program
        zero_points = problem.input_zero, self.fetch("zeros", tile) or problem.weight_zero
        program.depthwise(
            target, *operands(self, tile, taps), zero_points=zero_points, **arithmetic
        )


def operands(nest: TileLoops, tile: OutputTile, taps: tuple[range, range]) -> tuple[Local, Local]:
    """The windows and the weights for some taps of a tile, as `Program.depthwise` takes them."""
    plan, kernels = nest.plan, nest.problem.weights
    multiplier = plan.tile.outputs // plan.tile.channels
    channels = range(tile.outputs.start // multiplier, tile.outputs.stop // multiplier)
    # Weights first: they never wait for the layer before.
    weights = plan.weights.fetch(nest.workspace, kernels[0, *at(tile.outputs, *taps), 0])
    return nest.windows(tile, Terms(*taps, channels)), weights.transpose(1, 2, 0)
