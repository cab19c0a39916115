"""The cycles of a program for any number of cores, without simulation.

It follows each command from the host through the ring and its queue, and the bursts of all cores
over the bus that they share with the commands.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from weftcore.compiler.backend.estimate.banks import EngineReads, banks_per_cycle
from weftcore.compiler.backend.estimate.bus import TransferUnit, channels
from weftcore.compiler.backend.estimate.events import EventLoop, Events, Process
from weftcore.compiler.backend.estimate.host import HostModel
from weftcore.compiler.backend.estimate.units import Completion, ComputeUnit
from weftcore.compiler.backend.program import Program
from weftcore.golden.machine.scopes import skipped_commands
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import COMMAND_BYTES, Command, Product, Queue, Transfer
from weftcore.golden.spec.registers import MOST_RING_SLOTS


@dataclass
class Estimate:
    """For each command, the cycles at which it enters its queue, starts, and has finished."""

    queues: list[Queue]
    dispatched: list[int]
    started: list[int]
    retired: list[int]
    doorbells: int = 0

    @property
    def cycles(self) -> int:
        return max(self.retired, default=0)


def estimate_program(
    program: Program,
    memory: timing.MemoryTiming,
    *,
    ring_slots: int = MOST_RING_SLOTS,
    host_pace: int = 0,
    count: int = 0,
) -> Estimate:
    """`ring_slots` and `host_pace` are those of `Device`, and `count` is the dynamic count."""
    return _Accelerator(program, memory, count).run(HostModel(ring_slots, host_pace))


@dataclass
class _CommandQueue:
    unit: TransferUnit | ComputeUnit
    retired: Events
    positions: list[int] = field(default_factory=list)


class _Accelerator:
    """A process for the host, the ring reader, the dispatcher and each queue of each core."""

    def __init__(self, program: Program, memory: timing.MemoryTiming, count: int) -> None:
        config, self._commands = program.config, program.commands
        self._skipped = skipped_commands(self._commands, count)
        self._config, self._beats = config, COMMAND_BYTES // config.bus_bytes
        self._dram_cycles = memory.dram.transfer(COMMAND_BYTES, 1) if memory.dram else 0
        self._prefetched = timing.PREFETCHED_COMMANDS * config.cores
        self._loop = loop = EventLoop()
        self._rung, self._fetched, self._dispatched = (Events(loop) for _ in range(3))
        bus = channels(config, memory)
        self._reads = bus[Queue.LOAD]
        self._queues = {
            (core, queue): _CommandQueue(
                TransferUnit(config, queue, bus[queue], memory.dram)
                if queue in bus
                else ComputeUnit(config),
                Events(loop),
            )
            for core in range(config.cores)
            for queue in Queue
        }
        for position, command in enumerate(self._commands):
            self._queues[command.core, command.queue].positions.append(position)
        self._engine_reads = [EngineReads(config) for _ in range(config.cores)]
        self._givers = self._match_tokens()
        size = len(self._commands)
        self._result = Estimate([own.queue for own in self._commands], [], [0] * size, [0] * size)

    def run(self, host: HostModel) -> Estimate:
        jitter = self._reads.jitter(self._beats)
        feeding = host.feed(len(self._commands), self._fetched, jitter, self._rung)
        queues = map(self._serve, self._queues.values())
        self._loop.run([feeding, self._read_ring(), self._dispatch(), *queues])
        self._result.doorbells = len(set(self._rung.times))
        return self._result

    def _match_tokens(self) -> list[list[tuple[Events, int]]]:
        """For each command, those whose tokens it takes, by their numbers in their queues."""
        tokens: dict[tuple[int, Queue, Queue], deque[int]] = defaultdict(deque)
        counts = dict.fromkeys(self._queues, 0)
        givers = []
        for command in self._commands:
            core, queue, own = command.core, command.queue, []
            for giver in command.givers:
                if given := tokens[core, giver, queue]:
                    own.append((self._queues[core, giver].retired, given.popleft()))
            for taker in command.takers:
                tokens[core, queue, taker].append(counts[core, queue])
            counts[core, queue] += 1
            givers.append(own)
        return givers

    def _read_ring(self) -> Process[None]:
        reads, asked = self._reads, -timing.COMMAND_REQUEST
        for position in range(len(self._commands)):
            rung = yield from self._rung.time_of(position)
            has_room = yield from self._dispatched.time_of(position - self._prefetched)
            asked = max(asked + timing.COMMAND_REQUEST, rung, has_room)
            yield asked
            reads.occupy(asked + reads.lead, reads.burst_cycles(self._beats), self._dram_cycles)
            self._fetched.add(reads.free)

    def _dispatch(self) -> Process[None]:
        counts, time = dict.fromkeys(self._queues, 0), 0.0
        for position, command in enumerate(self._commands):
            fetched = yield from self._fetched.time_of(position)
            key = command.core, command.queue
            has_room = yield from self._queues[key].retired.time_of(
                counts[key] - timing.QUEUE_DEPTH - 1
            )
            if command.barrier:
                for other, queue in self._queues.items():
                    drained = yield from queue.retired.time_of(counts[other] - 1)
                    time = max(time, drained + timing.BARRIER)
            time = max(time, has_room, fetched - self._beats) + self._beats + 1
            counts[key] += 1
            self._dispatched.add(time)
            self._result.dispatched.append(round(time))

    def _compute(self, unit: ComputeUnit, command: Command, start: float) -> Process[Completion]:
        completion, reads = unit.execute(command, start), self._engine_reads[command.core]
        if isinstance(command, Product):
            reads.add(command, *unit.held)
        elif banks := banks_per_cycle(self._config, command):
            # The cycles that make up for lost ones can be lost in turn.
            first, last = unit.held
            while last - first >= 1:
                # By then, all matmuls that run beside them are known.
                yield last
                first, last = last, last + reads.lost_cycles(first, last, banks)
                completion = unit.prolong(last - first)
        return completion

    def _serve(self, queue: _CommandQueue) -> Process[None]:
        taken = finished = 0.0
        for position in queue.positions:
            dispatched = yield from self._dispatched.time_of(position)
            start = max(dispatched + timing.COMMAND_QUEUE, taken + self._beats + 1)
            for retired, number in self._givers[position]:
                start = max(start, (yield from retired.time_of(number)) + 1)
            command, unit = self._commands[position], queue.unit
            if position in self._skipped:
                # It keeps its turn, so it waits until its unit has finished all before it.
                taken = max(start, finished)
                finished = taken + 1
            elif isinstance(unit, TransferUnit):
                assert isinstance(command, Transfer)
                taken, finished = yield from unit.execute(command, start)
            else:
                taken, finished = yield from self._compute(unit, command, start)
            queue.retired.add(finished)
            self._result.started[position] = round(start)
            self._result.retired[position] = round(finished)
