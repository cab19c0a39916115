"""How long the matrix and vector units take by their loop counts.

Of bank conflicts it knows those of weights with rows, and with ECC those of a vector command's
reads with its own writes.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from weftcore.compiler.backend.kernel.floats import walk_cycles
from weftcore.compiler.backend.kernel.loops import Loop
from weftcore.compiler.backend.kernel.vectors import channel_groups, table_cycles
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import (
    Combine,
    Command,
    Depthwise,
    Element,
    Float,
    FloatDepthwise,
    Function,
    LutSetup,
    Operation,
    Product,
    Scales,
    Seed,
    Setup,
    Source,
    Transpose,
    Vector,
)
from weftcore.golden.spec.commands.floats import reduces
from weftcore.golden.spec.config import Config


class Completion(NamedTuple):
    """When a unit is ready for its queue's next command, and when this one has finished."""

    taken: float
    finished: float


class _Work(NamedTuple):
    """A command holds its unit's bottleneck for `busy` cycles, from `lead` cycles after its start
    at the earliest, and ends `tail` cycles later. Its queue goes on `slack` before the hold ends.
    """

    lead: float
    busy: float
    tail: float
    slack: float = 0


class ComputeUnit:
    """A core's matrix unit or vector unit."""

    def __init__(self, config: Config) -> None:
        self._config, self._free, self._finished = config, 0.0, 0.0
        self._looks_up = False
        # The cycles in which the latest command held the unit's bottleneck.
        self.held = 0.0, 0.0

    def execute(self, command: Command, start: float) -> Completion:
        work = _work(self._config, command)
        if isinstance(command, Setup):
            self._looks_up = isinstance(command, LutSetup)
        elif isinstance(command, Vector) and self._looks_up:
            work = work._replace(busy=work.busy + timing.LUT_READ)
        elif isinstance(command, Scales):
            # It waits until the engine is empty.
            start = max(start, self._finished + timing.COMMAND_QUEUE)
        self._free = max(self._free, start + work.lead) + work.busy
        self._finished, self.held = self._free + work.tail, (self._free - work.busy, self._free)
        return Completion(max(start, self._free - work.slack), self._finished)

    def prolong(self, cycles: float) -> Completion:
        """The latest command takes so much longer. It must be one that its queue waits for."""
        self._free, self._finished = self._free + cycles, self._finished + cycles
        return Completion(self._free, self._finished)


# A program repeats a few commands many times.
@lru_cache(maxsize=1 << 12)
def _work(config: Config, command: Command) -> _Work:
    match command:
        case Product():
            return _product(config, command)
        case Seed():
            return _Work(timing.PRELOAD_START, math.prod(command.counts), timing.PRELOAD_DRAIN)
        case Vector():
            return _Work(0, _vector_cycles(config, command), 1)
        case LutSetup():
            return _Work(0, timing.LUT_SETUP_COMMAND, 1)
        case Depthwise():
            return _Work(0, timing.depthwise_cycles(config, command), 1)
        case Float():
            # The next command is decoded while this one drains.
            depth = _float_depth(command)
            return _Work(timing.FLOAT_START, _float_cycles(config, command) + depth, 2, slack=depth)
        case FloatDepthwise():
            steps, depth = (
                timing.float_depthwise_steps(config, command),
                timing.FLOAT_DEPTHWISE_COMMAND,
            )
            return _Work(timing.FLOAT_START, steps + depth, 2, slack=depth)
        case Transpose():
            lines = math.prod(command.counts) * max(command.height, command.width)
            return _Work(
                0, lines + min(command.height, command.width) + timing.TRANSPOSE_COMMAND, 1
            )
        case _:
            return _Work(0, 1, 2)


def _product(config: Config, command: Product) -> _Work:
    engine, tiles = timing.product_timing(config, command), math.prod(command.counts[:4])
    busy = tiles * timing.tile_cycles(config, command) + bank_conflicts(config, command)
    lead = timing.MATRIX_START + timing.EXPANDER_START * command.expands + engine.weight_vectors
    return _Work(lead, busy, engine.drain, slack=lead + 3 * busy / tiles)


def bank_conflicts(config: Config, command: Product) -> float:
    """The cycles that the engine idles because activation vectors took the banks of weights."""
    if command.expands:
        # Packed tiles take few reads, and a buffer covers the ones that wait.
        return 0
    engine, vectors = timing.product_timing(config, command), math.prod(command.counts[4:])
    loading = engine.weight_vectors + min(vectors, engine.weight_vectors) / config.scratchpad_banks
    return math.prod(command.counts[:4]) * max(loading - engine.tile(vectors), 0)


def _vector_cycles(config: Config, command: Vector) -> float:
    has_other, in_scratchpad = command.combine != Combine.NONE, not command.from_accumulators
    lanes = command.lanes(config)
    table = command.per_channel * table_cycles(config)
    others = has_other * in_scratchpad * (1 if command.holds_other else command.counts[2])
    reads = math.prod(command.counts[2:]) + others
    is_scaled = command.combine == Combine.SCALED_ADD
    depth = timing.SCALED_ADD_COMMAND if is_scaled else timing.INTEGER_COMMAND
    if command.transposed:
        columns = min(lanes, command.channels)
        reads, depth = timing.transposed_block(reads, columns), depth + columns + timing.TRANSPOSER
    if config.ecc and in_scratchpad and command.target_type != Element.INT32 and lanes < 4:
        # To merge part of a protected word, each write takes one bank's read port.
        reads += command.counts[2] / config.scratchpad_banks
    groups = channel_groups(
        command.channels, lanes, None if in_scratchpad else config.accumulator_cols
    )
    return groups * (math.prod(command.counts[:2]) * reads + table) + depth


def _float_depth(command: Float) -> int:
    further = (
        (timing.FLOAT_MULTIPLY_ADD, command.operation.multiplies),
        (timing.FLOAT_NARROWING, command.target_type != Element.FP32),
        (timing.FLOAT_DIVIDE, command.operation == Operation.DIVIDE),
        (timing.FLOAT_FUNCTION, command.function != Function.NONE),
        (timing.FLOAT_REDUCTION, reduces(command)),
    )
    return timing.FLOAT_COMMAND + sum(cycles for cycles, is_used in further if is_used)


def _float_cycles(config: Config, command: Float) -> int:
    sources = {name: getattr(command, f"{name}_source") for name in command.operation.operands}
    block = config.accumulator_cols if command.a_source == Source.ACCUMULATORS else None
    read = [name for name in sources if sources[name] in (Source.SCRATCHPAD, Source.BROADCAST)]
    loops = [
        Loop(count, tuple(getattr(command, f"{name}_strides")[level] for name in read))
        for level, count in enumerate(command.counts)
    ]
    steps = tuple(config.word_bytes * (sources[name] == Source.SCRATCHPAD) for name in read)
    if reduces(command):
        (batches, rows), ways = loops, 1 << command.log_ways
        groups = Loop(channel_groups(command.channels, min(ways, config.fp32_lanes), None), steps)
        reading = walk_cycles([groups, rows], range(len(read))) + max(len(read), 1)
        shape = rows.trips, command.channels, ways, bool(command.neighbours)
        return batches.trips * (reading + timing.reduction_steps(config, *shape))
    groups = Loop(channel_groups(command.channels, config.fp32_lanes, block), steps)
    walk = [groups, *loops] if command.channels_outermost else [*loops, groups]
    return walk_cycles(walk, range(len(read))) + max(len(read), 1)
