"""The cycles of a program without simulation, from the commands' loop counts and tokens.

It follows the four queues one command at a time. Of bank conflicts it knows only those of weights
with rows, and it knows nothing of a memory that stalls.
"""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from weftcore.compiler.kernel.engine import Engine
from weftcore.compiler.kernel.floats import walk_clocks
from weftcore.compiler.kernel.loops import Loop
from weftcore.compiler.kernel.vectors import block_clocks, channel_groups, table_clocks
from weftcore.compiler.lowering.costs import beats_per_run
from weftcore.compiler.program import Program
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    Combine,
    Command,
    Element,
    Float,
    Function,
    Load,
    Matrix,
    Product,
    Queue,
    Seed,
    Source,
    Store,
    Transfer,
    Transpose,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.sizes import (
    BURSTS_IN_FLIGHT,
    MOST_BEATS,
    PREFETCHED_COMMANDS,
    QUEUE_DEPTH,
)

# Pipeline stages around the memory's own latency, and around the work of each unit.
_BUS_CLOCKS, _STORE_CLOCKS = 10, 4
_QUEUE_CLOCKS = 3
_SEQUENCER_CLOCKS = 8
_SEED_LEAD_CLOCKS, _SEED_TAIL_CLOCKS = 16, 6
_LANE_CLOCKS, _SCALED_ADD_CLOCKS = 17, 6
_TRANSPOSER_CLOCKS, _BUFFER_CLOCKS = 11, 4
_FLOAT_CLOCKS, _FUNCTION_CLOCKS = 20, 8
# A fill moves no data, but the next load's beats wait for it, and hold up those behind them.
_FILL_SHARE = 0.6


@dataclass
class Estimate:
    """For each command, the cycle at which it starts, and that at which it has finished."""

    queues: list[Queue] = field(default_factory=list)
    started: list[int] = field(default_factory=list)
    retired: list[int] = field(default_factory=list)

    @property
    def cycles(self) -> int:
        return max(self.retired, default=0)


class _Work(NamedTuple):
    """A command holds its unit's bottleneck for `busy` clocks, from `lead` clocks after its start
    at the earliest, and ends `tail` clocks later. Its queue goes on `slack` before the hold ends,
    but no sooner than `walk` clocks after the start.
    """

    lead: float
    busy: float
    tail: float
    slack: float = 0
    walk: float = 0


class Sharers(NamedTuple):
    """How many cores take turns on each direction of the bus, and at the ring."""

    reads: float = 1
    writes: float = 1
    commands: float = 1


def estimate(program: Program, latency: int, sharers: Sharers = Sharers()) -> Estimate:  # noqa: B008
    """For the commands of one core."""
    config, result = program.config, Estimate()
    beats = COMMAND_BYTES // config.bus_bytes
    fetch = (latency + _BUS_CLOCKS) / PREFETCHED_COMMANDS
    per_command = max((beats + 1) * sharers.commands, fetch)
    dispatched, channel_free = float(latency + _BUS_CLOCKS), 0.0
    taken, free = dict.fromkeys(Queue, 0.0), dict.fromkeys(Queue, 0.0)
    under_way: dict[Queue, deque[float]] = {queue: deque(maxlen=QUEUE_DEPTH + 1) for queue in Queue}
    tokens: dict[tuple[Queue, Queue], deque[float]] = defaultdict(deque)

    for command in program.commands:
        queue, work = command.queue, _work(config, command, latency, sharers)
        is_full = len(under_way[queue]) > QUEUE_DEPTH
        dispatched = max(dispatched, under_way[queue][0] if is_full else 0) + per_command
        waits = (tokens[other, queue] for other in Queue if command.wait >> other & 1)
        given = [signals.popleft() for signals in waits if signals]
        start = max(dispatched + _QUEUE_CLOCKS, taken[queue] + beats + 1, *given)

        # Commands reach the device over the loads' own channel.
        channel_free += beats * sharers.commands
        uses_channel = isinstance(command, Load) and not command.fill
        free[queue] = max(free[queue], start + work.lead, channel_free * uses_channel) + work.busy
        if uses_channel:
            channel_free = free[queue]
        elif isinstance(command, Load):
            channel_free += _FILL_SHARE * work.busy
        taken[queue] = max(start + work.walk, free[queue] - work.slack)
        end = free[queue] + work.tail

        under_way[queue].append(end)
        for other in Queue:
            if command.signal >> other & 1:
                tokens[queue, other].append(end + 1)
        result.queues.append(queue)
        result.started.append(round(start))
        result.retired.append(round(end))
    return result


def _work(config: Config, command: Command, latency: int, sharers: Sharers) -> _Work:
    match command:
        case Load() | Store():
            return _transfer(config, command, latency, sharers)
        case Product():
            return _product(config, command)
        case Seed():
            lead = _SEQUENCER_CLOCKS + _SEED_LEAD_CLOCKS
            return _Work(lead, math.prod(command.counts), _SEED_TAIL_CLOCKS)
        case Vector():
            return _Work(0, _vector_clocks(config, command), 1)
        case Float():
            depth = _FLOAT_CLOCKS + _FUNCTION_CLOCKS * (command.function != Function.NONE)
            return _Work(0, _float_clocks(config, command) + depth, 2)
        case Transpose():
            lines = math.prod(command.counts) * max(command.height, command.width)
            return _Work(0, lines + min(command.height, command.width) + _TRANSPOSER_CLOCKS, 1)
        case _:
            return _Work(0, 1, 2)


def beats_of_a_run(config: Config, command: Transfer) -> float:
    loops = zip(command.counts, command.memory_strides, strict=True)
    places = [command.memory, *(step for count, step in loops if count > 1)]
    is_fill = isinstance(command, Load) and command.fill
    return beats_per_run(config, command.length, [] if is_fill else places)


def _transfer(config: Config, command: Transfer, latency: int, sharers: Sharers) -> _Work:
    is_fill, per_run = isinstance(command, Load) and command.fill, beats_of_a_run(config, command)
    round_trip = _BUS_CLOCKS + (0 if is_fill else latency)
    # Short bursts are held back by how many can be in flight, but the first of them are not.
    burst = per_run / math.ceil(per_run / MOST_BEATS)
    runs = math.prod(command.counts)
    bursts = runs * per_run / burst
    burst *= 1 if is_fill else sharers.reads if isinstance(command, Load) else sharers.writes
    wait = max(round_trip / BURSTS_IN_FLIGHT - burst, 0)
    busy, head_start = bursts * (burst + wait), min(bursts, BURSTS_IN_FLIGHT) * wait
    if isinstance(command, Store):
        tail = latency + _STORE_CLOCKS
        return _Work(_BUS_CLOCKS - head_start, busy, tail, _BUS_CLOCKS + 4 * burst, runs)
    slack = _BUS_CLOCKS + latency + BURSTS_IN_FLIGHT * burst
    return _Work(round_trip - head_start, busy, 0, slack, runs)


def _product(config: Config, command: Product) -> _Work:
    engine = Engine.running(config, command)
    is_along_n = isinstance(command, Matrix) and not command.transposed
    lines, rows = config.rows if is_along_n else config.cols, math.prod(command.counts[4:])
    # Each row that is read meanwhile may take a line's bank.
    loading = lines + min(rows, lines) / config.scratchpad_banks
    tile = max(rows * engine.row_clocks, loading, engine.loop_clocks)
    lead = lines + _SEQUENCER_CLOCKS
    return _Work(lead, math.prod(command.counts[:4]) * tile, engine.depth, slack=lead + 3 * tile)


def _vector_clocks(config: Config, command: Vector) -> float:
    has_other, in_scratchpad = command.combine != Combine.NONE, not command.from_accumulators
    types = [command.target_type] + [command.other_type] * has_other
    is_wide = Element.INT32 in types + [command.source_type] * in_scratchpad
    lanes = config.int32_lanes if is_wide else config.byte_lanes
    table = command.per_channel * table_clocks(config)
    reads = command.counts[2] * (math.prod(command.counts[3:]) + has_other * in_scratchpad)
    depth = _LANE_CLOCKS + _SCALED_ADD_CLOCKS * (command.combine == Combine.SCALED_ADD)
    if command.transposed:
        columns = min(lanes, command.channels)
        reads, depth = block_clocks(reads, columns), depth + columns + _BUFFER_CLOCKS
    groups = channel_groups(command.channels, lanes, None if in_scratchpad else config.cols)
    return groups * (math.prod(command.counts[:2]) * reads + table) + depth


def _float_clocks(config: Config, command: Float) -> int:
    sources = {name: getattr(command, f"{name}_source") for name in command.operation.operands}
    block = config.cols if command.a_source == Source.ACCUMULATORS else None
    read = [name for name in sources if sources[name] in (Source.SCRATCHPAD, Source.BROADCAST)]
    loops = [
        Loop(count, tuple(getattr(command, f"{name}_strides")[level] for name in read))
        for level, count in enumerate(command.counts)
    ]
    steps = tuple(config.word_bytes * (sources[name] == Source.SCRATCHPAD) for name in read)
    groups = Loop(channel_groups(command.channels, config.fp32_lanes, block), steps)
    walk = [groups, *loops] if command.channels_outermost else [*loops, groups]
    return walk_clocks(walk, range(len(read))) + max(len(read), 1)
