"""From the samples of one core's ports to what each of its queues did."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from weftcore.diagnosis import samples as raw
from weftcore.diagnosis.accesses import Accesses, AccessLog, joined
from weftcore.diagnosis.samples import Bytes, Numbers, Samples, bits, numbers
from weftcore.golden.machine.region import Space
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import Queue
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.axi import address_channel, write_channel
from weftcore.hdl.memories.access import access_layout, write_port
from weftcore.sim.analyser import READERS, WRITERS, in_core
from weftcore.sim.on_chip import banked_words


@dataclass
class QueueLog:
    """The clocks at which its commands started and retired, and the `words` that the unit was
    given: None for a command that was skipped. `is_occupied` is its latest state.
    """

    writes: AccessLog
    reads: list[tuple[Space, AccessLog]] = field(default_factory=list)
    started: list[int] = field(default_factory=list)
    retired: list[int] = field(default_factory=list)
    words: list[bytes | None] = field(default_factory=list)
    is_occupied: bool = False

    @property
    def accesses(self) -> list[AccessLog]:
        return [self.writes, *(log for _, log in self.reads)]


class HaltReport(NamedTuple):
    """With no `fault`, the host asked for it, or another core's fault did."""

    clock: int
    fault: int
    position: int


class CoreMonitor:
    def __init__(self, config: Config, core: int) -> None:
        self._config, self._prefix = config, in_core(config, core, "")
        self._words = banked_words(config)
        widths = {Queue.MATRIX: 4 * config.accumulator_cols, Queue.STORE: config.bus_bytes}
        self.queues = [QueueLog(AccessLog(widths.get(q, config.word_bytes))) for q in Queue]
        self._reads = [AccessLog(config.word_bytes) for _ in READERS]
        self._drains = AccessLog(4 * config.accumulator_cols)
        for queue, log in zip(READERS, self._reads, strict=True):
            self.queues[queue].reads.append((Space.SCRATCHPAD, log))
        self.queues[Queue.VECTOR].reads.append((Space.ACCUMULATORS, self._drains))
        self._bursts: deque[tuple[int, int]] = deque()
        self._beats = self.queues[Queue.STORE].writes.between(0, 0)
        self.halt: HaltReport | None = None

    def observe(self, samples: Samples) -> None:
        self._watch_scheduler(samples, f"{self._prefix}scheduler")
        self._watch_scratchpad(samples, f"{self._prefix}scratchpad")
        self._watch_accumulators(samples, f"{self._prefix}accumulators")
        self._watch_stores(samples, f"{self._prefix}lsu.m_axi")

    def _watch_scheduler(self, samples: Samples, name: str) -> None:
        occupied = samples.value(
            f"{name}.link.activity.occupied", samples.first + samples.count - 1
        )
        for queue, log in enumerate(self.queues):
            started = samples.when(f"{name}.link.activity.started", bit=queue)
            valid = samples.at(f"{name}.commands.{queue}.valid", started + 1)[:, 0]
            words = samples.at(f"{name}.commands.{queue}.payload", started + 1)
            log.words += [x.tobytes() if ok else None for ok, x in zip(valid, words, strict=True)]
            log.started += started.tolist()
            log.retired += samples.when(f"{name}.link.activity.retired", bit=queue).tolist()
            log.is_occupied = bool(occupied >> queue & 1)
        if self.halt is None and len(halted := samples.when(f"{name}.link.halt")):
            clock = int(halted[0])
            report = (samples.value(f"{name}.link.{x}", clock) for x in ("fault", "fault_position"))
            self.halt = HaltReport(clock, *report)

    def _watch_scratchpad(self, samples: Samples, name: str) -> None:
        write = write_port(self._config).members["payload"].shape
        for number, queue in enumerate(WRITERS):
            clocks = samples.fires(f"{name}.writes.{number}")
            payload = samples.at(f"{name}.writes.{number}.payload", clocks)
            access, data = (raw.field(payload, write, part) for part in ("access", "data"))
            self.queues[queue].writes.append(self._in_banks(clocks, access, data))
        for number, log in enumerate(self._reads):
            clocks = samples.fires(f"{name}.reads.{number}.requests")
            access = samples.at(f"{name}.reads.{number}.requests.payload", clocks)
            data = samples.at(f"{name}.reads.{number}.data", clocks + timing.SCRATCHPAD_READ)
            log.append(self._in_banks(clocks, access, data))

    def _in_banks(self, clocks: Numbers, access: Bytes, data: Bytes) -> Accesses:
        """An access is to an even and an odd word, and its data is turned by its offset."""
        layout, width = access_layout(self._config), self._config.word_bytes

        def of_halves(name: str) -> Any:
            halves = [raw.field(access, layout, side, name) for side in ("even", "odd")]
            return np.stack(halves, axis=1).reshape(2 * len(access), halves[0].shape[1])

        sides, last_row = np.tile([0, 1], len(access)), self._words.shape[-1] - 1
        rows = np.minimum(numbers(of_halves("row")), last_row)
        words = self._words[sides, numbers(of_halves("bank")), rows]
        mask = bits(of_halves("mask"))[:, :width] & of_halves("is_needed")
        lanes = (np.arange(width) - numbers(raw.field(access, layout, "offset"))[:, None]) % width
        turned, clocks = np.take_along_axis(data, lanes, axis=1), clocks.repeat(2)
        return Accesses(clocks, clocks, words * width, turned.repeat(2, axis=0), mask != 0)

    def _watch_accumulators(self, samples: Samples, name: str) -> None:
        clocks = samples.when(f"{name}.update.write")
        rows = numbers(samples.at(f"{name}.update.write_row", clocks))
        sums = samples.at(f"{name}.update.write_sums", clocks)
        self.queues[Queue.MATRIX].writes.append(Accesses.of_rows(clocks, rows, sums))
        clocks = samples.fires(f"{name}.drain.rows")
        rows = numbers(samples.at(f"{name}.drain.rows.payload", clocks))
        sums = samples.at(f"{name}.drain.sums", clocks + timing.ACCUMULATOR_READ)
        self._drains.append(Accesses.of_rows(clocks, rows, sums))

    def _watch_stores(self, samples: Samples, name: str) -> None:
        """A beat gets its address, and is logged, when its burst is answered."""
        width, layout = self._config.bus_bytes, write_channel(self._config.bus_bits)
        requests = samples.at(f"{name}.aw.payload", samples.fires(f"{name}.aw"))
        request = address_channel(address_bits=self._config.address_bits)
        starts, lasts = (numbers(raw.field(requests, request, x)) for x in ("addr", "len"))
        self._bursts += zip((starts & -width).tolist(), (lasts + 1).tolist(), strict=True)

        clocks = samples.fires(f"{name}.w")
        payload = samples.at(f"{name}.w.payload", clocks)
        mask = bits(raw.field(payload, layout, "strb"))[:, :width] != 0
        sent = Accesses(clocks, clocks, clocks, raw.field(payload, layout, "data"), mask)
        beats, answered = joined([self._beats, sent]), 0
        for clock in samples.fires(f"{name}.b")[: len(self._bursts)]:
            start, count = self._bursts.popleft()
            count = min(count, len(beats.clocks) - answered)
            beats.ends[answered : answered + count] = clock
            beats.addresses[answered : answered + count] = start + width * np.arange(count)
            answered += count
        self.queues[Queue.STORE].writes.append(beats.part(0, answered))
        self._beats = beats.part(answered)


def fault_name(code: int) -> str:
    """A broken device may report a code that does not exist."""
    return Fault(code).name if code in list(Fault) else str(code)
