"""Tokens, and the order that they put between the queues."""

from collections import deque
from itertools import permutations

from weftcore.golden.spec.commands import MOST_TOKENS, Command, Queue
from weftcore.golden.spec.errors import DeviceFault, Fault

# A vector clock: for each queue, the commands before this position are known to have finished.
Clock = tuple[int, ...]

_START: Clock = (0,) * len(Queue)


class Tokens:
    """Each token carries the clock of the command that gave it, and they are taken in order."""

    def __init__(self) -> None:
        self._given: dict[tuple[Queue, ...], deque[Clock]] = {
            pair: deque() for pair in permutations(Queue, 2)
        }
        self._clocks = [_START] * len(Queue)

    def start_run(self) -> None:
        """Tokens that an earlier run left are still taken first, and order nothing in this one."""
        self._given = {pair: deque(_START for _ in given) for pair, given in self._given.items()}
        self._clocks = [_START] * len(Queue)

    def exchange(self, command: Command, position: int) -> Clock:
        """Take and give the command's tokens. Returns the clock at which it takes effect."""
        queue = command.queue
        waits = [self._given[other, queue] for other in command.givers]
        signals = [self._given[queue, other] for other in command.takers]
        if not all(waits):
            raise DeviceFault(Fault.TOKEN_MISSING)
        if any(len(given) == MOST_TOKENS for given in signals):
            raise DeviceFault(Fault.TOKEN_OVERFLOW)

        times = list(self._clocks[queue])
        for given in waits:
            times = list(map(max, times, given.popleft()))
        times[queue] = position + 1
        clock = self._clocks[queue] = tuple(times)
        for given in signals:
            given.append(clock)
        return clock
