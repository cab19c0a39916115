"""The sizes of attention's tiles, and the buffers and lane code for them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.lowering.axes import tile_counts, tile_sizes
from weftcore.compiler.backend.lowering.costs import command_cycles
from weftcore.compiler.backend.lowering.dma import DmaPlan, needs_of, with_shape, without_repeats
from weftcore.compiler.backend.lowering.lanes.code import LaneCode
from weftcore.compiler.backend.lowering.lanes.simplify import reading_accumulators_once, simplified
from weftcore.compiler.backend.lowering.replay import LoopKey
from weftcore.compiler.backend.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.backend.view import View
from weftcore.compiler.ops.attention.problem import Pass, Problem, passes_of
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP32
from weftcore.golden.spec.formulas import Input, ReduceOp
from weftcore.golden.spec.formulas.terms import element_for, substituted

# Of the tiles that fit, so many of the largest are compared.
_CANDIDATES = 8
# About so many commands serve one chunk of keys.
_CHUNK_COMMANDS = 10
# The share of the other units' cycles that the slowest does not hide.
_EXPOSED = 0.1
# Under a count, the first chunk has so many keys, and the next ones half of all before them.
_FIRST_CHUNK = 64
# Longer chunks than this are not worth whole blocks of columns, as they may not fit.
_LONGEST_UNIT = 256


class TileSizes(NamedTuple):
    """A tile has `rows` queries of each of `group` heads, and meets the keys `chunk` at a time.
    If it `keeps_keys`, all of a head's keys and values stay on chip for its further tiles.
    """

    group: int
    rows: int
    chunk: int
    keeps_keys: bool


class AttentionPlan:
    """Its views only describe tiles, so it serves every problem of the same shapes and strides."""

    def __init__(
        self, engine: Engine, problem: Problem, passes: Sequence[Pass], sizes: TileSizes
    ) -> None:
        self.engine, self.passes, self.sizes, self._problem = engine, passes, sizes, problem
        self.config, (group, rows, chunk, keeps_keys) = engine.config, sizes
        depth, width = problem.k.shape[-1], problem.v.shape[-1]
        self.chunks = list(_chunks(problem, chunk, _chunk_unit(engine)))

        self.q = self._dma("q", problem.q, (group, rows, depth))
        self.v = self._dma("v", problem.v, (chunk, width), order=(1, 0))
        # A cache's keys and values take turns in one pool, for longer chunks and fewer commands.
        takes_turns = problem.is_counted and self.v.is_staged and not keeps_keys and depth <= width
        self.k = self._dma(self.v.first_pool if takes_turns else "k", problem.k, (chunk, depth))
        self.targets = [
            self._dma(f"output {number}", view, (group, rows, width))
            for number, view in enumerate(problem.targets)
        ]
        self.masks = []
        for number, mask in enumerate(map(without_repeats, problem.masks)):
            most = group, rows, problem.keys if is_one_row(mask) else chunk
            self.masks.append(self._dma(f"mask {number}", mask, [*map(min, mask.shape[-3:], most)]))

    def _dma(
        self, name: str, view: View, shape: Sequence[int], order: Sequence[int] = ()
    ) -> DmaPlan:
        tile = with_shape(view[(0,) * (view.ndim - len(shape))], shape)
        return DmaPlan(self.config, name, tile, tuple(order or range(len(shape))))

    def has_maxima(self, number: int) -> bool:
        """Whether a pass reduces each chunk at once. The order of a maximum does not matter."""
        reduction = self.passes[number].reduction
        return len(self.chunks) > 1 and reduction is not None and reduction.how is ReduceOp.MAX

    @cached_property
    def values(self) -> list[LaneCode]:
        """For one chunk of each pass."""
        group, rows, chunk, _ = self.sizes
        shapes = [(group, rows, chunk), (group, rows, 1)]
        later = [LaneCode(self.config, [each.values], shapes) for each in self.passes[1:]]
        return [self._scores(hides=True), *later]

    @cached_property
    def scores_below_diagonal(self) -> LaneCode:
        """The first pass for a chunk of which the causal mask hides nothing."""
        return self._scores(hides=self._problem.causal_offset is None)

    def _scores(self, hides: bool) -> LaneCode:
        group, rows, chunk, _ = self.sizes
        masks = [(*dma.tile.shape[:2], min(dma.tile.shape[2], chunk)) for dma in self.masks]
        shapes = [(group, rows, chunk), *masks]
        *others, last = map(Input, range(len(shapes)))
        scores = substituted([self.passes[0].values], [*others, last if hides else 1.0])
        return LaneCode(self.config, reading_accumulators_once(scores, shapes), shapes)

    @cached_property
    def statistics(self) -> list[LaneCode]:
        codes = []
        for number, each in enumerate(self.passes[:-1]):
            assert each.statistic is not None
            length = len(self.chunks) if self.has_maxima(number) else self._problem.keys
            shapes = [(*self.sizes[:2], length)]
            codes.append(LaneCode(self.config, simplified([each.statistic], shapes), shapes))
        return codes

    @cached_property
    def output(self) -> LaneCode:
        shapes = [self.targets[0].tile.shape, (*self.sizes[:2], 1)]
        results = reading_accumulators_once(self._problem.results, shapes)
        return LaneCode(self.config, results, shapes)

    @cached_property
    def buffers(self) -> dict[str, Need]:
        """All but the lanes' scratch, which takes longer to work out."""
        problem, (group, rows, chunk, keeps_keys) = self._problem, self.sizes
        queries, size, word = group * rows, problem.v.dtype.itemsize, FP32.dtype.itemsize
        needs = needs_of(self.q, self.k, self.v, *self.masks, *self.targets)
        needs |= {"weights": Need(queries * chunk * size), "ones": Need(chunk * size, slots=1)}
        for number, each in enumerate(self.passes[:-1]):
            row = problem.keys * each.values.rounding.format.dtype.itemsize
            maxima = len(self.chunks) * word * self.has_maxima(number)
            for name, length in {"values": row, "maxima": maxima, "statistic": word}.items():
                needs[f"{name} {number}"] = Need(queries * length, slots=1)

        slots = {}
        if keeps_keys:
            slots = dict.fromkeys((self.k.name, self.v.name), len(self.chunks) + 1)
        elif len(self.chunks) > 1:
            # These are used once for many chunks, or are filled while the engine makes scores.
            rare = [*self.targets, *(x for x in self.masks if x.tile.shape[-1] > chunk)]
            slots = dict.fromkeys((dma.name for dma in rare + [self.v] * self.v.is_staged), 1)
        return needs | {name: Need(needs[name].size, count) for name, count in slots.items()}

    @property
    def needs(self) -> dict[str, Need]:
        codes = *self.values, self.scores_below_diagonal, *self.statistics, self.output
        return self.buffers | {"scratch": Need(max(x.scratch_bytes for x in codes), slots=1)}

    def fits(self, room: int) -> bool:
        config = self.config
        return footprint(config, self.buffers) <= room and footprint(config, self.needs) <= room

    def cycles(self, workspace: Workspace) -> float:
        """As if all keys existed. The lanes' work for one tile overlaps with nothing."""
        problem, engine, (group, rows, chunk, keeps_keys) = self._problem, self.engine, self.sizes
        (*heads, groups, queries, depth), width = problem.q.shape, problem.v.shape[-1]
        counts = [
            math.prod(tile_counts((groups, len(x.queries)), (group, rows))) for x in problem.blocks
        ]
        tiles = sum(counts)
        # The rest is for a mean tile.
        keys = sum(n * block.keys for n, block in zip(counts, problem.blocks, strict=True)) // tiles
        chunks, vectors = -(-keys // chunk), groups * queries // tiles
        loads = len(self.chunks) / tiles if keeps_keys else keys / chunk

        def product(k: int, n: int) -> int:
            counts = tile_counts((k, n), (engine.vector_elements, engine.columns))
            return math.prod(counts) * engine.timing.tile(vectors)

        matrix = product(depth, keys) + product(keys, width)
        matrix += product(keys, 1) * problem.softmax.needs_total
        lanes = ending = sum(code.cycles for code in (*self.statistics, self.output))
        # A chunk's reduction takes about as long as its weights.
        lanes += keys / chunk * sum(code.cycles for code in (*self.values, self.values[-1]))
        lanes += loads * self.v.vector_cycles
        operands = workspace.bus_cycles(self.k.work, self.v.work)
        bus = loads * operands + chunks * _CHUNK_COMMANDS * command_cycles(self.config)
        *others, slowest = sorted((matrix, lanes, bus * workspace.sharers))
        # Between two tiles, the engine is ahead by only one chunk.
        tile = slowest + _EXPOSED * sum(others) + ending * (len(self.chunks) > 1)
        return math.prod(heads) * tiles * tile + lanes + operands


def is_one_row(mask: View) -> bool:
    """Whether a mask is the same for all queries. Such a one comes on chip whole."""
    return without_repeats(mask).shape[-3:-1] == (1, 1)


def plan(workspace: Workspace, problem: Problem) -> AttentionPlan | None:
    """The quickest, or None if the scores of not even one query fit."""
    key = "attention", LoopKey(problem, None).fingerprint, workspace.room, workspace.sharers
    if key not in workspace.plans:
        plans = itertools.islice(_plans(workspace.config, problem, workspace.room), _CANDIDATES)
        workspace.plans[key] = min(plans, key=lambda x: x.cycles(workspace), default=None)
    return workspace.plans[key]


def _plans(config: Config, problem: Problem, room: int) -> Iterator[AttentionPlan]:
    """From the most queries down, each with the longest chunks that fit."""
    if (passes := passes_of(problem.softmax.weights, element_for(problem.v.dtype))) is None:
        return
    engine = Engine.of(config, problem.q.dtype, problem.k.dtype, names=("q", "k"))
    half, blocks = config.accumulator_rows // 2, problem.blocks
    most = half // (-(-problem.v.shape[-1] // config.cols) + problem.softmax.needs_total)
    groups, queries = problem.q.shape[-3], max(len(block.queries) for block in blocks)
    heights = {*tile_sizes(queries), *tile_sizes(queries, config.cols)}
    shapes = sorted(
        itertools.product(tile_sizes(groups), heights), key=lambda x: (-math.prod(x), x[1])
    )
    chunks = tile_sizes(problem.keys, _chunk_unit(engine), most=MOST_COUNT // 4)

    for group, rows in (shape for shape in shapes if math.prod(shape) <= most):
        has_more_tiles = (group, rows) != (groups, queries) or len(blocks) > 1
        for keeps_keys in (True, False)[not has_more_tiles :]:
            fitting = (x for x in chunks if group * rows * -(-x // config.cols) <= half)
            choices = (TileSizes(group, rows, chunk, keeps_keys) for chunk in fitting)
            plans = (AttentionPlan(engine, problem, passes, sizes) for sizes in choices)
            if found := next((each for each in plans if each.fits(room)), None):
                yield found
                break


def _chunk_unit(engine: Engine) -> int:
    """A chunk ends where a tile of the engine does, so that the chain of sums is the same."""
    unit = math.lcm(engine.config.cols, engine.vector_elements)
    return unit if unit <= _LONGEST_UNIT else engine.vector_elements


def _chunks(problem: Problem, most: int, unit: int) -> Iterator[range]:
    """Under a count they grow: a chunk is read whole if it has one key that exists, but the
    commands of those that are skipped take the bus too.
    """
    start = 0
    while start < problem.keys:
        growing = max((start // 2 or _FIRST_CHUNK) // unit, 1) * unit
        stop = min(start + min(growing if problem.is_counted else most, most), problem.keys)
        yield range(start, stop)
        start = stop
