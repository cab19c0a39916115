"""Finds the tokens that a program needs from what each command reads and writes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from weftcore.compiler.backend.access import Access, AddressSpace
from weftcore.golden.spec.commands import MOST_TOKENS, Queue

_OTHER_QUEUES = [[other for other in Queue if other != queue] for queue in Queue]
# Accesses in program order, each with the position of its last command.
_History = list[tuple[int, Access]]


class TokenPlanner:
    """Orders two commands of different queues if they touch the same byte and one writes it,
    unless a chain of earlier tokens already does.

    `waits` and `signals` hold each command's masks. A later command can add to an earlier signal.
    """

    def __init__(self) -> None:
        self.waits: list[int] = []
        self.signals: list[int] = []
        # For a queue, and for each command: the last command of every other queue that is known
        # to be finished. Commands share these lists, so none is changed in place.
        self._known = [[-1] * len(Queue) for _ in Queue]
        self._known_at: list[list[int]] = []
        self._latest = [-1] * len(Queue)
        self._before_barrier = [-1] * len(Queue)
        # By queue and address space.
        self._accesses: list[list[_History]] = [[[] for _ in AddressSpace] for _ in Queue]
        self._writes: list[list[_History]] = [[[] for _ in AddressSpace] for _ in Queue]
        self._waiters: dict[tuple[Queue, Queue], list[int]] = defaultdict(list)

    def add(self, queue: Queue, commands: int, accesses: Sequence[Access]) -> list[int]:
        """Take in the next `commands` of one queue, which make these accesses between them.

        Gives the positions of the commands that they newly wait for.
        """
        first = len(self.waits)
        self.waits += [0] * commands
        self.signals += [0] * commands
        givers = [
            self._order(other, position, queue, first)
            for position, other in sorted(self._conflicts(queue, accesses), reverse=True)
            if position > self._known[queue][other]
        ]

        self._known_at += [self._known[queue]] * commands
        self._latest[queue] = last = first + commands - 1
        for access in accesses:
            self._accesses[queue][access.space].append((last, access))
            if access.writes:
                self._writes[queue][access.space].append((last, access))
        return givers

    def barrier(self) -> None:
        self._before_barrier = [*self._latest]

    def _conflicts(self, queue: Queue, accesses: Sequence[Access]) -> list[tuple[int, Queue]]:
        """The last command of each other queue that must finish first, unless it is known to."""
        conflicts, known = [], self._known[queue]
        for other in _OTHER_QUEUES[queue]:
            last = max(known[other], self._before_barrier[other])
            for own in accesses if last < self._latest[other] else ():
                history = (self._accesses if own.writes else self._writes)[other][own.space]
                low, high = own.low, own.high
                for position, past in reversed(history):
                    if position <= last:
                        break
                    if past.low < high and low < past.high and own.overlaps(past):
                        last = position
            if last > known[other]:
                conflicts.append((last, other))
        return conflicts

    def _order(self, giver: Queue, before: int, taker: Queue, after: int) -> int:
        waiters = self._waiters[giver, taker]
        if len(waiters) - bisect_right(waiters, before) >= MOST_TOKENS - 1:
            # The counter is nearly full, so this token stands for all that the giver has so far.
            before = self._latest[giver]
        waiters.append(after)
        self.signals[before] |= 1 << taker
        self.waits[after] |= 1 << giver
        self._known[taker] = list(map(max, self._known[taker], self._known_at[before]))
        self._known[taker][giver] = before
        return before
