"""An address beyond the end of a memory on chip is a fault, and does not wrap to its start."""

from collections.abc import Iterator
from dataclasses import replace

from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    Load,
    Matrix,
    Mma,
    Seed,
    Store,
    Transpose,
    Vector,
    mma_modes,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.testbench import assert_equal
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import command_kinds, stream_of
from weftcore.testbench.commands import in_order
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, end_of, expect, words_of


def faulty_fill(config: Config, core: int) -> Load:
    """It ends a program with SCRATCHPAD_RANGE, and uses no bus."""
    return Load(fill=1, scratchpad=config.scratchpad_bytes, core=core)


def check_overruns(target: Target, seed: int) -> None:
    target.attempt(_check_arena_stays, Arena(target.config, seed))


def _check_arena_stays(target: Target, arena: Arena) -> None:
    stream = stream_of(target.config, arena, [])
    commands, expected = stream.program.commands, stream.memory.copy()
    Machine(target.config, expected).run(words_of(commands))
    parts = commands[: stream.body_start], commands[stream.body_start :]
    fill, save = (words_of(in_order(part)) for part in parts)
    with Host(target) as host:
        for command, fault in _overruns(target.config, arena):
            # Saving overwrites the start of the scratchpad, so each command gets a fresh arena.
            host.contents[: len(expected)] = stream.memory
            host.driver.run(fill)
            expect(f"the fault of {command}", end_of(host.driver, words_of([command])), (fault, 0))
            host.driver.run(save)
            assert_equal(host.contents[: len(expected)], expected, f"after {command}, memory")


def _overruns(config: Config, arena: Arena) -> Iterator[tuple[Command, Fault]]:
    """Each would change the arena if the upper bits of its address were dropped."""
    memory, inside, rows = (arena.ranges[name].start for name in ("memory", "scratchpad", "rows"))
    beyond, kinds = config.scratchpad_bytes + inside, command_kinds(config)
    for kind in (Load, Store):
        yield kind(memory=memory, scratchpad=beyond, length=4), Fault.SCRATCHPAD_RANGE
    yield Load(fill=1, scratchpad=beyond, length=4), Fault.SCRATCHPAD_RANGE
    for kind in (Vector, Transpose, Depthwise, Float, ExtendedFloat, FloatDepthwise):
        if kind in kinds:
            yield kind(target=beyond), Fault.SCRATCHPAD_RANGE
    row = config.accumulator_rows + rows
    writers: list[Command] = [kind(accumulator=row) for kind in (Matrix, Seed) if kind in kinds]
    writers += [replace(Mma.for_mode(mode), accumulator=row) for mode in mma_modes(config)[:1]]
    yield from ((writer, Fault.ACCUMULATOR_RANGE) for writer in writers)
