"""The two directions of the AXI port, and the units that move bursts over them."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from weftcore.compiler.backend.estimate.dram import DataBus, dram_work
from weftcore.compiler.backend.estimate.events import Process
from weftcore.compiler.backend.estimate.units import Completion
from weftcore.compiler.backend.lowering.costs import run_work
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import Load, Queue, Transfer
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import BURSTS_IN_FLIGHT, MOST_BEATS

# The stages that a burst passes while it does not count as open.
_ROOM_LEAD_CYCLES = 8
# The registers behind a unit's FIFO of open bursts hold a few more.
_OPEN_BURSTS = {Queue.LOAD: BURSTS_IN_FLIGHT + 6, Queue.STORE: BURSTS_IN_FLIGHT + 1}
_STORE_BURSTS_AHEAD, _ARBITER_OPEN_BEATS = 4, BURSTS_IN_FLIGHT * MOST_BEATS
# With bursts of one beat the address channel is as busy as the data's, and its pauses show too.
_SINGLE_BEAT_LOSS = 0.05
# Bursts take their turns on the bus in groups, which is quicker and nearly as exact.
_GROUP_BURSTS = 8


@dataclass
class BusChannel:
    """It serves requests in order. Their first beat comes `lead` cycles after the request at the
    earliest, and they are done `tail` cycles after their last. `dram` books a DRAM's data bus.
    """

    lead: float
    tail: float
    stall: float = 0
    free: float = 0
    dram: Callable[[float, float], float] | None = None

    def burst_cycles(self, beats: float) -> float:
        """On average, over the memory's random pauses."""
        return max(beats, 1 + _SINGLE_BEAT_LOSS * self.stall) / (1 - self.stall)

    def jitter(self, beats: int) -> float:
        """The standard deviation of the time of a burst and its address."""
        return math.sqrt((beats + 1) * self.stall) / (1 - self.stall)

    def occupy(self, earliest: float, cycles: float, dram_cycles: float = 0) -> float:
        """Returns when the first beat starts, if the others follow it with no gap."""
        begin = max(self.free, earliest)
        if self.dram is not None:
            begin = max(begin, self.dram(earliest, dram_cycles) - cycles)
        self.free = begin + cycles
        return begin


def channels(config: Config, memory: timing.MemoryTiming) -> dict[Queue, BusChannel]:
    response, stall = memory.response + timing.ARBITER * (config.cores > 1), memory.stall
    dram = memory.dram and DataBus(memory.dram)
    read, write = (dram.read, dram.write) if dram else (None, None)
    return {
        Queue.LOAD: BusChannel(lead=timing.BUS_REQUEST + response, tail=0, stall=stall, dram=read),
        Queue.STORE: BusChannel(
            lead=timing.BUS_REQUEST, tail=timing.WRITE_RESPONSE + response, stall=stall, dram=write
        ),
    }


class TransferUnit:
    """A core's loader or storer. It asks for one burst after another while few enough are open."""

    def __init__(
        self, config: Config, queue: Queue, channel: BusChannel, dram: timing.DramTiming | None
    ) -> None:
        self._config, self._channel, self._dram = config, channel, dram
        # When each of the latest bursts makes room for another.
        self._room = deque([0.0] * _OPEN_BURSTS[queue], maxlen=_OPEN_BURSTS[queue])
        self._free = 0.0

    def execute(self, command: Transfer, start: float) -> Process[Completion]:
        is_fill = isinstance(command, Load) and bool(command.fill)
        # A fill leaves the bus alone, but takes its turn among the unit's bursts.
        channel = BusChannel(timing.BUS_REQUEST, 0) if is_fill else self._channel
        bursts, beats = bursts_of(self._config, command, is_fill)
        burst_cycles = channel.burst_cycles(beats)
        dram = None if is_fill else self._dram
        dram_cycles = dram_work(self._config, dram, command).cycles / bursts if dram else 0
        most_ahead = channel.lead + channel.burst_cycles(self._beats_ahead(command, beats))
        lead, tail, address_cycles = channel.lead, channel.tail, 1 / (1 - channel.stall)

        asked, free, room = start, self._free, self._room
        for done in range(0, bursts, _GROUP_BURSTS):
            count = min(bursts - done, _GROUP_BURSTS)
            asked = max(asked, room[0])
            yield asked
            if dram:
                # The controller takes a burst while the unit's earlier ones are still under way.
                begin = channel.occupy(asked + lead, count * burst_cycles, count * dram_cycles)
                free = max(free, begin)
            else:
                free = channel.occupy(max(asked + lead, free), count * burst_cycles)
            for _ in range(count):
                asked = max(asked, room[0])
                free = max(free, asked + lead) + burst_cycles
                room.append(free + tail - _ROOM_LEAD_CYCLES)
                asked += address_cycles
            asked = max(asked, free - most_ahead)
        self._free = free
        return Completion(taken=asked, finished=free + tail)

    def _beats_ahead(self, command: Transfer, burst_beats: float) -> float:
        """How far addresses may run ahead of the channel's data."""
        if not isinstance(command, Load):
            return _STORE_BURSTS_AHEAD * burst_beats
        return _ARBITER_OPEN_BEATS if self._config.cores > 1 and not command.fill else math.inf


def bursts_of(config: Config, command: Transfer, is_fill: bool) -> tuple[int, float]:
    """How many, and their mean number of beats."""
    loops = zip(command.counts, command.memory_strides, strict=True)
    places = [command.memory, *(step for count, step in loops if count > 1)]
    work = run_work(config, math.prod(command.counts), command.length, [] if is_fill else places)
    return int(work.bursts), work.beats / work.bursts
