"""A float depthwise convolution, on the float lanes.

The pool "parts" holds a tile's FP32 sums, which then take a GEMM's usual drain, and those of the
latest part of a large kernel.
"""

from dataclasses import dataclass, replace

import numpy as np

from weftcore.compiler.backend.kernel.float_depthwise import float_depthwise_cycles
from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.lowering import elementwise
from weftcore.compiler.backend.lowering.contraction import Contraction
from weftcore.compiler.backend.lowering.contraction_plan import ContractionPlan
from weftcore.compiler.backend.lowering.contraction_tiles import OutputTile, TileLoops
from weftcore.compiler.backend.lowering.costs import float_pass_cycles
from weftcore.compiler.backend.lowering.dma import DmaPlan
from weftcore.compiler.backend.lowering.patches import Patches
from weftcore.compiler.backend.lowering.prologue import PREFIX, Box, ProloguePlan
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.tiling import Tile
from weftcore.compiler.backend.view import View
from weftcore.compiler.ops.conv.depthwise import (
    DepthwisePrologue,
    DepthwiseSearch,
    kernel_parts,
    operands,
    plan_depthwise,
)
from weftcore.golden.spec.reduction_order import lane_part


def convolve_floats(workspace: Workspace, problem: Contraction) -> None:
    if (plan := plan_depthwise(workspace, problem, _Search)) is None:
        # Loads skip no pixels along a run of memory, which a large dilation needs. So end the runs.
        *pixels, channels = problem.x.shape
        x = workspace.temporary((*pixels, channels + 1), problem.x.dtype)[..., :channels]
        elementwise.copy(workspace, problem.x, x)
        plan = plan_depthwise(workspace, problem := replace(problem, x=x), _Search)
    assert plan is not None, "every configuration has room for one part of one output's window"
    nest = _FloatLoops(workspace, problem, plan)
    nest.divide()
    workspace.emit_loop(problem, plan, nest.run)


class _Search(DepthwiseSearch):
    def limits(self) -> tuple[tuple[int, int], int]:
        return lane_part(self.problem.window.kernel), self.config.fp32_lanes

    def plan(self, tile: Tile) -> ContractionPlan:
        patches = self.planner.input(Patches, *tile[:2], *tile[3:])
        shape = (1 if self.taps == self.problem.window.kernel else 2, *tile[:3])
        parts = DmaPlan(self.config, "parts", View.dense(0, shape, np.float32), (0, 1, 2, 3))
        drain, code = self.planner.drain(*tile[:3]) | {"parts": parts}, self.planner.code(*tile[:3])
        # The lanes run their commands in order, so one buffer serves all tiles' sums.
        weights, kept = self.weights(tile.outputs), (("parts", 1),)
        return ContractionPlan(tile, patches, weights, drain, code, kept=kept)

    def unit_cycles(self, plan: ContractionPlan) -> float:
        return float_depthwise_cycles(self.config, plan.tile[:3], plan.tile[3:5])

    def parts_cycles(self, plan: ContractionPlan) -> float:
        reads = 2 * len(kernel_parts(self.problem, plan.tile)) - 2 + (plan.code is None)
        return float_pass_cycles(self.config, plan.tile[:3], reads) if reads else 0


@dataclass(frozen=True)
class FloatDepthwisePrologue(DepthwisePrologue):
    """Of a whole kernel. The drain, with any formula, writes the GEMM's input."""

    def search(self, workspace: Workspace) -> DepthwiseSearch:
        return _Search(workspace, self.problem)

    def plan(self, workspace: Workspace, shape: tuple[int, ...]) -> ProloguePlan:
        plan = super().plan(workspace, shape)
        needs = plan.needs | {PREFIX + "parts": Need(plan.needs[PREFIX + "parts"].size, slots=1)}
        if (code := plan.own.code) is None:
            drain = float_pass_cycles(workspace.config, shape, reads=1)
        else:
            drain, needs["scratch"] = code.cycles, Need(code.scratch_bytes, slots=1)
        return plan._replace(needs=needs, cycles=plan.cycles + drain)

    def emit(
        self, workspace: Workspace, plan: ProloguePlan, target: Local, image: int, box: Box
    ) -> None:
        own, tile, epilogue = plan.own, OutputTile(0, image, *box), self.problem.epilogue
        output = DmaPlan(workspace.config, "output", Local.dense(0, own.tile[:3], target.dtype), ())
        drain = own.drain | {"output": output}
        code = epilogue and epilogue.code(workspace.config, drain)
        nest = _FloatLoops(workspace, self.problem, replace(own, drain=drain, code=code), target)
        nest.drain(tile, nest.sums(tile))


class _FloatLoops(TileLoops):
    """With a `target`, the result goes there."""

    def __init__(
        self,
        workspace: Workspace,
        problem: Contraction,
        plan: ContractionPlan,
        target: Local | None = None,
    ) -> None:
        super().__init__(workspace, problem, plan)
        self._target = target

    def run(self) -> None:
        for tile in self.tiles():
            self.drain(tile, self.sums(tile))

    def room_for(self, tile: OutputTile, name: str) -> Local:
        return self._target or super().room_for(tile, name)

    def sums(self, tile: OutputTile) -> Local:
        program, dma = self.workspace.program, self.plan.drain["parts"]
        buffers = dma.reserve(self.workspace, (dma.tile.shape[0], *map(len, tile[2:])))
        sums, (first, *later) = buffers[0], kernel_parts(self.problem, self.plan.tile)
        program.depthwise(sums, *operands(self, tile, first))
        for taps in later:
            program.depthwise(buffers[1], *operands(self, tile, taps))
            program.floats(sums, sums, c=buffers[1])
        return sums
