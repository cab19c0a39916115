"""Attention, a tile of queries at a time. Keys and values stream past it in chunks.

A weight needs its row's largest score, so a tile's scores stay on chip until all are made. Two
tiles share that buffer: as each chunk of the older one becomes weights, the newer one's scores take
its place. So the engine alternates between the two matmuls, each in its own half of the
accumulators, while the lanes work on the other half.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local
from weftcore.compiler.backend.lowering.axes import at, cut
from weftcore.compiler.backend.lowering.dma import DmaPlan, without_repeats
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.view import View
from weftcore.compiler.ops.attention.planning import AttentionPlan, is_one_row
from weftcore.compiler.ops.attention.problem import Problem
from weftcore.golden.spec.formats import FP32
from weftcore.golden.spec.formulas.table import LARGEST


def attend(workspace: Workspace, problem: Problem, plan: AttentionPlan) -> None:
    workspace.divide(plan.needs, first=(plan.q.first_pool, plan.k.first_pool))
    workspace.emit_loop(problem, plan.tiling, lambda: _Kernel(workspace, problem, plan).run())


@dataclass
class _Tile:
    """It takes in the first `keys` keys. The other fields are filled as it goes along."""

    head: tuple[int, ...]
    group: range
    rows: range
    keys: int
    q: Any = None
    sums: list[AccumulatorView] = field(default_factory=list)

    def of(self, view: View) -> View:
        return view[(*self.head, *at(self.group, self.rows))]

    def within(self, buffer: Local, columns: range | None = None) -> Local:
        """Its part of a buffer for the largest tile."""
        own = buffer[: len(self.group), : len(self.rows)]
        return own if columns is None else own[..., columns.start : columns.stop]

    def part_of(self, chunk: range) -> range:
        return range(chunk.start, min(chunk.stop, self.keys))


class _Kernel:
    def __init__(self, workspace: Workspace, problem: Problem, plan: AttentionPlan) -> None:
        self.workspace, self.problem, self.plan = workspace, problem, plan
        self.program, (group, rows, chunk, _) = workspace.program, plan.tiling
        self.ones = workspace.buffer("ones", (chunk, 1), problem.v.dtype)

        def buffer(name: str, length: int, dtype: Any = FP32.dtype) -> Local:
            return workspace.buffer(name, (group, rows, length), dtype)

        # For each pass but the last.
        self.values, self.statistics = list[Local](), list[Local]()
        self.partials: list[Local | None] = []
        for number, each in enumerate(plan.passes[:-1]):
            dtype, has_partials = each.values.rounding.format.dtype, plan.has_partials(number)
            self.values.append(buffer(f"values {number}", problem.keys, dtype))
            self.statistics.append(buffer(f"statistic {number}", 1))
            self.partials.append(
                buffer(f"partials {number}", len(plan.chunks)) if has_partials else None
            )

    def run(self) -> None:
        self.set_constants()
        done = old = None
        for new in itertools.chain(self.tiles(), [None]):
            for place, chunk in self.chunks(max(tile.keys for tile in (old, new) if tile)):
                scoring, weighing = (x if x and chunk.start < x.keys else None for x in (new, old))
                dots = scoring and self.multiply(scoring, chunk)
                if weighing:
                    weights, values = self.weigh(weighing, chunk)
                    # As late as can be, so that the lanes do not wait for its last matmul.
                    if done and place == 0:
                        self.finish(done)
                    self.accumulate(weighing, chunk, weights, values)
                if scoring and dots:
                    self.score(scoring, place, dots)
            if new:
                self.reduce(new)
            done, old = old, new
        assert done is not None
        self.finish(done)

    def tiles(self) -> Iterator[_Tile]:
        (*heads, groups, _, _), tiling = self.problem.q.shape, self.plan.tiling
        places = [
            (group, queries[rows.start : rows.stop], keys)
            for queries, keys in self.problem.blocks
            for rows in cut(len(queries), tiling.rows)
            for group in cut(groups, tiling.group)
        ]
        tiles = (_Tile(head, *place) for head in np.ndindex(*heads) for place in places)
        return self.workspace.within_limit(tiles, math.prod(heads) * len(places))

    def chunks(self, keys: int) -> Iterator[tuple[int, range]]:
        """Those of the first `keys` keys, with their places. Under a count, the calls that are
        made for each are skipped unless its first key exists.
        """
        for place, chunk in enumerate(self.plan.chunks):
            if chunk.start >= keys:
                return
            with contextlib.ExitStack() as stack:
                if self.problem.is_counted and chunk.start:
                    stack.enter_context(self.program.scope(least_count=chunk.start + 1))
                yield place, chunk

    def set_constants(self) -> None:
        if self.problem.softmax.needs_total:
            self.program.floats(self.ones, 1.0)
        if self.problem.is_counted and len(self.plan.chunks) > 1:
            # Every tile skips the same chunks, whose places then never change a reduction.
            for values, partials in zip(self.values, self.partials, strict=True):
                self.program.floats(partials or values, -LARGEST if partials else 0.0)

    def multiply(self, tile: _Tile, chunk: range) -> AccumulatorView:
        k = self.fetch(self.plan.k, self.problem.k, tile, chunk)
        if tile.q is None:
            tile.q = self.plan.q.fetch(self.workspace, tile.of(self.problem.q))
        return self.program.matrix(tile.q, k.T, at=0)

    def score(self, tile: _Tile, place: int, dots: AccumulatorView) -> None:
        """The first pass over a chunk."""
        plan, keys = self.plan, tile.part_of(self.plan.chunks[place])
        code, masks = plan.values[0], list(zip(plan.masks, self.problem.masks, strict=True))
        offset = self.problem.causal_offset
        if offset is not None and keys[-1] <= tile.rows[0] + offset:
            code, masks = plan.scores_below_diagonal, masks[:-1]
        inputs = [
            dots,
            *(self.fetch_mask(dma, tile.of(mask), keys, is_one_row(mask)) for dma, mask in masks),
        ]
        code.emit(self.workspace, inputs, [tile.within(self.values[0], keys)])
        self.reduce_chunk(tile, 0, place)

    def reduce(self, tile: _Tile) -> None:
        """From the first pass's statistic to that which the weights need."""
        for number, code in enumerate(self.plan.statistics):
            for place, chunk in self.chunks(tile.keys) if number else ():
                keys = tile.part_of(chunk)
                self.next_values(tile, number, keys, tile.within(self.values[number], keys))
                self.reduce_chunk(tile, number, place)
            row = tile.within(self.values[number], range(tile.keys))
            if partials := self.partials[number]:
                count = sum(chunk.start < tile.keys for chunk in self.plan.chunks)
                row = tile.within(partials, range(count))
            code.emit(self.workspace, [row], [tile.within(self.statistics[number])])

    def reduce_chunk(self, tile: _Tile, number: int, place: int) -> None:
        if partials := self.partials[number]:
            values = tile.within(self.values[number], tile.part_of(self.plan.chunks[place]))
            self.program.reduce(tile.within(partials, range(place, place + 1)), values, how="max")

    def next_values(self, tile: _Tile, number: int, keys: range, target: Local) -> None:
        """A chunk of any pass but the first."""
        values, statistic = self.values[number - 1], self.statistics[number - 1]
        inputs = [tile.within(values, keys), tile.within(statistic)]
        self.plan.values[number].emit(self.workspace, inputs, [target])

    def weigh(self, tile: _Tile, chunk: range) -> tuple[Local, Local]:
        """A chunk's weights, and its part of v."""
        keys, v = tile.part_of(chunk), self.problem.v
        weights = self.workspace.buffer(
            "weights", (len(tile.group), len(tile.rows), len(keys)), v.dtype
        )
        self.next_values(tile, len(self.values), keys, weights)
        return weights, self.fetch(self.plan.v, v, tile, chunk)

    def accumulate(self, tile: _Tile, chunk: range, weights: Local, v: Local) -> None:
        row, factors = self.plan.config.accumulator_rows // 2, [v]
        if self.problem.softmax.needs_total:
            factors.append(self.ones[: v.shape[0]])
        tile.sums = []
        for factor in factors:
            sums = self.program.matrix(weights, factor, at=row, accumulate=chunk.start > 0)
            tile.sums.append(sums)
            row += sums.rows(self.plan.config).size

    def finish(self, tile: _Tile) -> None:
        sides = list(zip(self.plan.targets, self.problem.targets, strict=True))
        results = [dma.reserve(self.workspace, tile.sums[0].shape) for dma, _ in sides]
        self.plan.output.emit(self.workspace, tile.sums, results)
        for (dma, view), result in zip(sides, results, strict=True):
            dma.send(self.workspace, tile.of(view), result)

    def fetch(self, dma: DmaPlan, view: View, tile: _Tile, chunk: range) -> Local:
        """Of k or v. The whole chunk comes on chip, as a later tile may need more of it."""
        return dma.fetch(self.workspace, view[(*tile.head, *at(chunk))])[: len(tile.part_of(chunk))]

    def fetch_mask(self, dma: DmaPlan, mask: View, keys: range, is_whole: bool) -> Local:
        columns = (..., *at(keys))
        if not is_whole:
            return dma.fetch(self.workspace, without_repeats(mask[columns]))
        local = dma.fetch(self.workspace, without_repeats(mask))
        return local[columns] if local.shape[-1] > 1 else local
