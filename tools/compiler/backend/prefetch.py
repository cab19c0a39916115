"""Moves the loads of streamed weights into the gaps of the load queue.

That queue runs in order, so a load of activations that waits for a store holds up all behind it,
and a deep prefetch before it holds up the activations. This pass follows the program in estimated
time, and puts before each such load just the weights that the bus can fetch while it waits.
Tokens are inferred afterwards, so a wrong estimate costs cycles and never a bit.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, replace

from weftcore.compiler.backend.access import Access, AddressSpace
from weftcore.compiler.backend.call_log import CommandGroup, Entry
from weftcore.compiler.backend.estimate.bus import bursts_of, channels
from weftcore.compiler.backend.estimate.units import ComputeUnit
from weftcore.compiler.backend.ordering import Mark
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.tokens import TokenPlanner
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import COMMAND_BYTES, Load, Queue, Transfer

# A shorter load is not worth the beats of its command.
_LEAST_BEATS = 96
# An idle bus is lost for good, and activations that come a little late are made up for.
_OVERFILL_CYCLES = 64


def prefetch_weights(program: Program, memory: timing.MemoryTiming) -> list[int]:
    """For a program on one core. Gives the new position of each command, or for a load that has
    moved, that of the command before it.
    """
    entries = program._log.entries
    return program._log.reorder(_Schedule(program, memory, entries).run())


@dataclass
class _Pending:
    """What is left of the load at `place`. Its buffer is free after the entry at `freer`."""

    place: int
    freer: int
    entry: Entry
    commands: deque[Load]


class _Schedule:
    def __init__(
        self, program: Program, memory: timing.MemoryTiming, entries: list[Entry | Mark]
    ) -> None:
        self._config, self._entries = program.config, entries
        self._channels = channels(self._config, memory)
        self._bus = self._channels[Queue.LOAD]
        self._beats = COMMAND_BYTES // self._config.bus_bytes
        self._units = {queue: ComputeUnit(self._config) for queue in Queue}
        self._pending = deque(_movable_loads(entries))
        # The loads to put before the entry at each place, and the first place that is left.
        self._moved, self._earliest = defaultdict[int, list[Entry]](list), 0
        # In cycles: for each place, and then for each queue.
        self._dispatched, self._finished = [0.0] * (len(entries) + 1), [0.0] * (len(entries) + 1)
        self._taken = [0.0] * len(Queue)
        self._queued = [deque([0.0] * timing.QUEUE_DEPTH, timing.QUEUE_DEPTH) for _ in Queue]
        # When the weights that the next matmul needs are on chip.
        self._weights_ready = 0.0
        self._arrivals: dict[int, float] = {}

    def run(self) -> list[tuple[int | None, Entry | Mark]]:
        """The entries in their new order, with the old places of those that have not moved."""
        tokens, places = TokenPlanner(), list[int]()
        for place, entry in enumerate(self._entries):
            self._dispatched[place + 1] = self._dispatched[place]
            if isinstance(entry, Mark):
                continue
            if entry.group.may_move:
                while self._pending and self._pending[0].place == place:
                    self._fetch(place)
                self._weights_ready = self._arrivals[place]
                continue
            queue, memory = entry.group.commands[0].queue, entry.group.memory
            givers = tokens.add(queue, 1, entry.group.on_chip + ((memory,) if memory else ()))
            places.append(place)
            ready = max((self._finished[places[giver]] for giver in givers), default=0.0)
            self._execute(place, entry, queue, ready)

        order = list[tuple[int | None, Entry | Mark]]()
        for place, entry in enumerate(self._entries):
            order += [(None, load) for load in self._moved.get(place, ())]
            if isinstance(entry, Mark) or not entry.group.may_move:
                order.append((place, entry))
        return order

    def _execute(self, place: int, entry: Entry, queue: Queue, ready: float) -> None:
        """Commands that depend on the dynamic count are taken as skipped."""
        time, queued = self._dispatched[place], self._queued[queue]
        others = entry.sets_up + entry.enters_scope
        time += others * (self._beats + 1)
        self._bus.free += (others + len(entry.group.commands)) * self._beats
        if queue == Queue.MATRIX:
            ready = max(ready, self._weights_ready)
        for command in entry.group.commands:
            time = max(time, queued[0]) + self._beats + 1
            start = max(time + timing.COMMAND_QUEUE, self._taken[queue] + self._beats + 1, ready)
            if queue == Queue.LOAD and self._earliest <= place:
                self._fill(place, until=start + self._bus.lead + _OVERFILL_CYCLES)
                self._earliest = place + 1
            if entry.scope.least_count > 1:
                taken = finished = max(start, queued[-1])
            elif isinstance(command, Transfer):
                channel = self._channels[queue]
                channel.occupy(start + channel.lead, self._cycles(command))
                taken, finished = start, channel.free + channel.tail
            else:
                taken, finished = self._units[queue].execute(command, start)
            self._taken[queue] = taken
            queued.append(finished)
        self._dispatched[place + 1], self._finished[place] = time, queued[-1]

    def _fill(self, before: int, until: float) -> None:
        while self._pending and self._pending[0].freer < before:
            if not self._fetch(before, until):
                return

    def _fetch(self, latest: int, until: float | None = None) -> bool:
        """Place the next load no later than `latest`: all of it, or what arrives `until` then."""
        pending, bus = self._pending[0], self._bus
        place = self._first_place(pending, latest)
        asked = max(self._dispatched[place], self._finished[pending.freer])
        begin, load = max(bus.free, asked + bus.lead), pending.commands[0]
        rest, cycles = None, self._cycles(load)
        if until is not None and begin + cycles > until + _LEAST_BEATS:
            if until - begin < _LEAST_BEATS:
                return False
            load, rest = _split(load, (until - begin) / cycles)
        pending.commands.popleft()
        bus.occupy(begin, self._cycles(load) + self._beats)
        group = pending.entry.group._replace(commands=(load,))
        self._moved[place].append(pending.entry._replace(group=group))
        self._earliest, self._arrivals[pending.place] = place, bus.free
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

    def _cycles(self, command: Transfer) -> float:
        bursts, beats = bursts_of(self._config, command, is_fill=False)
        return bursts * self._bus.burst_cycles(beats)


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
