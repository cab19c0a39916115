"""The bytes that commands move over the bus, from their addresses."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from weftcore.golden.spec.commands import COMMAND_BYTES, Command, Load, Store, Transfer
from weftcore.golden.spec.timing import MOST_BEATS


@dataclass
class BusTraffic:
    """`read` and `written` count whole beats, and the commands' own bytes among those read."""

    read: int = 0
    written: int = 0
    useful_read: int = 0
    useful_written: int = 0

    @property
    def efficiency(self) -> float:
        return (self.useful_read + self.useful_written) / max(self.read + self.written, 1)


def bus_traffic(commands: Iterable[Command], bus_bytes: int) -> BusTraffic:
    traffic = BusTraffic()
    for command in commands:
        traffic.read += COMMAND_BYTES
        if isinstance(command, Store):
            traffic.written += beats_of(command, bus_bytes) * bus_bytes
            traffic.useful_written += command.length * math.prod(command.counts)
        elif isinstance(command, Load) and not command.fill:
            traffic.read += beats_of(command, bus_bytes) * bus_bytes
            traffic.useful_read += command.length * math.prod(command.counts)
    return traffic


def beats_of(command: Transfer, bus_bytes: int, together: int = 1) -> int:
    """With `together`, so many beats of a burst count as one."""
    span = bus_bytes * (MOST_BEATS if together > 1 else 1)
    strides = tuple(stride % span for stride in command.memory_strides)
    runs = command.memory % span, command.length, command.counts, strides
    return _beats_of_runs(*runs, span, bus_bytes, together)


@lru_cache(maxsize=4096)
def _beats_of_runs(
    first: int,
    length: int,
    counts: tuple[int, ...],
    strides: tuple[int, ...],
    span: int,
    bus_bytes: int,
    together: int,
) -> int:
    """A run's beats depend only on where in a `span` it starts, so count the runs by that."""
    offsets = np.arange(span)
    runs = (offsets == first).astype(np.int64)
    for count, stride in zip(counts, strides, strict=True):
        if count > 1:
            steps = np.bincount(np.arange(count) * stride % span, minlength=span)
            runs = np.append(np.convolve(runs, steps), 0).reshape(2, span).sum(axis=0)
    beats = -(-(offsets % bus_bytes + length) // bus_bytes)
    leading = np.minimum(beats, (span - 1 - offsets) // bus_bytes + 1)
    return int(runs @ (-(-leading // together) - (leading - beats) // together))
