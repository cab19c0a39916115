"""What moving a tile costs, in cycles. The planners compare tilings by these."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from weftcore.compiler.backend.kernel.transfers import runs
from weftcore.compiler.backend.view import View
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import COMMAND_BYTES
from weftcore.golden.spec.config import Config

# A vector command starts when the one before has left the lanes. Plans assume the deepest.
VECTOR_COMMAND_CYCLES = timing.SCALED_ADD_COMMAND + 1


class DmaWork(NamedTuple):
    """What the loads or the stores of one tile ask of the bus."""

    beats: float = 0
    bursts: float = 0
    commands: float = 0

    @classmethod
    def total(cls, *works: "DmaWork") -> "DmaWork":
        return cls(*map(sum, zip(*works, strict=True)))

    def cycles(self, config: Config, memory: timing.MemoryTiming) -> float:
        data = memory.transfer(config, self.beats, self.bursts)
        return data + self.commands * command_cycles(config)

    def with_fills(self, count: int) -> "DmaWork":
        return self._replace(commands=self.commands + count)


def command_cycles(config: Config) -> int:
    """A queue assembles a command from its beats, and the bus carries them too."""
    return COMMAND_BYTES // config.bus_bytes + timing.COMMAND_REQUEST


def float_pass_cycles(config: Config, shape: tuple[int, ...], reads: int) -> int:
    """Of a float command. The lanes read one operand per cycle."""
    *points, channels = shape or (1,)
    groups = math.prod(points) * -(-channels // config.fp32_lanes)
    return reads * groups + VECTOR_COMMAND_CYCLES


def mean_words(word_bytes: int, length: int, places: Iterable[int]) -> float:
    """Those that a run of bytes touches. It starts at any sum of `places`, and so may straddle."""
    alignment = math.gcd(word_bytes, *places)
    return (length - 1) // alignment * alignment / word_bytes + 1


def run_work(config: Config, count: int, length: int, places: Iterable[int]) -> DmaWork:
    """On average, for runs that start at any sum of `places`."""
    beats = mean_words(config.bus_bytes, length, places)
    return DmaWork(count * beats, count * math.ceil(beats / timing.MOST_BEATS), commands=1)


def dma_work(config: Config, memory: View, local: View) -> DmaWork:
    """Other tiles of the view start a whole run further on."""
    length, loops = runs(memory, local)
    places = [length, *(loop.strides[0] for loop in loops)]
    return run_work(config, math.prod(loop.trips for loop in loops), length, places)
