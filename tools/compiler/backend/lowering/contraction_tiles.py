"""The tiled loop nest of a contraction."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local
from weftcore.compiler.backend.kernel.packed import PackedWeights
from weftcore.compiler.backend.lowering.axes import at, cut, image_tiles, tile_counts
from weftcore.compiler.backend.lowering.contraction import COPY, PER_CHANNEL, Contraction
from weftcore.compiler.backend.lowering.contraction_plan import ContractionPlan
from weftcore.compiler.backend.lowering.dma import without_repeats
from weftcore.compiler.backend.lowering.epilogue import Epilogue
from weftcore.compiler.backend.lowering.patches import Terms
from weftcore.compiler.backend.lowering.pooling import Bands
from weftcore.compiler.backend.lowering.prologue import Produced
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.tiling import Tiling
from weftcore.compiler.optimisations import Optimisation


class OutputTile(NamedTuple):
    group: int
    image: int | slice
    rows: range
    columns: range
    outputs: range

    @property
    def place(self) -> tuple[Any, ...]:
        """Its index in y."""
        return self.group, self.image, *at(self.rows, self.columns, self.outputs)

    def as_summed(self, view: Local) -> Local:
        """With its pixels in the accumulators' order. There a row of all images lies together,
        since that is what one matrix command can take.
        """
        return view.transpose(1, 0, *range(2, view.ndim)) if isinstance(self.image, slice) else view


def contract(workspace: Workspace, problem: Contraction, plan: ContractionPlan) -> None:
    nest, start = TileLoops(workspace, problem, plan), len(workspace.program)
    needs = nest.divide()
    workspace.emit_loop(problem, plan, nest.run)
    groups, images = problem.y.shape[:2]
    tiling = Tiling(
        engine=problem.engine,
        groups=groups,
        images=images,
        whole=problem.whole,
        tile=plan.tile,
        tile_images=plan.images,
        weights_stay=plan.weights_stay,
        buffers={name: (need.slots, need.size) for name, need in needs.items()},
        commands=range(start, len(workspace.program)),
    )
    workspace.tilings.append(tiling)


def _output_tiles(problem: Contraction, plan: ContractionPlan) -> Iterator[OutputTile]:
    groups, images, *sizes = problem.y.shape
    rows, columns, blocks = map(cut, sizes, plan.tile[:3])
    patches = list(itertools.product(image_tiles(images, plan.images), rows, columns))
    for group in range(groups):
        if plan.weights_stay:
            yield from (OutputTile(group, *patch, block) for block in blocks for patch in patches)
        else:
            yield from (OutputTile(group, *patch, block) for patch in patches for block in blocks)


class _Link(NamedTuple):
    """The `terms` that a chain takes from one `step`, whose operands are on chip together."""

    step: Terms
    terms: Terms


def _chains(problem: Contraction, plan: ContractionPlan) -> list[list[_Link]]:
    """The sum in the order of k, as the chains that are summed in the engine.

    A promoted chain may end within a step, which then runs tap by tap.
    """
    down, across, channels = map(cut, problem.whole[3:], plan.tile[3:])
    steps = [Terms(*taps, part) for part in channels for taps in itertools.product(down, across)]
    if not (length := problem.promote_every):
        return [[_Link(step, step) for step in steps]]
    chains, summed = list[list[_Link]](), 0
    for step in steps:
        for row, column in itertools.product(step.down, step.across):
            tap, rest = (range(row, row + 1), range(column, column + 1)), step.channels
            while part := rest[: length - summed % length]:
                if summed % length == 0:
                    chains.append([])
                chains[-1].append(_Link(step, Terms(*tap, part)))
                rest, summed = rest[len(part) :], summed + len(part)
    return chains


class TileLoops:
    """The buffers of a plan, its loops, and the drain of each tile."""

    def __init__(self, workspace: Workspace, problem: Contraction, plan: ContractionPlan) -> None:
        self.workspace, self.problem, self.plan = workspace, problem, plan
        self._total: Local | None = None
        self._bands: Bands | None = None
        if (pooled := problem.pooled) and plan.band:
            self._bands = Bands(workspace, pooled, plan.band, plan.drain["pooled"])

    def divide(self) -> dict[str, Need]:
        """Divide the scratchpad. Gives what the pools have."""
        workspace, plan, needs = self.workspace, self.plan, self.plan.needs
        if Optimisation.DOUBLE_BUFFERING not in workspace.optimisations:
            needs = {name: Need(need.size, slots=1) for name, need in needs.items()}
        first = plan.input.first_pool, plan.weights.first_pool
        workspace.divide(needs, first, plan.weights.name if self.problem.is_streamed else None)
        return needs

    def run(self) -> None:
        chains, pending = _chains(self.problem, self.plan), list[Callable[[], None]]()
        for tile in self.tiles():
            for number, links in enumerate(chains):
                sums = self._chain(tile, links, pending)
                pending = [partial(self.drain, tile, sums, number == 0, links is chains[-1])]
        pending[0]()

    def tiles(self) -> Iterator[OutputTile]:
        tile = 1, self.plan.images, *self.plan.tile[:3]
        count = math.prod(tile_counts(self.problem.y.shape, tile))
        return self.workspace.within_limit(_output_tiles(self.problem, self.plan), count)

    def _chain(
        self, tile: OutputTile, links: list[_Link], pending: list[Callable[[], None]]
    ) -> AccumulatorView:
        """`pending` is the drain of the chain before. It waits for that chain's matmul, so it
        must not stand before this chain's transposes in the vector queue, nor before the inputs
        that a prologue has room to make meanwhile.
        """
        problem, mode, program = self.problem, self.problem.engine.mode, self.workspace.program
        row, sums = self.workspace.next_accumulators(), None
        # With one half of the accumulators, the first step would overwrite what is to be drained.
        has_halves = Optimisation.DOUBLE_BUFFERING in self.workspace.optimisations
        ahead = self.plan.slots[0] - 2 if problem.prologue and has_halves else 0
        for number, (step, terms) in enumerate(links):
            # Weights first: they never wait for the layer before.
            weights = self._weights(tile, step)
            zero = self.fetch("zeros", tile) or problem.weight_zero
            taps = tile.as_summed(self.windows(tile, step))
            if terms != step:
                taps, weights = self._part_of_step(taps, weights, terms.within(step))
            # Promoted chains start from zero, and the drain adds them to the preload.
            preload = None if number or problem.promote_every else self.fetch("preload", tile)
            for drain in pending if number == min(ahead, len(links) - 1) else ():
                drain()
            if preload is not None:
                sums = program.seed(preload.broadcast_to(problem.y[tile.place].shape), at=row)
            sums = program.matrix(
                taps[:, :, 0, 0] if problem.layout else taps,
                weights,
                at=row,
                accumulate=sums is not None,
                zero_points=(0 if problem.engine.on_mma else problem.input_zero, zero),
                dtype=mode.accumulator.dtype,
                saturate=mode.saturate,
                sparse=mode.sparse,
                formats=(mode.b.name, mode.a.name) if mode.is_scaled else None,
            )
        assert sums is not None
        return sums

    def _part_of_step(self, taps: Local, weights: Any, part: Terms) -> tuple[Local, Local]:
        _, *along_k = self.problem.weights_of(range(0), part)
        return taps[..., *at(*part)], weights[at(*along_k)]

    def windows(self, tile: OutputTile, step: Terms) -> Local:
        """The input of a step, as [output h, output w, tap h, tap w, channel]."""
        problem, patches = self.problem, self.plan.input
        patch = problem.patch(problem.x[tile.group, tile.image], tile.rows, tile.columns, step)
        if isinstance(patches, Produced) and problem.prologue is not None:
            assert isinstance(tile.image, int)
            return patches.produce(self.workspace, problem.prologue, tile.image, patch)
        return patches.fetch(self.workspace, patch, problem.input_zero)

    def _weights(self, tile: OutputTile, step: Terms) -> Local | PackedWeights:
        """As `Program.matrix` takes them."""
        problem, part = self.problem, self.problem.weights_of(tile.outputs, step)
        weights = self.plan.weights.fetch(self.workspace, problem.weights[tile.group, *at(*part)])
        if problem.layout is None:
            return weights.transpose(1, 2, 3, 0)
        return problem.layout.weights(weights[:, 0], len(tile.outputs))

    def drain(
        self,
        tile: OutputTile,
        chain: AccumulatorView | Local,
        is_first: bool = True,
        is_last: bool = True,
    ) -> None:
        """From the accumulators to memory, for one chain. Only `promote_every` makes several."""
        source = self._promote(tile, chain, is_first) if self.problem.promote_every else chain
        if not is_last:
            return
        if (epilogue := self.problem.epilogue) is None:
            results = {"output": self.plain(tile, source, "output")}
        else:
            source = source if epilogue.integers is None else self.plain(tile, source, "integers")
            results = self._epilogue(tile, source, epilogue)
        for name, result in results.items():
            target = self.problem.drained[name][tile.place]
            self.plan.drain[name].send(self.workspace, target, result)
            if (copy := self.problem.drained.get(COPY + name)) is not None:
                self.workspace.program.store(copy[tile.place], result)
        if self._bands is not None:
            self._bands.pool(results["output"], (tile.group, tile.image), *tile[2:])

    def fetch(self, name: str, tile: OutputTile, *, keeps_last: bool = True) -> Local | None:
        """A tile's part of an operand, without its repeats, if the problem has that operand."""
        if (view := self.problem.drained.get(name)) is None:
            return None
        part = view[tile.group, *at(tile.outputs)] if name in PER_CHANNEL else view[tile.place]
        return self.plan.drain[name].fetch(
            self.workspace, without_repeats(part, keeps_last=keeps_last)
        )

    def _promote(self, tile: OutputTile, chain: AccumulatorView | Local, is_first: bool) -> Local:
        before = self.fetch("preload", tile) if is_first else self._total
        if is_first or self._total is None:
            self._total = self.plan.drain["total"].reserve(self.workspace, chain.shape)
        self.workspace.program.floats(self._total, chain, c=before or 0.0)
        return self._total

    def plain(self, tile: OutputTile, x: AccumulatorView | Local, name: str) -> Local:
        """The GEMM's own result."""
        program, problem = self.workspace.program, self.problem
        table, other = self.fetch("table", tile), self.fetch("other", tile)
        result = self.room_for(tile, name)
        target, other = tile.as_summed(result), other and tile.as_summed(other)
        if x.dtype in (np.float32, np.float16):
            program.floats(target, x, c=other or -0.0)
        else:
            arithmetic = {"requantize": problem.requantize, "scaled": problem.scaled}
            program.vector(target, x, other, table=table, lut=self.lut(), **arithmetic)
        return result

    def room_for(self, tile: OutputTile, name: str) -> Local:
        """A buffer of this pool, unless the result stays on chip."""
        result = self.problem.drained.get(name, self.problem.y)[tile.place]
        if self._bands is not None:
            return self._bands.reserve(result.shape)
        if name in self.problem.drained:
            return self.plan.drain[name].room_for(self.workspace, result)
        return self.plan.drain[name].reserve(self.workspace, result.shape)

    def lut(self) -> Local | None:
        return self.problem.lut and self.plan.drain["lut"].fetch(self.workspace, self.problem.lut)

    def _epilogue(self, tile: OutputTile, x: Any, epilogue: Epilogue) -> dict[str, Local]:
        inputs = [x, *(self.fetch(name, tile, keeps_last=False) for name in epilogue.operands)]
        results = {name: self.room_for(tile, name) for name in epilogue.targets}
        assert self.plan.code is not None
        self.plan.code.emit(self.workspace, inputs, list(results.values()))
        return results
