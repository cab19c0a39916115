"""Injected errors: one wrong bit is corrected and counted, and two stop the program."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.golden.spec.commands import (
    ACCUMULATOR_ADDRESS_BITS,
    LOCAL_ADDRESS_BITS,
    Load,
    Queue,
    Store,
    Vector,
)
from weftcore.golden.spec.ecc import ROW_SHIFT, STORED_BITS, Word
from weftcore.golden.spec.errors import DeviceFault, Fault
from weftcore.golden.spec.registers import Control, Register
from weftcore.sim.injection import NO_INJECTION, Injection
from weftcore.testbench import Mismatch, assert_equal
from weftcore.testbench.commands import in_order
from weftcore.verification.error_counts import first_write, row_in_each_half
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, expect, words_of
from weftcore.verification.samples import Sample

_ERRORS_IN_A_SAMPLE = 8
_COPY = 0x8000


def check_bit_errors(target: Target, seed: int) -> None:
    """In the words that a random program uses; then in each bit of any word of the scratchpad."""
    config, dice = target.config, random.Random(seed)
    sample = Sample(config, dice)
    local, rows = sample.arena.ranges["scratchpad"], sample.arena.ranges["rows"]

    def flips(count: int) -> int:
        return sum(1 << bit for bit in dice.sample(range(STORED_BITS), count))

    errors = [
        Injection(replace(word, core=sample.core), flips(1 + (number % 4 == 3)))
        for number in range(_ERRORS_IN_A_SAMPLE)
        for word in (
            Word(dice.choice(local) & -4),
            Word(dice.choice(rows), number % config.accumulator_cols),
        )
    ]
    target.attempt(_check_sample, sample, errors)
    for row in row_in_each_half(config, dice):
        sums = [Word(row, column, sample.core) for column in range(config.accumulator_cols)]
        target.attempt(_check_sums, [Injection(word, flips(2)) for word in sums])
    # Each differs from a word in use in one bit of its address.
    beyond = [
        Word(local[0] | 1 << bit) for bit in _above(config.scratchpad_bytes, LOCAL_ADDRESS_BITS)
    ]
    beyond += [
        Word(rows[0] | 1 << bit, 0)
        for bit in _above(config.accumulator_rows, ACCUMULATOR_ADDRESS_BITS)
    ]
    beyond += [Word(rows[0], 1 << bit) for bit in _above(config.accumulator_cols, ROW_SHIFT - 2)]
    aims = [replace(word, core=sample.core) for word in dice.sample(beyond, min(len(beyond), 8))]
    target.attempt(_check_misses, sample, aims)
    masks = [*(1 << bit for bit in range(STORED_BITS)), *(flips(2) for _ in range(16))]
    anywhere = dice.choices(range(0, config.scratchpad_bytes, 4), k=STORED_BITS + 8)
    first_row = [config.word_bytes * n + dice.randrange(0, config.word_bytes, 4) for n in range(8)]
    addresses = anywhere + first_row
    target.attempt(_check_copies, list(map(Injection, map(Word, addresses), masks)), seed)


def _above(size: int, bits: int) -> range:
    return range((size - 1).bit_length(), bits)


def _check_misses(target: Target, sample: Sample, words: Sequence[Word]) -> None:
    with Host(target) as host:
        for word in words:
            measured = host.driver.run(sample.words, Injection(word, 1))
            expect(f"the corrections, aiming at {word}", measured.corrected_errors, 0)


def _check_sample(target: Target, sample: Sample, errors: Sequence[Injection]) -> None:
    with Host(target) as host:
        for error in [*errors, NO_INJECTION]:
            sample.prepare(host)
            if _run(host, sample.words, error) is not None:
                sample.check(host, f"with {error}")


def _check_sums(target: Target, errors: Sequence[Injection]) -> None:
    """The fault names the very sum that the lanes could not read."""
    config = target.config
    with Host(target) as host:
        for error in errors:
            row, core = error.word.address, error.word.core
            write = replace(first_write(config, row), core=core)
            channels = config.accumulator_cols
            drain = Vector(from_accumulators=1, source=row, channels=channels, core=core)
            corrected = _run(host, words_of(in_order([write, drain])), error)
            expect(f"the corrections with {error}", corrected, None)


def _check_copies(target: Target, errors: Sequence[Injection], seed: int) -> None:
    """The word is copied among its neighbours, and read exactly once."""
    length, random = 2 * target.config.word_bytes, np.random.default_rng(seed)
    with Host(target) as host:
        source, copy = host.contents[:length], host.contents[_COPY:][:length]
        for error in errors:
            source[:], copy[:] = random.integers(1, 256, length), 0
            place = error.word.address % length
            run: dict[str, Any] = {"scratchpad": error.word.address - place, "length": length}
            load, store = Load(signal=1 << Queue.STORE, **run), Store(memory=_COPY, wait=1, **run)
            corrected = _run(host, words_of([load, store]), error)
            if corrected is None:
                host.expect(f"with {error}", ECC_CORRECTED=0, ECC_UNCORRECTABLE=1)
                expect(f"the copy of the word with {error}", copy[place:][:4].tolist(), [0] * 4)
                _run(host, words_of([replace(store, wait=0)]), NO_INJECTION)
                assert_equal(copy, np.zeros_like(copy), f"after {error} and the wipe, the copy")
            else:
                expect(f"the count of corrections with {error}", corrected, 1)
                assert_equal(copy, source, f"with {error}, the copy")
        host.write(Register.CONTROL, Control.CLEAR_COUNTERS)
        host.expect("once cleared", ECC_CORRECTED=0, ECC_UNCORRECTABLE=0)


def _run(host: Host, words: bytes, error: Injection) -> int | None:
    """The corrections; or None, if the program has stopped as it must."""
    try:
        corrected = host.driver.run(words, error).corrected_errors
    except DeviceFault as stop:
        if error.flips.bit_count() < 2:
            raise
        expect(f"the fault of {error}", (stop.fault, stop.word), (Fault.UNCORRECTABLE, error.word))
        return None
    if error.flips.bit_count() != bool(corrected):
        raise Mismatch(f"with {error} the program ran to its end, with {corrected} corrections")
    host.expect(f"with {error}", ECC_UNCORRECTABLE=0)
    return corrected
