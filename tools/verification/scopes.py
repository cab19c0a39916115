"""Base registers and the dynamic count: a program with scopes does what a plain one would."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.program import Program
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import Command, Scope, Transfer
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import ALL_MEMORY, Limits
from weftcore.golden.spec.registers import DYNAMIC_COUNT_BITS, MEMORY_BASES
from weftcore.testbench import assert_equal
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import command_kinds, run_of, stream_of
from weftcore.verification.execution import Target
from weftcore.verification.host import MEMORY_BYTES, NO_FAULT, End, Host, end_of, expect, words_of
from weftcore.verification.overruns import faulty_fill

_COUNTS = range(1 << DYNAMIC_COUNT_BITS)
_LIMITS = Limits(window=range(MEMORY_BYTES))


def check_scopes(target: Target, seed: int) -> None:
    """Runs of every kind of command, each skipped or not, under bases anywhere in 4 GiB. Then one
    base moves its commands out of the window.
    """
    config, dice = target.config, random.Random(seed)
    arena = Arena(config, dice.getrandbits(32))
    # An offset has 32 bits, so with wider addresses only a negative base leads back to the memory.
    choices = ALL_MEMORY if config.address_bits == 32 else range(MEMORY_BYTES - ALL_MEMORY.stop, 1)
    arguments = LaunchArguments(
        bases=tuple(dice.choice(choices) for _ in range(MEMORY_BASES)),
        count=dice.choice([0, 1, dice.choice(_COUNTS[:-1])]),
    )
    runs = [
        (run_of(config, arena, kind, dice.getrandbits(32), dice.randint(1, 3)), dice.random() < 0.4)
        for kind in dice.sample(command_kinds(config) * 2, 2 * len(command_kinds(config)))
    ]
    plain = stream_of(config, arena, [each for run, skip in runs if not skip for each in run])
    expected = plain.memory.copy()
    Machine(config, expected).run(plain.program.words)

    whole = stream_of(config, arena, [each for run, _ in runs for each in run])
    skips = [False] * whole.body_start + [skip for run, skip in runs for _ in run]
    commands = _in_scopes(whole.program.commands, skips, arguments, config.cores, dice)
    words, machine = words_of(commands), Machine(config, whole.memory.copy(), _LIMITS)
    machine.arguments = arguments
    machine.run(words)
    assert_equal(machine.memory, expected, "the machine model's memory")
    target.attempt(_check_run, words, arguments, whole.memory, expected, NO_FAULT)

    bases = list(arguments.bases)
    bases[dice.randrange(MEMORY_BASES)] ^= 1 << dice.randrange(MEMORY_BYTES.bit_length(), 32)
    machine.arguments = replace(arguments, bases=tuple(bases))
    machine.reset()
    target.attempt(_check_run, words, machine.arguments, whole.memory, None, end_of(machine, words))
    target.attempt(_check_each_bit, dice.randrange(config.cores))
    if target.plan:
        target.plan.sample_program(Program.from_commands(config, commands))


def _in_scopes(
    commands: Sequence[Command],
    skips: Sequence[bool],
    arguments: LaunchArguments,
    cores: int,
    dice: random.Random,
) -> list[Command]:
    """The commands in one core, with addresses that count from their bases. A Scope has no tokens,
    so it must take effect in ring order, and those of other cores must have none.
    """
    core, count = dice.randrange(cores), arguments.count
    scope, scoped = Scope(), []
    for position, command in enumerate(commands):
        is_skipped = position < len(skips) and skips[position]
        if is_skipped != (count < scope.least_count) or dice.random() < 0.3:
            # From the count outwards: half of all choices are at the very edge.
            leasts = _COUNTS[count + 1 :] if is_skipped else _COUNTS[count::-1]
            least_count = dice.choice([leasts[0], dice.choice(leasts)])
            scope = Scope(core=core, base=dice.randrange(MEMORY_BASES), least_count=least_count)
            others = (other for other in range(cores) if other != core)
            scoped += [scope, *(Scope(core=other, least_count=_COUNTS[-1]) for other in others)]
        if isinstance(command, Transfer):
            offset = (command.memory - arguments.bases[scope.base]) % ALL_MEMORY.stop
            command = replace(command, memory=offset)
        scoped.append(replace(command, core=core))
    return scoped


def _check_run(
    target: Target,
    words: bytes,
    arguments: LaunchArguments,
    before: NDArray[np.uint8],
    after: NDArray[np.uint8] | None,
    end: End,
) -> None:
    with Host(target, _LIMITS) as host:
        host.driver.arguments = arguments
        host.contents[: len(before)] = before
        expect(f"with {arguments}, the fault", end_of(host.driver, words), end)
        if after is not None:
            assert_equal(host.contents[: len(after)], after, f"with {arguments}, memory")


def _check_each_bit(target: Target, core: int) -> None:
    """Each decides a comparison alone, both ways. The command faults unless it is skipped."""
    overrun = faulty_fill(target.config, core)
    with Host(target) as host:
        for bit in range(DYNAMIC_COUNT_BITS):
            for count, least in itertools.permutations((1 << bit, (1 << bit) - 1)):
                host.driver.arguments = LaunchArguments(count=count)
                words = words_of([Scope(core=core, least_count=least), overrun])
                end = NO_FAULT if count < least else (Fault.SCRATCHPAD_RANGE, 1)
                expect(
                    f"the fault at a count of {count} for {least}", end_of(host.driver, words), end
                )
