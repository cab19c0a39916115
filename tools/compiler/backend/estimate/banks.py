"""What the vector unit loses at the scratchpad's banks, where the matrix engine reads first."""

import math
from collections import deque
from functools import lru_cache

from weftcore.compiler.backend.lowering.costs import mean_words
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import (
    Combine,
    Command,
    FloatDepthwise,
    LutSetup,
    Mma,
    Product,
    Transpose,
    Vector,
)
from weftcore.golden.spec.config import Config

# Even where the engine takes most banks, a reader that waits gets its own now and then.
_MOST_LOST = 0.75


def banks_per_cycle(config: Config, command: Command) -> float:
    """That the integer lanes, the transposer or float depthwise sums ask for."""
    if isinstance(command, Transpose):
        places = command.source, command.source_pitch, *command.source_strides
        words = mean_words(config.word_bytes, command.width << command.log_size, places)
        return words * min(command.height / command.width, 1)
    if isinstance(command, Vector):
        return not command.from_accumulators or command.combine != Combine.NONE
    return isinstance(command, LutSetup | FloatDepthwise)


class EngineReads:
    """When one core's engine reads, and the share of the banks that it then takes."""

    def __init__(self, config: Config) -> None:
        self._config, self._spans = config, deque[tuple[float, float, float, float]]()

    def add(self, command: Product, start: float, end: float) -> None:
        self._spans.append((start, end, *_use_of_banks(self._config, command)))

    def lost_cycles(self, start: float, end: float, banks: float) -> float:
        """Of a reader that asks for so many banks in each of these cycles. Time only goes on."""
        while self._spans and self._spans[0][1] <= start:
            self._spans.popleft()
        lost = 0.0
        for first, last, share, dwell in self._spans:
            if first >= end:
                break
            blocked = min(banks * share, _MOST_LOST)
            # A blocked read waits until the engine leaves its bank.
            wait = blocked * max(1 / (1 - blocked), (dwell + 1) / 2)
            lost += (min(last, end) - max(first, start)) * min(wait / (1 + wait), _MOST_LOST)
        return lost


@lru_cache(maxsize=1 << 12)
def _use_of_banks(config: Config, command: Product) -> tuple[float, float]:
    """The share that it takes, and the cycles for which short steps stay in one bank.

    A hash spreads the words evenly over the banks.
    """
    length = config.mma_line_bytes if isinstance(command, Mma) else config.pe_rows
    length = command.depth if command.counts[3] == 1 else length
    loops = zip(command.counts, command.input_strides, strict=True)
    places = command.input, *(step for count, step in loops if count > 1)
    words = mean_words(config.word_bytes, length, places)
    reads = math.prod(command.counts[4:]) * words
    reads += timing.product_timing(config, command).weight_vectors
    dwell = words * config.word_bytes / max(abs(command.input_strides[-1]), 1)
    share = reads / timing.tile_cycles(config, command) / config.scratchpad_banks
    return share, min(dwell, command.counts[-1])
