"""The RTL stops exactly where the machine model does, with the same code."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    COMMANDS,
    MOST_TOKENS,
    Command,
    Load,
    Matrix,
    Queue,
    Scales,
    Scope,
    Seed,
    Setup,
    Store,
)
from weftcore.golden.spec.encoding import fields_of
from weftcore.golden.spec.errors import DeviceFault, Error, Fault
from weftcore.golden.spec.limits import ALL_MEMORY, Limits
from weftcore.golden.spec.registers import WINDOW_PAGE_BYTES, Register
from weftcore.sim.memory_model import MemoryModel
from weftcore.testbench import assert_equal
from weftcore.testbench.command_streams import command_kinds
from weftcore.testbench.mma_commands import MmaCommandSource
from weftcore.verification.execution import Target
from weftcore.verification.host import (
    MEMORY_BYTES,
    NO_FAULT,
    RING,
    End,
    Host,
    end_of,
    expect,
    words_of,
)

# What a program is about, its words, and how it must end.
_Case = tuple[str, bytes, End]
_UNTOUCHED = 0xA5
_POSITION = 2


def check_faults(target: Target, seed: int) -> None:
    """Change each field of a legal command of each kind. Where that is a fault, try also the two
    values between which it becomes one.
    """
    config, dice, kinds = target.config, random.Random(seed), command_kinds(target.config)
    first, last = (dice.randrange(1, 32) * WINDOW_PAGE_BYTES for _ in range(2))
    for window in (range(first, MEMORY_BYTES - last), ALL_MEMORY):
        limits = Limits(window=window)
        machine = Machine(config, np.zeros(MEMORY_BYTES, np.uint8), limits)
        source = MmaCommandSource(
            config,
            dice.getrandbits(32),
            memory=range(first, first + WINDOW_PAGE_BYTES),
            scratchpad=range(min(config.scratchpad_bytes, 16 * config.word_bytes**2)),
            rows=range(min(config.accumulator_rows, 24)),
        )
        for kind in (Load, Store) if window == ALL_MEMORY else kinds:
            setup = source.matrix_setup() if kind.queue == Queue.MATRIX else []
            (good,) = source.commands(1, [kind])
            # A packed matmul is legal only under the Scales for which it was drawn.
            around = [each for each in kinds if each.queue == kind.queue and each is not Scales]
            others = source.commands(8, [Seed] if kind is Scales else around)
            target.attempt(check_ends, limits, list(_spoilt(machine, setup, good, others, dice)))
    target.has_passed("fault")


def check_dispatch(target: Target, seed: int) -> None:
    """Opcodes without hardware, tokens at both ends of their range, and a ring or a transfer that
    leaves the window or the memory.
    """
    dice, kinds = random.Random(seed), command_kinds(target.config)
    short = (Load(), Matrix() if target.config.has_array else Seed(), Setup(), Store())
    plain = {command.queue: command for command in short}
    lacking = [code for code, kind in COMMANDS.items() if kind not in (*kinds, Scope)]
    flipped = {code ^ 1 << bit for code in COMMANDS for bit in range(8)} - set(COMMANDS)
    cases: list[_Case] = [
        (f"opcode {code}", words_of([Setup()]) + word, (Fault.ILLEGAL_COMMAND, 1))
        for code in sorted({*lacking, *flipped})
        for word in [bytes([code]).ljust(COMMAND_BYTES, b"\0")]
    ]
    for giver, taker in itertools.permutations(Queue, 2):
        give, take = (
            replace(plain[giver], signal=1 << taker),
            replace(plain[taker], wait=1 << giver),
        )
        count, about = dice.choice([MOST_TOKENS, dice.randrange(9)]), f"{giver!r} to {taker!r}"
        too_few = [give] * count + [take] * (count + 1)
        too_many = [give, take] * dice.randrange(4) + [give] * (MOST_TOKENS + 1)
        for commands, fault in ((too_few, Fault.TOKEN_MISSING), (too_many, Fault.TOKEN_OVERFLOW)):
            cases.append((about, words_of(commands), (fault, len(commands) - 1)))
        cases.append((about, words_of([give, take, take]), (Fault.TOKEN_MISSING, 2)))
    target.attempt(check_ends, Limits(), cases)
    for each in (target, *target.with_each_behaviour()):
        each.attempt(_check_ring, dice.randrange(1, 40))
        each.attempt(_check_bus_errors, dice.randrange(1, 80), dice.randrange(target.config.cores))
        each.has_passed("fault")
    # A fetch that fails has junk for its core, which is seldom one that exists.
    junky = replace(target, memory=MemoryModel(latency=4, junk=True, seed=dice.getrandbits(32)))
    for inside in range(1, 24) if target.config.cores > 1 else ():
        junky.attempt(_check_ring, inside)


def _spoilt(
    machine: Machine,
    setup: Sequence[Command],
    good: Command,
    others: Sequence[Command],
    dice: random.Random,
) -> Iterator[_Case]:
    """Each comes amid `others` of its queue, and all after `setup`."""

    def words(command: Command) -> bytes:
        # A store may land in the ring, on what would follow it.
        *before, after = dice.choices(others, k=_POSITION + 1)
        return words_of([*setup, *before, command, *[after] * (not isinstance(good, Store))])

    def end(command: Command) -> End | None:
        """None where the result is undefined."""
        try:
            fault, _ = end_of(machine, words_of([*setup, command]))
        except Error:
            return None
        return (fault, len(setup) + _POSITION) if fault else NO_FAULT

    for right, wrong, with_value in _changes(good, dice):
        values = {wrong}
        if end(with_value(wrong)) not in (NO_FAULT, None):
            while abs(wrong - right) > 1:
                middle = (right + wrong) // 2
                is_legal = end(with_value(middle)) in (NO_FAULT, None)
                right, wrong = (middle, wrong) if is_legal else (right, middle)
            values |= {right, wrong}
        for command in map(with_value, sorted(values)):
            if expected := end(command):
                yield repr(command), words(command), expected


def _changes(
    command: Command, dice: random.Random
) -> Iterator[tuple[int, int, Callable[[int], Command]]]:
    """For each field: its value, another, and the command with any. Long loops would be slow."""
    for name, field in fields_of(type(command)).items():
        if name in ("wait", "signal") or (field.offset and field.width > 8):
            continue
        place = dice.randrange(field.repeat or 1)

        def with_value(value: int, name: str = name, place: int = place) -> Command:
            old = getattr(command, name)
            new = (*old[:place], value, *old[place + 1 :]) if isinstance(old, tuple) else value
            return replace(command, **{name: new})

        old, values = getattr(command, name), field.values
        right = old[place] if field.repeat else int(old)
        flipped = values[values.index(right) ^ 1 << dice.randrange(field.width // 2, field.width)]
        yield right, dice.choice([flipped, dice.choice(values)]), with_value


def check_ends(target: Target, limits: Limits, cases: Sequence[_Case]) -> None:
    with Host(target, limits) as host:
        host.contents[:] = _UNTOUCHED
        for about, words, end in cases:
            expect(f"the fault of {about}", end_of(host.driver, words), end)
        for outside in (host.contents[: limits.window.start], host.contents[limits.window.stop :]):
            assert_equal(outside, np.full_like(outside, _UNTOUCHED), "memory outside the window")


def _check_ring(target: Target, inside: int) -> None:
    """Only the first slots of the ring are `inside`."""
    words, start = words_of([Setup()] * (inside + 3)), MEMORY_BYTES - inside * COMMAND_BYTES
    for fault, window in (
        (Fault.BUS_FETCH, ALL_MEMORY),
        (Fault.OUTSIDE_WINDOW, range(MEMORY_BYTES)),
    ):
        with Host(target, Limits(window=window)) as host:
            host.driver.run(words)
            host.contents[start:] = host.contents[RING.address :][: inside * COMMAND_BYTES]
            host.write(Register.RING_BASE, start)
            expect("the fault of a fetch", _report(host, words), (fault, inside, 0))


def _check_bus_errors(target: Target, inside: int, core: int) -> None:
    """A transfer runs off the memory's end after some bursts, while others keep the bus busy."""
    beat, cores = target.config.bus_bytes, range(target.config.cores)
    with Host(target) as host:
        for kind, other, fault in ((Load, Store, Fault.BUS_READ), (Store, Load, Fault.BUS_WRITE)):
            busy = [other(counts=(1, 1, 1, 200), core=each) for each in cores]
            faulty = kind(
                memory=MEMORY_BYTES - inside * beat,
                counts=(1, 1, 1, inside + 20),
                memory_strides=(0, 0, 0, beat),
                core=core,
            )
            words = words_of([*busy, kind(core=core), faulty, kind(core=core)])
            expect(f"the fault of {faulty}", _report(host, words), (fault, len(busy) + 1, core))


def _report(host: Host, words: bytes) -> tuple[Fault, int | None, int] | None:
    """The fault, its position and its core."""
    try:
        host.driver.run(words)
    except DeviceFault as stop:
        return stop.fault, stop.position, stop.core or 0
    return None
