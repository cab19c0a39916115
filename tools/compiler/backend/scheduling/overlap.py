"""Runs the layers that need no matrix engine beside those that do.

The calls of each kind keep their order, and the two sequences are merged: next comes whichever
could start sooner. So a norm begins on the rows that a matmul has finished, and the next matmul
on the rows that the norm has.
"""

import math
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from weftcore.compiler.backend.access import AddressSpace
from weftcore.compiler.backend.call_log import Entry, Reordering
from weftcore.compiler.backend.ordering import Mark
from weftcore.compiler.backend.scheduling.forecast import Forecast
from weftcore.compiler.backend.tokens import TokenPlanner
from weftcore.golden.spec.commands import Queue


class _Call(NamedTuple):
    """It must come after the calls at the places `after`, and wait for them."""

    place: int
    entry: Entry
    after: list[int]


def overlap_layers(
    entries: list[Entry | Mark], aside: Collection[int], forecast: Forecast
) -> Reordering:
    """`aside` has the places of the calls of layers with no matrix engine."""
    sequences, order = _sequences(entries, aside), Reordering()
    finished = [math.inf] * len(entries)

    def ready(call: _Call) -> float:
        return max([finished[place] for place in call.after]) if call.after else 0.0

    def start(calls: deque[_Call]) -> float:
        queue = calls[0].entry.group.queue
        # The engine's operands go first, so the others wait for an idle bus.
        idle = forecast.reads.free if queue == Queue.LOAD and calls is sequences[1] else 0.0
        return forecast.start(queue, max(ready(calls[0]), idle))

    while waiting := [calls for calls in sequences if calls]:
        call = min(waiting, key=start).popleft()
        finished[call.place] = forecast.add(call.entry, ready(call))
        order.append((call.place, call.entry))
    return order


def _sequences(entries: list[Entry | Mark], aside: Collection[int]) -> list[deque[_Call]]:
    """Tokens find what waits for what: among the queues of each sequence, and between the two as
    if each were a queue. One core needs no marks.
    """
    sequences, places = [deque[_Call](), deque[_Call]()], list[int]()
    within, between = [TokenPlanner(), TokenPlanner()], TokenPlanner()
    own_places: list[list[int]] = [[], []]
    floors = _lowest_addresses([entries[place] for place in aside])
    for place, entry in enumerate(entries):
        if isinstance(entry, Mark):
            continue
        side, group = int(place in aside), entry.group
        accesses = group.accesses
        after = [own_places[side][n] for n in within[side].add(group.queue, 1, accesses)]
        # Most tiles lie below all of the other side's, and searching among them would be slow.
        shared = [x for x in accesses if x.high > floors[x.space]]
        after += [places[n] for n in between.add(Queue(side), 1, shared)]
        sequences[side].append(_Call(place, entry, after))
        own_places[side].append(place)
        places.append(place)
    return sequences


def _lowest_addresses(entries: list[Entry | Mark]) -> list[float]:
    """That these calls touch, by address space."""
    accesses = [x for entry in entries if isinstance(entry, Entry) for x in entry.group.accesses]
    return [
        min((x.low for x in accesses if x.space is space), default=math.inf)
        for space in AddressSpace
    ]
