"""Work of the vector unit that makes a GEMM's input tile by tile, while the engine multiplies."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.kernel.vectors import channel_groups
from weftcore.compiler.backend.lowering.axes import at
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES, DmaWork
from weftcore.compiler.backend.lowering.dma import DmaPlan, needs_of, with_shape, without_repeats
from weftcore.compiler.backend.lowering.patches import Patch, Patches
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.view import View

# Before the names of its pools, which share the scratchpad with the GEMM's.
PREFIX = "prologue's "
# Its steps are short, so its loads run further ahead than a GEMM's.
SLOTS = 3

Box = tuple[range, range, range]


class ProloguePlan(NamedTuple):
    """For one tile: its buffers, of which the `first` is filled first, its loads and its cycles.
    `own` is what else its kind of prologue wants to know.
    """

    needs: dict[str, Need]
    first: str
    work: DmaWork
    cycles: float
    own: Any


class Prologue(ABC):
    """It has the views of its operands. A tile is [rows, columns, channels] of one image."""

    @property
    @abstractmethod
    def outline(self) -> Hashable:
        """All that decides its plans, and so no address and no constant."""

    @property
    def cycles_to_resume(self) -> int:
        """After a drain of the GEMM's has set the lanes up in its own way."""
        return 0

    def cycles_alone(self, workspace: Workspace, result: View) -> float:
        """At least, as a layer of its own, for a result [image, channel, row, column]."""
        images, channels, rows, columns = result.shape
        whole = self.plan(workspace, (rows, columns, channels))
        return (
            images * max(whole.cycles, workspace.bus_cycles(whole.work)) + workspace.memory.refill
        )

    @abstractmethod
    def plan(self, workspace: Workspace, shape: tuple[int, ...]) -> ProloguePlan: ...

    @abstractmethod
    def emit(
        self, workspace: Workspace, plan: ProloguePlan, target: Local, image: int, box: Box
    ) -> None: ...


@dataclass(frozen=True)
class Produced(Patches):
    """The patches of a 1×1 window, where a prologue makes them and no load does."""

    plan: ProloguePlan

    @cached_property
    def dma(self) -> DmaPlan:
        tile = View.dense(0, tuple(map(len, _box(self.largest))), self.largest.image.dtype)
        return DmaPlan(self.config, "input", tile, (0, 1, 2))

    @property
    def needs(self) -> dict[str, Need]:
        return self.dma.needs | self.plan.needs

    @property
    def first_pool(self) -> str:
        return self.plan.first

    @cached_property
    def work(self) -> DmaWork:
        return self.plan.work

    @property
    def vector_cycles(self) -> float:
        return self.plan.cycles

    def produce(self, workspace: Workspace, prologue: Prologue, image: int, patch: Patch) -> Local:
        """As `fetch`."""
        address, is_there = workspace.take("input", (image, box := _box(patch)))
        local = self.dma.place(address, tuple(map(len, box)))
        if not is_there:
            prologue.emit(workspace, self.plan, local, image, box)
        return self._taps(local, patch)


def _box(patch: Patch) -> Box:
    return patch.reaches[0].outputs, patch.reaches[1].outputs, patch.channels


@dataclass(frozen=True)
class BinaryPrologue(Prologue):
    """`Program.vector` of two operands [image, row, column, channel], with this `arithmetic`."""

    operands: tuple[View, View]
    arithmetic: Mapping[str, Any]

    @property
    def outline(self) -> Hashable:
        return tuple(replace(view, address=0) for view in self.operands)

    def plan(self, workspace: Workspace, shape: tuple[int, ...]) -> ProloguePlan:
        config = workspace.config
        tiles = (without_repeats(with_shape(x[0], shape), keeps_last=True) for x in self.operands)
        dmas = [
            DmaPlan(config, PREFIX + name, tile, (0, 1, 2))
            for name, tile in zip(("source", "other"), tiles, strict=True)
        ]
        # The lanes read an operand that is the same in all pixels only once.
        pixels, other_pixels = shape[0] * shape[1], dmas[1].tile.size // shape[2]
        cycles = channel_groups(shape[2], config.byte_lanes, None) * (pixels + other_pixels)
        cycles += VECTOR_COMMAND_CYCLES + sum(dma.vector_cycles for dma in dmas)
        needs = {name: Need(need.size, SLOTS) for name, need in needs_of(*dmas).items()}
        work = DmaWork.total(*(dma.work for dma in dmas))
        return ProloguePlan(needs, dmas[0].first_pool, work, cycles, dmas)

    def emit(
        self, workspace: Workspace, plan: ProloguePlan, target: Local, image: int, box: Box
    ) -> None:
        parts = (without_repeats(view[image, *at(*box)], keeps_last=True) for view in self.operands)
        source, other = (
            dma.fetch(workspace, part).broadcast_to(target.shape)
            for dma, part in zip(plan.own, parts, strict=True)
        )
        workspace.program.vector(target, source, other, **self.arithmetic)
