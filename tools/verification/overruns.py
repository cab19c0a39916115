"""An address beyond the end of a memory on chip is a fault, and does not wrap to its start."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from weftcore.golden.spec.commands import (
    ACCUMULATOR_ADDRESS_BITS,
    LOCAL_ADDRESS_BITS,
    Command,
    Depthwise,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    Load,
    Matrix,
    Mma,
    Product,
    Seed,
    Store,
    Transpose,
    Vector,
    mma_modes,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import Control, Counter, Register, counter_offset
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import command_kinds, stream_of
from weftcore.testbench.commands import in_order
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, ModelledMemory, end_of, expect, words_of
from weftcore.verification.samples import one_step_commands

_VECTOR_KINDS = (Vector, Transpose, Depthwise, Float, ExtendedFloat, FloatDepthwise)
_ADDRESS_FIELDS = ("scratchpad", "input", "weights", "source", "a", "target")
_MOST_CYCLES = 1 << 16


def faulty_fill(config: Config, core: int) -> Load:
    """It ends a program with SCRATCHPAD_RANGE, and uses no bus."""
    return Load(fill=1, scratchpad=config.scratchpad_bytes, core=core)


def check_overruns(target: Target, seed: int) -> None:
    target.attempt(_check_arena_stays, Arena(target.config, seed))
    target.attempt(_check_no_bank_is_used)


def _check_arena_stays(target: Target, arena: Arena) -> None:
    stream = stream_of(target.config, arena, [])
    commands = stream.program.commands
    memory = ModelledMemory(target.config, stream.memory, stream.program.words)
    parts = commands[: stream.body_start], commands[stream.body_start :]
    fill, save = (words_of(in_order(part)) for part in parts)
    with Host(target) as host:
        for writers, fault in _overruns(target.config, arena):
            # Saving overwrites the start of the scratchpad, so each kind gets a fresh arena.
            memory.prepare(host)
            host.driver.run(fill)
            for each in writers:
                expect(f"the fault of {each}", end_of(host.driver, words_of([each])), (fault, 0))
            host.driver.run(save)
            memory.check(host, f"after {writers}")


def _overruns(config: Config, arena: Arena) -> Iterator[tuple[list[Command], Fault]]:
    """Each would change the arena if one of the upper bits of its address were dropped."""
    memory, inside, rows = (arena.ranges[name].start for name in ("memory", "scratchpad", "rows"))
    places = [
        place
        for even_or_odd in (inside, inside + config.word_bytes)
        for place in _beyond(even_or_odd, config.scratchpad_bytes, LOCAL_ADDRESS_BITS)
    ]
    transfers = (
        Load(memory=memory, length=4),
        Store(memory=memory, length=4),
        Load(fill=1, length=4),
    )
    for transfer in transfers:
        yield [replace(transfer, scratchpad=place) for place in places], Fault.SCRATCHPAD_RANGE
    for kind in _VECTOR_KINDS:
        if kind in command_kinds(config):
            yield [kind(target=place) for place in places], Fault.SCRATCHPAD_RANGE
    places = _beyond(rows, config.accumulator_rows, ACCUMULATOR_ADDRESS_BITS)
    for writer in _writers_of_sums(config):
        # A counter that is too narrow would wrap the second row, which is under way at the fault.
        two_rows = replace(writer, counts=(*writer.counts[:-1], 2))
        yield [replace(two_rows, accumulator=place) for place in places], Fault.ACCUMULATOR_RANGE


def _beyond(inside: int, size: int, address_bits: int) -> list[int]:
    upper_bits = range(size.bit_length(), address_bits)
    return [inside + size, *(inside + (1 << bit) for bit in upper_bits)]


def _writers_of_sums(config: Config) -> list[Product | Seed]:
    on_mma = [*map(Mma.for_mode, mma_modes(config)[:1]), Seed()] if config.mma else []
    return [*[Matrix()] * config.has_array, *on_mma]


def _check_no_bank_is_used(target: Target) -> None:
    """Nor is a word read where its address would wrap to, which might report an error there."""
    config = target.config
    commands = [Load(fill=1), *one_step_commands(config)]
    even_and_odd = config.scratchpad_bytes, config.scratchpad_bytes + config.word_bytes
    with Host(target) as host:
        host.set_up_ring()
        for command, place in itertools.product(commands, even_and_odd):
            far = replace(command, **{x: place for x in _ADDRESS_FIELDS if hasattr(command, x)})
            host.write(Register.CONTROL, Control.RESET)
            host.start([far])
            host.simulator.run(_MOST_CYCLES)
            host.expect(f"of {far}", FAULT=Fault.SCRATCHPAD_RANGE)
            accesses = host.read(counter_offset(0, Counter.SCRATCHPAD_ACCESSES))
            expect(f"SCRATCHPAD_ACCESSES of {far}", accesses, 0)
