"""Attention, a tile of queries at a time. Keys and values stream past it in chunks.

The softmax is a few passes over the keys, and each leaves its values on chip for the next. Tiles
go through them as through a pipeline: while one gets its scores, an earlier one gets its weights.
Chunk by chunk, the newer tile's values take the place of those that the older has just read. So
the engine alternates between the two matmuls, each in its own half of the accumulators, while the
lanes work on the other half.
"""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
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
    workspace.emit_loop(problem, plan.sizes, lambda: _Kernel(workspace, problem, plan).run())


@dataclass
class _Tile:
    """It takes in the first `keys` keys. `q` and `sums` are filled in as it goes along."""

    head: tuple[int, ...]
    group: range
    rows: range
    keys: int
    q: Local | None = None
    sums: list[AccumulatorView] = field(default_factory=list)

    def of(self, view: View) -> View:
        return view[(*self.head, *at(self.group, self.rows))]

    def within(self, buffer: Local, columns: range = range(1)) -> Local:
        """Its part of a buffer for the largest tile."""
        return buffer[: len(self.group), : len(self.rows), *at(columns)]

    def part_of(self, chunk: range) -> range:
        return range(chunk.start, min(chunk.stop, self.keys))


class _Kernel:
    def __init__(self, workspace: Workspace, problem: Problem, plan: AttentionPlan) -> None:
        self.workspace, self.problem, self.plan = workspace, problem, plan
        self.program, (group, rows, chunk, _) = workspace.program, plan.sizes
        self.ones = workspace.buffer("ones", (chunk, 1), problem.v.dtype)

        def buffer(name: str, length: int, dtype: Any = FP32.dtype) -> Local:
            return workspace.buffer(name, (group, rows, length), dtype)

        # By the number of the pass. The last has none.
        self.values, self.statistics, self.maxima = list[Local](), list[Local](), dict[int, Local]()
        for number, each in enumerate(plan.passes[:-1]):
            dtype = each.values.rounding.format.dtype
            self.values.append(buffer(f"values {number}", problem.keys, dtype))
            self.statistics.append(buffer(f"statistic {number}", 1))
            if plan.has_maxima(number):
                self.maxima[number] = buffer(f"maxima {number}", len(plan.chunks))

    def run(self) -> None:
        self.set_constants()
        count = len(self.plan.passes)
        # The tile in each pass, and then the one whose sums wait in the accumulators.
        pipeline = deque[_Tile | None]([None] * (count + 1), count + 1)
        for new in itertools.chain(self.tiles(), [None] * (count - 1)):
            pipeline.appendleft(new)
            *passing, done = pipeline
            for place, chunk in enumerate(self.plan.chunks):
                tiles = [x if x and chunk.start < x.keys else None for x in passing]
                if any(tiles):
                    with self.if_it_exists(chunk):
                        self.take_chunk(place, tiles, done if place == 0 else None)
            for number, tile in enumerate(passing[:-1]):
                if tile:
                    self.reduce(tile, number)
        assert pipeline[-2] is not None
        self.finish(pipeline[-2])

    def take_chunk(self, place: int, tiles: Sequence[_Tile | None], done: _Tile | None) -> None:
        """One chunk of every pass. The last pass comes first, as it frees what the others fill."""
        (first, *between, last), chunk = tiles, self.plan.chunks[place]
        dots = first and self.multiply(first, chunk)
        if last:
            keys = last.part_of(chunk)
            shape = len(last.group), len(last.rows), len(keys)
            weights = self.workspace.buffer("weights", shape, self.problem.v.dtype)
            self.next_values(last, len(tiles) - 1, keys, weights)
            v = self.fetch(self.plan.v, self.problem.v, last, chunk)
            # As late as can be, so that the lanes do not wait for its last matmul.
            if done:
                self.finish(done)
            self.accumulate(last, weights, v, continues=place > 0)
        for number, tile in reversed(list(enumerate(between, 1))):
            if tile:
                keys = tile.part_of(chunk)
                self.next_values(tile, number, keys, tile.within(self.values[number], keys))
                self.reduce_chunk(tile, number, place)
        if first and dots:
            self.score(first, first.part_of(chunk), dots)
            self.reduce_chunk(first, 0, place)

    def tiles(self) -> Iterator[_Tile]:
        (*heads, groups, _, _), sizes = self.problem.q.shape, self.plan.sizes
        places = [
            (group, queries[rows.start : rows.stop], keys)
            for queries, keys in self.problem.blocks
            for rows in cut(len(queries), sizes.rows)
            for group in cut(groups, sizes.group)
        ]
        tiles = (_Tile(head, *place) for head in np.ndindex(*heads) for place in places)
        return self.workspace.within_limit(tiles, math.prod(heads) * len(places))

    def if_it_exists(self, chunk: range) -> contextlib.AbstractContextManager[None]:
        if self.problem.is_counted and chunk.start > 0:
            return self.program.scope(least_count=chunk.start + 1)
        return contextlib.nullcontext()

    def set_constants(self) -> None:
        if self.problem.softmax.needs_total:
            self.program.floats(self.ones, 1.0)
        if self.problem.is_counted and len(self.plan.chunks) > 1:
            # Every tile skips the same chunks, so their places keep what changes no reduction.
            for number, values in enumerate(self.values):
                maxima = self.maxima.get(number)
                self.program.floats(maxima or values, -LARGEST if maxima else 0.0)

    def multiply(self, tile: _Tile, chunk: range) -> AccumulatorView:
        k = self.fetch(self.plan.k, self.problem.k, tile, chunk)
        tile.q = tile.q or self.plan.q.fetch(self.workspace, tile.of(self.problem.q))
        return self.program.matrix(tile.q, k.T, at=0)

    def score(self, tile: _Tile, keys: range, dots: AccumulatorView) -> None:
        """A chunk of the first pass."""
        plan, offset = self.plan, self.problem.causal_offset
        code, masks = plan.values[0], list(zip(plan.masks, self.problem.masks, strict=True))
        if offset is not None and keys[-1] <= tile.rows[0] + offset:
            code, masks = plan.scores_below_diagonal, masks[:-1]
        inputs = [dots, *(self.fetch_mask(dma, mask, tile, keys) for dma, mask in masks)]
        code.emit(self.workspace, inputs, [tile.within(self.values[0], keys)])

    def next_values(self, tile: _Tile, number: int, keys: range, target: Local) -> None:
        """A chunk of any other pass."""
        values, statistic = self.values[number - 1], self.statistics[number - 1]
        inputs = [tile.within(values, keys), tile.within(statistic)]
        self.plan.values[number].emit(self.workspace, inputs, [target])

    def reduce_chunk(self, tile: _Tile, number: int, place: int) -> None:
        if maxima := self.maxima.get(number):
            values = tile.within(self.values[number], tile.part_of(self.plan.chunks[place]))
            self.program.reduce(tile.within(maxima, range(place, place + 1)), values, how="max")

    def reduce(self, tile: _Tile, number: int) -> None:
        """A pass's statistic, once it has taken all chunks."""
        row = tile.within(self.values[number], range(tile.keys))
        if maxima := self.maxima.get(number):
            row = tile.within(maxima, range(sum(x.start < tile.keys for x in self.plan.chunks)))
        target = tile.within(self.statistics[number])
        self.plan.statistics[number].emit(self.workspace, [row], [target])

    def accumulate(self, tile: _Tile, weights: Local, v: Local, continues: bool) -> None:
        config, ones = self.plan.config, self.ones[: v.shape[0]]
        row, tile.sums = config.accumulator_rows // 2, []
        for factor in (v, ones) if self.problem.softmax.needs_total else (v,):
            tile.sums.append(self.program.matrix(weights, factor, at=row, accumulate=continues))
            row += tile.sums[-1].rows(config).size

    def finish(self, tile: _Tile) -> None:
        sides = list(zip(self.plan.targets, self.problem.targets, strict=True))
        results = [dma.reserve(self.workspace, tile.sums[0].shape) for dma, _ in sides]
        self.plan.output.emit(self.workspace, tile.sums, results)
        for (dma, view), result in zip(sides, results, strict=True):
            dma.send(self.workspace, tile.of(view), result)

    def fetch(self, dma: DmaPlan, view: View, tile: _Tile, chunk: range) -> Local:
        """Of k or v. The whole chunk comes on chip, as a later tile may need more of it."""
        return dma.fetch(self.workspace, view[(*tile.head, *at(chunk))])[: len(tile.part_of(chunk))]

    def fetch_mask(self, dma: DmaPlan, mask: View, tile: _Tile, keys: range) -> Local:
        own, columns = tile.of(mask), (..., *at(keys))
        if not is_one_row(mask):
            return dma.fetch(self.workspace, without_repeats(own[columns]))
        whole = dma.fetch(self.workspace, without_repeats(own))
        return whole[columns] if whole.shape[-1] > 1 else whole
