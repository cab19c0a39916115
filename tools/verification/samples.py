"""Short programs with every kind of command, for properties that run them many times."""

import random
from dataclasses import replace
from typing import Any

from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    Float,
    Mma,
    Source,
    Vector,
    mma_modes,
)
from weftcore.golden.spec.config import Config
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import command_kinds, run_of, stream_of
from weftcore.testbench.mma_commands import MmaCommandSource
from weftcore.verification.host import ModelledMemory, words_of

_ROWS = 8
# With a quick memory, each of the `one_step_commands` ends this soon after its doorbell.
ONE_STEP_CYCLES = 400


def small_arena(config: Config, seed: int) -> Arena:
    size = max(24 * config.word_bytes, 4 * _ROWS * config.accumulator_cols, 256)
    return Arena(config, seed, size, _ROWS)


def one_step_commands(config: Config) -> list[Command]:
    """For each kind that has loops, one trip of them all, on the scratchpad's first bytes."""

    def shortest(kind: type[Command]) -> Command:
        if kind is Mma:
            return Mma.for_mode(mma_modes(config)[0])
        return kind(a_source=Source.SCRATCHPAD) if issubclass(kind, Float) else kind()

    return [shortest(kind) for kind in command_kinds(config) if hasattr(kind, "counts")]


def with_trips(one_step: Any, loop: int, trips: int) -> Command:
    """One of the `one_step_commands`, with more trips of one loop."""
    counts = list(one_step.counts)
    counts[loop] = trips
    longer = replace(one_step, counts=tuple(counts))
    return replace(longer, patch=longer.counts[1:]) if isinstance(longer, Depthwise) else longer


class _MostLoops(MmaCommandSource):
    """A loop of one trip would hide the state in which it was left."""

    def _counts(self, loops: int) -> tuple[int, ...]:
        return tuple(self._random.choice((1, 2, 2)) for _ in range(loops))


class Sample(ModelledMemory):
    """It writes all the words of its `arena` first, and reads them all last, in one `core`."""

    def __init__(self, config: Config, dice: random.Random) -> None:
        self.arena = small_arena(config, dice.getrandbits(32))
        kinds = command_kinds(config)
        # The first has no Setup before it, and so shows the constants that a reset leaves.
        body = run_of(config, self.arena, Vector, dice.getrandbits(32), 1)[-1:]
        body += [
            command
            for kind in dice.sample(kinds, len(kinds))
            for command in run_of(config, self.arena, kind, dice.getrandbits(32), 1, _MostLoops)
        ]
        stream = stream_of(config, self.arena, body)
        self.core = dice.randrange(config.cores)
        self.commands = [replace(each, core=self.core) for each in stream.program.commands]
        self.words = words_of(self.commands)
        super().__init__(config, stream.memory, self.words)
