"""Finds the tokens that a program needs from what each command reads and writes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from weftcore.compiler.kernel.operands import Local, Sums
from weftcore.compiler.view import View
from weftcore.golden.spec.commands import MOST_TOKENS, Queue
from weftcore.golden.spec.config import Config

# Beyond this effort, two views count as overlapping: a needless token is harmless.
_OVERLAP_EFFORT: Any = 2000


class Space(Enum):
    MEMORY = "memory"
    SCRATCHPAD = "scratchpad"
    ACCUMULATORS = "accumulators"


class Access(NamedTuple):
    space: Space
    view: View
    writes: bool

    @classmethod
    def of(cls, config: Config, operand: View | Sums, *, writes: bool) -> "Access":
        if isinstance(operand, Sums):
            return cls(Space.ACCUMULATORS, operand.rows(config), writes)
        space = Space.SCRATCHPAD if isinstance(operand, Local) else Space.MEMORY
        return cls(space, operand, writes)


class _Past(NamedTuple):
    position: int
    bounds: tuple[int, int]
    access: Access


class TokenPlanner:
    """Orders two commands of different queues if they touch the same byte and one writes it,
    unless a chain of earlier tokens already does.

    `waits` and `signals` hold each command's masks. A later command can add to an earlier signal.
    """

    def __init__(self) -> None:
        self.waits: list[int] = []
        self.signals: list[int] = []
        # For a queue, and for each command: the last command of every queue known to be finished.
        self._known = {queue: [-1] * len(Queue) for queue in Queue}
        self._known_after: list[list[int]] = []
        self._latest = [-1] * len(Queue)
        self._before_barrier = [-1] * len(Queue)
        self._past: dict[tuple[Space, Queue], list[_Past]] = defaultdict(list)
        self._waiters: dict[tuple[Queue, Queue], list[int]] = defaultdict(list)

    def add(self, queue: Queue, commands: int, accesses: Sequence[Access]) -> None:
        """Take in the next `commands` of one queue, which make these accesses between them."""
        first = len(self.waits)
        self.waits += [0] * commands
        self.signals += [0] * commands
        new = [_Past(len(self.waits) - 1, access.view.bounds, access) for access in accesses]
        needs = [
            (self._last_conflict(queue, other, new), other) for other in Queue if other != queue
        ]
        for position, other in sorted(needs, reverse=True):
            if position > self._known[queue][other]:
                self._order(other, position, queue, first)

        for position in range(first, len(self.waits)):
            self._known_after.append([*self._known[queue]])
            self._known_after[-1][queue] = self._latest[queue] = position
        for entry in new:
            self._past[entry.access.space, queue].append(entry)

    def barrier(self) -> None:
        self._before_barrier = [*self._latest]

    def _last_conflict(self, queue: Queue, other: Queue, new: list[_Past]) -> int:
        last = max(self._known[queue][other], self._before_barrier[other])
        for own in new:
            for past in reversed(self._past[own.access.space, other]):
                if past.position <= last:
                    break
                if (own.access.writes or past.access.writes) and _overlap(own, past):
                    last = past.position
        return last

    def _order(self, giver: Queue, before: int, taker: Queue, after: int) -> None:
        waiters = self._waiters[giver, taker]
        if len(waiters) - bisect_right(waiters, before) >= MOST_TOKENS - 1:
            # The counter is nearly full, so this token stands for all that the giver has so far.
            before = self._latest[giver]
        waiters.append(after)
        self.signals[before] |= 1 << taker
        self.waits[after] |= 1 << giver
        self._known[taker] = list(map(max, self._known[taker], self._known_after[before]))


def _overlap(one: _Past, other: _Past) -> bool:
    if one.bounds[1] <= other.bounds[0] or other.bounds[1] <= one.bounds[0]:
        return False
    return one.bounds == other.bounds or share_bytes(one.access.view, other.access.view)


def share_bytes(one: View, other: View) -> bool:
    return np.may_share_memory(_phantom(one), _phantom(other), _OVERLAP_EFFORT)


def _phantom(view: View) -> Any:
    """An array at the view's own addresses, for numpy's overlap solver. It is never read."""
    interface = {
        "version": 3,
        # numpy takes no null pointer.
        "data": (view.address + (1 << 32), True),
        "shape": view.shape,
        "strides": view.strides,
        "typestr": f"|V{view.dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
