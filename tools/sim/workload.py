"""Rough measures of a program's work, read from its commands.

They serve the watchdog, the refusal of hopeless jobs and the choice of slices. No reported cycle
count comes from here.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from weftcore.golden.machine.scopes import skipped_commands
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    LUT_ENTRIES,
    Command,
    Depthwise,
    Float,
    FloatDepthwise,
    LutSetup,
    Product,
    Scales,
    Scope,
    Seed,
    Setup,
    Transfer,
    Transpose,
    Vector,
    decode,
)
from weftcore.golden.spec.commands.floats import reduces
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import BURSTS_IN_FLIGHT, MOST_BEATS, reduction_steps, tile_cycles
from weftcore.sim.memory_model import MemoryModel


def decode_all(words: bytes) -> list[Command]:
    """The commands up to the first unknown opcode, where the device stops."""
    commands = []
    for start in range(0, len(words), COMMAND_BYTES):
        command = decode(words[start : start + COMMAND_BYTES])
        if command is None:
            break
        commands.append(command)
    return commands


def least_cycles(commands: Iterable[Command], config: Config, memory: MemoryModel) -> int:
    """About the cycles that the busiest queue needs if it never waits. The bus is shared."""
    cycles, beat = defaultdict[object, float](float), memory.timing.beat(config)
    for command in commands:
        steps, cycles_per_step = _steps(command, config)
        if isinstance(command, Transfer):
            cycles[command.queue] += steps * cycles_per_step * beat
        else:
            cycles[command.core, command.queue] += steps * cycles_per_step
    return round(max(cycles.values(), default=0))


def rough_times(
    commands: Sequence[Command], config: Config, memory: MemoryModel, count: int
) -> tuple[list[float], list[float]]:
    """When each command starts and finishes at this dynamic count, if only its queue, its tokens
    and barriers hold it up. It follows no bursts, so it is far quicker than the estimate.
    """
    skipped, beat = skipped_commands(commands, count), memory.timing.beat(config)
    free, tokens = defaultdict[object, float](float), defaultdict[object, deque[float]](deque)
    started, retired, barrier = list[float](), list[float](), 0.0
    for position, command in enumerate(commands):
        core, queue = command.core, command.queue
        barrier = max(free.values(), default=0) if command.barrier else barrier
        start = max(free[core, queue], barrier)
        for giver in command.givers:
            if given := tokens[core, giver, queue]:
                start = max(start, given.popleft())
        work = 1 if position in skipped else math.prod(_steps(command, config))
        is_transfer = isinstance(command, Transfer)
        free[core, queue] = start + work * (beat if is_transfer else 1)
        started.append(start)
        retired.append(free[core, queue] + memory.latency * is_transfer)
        for taker in command.takers:
            tokens[core, queue, taker].append(retired[-1])
    return started, retired


def most_cycles(commands: Iterable[Command], config: Config, memory: MemoryModel) -> int:
    """Far more cycles than a working device needs to fetch these and run them one by one."""
    beat = memory.timing.slowest_beat(config)
    round_trip = (memory.latency + memory.most_delay) * memory.timing.handshake + 32 * beat
    cycles = 1000 + 16 * round_trip
    if memory.part is not None:
        # A command's fetch waits behind all the bursts that are open.
        cycles += 2 * config.cores * BURSTS_IN_FLIGHT * MOST_BEATS * beat
    # In a single queue, each write may wait out a read's latency, and each read a write's data.
    overlap = 1 if memory.single_queue else 4
    for command in commands:
        steps, cycles_per_step = _steps(command, config)
        if isinstance(command, Transfer):
            cycles += steps * (cycles_per_step + 2) * round_trip / overlap
        else:
            cycles += steps * (cycles_per_step + 32) * 16
    return round(cycles)


def _steps(command: Command, config: Config) -> tuple[int, int]:
    """The runs, tiles, points or blocks of a command, and the cycles that each takes at best."""
    match command:
        case Transfer():
            return math.prod(command.counts), -(-command.length // config.bus_bytes)
        case Product():
            return math.prod(command.counts[:4]), tile_cycles(config, command)
        case Seed():
            return 1, math.prod(command.counts)
        case Vector():
            return math.prod(command.counts), -(-command.channels // config.byte_lanes)
        case Depthwise():
            steps = -(-math.prod(command.kernel) // max(config.taps_per_cycle, 1))
            outputs = math.prod(command.counts[1:])
            return command.counts[0], max(outputs * steps, math.prod(command.patch))
        case FloatDepthwise():
            groups = -(-command.channels // max(config.fp32_lanes, 1))
            return groups * math.prod(command.kernel), math.prod(command.counts)
        case Transpose():
            return math.prod(command.counts), max(command.height, command.width)
        case Float() if reduces(command):
            ways = 1 << command.log_ways
            shape = command.channels, ways, bool(command.neighbours)
            reads = -(-command.channels // min(ways, max(config.fp32_lanes, 1)))
            joins = reduction_steps(config, 1, *shape) if config.has_floats else 0
            return math.prod(command.counts), reads + joins
        case Float():
            return math.prod(command.counts), -(-command.channels // max(config.fp32_lanes, 1))
        case LutSetup():
            return 1, LUT_ENTRIES
        case Setup() | Scales() | Scope():
            return 1, 1
        case _:
            raise NotImplementedError(f"the work of a {type(command).__name__} command")
