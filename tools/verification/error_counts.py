"""An injected error shows which words are read and written, and how often."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import (
    Command,
    Element,
    Load,
    Matrix,
    Seed,
    Setup,
    Store,
    Vector,
    lanes_can_transpose,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.ecc import DATA_BITS, STORED_BITS, Word
from weftcore.golden.spec.registers import Control, Interrupt, Register
from weftcore.sim.injection import Injection
from weftcore.sim.memory_model import MemoryModel
from weftcore.testbench import Mismatch
from weftcore.testbench.commands import in_order
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, expect, words_of

# A program, a word that it writes, and how often it then reads that word.
_Case = tuple[Sequence[Command], Word, int]
_COPY = 0x8000
_MOST_COLUMNS = 4
_MANY_BLOCKS = 3 * timing.TRANSPOSER_BUFFERS
# Longer than it takes to fetch and to start a command.
_HEAD_START = 200


def check_error_counts(target: Target, seed: int) -> None:
    """A wrong bit is counted once for each read of its word that a command asks for."""
    config, dice = target.config, random.Random(seed)
    prompt = replace(target, memory=MemoryModel(latency=4))
    core, reads = dice.randrange(config.cores), dice.randint(2, 9)
    rows = row_in_each_half(config, dice)
    for cases in (_in_scratchpad(config, reads), _in_accumulators(config, rows, reads)):
        prompt.attempt(_check_counts, list(cases), core, 1 << dice.randrange(STORED_BITS))

    columns = dice.sample(
        range(config.accumulator_cols), min(config.accumulator_cols, _MOST_COLUMNS)
    )
    words = [Word(row, column, core) for row in rows for column in columns]
    prompt.attempt(_check_aim, words, sum(1 << bit for bit in dice.sample(range(DATA_BITS), 3)))
    if config.has_array:
        prompt.attempt(_check_reads_at_a_reset, words[0])


def _in_scratchpad(config: Config, reads: int) -> Iterator[_Case]:
    size = config.word_bytes
    aside = (config.scratchpad_banks + 1) * size

    def programs(start: int, length: int, *beside: Command) -> Iterator[list[Command]]:
        tiles = (1, 1, reads, 1, 1, 1)
        readers = [
            Store(memory=_COPY, scratchpad=start, length=length, counts=(1, 1, 1, reads)),
            Vector(source=start, target=aside, channels=length, counts=(1, 1, 1, 1, reads)),
            *[Matrix(input=start, weights=aside, depth=length, counts=tiles)] * config.has_array,
            *[Matrix(input=aside, weights=start, width=length, counts=tiles)] * config.has_array,
        ]
        return ([*in_order([Load(length=aside), reader]), *beside] for reader in readers)

    for edge in range(size, aside, size):
        # A read spans two banks, and waits while partial writes keep one of them busy.
        for free, busy in itertools.permutations((edge - 4, edge)):
            hog = Load(fill=1, scratchpad=busy, counts=(1, 1, 1, _HEAD_START))
            yield from ((each, Word(free), reads) for each in programs(edge - 1, 2, hog))
        for read, unread in itertools.permutations({edge - size, edge - 4}, 2):
            yield from ((each, Word(unread), 0) for each in programs(read, 1))
    # These words have the same address, each in its own bank.
    for read, unread in itertools.permutations(range(0, config.scratchpad_banks * size, size), 2):
        yield from ((each, Word(unread), 0) for each in programs(read, 1))


def _in_accumulators(config: Config, rows: range, reads: int) -> Iterator[_Case]:
    """The `rows` have the same address in the two halves."""
    writes = [first_write(config, row) for row in rows]
    for read, aimed in itertools.product(rows, rows):
        drain = Vector(from_accumulators=1, source=read, counts=(1, 1, 1, 1, reads))
        update = Matrix(accumulator=read, accumulate=1, counts=(1, 1, 1, reads, 1, 1))
        # Blocks of one line come faster than the buffers empty, so their reads wait. That they
        # overlap leaves only the result undefined.
        turned = replace(drain, transposed=1, counts=(1, _MANY_BLOCKS, 1, 1, 1))
        readers = [(drain, reads), *[(update, reads)] * config.has_array]
        for reader, count in readers + [(turned, _MANY_BLOCKS)] * lanes_can_transpose(config):
            yield in_order([*writes, reader]), Word(aimed, 0), count * (read == aimed)


def row_in_each_half(config: Config, dice: random.Random) -> range:
    """Of the accumulators, whose halves are separate memories."""
    half = config.accumulator_rows // 2
    return range(dice.randrange(half), 2 * half, half)


def first_write(config: Config, row: int) -> Command:
    """It reads no sum."""
    return (Matrix if config.has_array else Seed)(accumulator=row)


def _check_counts(target: Target, cases: Sequence[_Case], core: int, flips: int) -> None:
    with Host(target) as host:
        for commands, word, reads in cases:
            found = _run(host, commands, Injection(replace(word, core=core), flips))
            expect(f"the count of corrections of {word} in {commands}", found, reads)


def _check_aim(target: Target, words: Sequence[Word], flips: int) -> None:
    """Three wrong bits pass for one, so the word that they hit is read wrong. All sums are 0."""
    with Host(target) as host:
        for word in words:
            write = first_write(target.config, word.address)
            sums = _sums_after(host, target.config, [write], Injection(word, flips))
            expect(
                f"the wrong columns, aiming at {word},",
                np.flatnonzero(sums).tolist(),
                [word.column],
            )


def _check_reads_at_a_reset(target: Target, word: Word) -> None:
    """A command keeps adding 1 to a sum, and is reset in each cycle of its period. Only a reset
    between the sum's read and its write may leave more reads than additions.
    """
    config, error, unwritten = target.config, Injection(word, 1), 0
    first = Matrix(weights=config.word_bytes, accumulator=word.address, core=word.core)
    endless = replace(first, accumulate=1, counts=(1, 1, 1 << 16, 1, 1, 1))
    with Host(target) as host:
        host.contents[: 2 * config.word_bytes] = 1
        for phase in range(timing.product_timing(config, endless).tile(1)):
            _run(host, in_order([Load(length=2 * config.word_bytes), first]), error)
            host.write(Register.CONTROL, Control.RESET)
            host.start([endless])
            host.simulator.run(_HEAD_START + 4 * (config.pe_rows + config.pe_cols) + phase)
            host.write(Register.CONTROL, Control.RESET)
            host.await_reset()
            host.write(Register.INTERRUPT_PENDING, Interrupt.FAULT)
            host.simulator.run(_HEAD_START)
            reads = host.read(Register.ECC_CORRECTED)
            additions = int(_sums_after(host, config, [], error)[0]) - 1
            if not 0 < additions <= reads:
                raise Mismatch(f"{reads} reads of {word} came with {additions} additions")
            unwritten += reads - additions
    if unwritten > (most := timing.ACCUMULATOR_READ + 1):
        raise Mismatch(f"resets left {unwritten} reads with no write, expected at most {most}")


def _sums_after(
    host: Host, config: Config, before: Sequence[Command], error: Injection
) -> NDArray[np.int32]:
    """The row of accumulators that the error is aimed at."""
    length, place = 4 * config.accumulator_cols, 2 * config.word_bytes
    drain = Vector(
        from_accumulators=1,
        source=error.word.address,
        target=place,
        target_type=Element.INT32,
        channels=config.accumulator_cols,
    )
    store = Store(memory=_COPY, scratchpad=place, length=length)
    _run(host, in_order([*before, Setup(), drain, store]), error)
    return host.contents[_COPY:][:length].view("<i4")


def _run(host: Host, commands: Sequence[Command], error: Injection) -> int | None:
    """In the error's core. Returns the corrections."""
    words = words_of(replace(each, core=error.word.core) for each in commands)
    return host.driver.run(words, error).corrected_errors
