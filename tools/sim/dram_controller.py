"""A DRAM controller's timing, for the `python` backend. dram_controller.h repeats it exactly.

It holds no data: it says when each AXI burst's bytes have crossed the DRAM's bus.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from weftcore.golden.spec.dram import DramPart


class Kind(IntEnum):
    READ, WRITE, ACTIVATE, PRECHARGE, PRECHARGE_ALL, REFRESH = range(6)


class DramCommand(NamedTuple):
    clock: int
    kind: Kind
    bank: int = 0
    row: int = 0


class DramCounts(NamedTuple):
    """Of commands. A row hit is a read or write that is not the first since its row was opened."""

    reads: int = 0
    writes: int = 0
    row_hits: int = 0
    activates: int = 0
    refreshes: int = 0


@dataclass(slots=True)
class _Request:
    accesses_left: int
    on_done: Callable[[int], None]


class _Access(NamedTuple):
    """One burst of the DRAM. `turn` numbers them as they come."""

    turn: int
    bank: int
    row: int
    request: _Request


@dataclass(slots=True)
class _Bank:
    """The `next_` fields are the first clocks at which its own timings allow a command."""

    row: int | None = None
    is_used: bool = False
    next_access: int = 0
    next_activate: int = 0
    next_precharge: int = 0


@dataclass(slots=True)
class _Group:
    """The same for the timings between banks. `next_access` has a read's and a write's."""

    next_activate: int = 0
    next_access: list[int] = field(default_factory=lambda: [0, 0])


class _Choice(NamedTuple):
    """The least goes first: the earliest, then a read or write, then the oldest."""

    clock: int
    kind: Kind
    access: _Access

    @property
    def rank(self) -> tuple[int, bool, int]:
        return self.clock, self.kind > Kind.WRITE, self.access.turn


class DramController:
    """First ready, first come, first served, with rows left open and all banks refreshed at once.

    Reads and writes have a queue each. The data bus turns round when its queue is empty, or when
    the other has waited for `queue_depth` accesses. Meanwhile the other opens its rows in the banks
    that are free. `commands` gets every command, if it is a list.
    """

    def __init__(self, part: DramPart, clock_khz: int) -> None:
        self.commands: list[DramCommand] | None = None
        self._part, self._cycle_khz, self._dram_khz = part, clock_khz, part.data_rate * 500
        self._turns = itertools.count()
        self.drop_requests()
        self.restart(0)

    def drop_requests(self) -> None:
        # Each of these has the reads first, and then the writes.
        self._arrivals = deque[_Access](), deque[_Access]()
        self._queues = [(list[_Access](), list[_Access]()) for _ in range(self._part.banks)]
        self._queued = [0, 0]

    def restart(self, cycle: int) -> None:
        """As just after a refresh, in this cycle of the accelerator."""
        part = self._part
        self._origin, self._clock, self._next_refresh = cycle, 0, part.refi
        self._banks = [_Bank() for _ in range(part.banks)]
        self._groups = [_Group() for _ in range(part.bank_groups)]
        # When each of the last four activates leaves the window.
        self._window = deque([0] * 4, 4)
        self._direction, self._waited = Kind.READ, 0
        self._issued, self._row_hits = [0] * len(Kind), 0
        if self.commands is not None:
            self.commands = []

    @property
    def counts(self) -> DramCounts:
        reads, writes, activates, _, _, refreshes = self._issued
        return DramCounts(reads, writes, self._row_hits, activates, refreshes)

    def request(
        self, address: int, size: int, is_write: bool, on_done: Callable[[int], None]
    ) -> None:
        """`on_done` gets the cycle in which the last byte will have moved."""
        first, last = (at // self._part.burst_bytes for at in (address, address + size - 1))
        request = _Request(last + 1 - first, on_done)
        for burst in range(first, last + 1):
            access = _Access(next(self._turns), *self._part.locate(burst), request)
            self._arrivals[is_write].append(access)

    def run_until(self, cycle: int) -> None:
        end = (cycle - self._origin) * self._dram_khz // self._cycle_khz
        while self._clock < end:
            if self._clock >= self._next_refresh:
                self._refresh()
                continue
            self._admit()
            choices = filter(None, map(self._choice, range(self._part.banks)))
            choice = min(choices, key=lambda choice: choice.rank, default=None)
            self._clock = min(end, self._next_refresh)
            if choice and choice.clock < self._clock:
                self._clock = choice.clock
                self._issue(choice.kind, choice.access)

    def _admit(self) -> None:
        for direction, arrivals in enumerate(self._arrivals):
            while arrivals and self._queued[direction] < self._part.queue_depth:
                access = arrivals.popleft()
                self._queues[access.bank][direction].append(access)
                self._queued[direction] += 1
        is_over = not self._queued[self._direction] or self._waited >= self._part.queue_depth
        if is_over and self._queued[1 - self._direction]:
            self._direction, self._waited = Kind(1 - self._direction), 0

    def _choice(self, number: int) -> _Choice | None:
        """The bank's next command."""
        bank, group = self._banks[number], self._groups[number % self._part.bank_groups]
        current = self._queues[number][self._direction]
        if not (queue := current or self._queues[number][1 - self._direction]):
            return None
        if bank.row is None:
            ready = max(bank.next_activate, group.next_activate, self._window[0])
            return _Choice(max(ready, self._clock), Kind.ACTIVATE, queue[0])
        hit = next((access for access in queue if access.row == bank.row), None)
        if hit is None:
            return _Choice(max(bank.next_precharge, self._clock), Kind.PRECHARGE, queue[0])
        ready = max(bank.next_access, group.next_access[self._direction])
        return _Choice(max(ready, self._clock), self._direction, hit) if current else None

    def _issue(self, kind: Kind, access: _Access) -> None:
        part, now, bank = self._part, self._clock, self._banks[access.bank]
        own = self._groups[access.bank % part.bank_groups]
        if kind == Kind.PRECHARGE:
            bank.row, bank.next_activate = None, now + part.rp
        elif kind == Kind.ACTIVATE:
            bank.row, bank.is_used = access.row, False
            bank.next_access, bank.next_precharge = now + part.rcd, now + part.ras
            self._window.append(now + part.faw)
            for group in self._groups:
                rrd = part.rrd_l if group is own else part.rrd_s
                group.next_activate = max(group.next_activate, now + rrd)
        else:
            self._move_data(access, bank, own)
        self._send(kind, access.bank, 0 if kind == Kind.PRECHARGE else access.row)

    def _move_data(self, access: _Access, bank: _Bank, own: _Group) -> None:
        part, now, direction = self._part, self._clock, self._direction
        is_write = direction == Kind.WRITE
        end = now + (part.cwl if is_write else part.cl) + part.burst_clocks
        recovered = end + part.wr if is_write else now + part.rtp
        bank.next_precharge = max(bank.next_precharge, recovered)
        for group in self._groups:
            ccd, wtr = (part.ccd_l, part.wtr_l) if group is own else (part.ccd_s, part.wtr_s)
            same = now + max(ccd, part.burst_clocks)
            other = max(same, end + wtr if is_write else end + part.turnaround - part.cwl)
            for way, clock in ((direction, same), (1 - direction, other)):
                group.next_access[way] = max(group.next_access[way], clock)

        self._row_hits += bank.is_used
        bank.is_used = True
        self._queues[access.bank][direction].remove(access)
        self._queued[direction] -= 1
        self._waited += self._queued[1 - direction] > 0
        access.request.accesses_left -= 1
        if not access.request.accesses_left:
            access.request.on_done(self._origin - (-end * self._cycle_khz // self._dram_khz))

    def _refresh(self) -> None:
        part, ready = self._part, max(bank.next_activate for bank in self._banks)
        if closable := [bank.next_precharge for bank in self._banks if bank.row is not None]:
            self._clock = max(self._clock, *closable)
            ready = max(ready, self._clock + part.rp)
            self._send(Kind.PRECHARGE_ALL)
        self._clock = max(self._clock, ready)
        self._banks = [_Bank(next_activate=self._clock + part.rfc) for _ in self._banks]
        self._next_refresh += part.refi
        self._send(Kind.REFRESH)

    def _send(self, kind: Kind, bank: int = 0, row: int = 0) -> None:
        if self.commands is not None:
            self.commands.append(DramCommand(self._clock, kind, bank, row))
        self._issued[kind] += 1
        self._clock += 1
