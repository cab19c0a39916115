"""Runs the layers that need no matrix engine beside those that do.

The calls of each kind keep their order, and the two sequences are merged: next comes whichever
could start sooner. So a norm begins on the rows that a matmul has finished, and the next matmul
on the rows that the norm has.
"""

from collections import deque
from collections.abc import Container
from typing import NamedTuple

from weftcore.compiler.backend.call_log import Entry, Order
from weftcore.compiler.backend.ordering import Mark
from weftcore.compiler.backend.scheduling.timeline import Timeline
from weftcore.compiler.backend.tokens import TokenPlanner
from weftcore.golden.spec.commands import Queue


class _Call(NamedTuple):
    """It must come after the calls at the places `after`, and wait for them."""

    place: int
    entry: Entry
    after: list[int]


def overlap_layers(entries: list[Entry | Mark], aside: Container[int], timeline: Timeline) -> Order:
    """`aside` has the places of the calls of layers with no matrix engine."""
    sequences, order = _sequences(entries, aside), Order()
    finished: dict[int, float] = {}

    def ready(call: _Call) -> float:
        return max((finished.get(place, float("inf")) for place in call.after), default=0.0)

    def start(calls: deque[_Call]) -> float:
        queue = calls[0].entry.group.queue
        # The engine's operands go first, so the others wait for an idle bus.
        idle = timeline.reads.free if queue == Queue.LOAD and calls is sequences[1] else 0.0
        return timeline.start(queue, max(ready(calls[0]), idle))

    while waiting := [calls for calls in sequences if calls]:
        call = min(waiting, key=start).popleft()
        finished[call.place] = timeline.add(call.entry, ready(call))
        order.append((call.place, call.entry))
    return order


def _sequences(entries: list[Entry | Mark], aside: Container[int]) -> list[deque[_Call]]:
    """Tokens find what waits for what: among the queues of each sequence, and between the two as
    if each were a queue. One core needs no marks.
    """
    sequences, places = [deque[_Call](), deque[_Call]()], list[int]()
    within, between = [TokenPlanner(), TokenPlanner()], TokenPlanner()
    own_places: list[list[int]] = [[], []]
    for place, entry in enumerate(entries):
        if isinstance(entry, Mark):
            continue
        side, group = int(place in aside), entry.group
        after = [own_places[side][n] for n in within[side].add(group.queue, 1, group.accesses)]
        after += [places[n] for n in between.add(Queue(side), 1, group.accesses)]
        sequences[side].append(_Call(place, entry, after))
        own_places[side].append(place)
        places.append(place)
    return sequences
