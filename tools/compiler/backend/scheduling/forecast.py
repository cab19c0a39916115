"""Roughly when calls would run, in an order that is still being chosen."""

from collections import deque
from dataclasses import replace
from functools import cache

from weftcore.compiler.backend.call_log import Entry
from weftcore.compiler.backend.estimate.bus import bursts_of, channels
from weftcore.compiler.backend.estimate.units import ComputeUnit
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import COMMAND_BYTES, Queue, Transfer
from weftcore.golden.spec.config import Config


class Forecast:
    """`dispatched` is when the latest call entered its queue, and `reads` the bus that loads and
    commands share. Commands that depend on the dynamic count are taken as skipped.
    """

    def __init__(self, config: Config, memory: timing.MemoryTiming) -> None:
        self.config, self.dispatched = config, 0.0
        self.command_beats = COMMAND_BYTES // config.bus_bytes
        # Of a DRAM, its pace in a stream is close enough.
        self._beat = memory.beat(config) if memory.dram else 1
        if memory.dram:
            memory = replace(memory, latency=round(memory.response), dram=None)
        self.fetch_cycles = self.command_beats * self._beat
        self._channels = channels(config, memory)
        self.reads = self._channels[Queue.LOAD]
        self._units = [ComputeUnit(config) for _ in Queue]
        self.bus_cycles = cache(self._bus_cycles)
        self._taken = [0.0] * len(Queue)
        # When each of the latest commands has finished, and so has left its queue.
        self._queued = [deque([0.0] * timing.QUEUE_DEPTH, timing.QUEUE_DEPTH) for _ in Queue]

    def start(self, queue: Queue, ready: float) -> float:
        """Of a command that came next, and had its operands when they are `ready`."""
        dispatched = max(self.dispatched, self._queued[queue][0]) + timing.COMMAND_QUEUE
        return max(max(dispatched, self._taken[queue]) + self.command_beats + 1, ready)

    def add(self, entry: Entry, ready: float) -> float:
        """Gives the time at which the call has finished."""
        queue, beats = entry.group.queue, self.command_beats
        queued, others = self._queued[queue], entry.sets_up + entry.enters_scope
        self.dispatched += others * (beats + 1)
        self.reads.free += (others + len(entry.group.commands)) * self.fetch_cycles
        for command in entry.group.commands:
            start = self.start(queue, ready)
            self.dispatched = max(self.dispatched, queued[0]) + beats + 1
            if entry.scope.least_count > 1:
                taken = finished = max(start, queued[-1])
            elif isinstance(command, Transfer):
                channel = self._channels[queue]
                channel.occupy(start + channel.lead, self.bus_cycles(command))
                taken, finished = start, channel.free + channel.tail
            else:
                taken, finished = self._units[queue].execute(command, start)
            self._taken[queue] = taken
            queued.append(finished)
        return queued[-1]

    def _bus_cycles(self, command: Transfer) -> float:
        bursts, beats = bursts_of(self.config, command, is_fill=False)
        return bursts * max(self.reads.burst_cycles(beats), beats * self._beat)
