"""Moves the loads of streamed weights into the gaps of the load queue.

That queue runs in order, so a load of activations that waits for a store holds up all behind it,
and a deep prefetch before it holds up the activations. So each such load gets before it just the
weights that the bus can fetch while it waits.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, replace

from weftcore.compiler.backend.access import Access, AddressSpace
from weftcore.compiler.backend.call_log import CommandGroup, Entry, Reordering
from weftcore.compiler.backend.ordering import Mark
from weftcore.compiler.backend.scheduling.forecast import Forecast
from weftcore.compiler.backend.tokens import TokenPlanner
from weftcore.golden.spec.commands import COMMAND_BYTES, Load, Queue

# A shorter load is not worth the beats of its command.
_LEAST_BEATS = 96
# An idle bus is lost for good, and activations that come a little late are made up for.
_OVERFILL_CYCLES = 64


def prefetch_weights(entries: list[Entry | Mark], forecast: Forecast) -> Reordering:
    return _Prefetcher(entries, forecast).run()


@dataclass
class _Pending:
    """What is left of the load at `place`. Its buffer is free after the entry at `freer`."""

    place: int
    freer: int
    entry: Entry
    commands: deque[Load]


class _Prefetcher:
    def __init__(self, entries: list[Entry | Mark], forecast: Forecast) -> None:
        self._entries, self._forecast = entries, forecast
        self._pending = deque(_movable_loads(entries))
        # The loads to put before the entry at each place, and the first place that is left.
        self._moved, self._earliest = defaultdict[int, Reordering](list), 0
        # In cycles, by place: when the dispatcher gets there, and when the call has finished.
        self._reached = list[float]()
        self._finished = defaultdict[int, float](float)

    def run(self) -> Reordering:
        forecast, tokens, places, weights_ready = self._forecast, TokenPlanner(), list[int](), 0.0
        for place, entry in enumerate(self._entries):
            self._reached.append(forecast.dispatched)
            if isinstance(entry, Mark):
                continue
            if entry.group.may_move:
                while self._pending and self._pending[0].place == place:
                    self._fetch(place)
                weights_ready = self._finished[place]
                continue
            queue = entry.group.queue
            givers = tokens.add(queue, 1, entry.group.accesses)
            places.append(place)
            ready = max((self._finished[places[giver]] for giver in givers), default=0.0)
            if queue == Queue.MATRIX:
                ready = max(ready, weights_ready)
            elif queue == Queue.LOAD:
                arrival = forecast.start(queue, ready) + forecast.reads.lead
                self._fill(place, until=arrival + _OVERFILL_CYCLES)
                self._earliest = place + 1
            self._finished[place] = forecast.add(entry, ready)

        order = Reordering()
        for place, entry in enumerate(self._entries):
            order += self._moved.get(place, ())
            if isinstance(entry, Entry) and not entry.group.may_move:
                order.append((place, entry))
        return order

    def _fill(self, before: int, until: float) -> None:
        while self._pending and self._pending[0].freer < before:
            if not self._fetch(before, until):
                return

    def _fetch(self, latest: int, until: float | None = None) -> bool:
        """Place the next load no later than `latest`: all of it, or what arrives `until` then."""
        pending, forecast, bus = self._pending[0], self._forecast, self._forecast.reads
        place = self._first_place(pending, latest)
        asked = max(self._reached[place], self._finished[pending.freer])
        begin, load = max(bus.free, asked + bus.lead), pending.commands[0]
        rest, cycles = None, forecast.bus_cycles(load)
        if until is not None and begin + cycles > until + _LEAST_BEATS:
            if until - begin < _LEAST_BEATS:
                return False
            load, rest = _split(load, (until - begin) / cycles)
        pending.commands.popleft()
        bus.occupy(begin, forecast.bus_cycles(load) + forecast.fetch_cycles)
        group = pending.entry.group._replace(commands=(load,))
        self._moved[place].append((pending.place, pending.entry._replace(group=group)))
        self._earliest, self._finished[pending.place] = place, bus.free
        if rest is not None:
            pending.commands.appendleft(rest)
        if not pending.commands:
            self._pending.popleft()
        return rest is None

    def _first_place(self, pending: _Pending, latest: int) -> int:
        """Within another scope, it would take two commands more."""
        for place in range(max(self._earliest, pending.freer + 1), latest):
            neighbours = self._entries[max(place - 1, 0) : place + 1]
            if any(isinstance(x, Entry) and x.scope is pending.entry.scope for x in neighbours):
                return place
        return latest


def _movable_loads(entries: list[Entry | Mark]) -> list[_Pending]:
    """Their sources are constants, so only their buffers tie them to other calls."""
    loads = [
        (place, entry)
        for place, entry in enumerate(entries)
        if isinstance(entry, Entry) and entry.group.may_move
    ]
    buffers = {(x.low, x.high): -1 for _, entry in loads for x in entry.group.on_chip}
    lowest, pending = min((low for low, _ in buffers), default=0), list[_Pending]()
    for place, entry in enumerate(entries):
        if isinstance(entry, Mark):
            continue
        if entry.group.may_move:
            (target,) = entry.group.on_chip
            commands = deque(x for x in entry.group.commands if isinstance(x, Load))
            pending.append(_Pending(place, buffers[target.low, target.high], entry, commands))
            continue
        for access in _in_scratchpad(entry.group, lowest):
            buffers |= {
                key: place for key in buffers if key[0] < access.high and access.low < key[1]
            }
    return pending


def _in_scratchpad(group: CommandGroup, lowest: int) -> list[Access]:
    return [x for x in group.on_chip if x.high > lowest and x.space is AddressSpace.SCRATCHPAD]


def _split(load: Load, share: float) -> tuple[Load, Load | None]:
    """About this share of it, and the rest: by its outermost loop, or else within its one run."""
    level = next((level for level, count in enumerate(load.counts) if count > 1), None)
    if level is None:
        # Whole bursts on any bus, so that no beat is read twice.
        unit = COMMAND_BYTES * 4
        size, steps = load.length, (1, 1)
        first = max(round(size * share / unit), 1) * unit
        sizes = [{"length": part} for part in (first, size - first)]
    else:
        size = load.counts[level]
        steps = load.memory_strides[level], load.scratchpad_strides[level]
        first, counts = max(round(size * share), 1), load.counts
        sizes = [
            {"counts": (*counts[:level], n, *counts[level + 1 :])} for n in (first, size - first)
        ]
    if first >= size:
        return load, None
    memory, scratchpad = load.memory + first * steps[0], load.scratchpad + first * steps[1]
    return replace(load, **sizes[0]), replace(
        load, memory=memory, scratchpad=scratchpad, **sizes[1]
    )
