"""Attention, a tile of queries at a time. The scores never leave the chip.

The lanes turn one tile's scores into weights while the engine makes the next tile's scores and
the last tile's weighted sums. Scores use one half of the accumulators, and sums the other.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local
from weftcore.compiler.backend.lowering.axes import at, cut, tile_sizes
from weftcore.compiler.backend.lowering.dma import DmaPlan, needs_of, with_shape, without_repeats
from weftcore.compiler.backend.lowering.lanes.code import LaneCode
from weftcore.compiler.backend.lowering.lanes.simplify import simplified
from weftcore.compiler.backend.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.backend.view import View
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP32
from weftcore.golden.spec.formulas import Input, Step, table
from weftcore.golden.spec.formulas.terms import operand_rounding, substituted


@dataclass(frozen=True)
class Problem:
    """Views with the same leading axes. `results` are over the attention's output as input 0."""

    q: View
    k: View
    v: View
    masks: list[View]
    scale: float
    fills: tuple[float | None, ...]
    results: list[Step]
    targets: list[View]


class AttentionPlan:
    """For tiles of `rows` queries, which meet the keys `chunk` at a time."""

    def __init__(self, config: Config, problem: Problem, rows: int, chunk: int) -> None:
        self.config, self.problem, self.rows, self.chunk = config, problem, rows, chunk
        (keys, depth), width, dtype = problem.k.shape[-2:], problem.v.shape[-1], problem.v.dtype

        def dma(name: str, view: View, *shape: int, order: tuple[int, int] = (0, 1)) -> DmaPlan:
            return DmaPlan(config, name, with_shape(view[(0,) * (view.ndim - 2)], shape), order)

        self.q, self.k = dma("q", problem.q, rows, depth), dma("k", problem.k, chunk, depth)
        self.v = dma("v", problem.v, chunk, width, order=(1, 0))
        self.masks = [
            dma(f"mask {number}", mask, *map(min, without_repeats(mask).shape[-2:], (rows, chunk)))
            for number, mask in enumerate(problem.masks)
        ]
        self.targets = [
            dma(f"output {number}", view, rows, width)
            for number, view in enumerate(problem.targets)
        ]

        def code(results: Sequence[Step], *shapes: tuple[int, ...]) -> LaneCode:
            return LaneCode(config, simplified(results, shapes), shapes)

        inputs = map(Input, range(1 + len(problem.masks)))
        keeps = [not is_float(mask) for mask in problem.masks]
        scores = table.attention_scores(
            *inputs, scale=problem.scale, keeps=keeps, fills=problem.fills
        )
        weights = table.attention_weights(Input(0), rounding=operand_rounding(dtype))
        output = table.attention_output(Input(0), Input(1))
        self.scores = code([scores], (rows, chunk), *(mask.tile.shape for mask in self.masks))
        self.weights = code([weights], (rows, keys))
        self.output = code(substituted(problem.results, [output]), (rows, width), (rows, 1))

    @property
    def needs(self) -> dict[str, Need]:
        keys, size = self.problem.k.shape[-2], self.problem.v.dtype.itemsize
        codes = self.scores, self.weights, self.output
        needs = {
            "scores": Need(self.rows * keys * FP32.dtype.itemsize, 1 if self.chunk == keys else 2),
            "weights": Need(self.rows * keys * size),
            "ones": Need(self.chunk * size, slots=1),
            "scratch": Need(max(code.scratch_bytes for code in codes), slots=1),
        }
        return needs | needs_of(self.q, self.k, self.v, *self.masks, *self.targets)


def plan(config: Config, room: int, problem: Problem) -> AttentionPlan | None:
    """The most queries that fit. None if not even one does."""
    engine = Engine.of(config, problem.q.dtype, problem.k.dtype, names=("q", "k"))
    queries, keys, half = problem.q.shape[-2], problem.k.shape[-2], config.accumulator_rows // 2
    most = half // (-(-problem.v.shape[-1] // config.cols) + 1)
    # A chunk ends where a tile of the engine does, so that the chain of sums is the same.
    unit = math.lcm(config.cols, engine.vector_elements)

    def plans(least_rows: int, chunks: Sequence[int]) -> Iterator[AttentionPlan]:
        for rows in [size for size in tile_sizes(queries, most=most) if least_rows <= size <= most]:
            for chunk in chunks:
                if rows * -(-chunk // config.cols) <= (half if chunk == keys else half // 2):
                    found = AttentionPlan(config, problem, rows, chunk)
                    if footprint(config, found.needs) <= room:
                        yield found

    chunks = tile_sizes(keys, unit, most=MOST_COUNT // 4)
    whole = plans(min(queries, engine.timing.tile(1)), [size for size in chunks if size == keys])
    return next(itertools.chain(whole, plans(1, chunks)), None)


def attend(workspace: Workspace, plan: AttentionPlan) -> None:
    workspace.divide(plan.needs, first=(plan.q.first_pool, plan.k.first_pool))
    workspace.emit_loop(plan.problem, plan, lambda: _attend(workspace, plan))


def _attend(workspace: Workspace, plan: AttentionPlan) -> None:
    kernel = _Kernel(workspace, plan)
    *batch, queries, _ = plan.problem.q.shape
    parts = cut(queries, plan.rows)
    tiles = (_Tile(head, rows) for head in np.ndindex(*batch) for rows in parts)
    pairs = itertools.pairwise(itertools.chain(tiles, [None]))
    finish_scores, finish_output = kernel.start_scores(_Tile((0,) * len(batch), parts[0])), None
    for tile, following in workspace.within_limit(pairs, math.prod(batch) * len(parts)):
        assert tile is not None
        scores = finish_scores()
        if following is not None:
            finish_scores = kernel.start_scores(following)
        weights = kernel.weights(scores)
        if finish_output is not None:
            finish_output()
        finish_output = kernel.start_output(tile, weights)
    assert finish_output is not None
    finish_output()


class _Tile(NamedTuple):
    head: tuple[int, ...]
    rows: range

    def of(self, view: View) -> View:
        return view[(*self.head, *at(self.rows))]


class _Kernel:
    """A `start_` method gives the engine its work, and returns what then drains the sums."""

    def __init__(self, workspace: Workspace, plan: AttentionPlan) -> None:
        self.plan, self.problem, self.program = plan, plan.problem, workspace.program
        self.workspace = workspace
        self.keys, self.half = plan.problem.k.shape[-2], plan.config.accumulator_rows // 2
        self.chunks = cut(self.keys, plan.chunk)
        self._quarters = itertools.cycle((0, self.half // 2) if len(self.chunks) > 1 else (0,))
        self._ones: Local | None = None

    def start_scores(self, tile: _Tile) -> Callable[[], Local]:
        plan, problem, program = self.plan, self.problem, self.program
        scores = self.workspace.buffer("scores", (len(tile.rows), self.keys), FP32.dtype)
        q = plan.q.fetch(self.workspace, tile.of(problem.q))

        def multiply(chunk: range) -> AccumulatorView:
            k = plan.k.fetch(self.workspace, problem.k[(*tile.head, *at(chunk))])
            return program.matrix(q, k.T, at=next(self._quarters))

        def drain(chunk: range, sums: AccumulatorView) -> Local:
            masks = [
                dma.fetch(self.workspace, without_repeats(tile.of(mask)[:, *at(chunk)]))
                for dma, mask in zip(plan.masks, problem.masks, strict=True)
            ]
            plan.scores.emit(self.workspace, [sums, *masks], [scores[:, *at(chunk)]])
            return scores

        for chunk in self.chunks[:-1]:
            drain(chunk, multiply(chunk))
        last = multiply(self.chunks[-1])
        return lambda: drain(self.chunks[-1], last)

    def weights(self, scores: Local) -> Local:
        weights = self.workspace.buffer("weights", scores.shape, self.problem.v.dtype)
        self.plan.weights.emit(self.workspace, [scores], [weights])
        return weights

    def start_output(self, tile: _Tile, weights: Local) -> Callable[[], None]:
        plan, program, sums = self.plan, self.program, []
        for chunk in self.chunks:
            v = plan.v.fetch(self.workspace, self.problem.v[(*tile.head, *at(chunk))])
            # v first: it waits for the whole of the last drain, which the ones would hold up.
            columns = {self.half + plan.rows: v, self.half: self._column_of_ones()[: len(chunk)]}
            sums = [
                program.matrix(weights[:, *at(chunk)], values, at=row, accumulate=chunk.start > 0)
                for row, values in columns.items()
            ]

        def drain() -> None:
            results = [dma.reserve(self.workspace, sums[0].shape) for dma in plan.targets]
            plan.output.emit(self.workspace, sums, results)
            for dma, view, result in zip(plan.targets, self.problem.targets, results, strict=True):
                dma.send(self.workspace, tile.of(view), result)

        return drain

    def _column_of_ones(self) -> Local:
        if self._ones is None:
            self._ones = self.workspace.buffer("ones", (self.plan.chunk, 1), self.problem.v.dtype)
            self.program.floats(self._ones, 1.0)
        return self._ones
