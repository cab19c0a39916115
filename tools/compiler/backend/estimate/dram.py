"""What transfers ask of a DRAM, from their addresses, and how reads and writes share its bus."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from weftcore.golden.spec.commands import Store, Transfer
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import MOST_BEATS, DramTiming

# Of a longer transfer, these stand for all.
_SAMPLED_ACCESSES = 2048


class DramWork(NamedTuple):
    """`cycles` are those of a DRAM that has nothing else to do, and every first row open."""

    accesses: float
    activates: float
    cycles: float


def dram_work(config: Config, dram: DramTiming, command: Transfer) -> DramWork:
    part = dram.part
    loops = zip(command.counts, command.memory_strides, strict=True)
    steps = tuple((count, stride) for count, stride in loops if count > 1)
    first = command.memory % (part.row_bytes * part.interleaved_groups)
    return _work(dram, config.bus_bytes, first, command.length, steps, isinstance(command, Store))


@lru_cache(maxsize=1 << 14)
def _work(
    dram: DramTiming,
    bus_bytes: int,
    first: int,
    length: int,
    loops: tuple[tuple[int, int], ...],
    is_write: bool,
) -> DramWork:
    part, runs = dram.part, math.prod(count for count, _ in loops)
    # An access is made for each AXI burst that has a beat in it.
    unit = min(max(part.burst_bytes, bus_bytes), MOST_BEATS * bus_bytes)
    each = max(unit // part.burst_bytes, 1)
    if not loops:
        last, ways = first + length - 1, part.interleaved_groups
        accesses = (last // unit - first // unit + 1) * each
        rows = (last // (ways * part.row_bytes) + 1) * ways
        return DramWork(accesses, min(rows, accesses), accesses * dram.access)

    sampled = min(runs, max(_SAMPLED_ACCESSES * part.burst_bytes // max(length, unit), 1))
    indices = np.unravel_index(np.arange(sampled), [count for count, _ in loops])
    starts = first + np.array([stride for _, stride in loops]) @ np.array(indices)
    units = (starts + length - 1) // unit - starts // unit + 1
    sizes = units * each
    places = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    addresses = np.repeat(starts // unit * unit, sizes) + places * (unit // each)
    sample = _scheduled(dram, *part.locate(addresses // part.burst_bytes), is_write)
    return DramWork(*(figure * runs / sampled for figure in sample))


def _scheduled(dram: DramTiming, banks: np.ndarray, rows: np.ndarray, is_write: bool) -> DramWork:
    """Each queue's worth of accesses takes as long as the data bus, the activates or its busiest
    bank. Within one, the controller opens no row twice.
    """
    part, places = dram.part, np.arange(len(banks))
    slots = places // part.queue_depth * part.banks + banks
    by_bank = np.lexsort((rows, slots // part.banks, banks))
    slots, banks, rows, places = (array[by_bank] for array in (slots, banks, rows, places))
    is_same_bank = np.r_[False, np.diff(banks) == 0]
    opens = ~is_same_bank | np.r_[True, np.diff(rows) != 0]
    conflicts = opens & is_same_bank & np.r_[False, np.diff(places) < part.queue_depth]

    size = -(-len(banks) // part.queue_depth) * part.banks
    accesses, activates, reopenings = (
        np.bincount(slots, weights, size).reshape(-1, part.banks)
        for weights in (None, opens, conflicts)
    )
    recovery = part.cwl + part.wr if is_write else part.rtp - part.burst_clocks
    reopening = (recovery + part.rp + part.rcd) * dram.working_clock
    limits = [
        accesses.sum(1) * dram.access,
        activates.sum(1) * dram.activate,
        reopenings.max(1) * dram.row_cycle,
        (accesses * dram.access + reopenings * reopening).max(1),
    ]
    return DramWork(len(banks), float(activates.sum()), float(np.max(limits, 0).sum()))


@dataclass
class DataBus:
    """Reads are served in order. Writes pass the reads that wait, and delay those behind them."""

    timing: DramTiming
    reads_free: float = 0
    writes_free: float = 0

    def read(self, earliest: float, cycles: float) -> float:
        """Returns when it is done."""
        self.reads_free = max(self.reads_free, earliest) + cycles
        return self.reads_free

    def write(self, earliest: float, cycles: float) -> float:
        """The same. While reads wait, the two take turns of one queue's worth."""
        timing = self.timing
        turn = timing.part.queue_depth * timing.access
        begin, follows = max(self.writes_free, earliest), earliest < self.writes_free
        turns = cycles / turn + (not follows)
        reads = max(self.reads_free - begin, 0)
        turning = turns * timing.turnarounds if reads else 0
        self.writes_free = begin + cycles + min(reads, turns * turn) + turning
        self.reads_free = max(self.reads_free, begin) + cycles + turning
        return self.writes_free
