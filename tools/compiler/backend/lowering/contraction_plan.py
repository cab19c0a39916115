"""How a contraction runs: its tile, the DMA plans of its operands, and their buffers."""

import math
from dataclasses import dataclass, replace
from functools import cache

from weftcore.compiler.backend.kernel.matrix import reduction_loops
from weftcore.compiler.backend.kernel.operands import is_run
from weftcore.compiler.backend.kernel.vectors import can_transpose
from weftcore.compiler.backend.lowering.contraction import (
    COPY,
    PER_CHANNEL,
    Contraction,
    channel_group,
)
from weftcore.compiler.backend.lowering.dma import (
    DmaPlan,
    first_images,
    needs_of,
    with_shape,
    without_repeats,
)
from weftcore.compiler.backend.lowering.flat_windows import Gathered
from weftcore.compiler.backend.lowering.lanes.code import LaneCode
from weftcore.compiler.backend.lowering.patches import Patches, Terms
from weftcore.compiler.backend.lowering.pooling import BandPlan
from weftcore.compiler.backend.lowering.prologue import Produced
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.tiling import Tile
from weftcore.compiler.backend.view import View
from weftcore.compiler.optimisations import Optimisation
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.reduction_order import stretches


@dataclass(frozen=True)
class ContractionPlan:
    """The sum is always the innermost loop. With `weights_stay`, the loop over output channels is
    the outermost, and otherwise that over pixels. A tile is loaded only if no buffer holds it.
    The drain's operands in `kept` have a buffer for each of so many tiles of output channels.
    A tile may be so many whole `images`.
    """

    tile: Tile
    input: Patches
    weights: DmaPlan
    drain: dict[str, DmaPlan]
    code: LaneCode | None
    weights_stay: bool = False
    slots: tuple[int, int] = (2, 2)
    kept: tuple[tuple[str, int], ...] = ()
    cycles: float = 0
    images: int = 1
    band: BandPlan | None = None

    @property
    def needs(self) -> dict[str, Need]:
        needs = self.input.needs | needs_of(self.weights, *self.drain.values())
        for name, slots in (*zip(("input", "weights"), self.slots, strict=True), *self.kept):
            needs[name] = Need(needs[name].size, slots)
        if "lut" in needs:
            needs["lut"] = Need(needs["lut"].size, slots=1)
        if self.band is not None:
            needs["output"] = self.band.need
        if self.code is not None:
            # A prologue's formula shares it, as the lanes run their commands in order.
            size = max(self.code.scratch_bytes, needs.get("scratch", Need(0)).size)
            needs["scratch"] = Need(size, slots=1)
        if self.weights.is_streamed:
            del needs["weights"]
        return needs


def with_own_code(
    config: Config, problem: Contraction, plan: ContractionPlan | None
) -> ContractionPlan | None:
    """Problems of one outline share a plan, but each has the terms of its own epilogue."""
    epilogue = problem.epilogue
    return plan and replace(plan, code=epilogue and epilogue.code(config, plan.drain))


class Planner:
    """Makes the plan for any tile of one problem. Plans share the DMA plans that they can.

    With `packs_weights`, the weights will be laid out in the order that the plan chooses.
    """

    def __init__(self, workspace: Workspace, problem: Contraction, packs_weights: bool) -> None:
        self.workspace = workspace
        self.config, self.optimisations = workspace.config, workspace.optimisations
        self.problem, self.engine, self.packs_weights = problem, problem.engine, packs_weights
        self.input, self.weights = cache(self._input), cache(self._weights)
        self.drain, self.code = cache(self._drain), cache(self._code)
        self.engine_tiles = cache(self._engine_tiles)
        self.band = cache(self._band)

    def plan(self, kind: type[Patches], tile: Tile, images: int = 1) -> ContractionPlan:
        """With two buffers for each operand."""
        patches = self.input(kind, *tile[:2], *tile[3:], images=images)
        weights = self.weights(patches.order, *tile[2:])
        shape = (images, *tile[:3]) if images > 1 else tile[:3]
        drain, code, band = self.drain(*shape), self.code(*shape), self.band(*shape)
        return ContractionPlan(tile, patches, weights, drain, code, images=images, band=band)

    def _input(
        self, kind: type[Patches], height: int, width: int, *depth: int, images: int = 1
    ) -> Patches:
        window, terms = self.problem.window, Terms(*map(range, depth))
        image = first_images(self.problem.x[0], images)
        largest = self.problem.patch(image, range(height), range(width), terms)
        if (prologue := self.problem.prologue) is not None:
            plan = prologue.plan(self.workspace, (height, width, depth[2]))
            return Produced(self.config, largest, plan)
        if kind is Gathered:
            order = stretches(window.kernel, image.shape[2], channel_group(self.engine))
            return Gathered(self.config, largest, tuple(order))
        return kind(self.config, largest)

    def _weights(self, order: tuple[int, ...], *shape: int) -> DmaPlan:
        weights, along_k = self.problem.weights[0], [axis + 1 for axis in order]
        if self.packs_weights:
            weights = View.dense(0, weights.shape, weights.dtype, (0, *along_k))
        # The array takes a tile in either orientation, and the MMA unit along k alone.
        is_turned = weights.shape[0] > 1 and is_run(weights, 0) and not self.engine.on_mma
        part = self.problem.weights_of(range(shape[0]), Terms(*map(range, shape[1:])))
        order = (*along_k, 0) if is_turned else (0, *along_k)
        tile, is_streamed = with_shape(weights, list(map(len, part))), self.problem.is_streamed
        return DmaPlan(self.config, "weights", tile, order, is_streamed=is_streamed)

    def _drain(self, *shape: int) -> dict[str, DmaPlan]:
        """The DMA plans of all that has the extent of an output tile."""
        problem, tiles = self.problem, dict[str, View]()
        for name, view in problem.drained.items():
            if name.startswith(COPY):
                continue
            if name in PER_CHANNEL:
                tiles[name] = with_shape(view[0], shape[-1:])
                continue
            own = band.pooled if name == "pooled" and (band := self.band(*shape)) else shape
            tiles[name] = with_shape(first_images(view[0], math.prod(shape[:-3])), own)
            if name in ("other", "preload"):
                tiles[name] = without_repeats(tiles[name], keeps_last=True)
        if (epilogue := problem.epilogue) is not None:
            tiles |= {name: without_repeats(tiles[name]) for name in epilogue.operands}
            if epilogue.integers is not None:
                tiles["integers"] = View.dense(0, shape, epilogue.integers)
        if problem.lut is not None:
            tiles["lut"] = problem.lut
        if problem.promote_every:
            tiles["total"] = View.dense(0, shape, self.engine.mode.accumulator.dtype)
        dmas = {
            name: DmaPlan(self.config, name, tile, tuple(range(tile.ndim)))
            for name, tile in tiles.items()
        }
        if self._drain_transposes(dmas["output"]):
            dmas["output"] = replace(dmas["output"], order=tiles["output"].order)
        return dmas

    def _drain_transposes(self, output: DmaPlan) -> bool:
        """The integer lanes then write a tile as memory has it, and it needs no staging."""
        is_on_lanes = not self.engine.mode.a.is_float and self.problem.epilogue is None
        is_on_lanes = is_on_lanes and self.problem.pooling is None
        may_fuse = Optimisation.FUSED_TRANSPOSE in self.optimisations and is_on_lanes
        return may_fuse and output.is_staged and can_transpose(self.config, output.tile)

    def _band(self, *shape: int) -> BandPlan | None:
        pooled = self.problem.pooled
        return pooled and pooled.plan(self.config, shape)

    def _code(self, *shape: int) -> LaneCode | None:
        epilogue = self.problem.epilogue
        return epilogue and epilogue.code(self.config, self.drain(*shape))

    def _engine_tiles(self, kind: type[Patches], height: int, width: int, *depth: int) -> int:
        """How many of the engine's tiles a step of the sum takes, with k packed as it can be."""
        if self.problem.is_flat or self.problem.layout or self.problem.prologue:
            return -(-depth[2] // self.engine.vector_elements)
        patches = self.input(kind, height, width, *depth)
        weights = self.weights(patches.order, 2, *depth)
        on_chip = weights.place(0, weights.tile.shape).transpose(1, 2, 3, 0)
        outer, along = reduction_loops(self.engine, patches.taps(), on_chip)
        return math.prod(loop.trips for loop in outer) * -(
            -along.trips // self.engine.vector_elements
        )
