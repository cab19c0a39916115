"""The bytes that commands move over the bus, from their addresses."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from weftcore.golden.spec.commands import COMMAND_BYTES, Command, Load, Store, Transfer


@dataclass
class BusTraffic:
    """`read` and `written` count whole beats, and the commands' own bytes among those read."""

    read: int = 0
    written: int = 0
    useful_read: int = 0
    useful_written: int = 0

    @property
    def busier(self) -> int:
        """Reads and writes have a channel each."""
        return max(self.read, self.written)

    @property
    def efficiency(self) -> float:
        return (self.useful_read + self.useful_written) / max(self.read + self.written, 1)


def bus_traffic(
    commands: Iterable[Command], bus_bytes: int, skipped: Container[int] = ()
) -> BusTraffic:
    traffic = BusTraffic()
    for position, command in enumerate(commands):
        traffic.read += COMMAND_BYTES
        if position in skipped:
            continue
        if isinstance(command, Store):
            traffic.written += _beats(command, bus_bytes) * bus_bytes
            traffic.useful_written += command.length * math.prod(command.counts)
        elif isinstance(command, Load) and not command.fill:
            traffic.read += _beats(command, bus_bytes) * bus_bytes
            traffic.useful_read += command.length * math.prod(command.counts)
    return traffic


def _beats(command: Transfer, bus_bytes: int) -> int:
    strides = tuple(stride % bus_bytes for stride in command.memory_strides)
    return _beats_of_runs(
        command.memory % bus_bytes, command.length, command.counts, strides, bus_bytes
    )


@lru_cache(maxsize=4096)
def _beats_of_runs(
    first: int, length: int, counts: tuple[int, ...], strides: tuple[int, ...], bus_bytes: int
) -> int:
    """A run's beats depend only on where in a beat it starts, so count the runs by that."""
    offsets = np.arange(bus_bytes)
    runs = (offsets == first).astype(np.int64)
    for count, stride in zip(counts, strides, strict=True):
        steps = np.bincount(np.arange(count) * stride % bus_bytes, minlength=bus_bytes)
        runs = steps[(offsets[:, None] - offsets) % bus_bytes] @ runs
    return int(runs @ -(-(offsets + length) // bus_bytes))
