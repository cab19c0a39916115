"""What moving a tile costs, in clocks. The planners compare tilings by these."""

import math
from collections.abc import Iterable

from weftcore.compiler.kernel.transfers import runs
from weftcore.compiler.view import View
from weftcore.golden.spec.commands import COMMAND_BYTES
from weftcore.golden.spec.config import Config

# From the end of a tile's last use until new data starts to fill its buffer: the engine's
# pipeline, a token, and a memory of the default latency.
REFILL_CLOCKS = 150
# A vector command starts when the one before has left the lanes.
VECTOR_START_CLOCKS = 24


def command_clocks(config: Config) -> int:
    """A queue assembles a command from its beats, and the bus carries them too."""
    return COMMAND_BYTES // config.bus_bytes + 2


def beats_per_run(config: Config, length: int, places: Iterable[int]) -> float:
    """On average, for runs that start at any sum of `places`, and so may spill into one more."""
    alignment = math.gcd(config.bus_bytes, *places)
    return ((length - 1) // alignment * alignment) / config.bus_bytes + 1


def transfer_clocks(config: Config, memory: View, local: View) -> float:
    """Beats on the bus. Other tiles of the view start a whole run further on."""
    length, loops = runs(memory, local)
    beats = beats_per_run(config, length, [length, *(loop.strides[0] for loop in loops)])
    return beats * math.prod(loop.turns for loop in loops) + command_clocks(config)
