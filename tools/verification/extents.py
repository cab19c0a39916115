"""The high bits: long loops across the on-chip memories, and strides across all of memory."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    COUNT_BITS,
    Command,
    Load,
    LutSetup,
    Scales,
    Setup,
    Store,
    Vector,
    lanes_can_transpose,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.limits import ALL_MEMORY, Limits
from weftcore.golden.spec.registers import WINDOW_PAGE_BYTES, Register
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.ring import Ring
from weftcore.sim.workload import least_cycles
from weftcore.testbench import assert_equal
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import command_kinds, run_of, stream_of
from weftcore.testbench.commands import in_order
from weftcore.testbench.mma_commands import MmaCommandSource
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, expect, words_of
from weftcore.verification.samples import ONE_STEP_CYCLES, one_step_commands, with_trips
from weftcore.verification.streams import check_stream

_ARENA_BYTES = 1 << 15
_LOOPS = 4


class _LongLoop(MmaCommandSource):
    """One loop is about as long as fits in the arena and in `cycles`."""

    def __init__(
        self, config: Config, seed: int, *, loop: int, cycles: int, **ranges: range
    ) -> None:
        super().__init__(config, seed, **ranges)
        self._loop, self._cycles, self._most = loop, cycles, float(min(cycles, 1 << COUNT_BITS))

    def _counts(self, loops: int) -> tuple[int, ...]:
        # Each try that is refused makes the next a little shorter.
        self._most *= 0.97
        count = 2 + int(self._most * self._random.uniform(0.5, 1))
        return tuple(count if loop == self._loop % loops else 1 for loop in range(loops))

    def _check(self, command: Command) -> None:
        if least_cycles([command], self._config, MemoryModel()) > self._cycles:
            raise Error("it takes too long")
        super()._check(command)


class _TransposedGroups(MmaCommandSource):
    """Vector commands that transpose more channels than there are lanes. Few do so by chance."""

    def _check(self, command: Command) -> None:
        lanes = self._config.byte_lanes
        if isinstance(command, Vector) and not (command.transposed and command.channels > lanes):
            raise Error("it is an ordinary one")
        super()._check(command)


def check_long_loops(target: Target, seed: int) -> None:
    """Each loop of each kind of command in turn: once very long, then a few times less so."""
    config, dice = target.config, random.Random(seed)
    # An MMA unit is slow to simulate.
    cycles = 1 << (11 if config.mma else 15)
    size = min(_ARENA_BYTES, config.scratchpad_bytes)
    for kind in (kind for kind in command_kinds(config) if kind not in (Setup, LutSetup, Scales)):
        arena, body = (
            Arena(config, dice.getrandbits(32), size, size // (4 * config.accumulator_cols)),
            [],
        )
        for loop in range(len(getattr(kind(), "counts", ()))):
            for most, count in ((cycles, 1), (256, 4)):
                source = partial(_LongLoop, loop=loop, cycles=most)
                body += run_of(config, arena, kind, dice.getrandbits(32), count, source)
        if kind is Vector and lanes_can_transpose(config):
            body += run_of(config, arena, kind, dice.getrandbits(32), 16, _TransposedGroups)
        check_stream(target, stream_of(config, arena, body))


def check_high_counts(target: Target, seed: int) -> None:
    """No bit of a count is lost, even where the loop is too long to run to its end."""
    for command in one_step_commands(target.config):
        replace(target, memory=MemoryModel(latency=4)).attempt(_check_high_counts, command)


def _check_high_counts(target: Target, command: Command) -> None:
    with Host(target) as host:
        for each in (command, *_with_one_high_bit(command, target.config)):
            host.set_up_ring()
            host.start([each])
            host.simulator.run(ONE_STEP_CYCLES)
            expect(f"RETIRED soon after {each}", host.read(Register.RETIRED), int(each is command))
            host.simulator.reset()


def _with_one_high_bit(command: Any, config: Config) -> Iterator[Command]:
    """Without that bit, each would be `command`."""
    bits = range(ONE_STEP_CYCLES.bit_length(), COUNT_BITS)
    for loop, bit in itertools.product(range(len(command.counts)), bits):
        if not (longer := with_trips(command, loop, 1 + (1 << bit))).illegal_field(config):
            yield longer


def check_far_addresses(target: Target, seed: int) -> None:
    """Gather runs from anywhere in 4 GiB and scatter them, with the ring anywhere too."""
    dice = random.Random(seed)
    run = {"length": dice.randint(1, 120), "counts": (2,) * _LOOPS}
    run["scratchpad_strides"] = tuple(run["length"] << loop for loop in range(_LOOPS))
    while True:
        load, store = Load(**run, **_far_walk(dice)), Store(**run, **_far_walk(dice))
        ring = Ring(dice.randrange(0, ALL_MEMORY.stop - WINDOW_PAGE_BYTES, COMMAND_BYTES), 2)
        places = sorted([*_starts(load), *_starts(store), ring.address])
        if min(np.diff(places)) > WINDOW_PAGE_BYTES:
            break
    first, last = (place & -WINDOW_PAGE_BYTES for place in (places[0], places[-1] + 127))
    target.attempt(_check_copy, load, store, ring, range(first, last + WINDOW_PAGE_BYTES))


def _far_walk(dice: random.Random) -> dict[str, Any]:
    strides = [dice.randrange(-(1 << 29), 1 << 29) for _ in range(_LOOPS)]
    strides[dice.randrange(_LOOPS)] *= dice.choice([1, 3])
    below, above = -sum(min(s, 0) for s in strides), sum(max(s, 0) for s in strides)
    start = dice.randrange(below, ALL_MEMORY.stop - above - WINDOW_PAGE_BYTES)
    return {"memory": start, "memory_strides": tuple(strides)}


def _starts(transfer: Load | Store) -> Sequence[int]:
    steps = itertools.product(*((0, stride) for stride in transfer.memory_strides))
    return [transfer.memory + sum(each) for each in steps]


def _check_copy(target: Target, load: Load, store: Store, ring: Ring, window: range) -> None:
    runs = np.random.default_rng(load.memory).integers(1, 256, (1 << _LOOPS, load.length), np.uint8)
    with Host(target, Limits(window=window), ring, ALL_MEMORY.stop) as host:
        for start, run in zip(_starts(load), runs, strict=True):
            host.contents[start:][: load.length] = run
        host.driver.run(words_of(in_order([load, store])))
        found = np.array([host.contents[start:][: load.length] for start in _starts(store)])
    assert_equal(found, runs, f"after {load} and {store}, the runs")
