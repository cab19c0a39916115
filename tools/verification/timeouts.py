"""The two time-outs: of a command, and of the bus."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    Command,
    Load,
    Matrix,
    Seed,
    Setup,
    Store,
    Transpose,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.limits import Limits
from weftcore.golden.spec.registers import Control, Register, Status
from weftcore.sim.memory_model import MemoryModel
from weftcore.testbench.commands import in_order
from weftcore.verification.execution import Target
from weftcore.verification.host import NO_FAULT, Host, end_of, expect, words_of
from weftcore.verification.samples import Sample

# From a time-out's last clock until the host sees it, with room for fetching the commands.
_SLACK_CYCLES = 150
# Longer than any memory that a case can draw is silent by itself.
_LONGEST_PAUSE = 1000


def check_timeouts(target: Target, seed: int) -> None:
    """Each comes on time, and only when it is due."""
    dice, prompt = random.Random(seed), replace(target, memory=MemoryModel(latency=4))
    core, beat = dice.randrange(target.config.cores), target.config.bus_bytes
    endless = endless_commands(target.config, core)
    for each in endless.values():
        prompt.attempt(_check_command_timeout, each, dice.randrange(100, 2100), dice.randrange(4))
    prompt.attempt(_check_halt, dice.randrange(200, 400))
    prompt.attempt(_check_first_fault_stays, core)
    pausing = replace(target, memory=MemoryModel(latency=4, stall=0.2, seed=dice.getrandbits(32)))
    for each in (pausing, *pausing.with_each_behaviour()):
        each.attempt(_check_hogs, core, dice.choice([1, 2 * beat]))

    stores = Store(length=dice.randint(1, 3 * beat), counts=(1, 1, 1, 100), core=core)
    for kind in (Load, Store):
        for commands in ([endless[kind]], in_order([stores, endless[kind]])):
            prompt.attempt(_check_silence, commands, dice.randrange(30, 1100), dice.randrange(200))
        for each in (target, *pausing.with_each_behaviour()):
            commands, delay = in_order([stores, endless[kind]]), dice.randrange(400)
            each.attempt(_check_silence, commands, 2 * _LONGEST_PAUSE, delay, _LONGEST_PAUSE)
            each.has_passed("time-out")
    # The stores stop for want of responses, with addresses out whose data has not followed.
    holding = replace(target, memory=MemoryModel(latency=4, hold_b=_LONGEST_PAUSE))
    holding.attempt(_check_silence, [endless[Store]], 2 * _LONGEST_PAUSE, 400, _LONGEST_PAUSE)

    latency = dice.randrange(20, 300)
    slow = replace(target, memory=MemoryModel(latency=latency))
    slow.attempt(_check_patience, Sample(target.config, dice), latency + 8)
    slow.attempt(_check_impatience, dice.randrange(4, latency - 8))


def endless_commands(config: Config, core: int) -> dict[type[Command], Command]:
    """Commands that keep every stage of their unit full."""
    side, commands = config.transposer_bytes, {}
    fields: dict[Any, dict[str, Any]] = {
        Load: {},
        Store: {},
        Vector: {"target": 64},
        Transpose: {"target": 64, "height": side, "width": side},
    }
    for kind, own in fields.items():
        counts = (1,) * (len(kind().counts) - 2) + (1 << 16,) * 2
        commands[kind] = kind(core=core, **own, counts=counts)
    return commands


def _check_command_timeout(target: Target, endless: Command, limit: int, position: int) -> None:
    with Host(target) as host:
        host.set_up_ring()
        host.write(Register.COMMAND_TIMEOUT, limit)
        host.start([*[Load(fill=1)] * position, endless])
        _expect_interrupt(host, limit, "an endless command")
        host.expect("of an endless command", FAULT=Fault.COMMAND_TIMEOUT, FAULT_POSITION=position)
        host.write(Register.CONTROL, Control.RESET)
        host.await_reset()
        host.expect("after a soft reset", STATUS=Status.IDLE)


def _check_halt(target: Target, limit: int) -> None:
    """After a fault, no queue goes on."""
    config, endless = target.config, Load(fill=1, counts=(1 << 16,) * 4)
    fetches = timing.PREFETCHED_COMMANDS * config.cores * COMMAND_BYTES // config.bus_bytes
    for short in (Matrix() if config.has_array else Seed(), Setup(), Store()):
        with Host(target) as host:
            host.set_up_ring()
            host.write(Register.COMMAND_TIMEOUT, limit)
            host.write(Register.INTERRUPT_ENABLE, 0)
            host.start([endless, *[short] * 1000])
            host.simulator.run(limit + fetches + 4 * _SLACK_CYCLES)
            last = max(event.cycle for event in host.simulator.take_trace())
            counts = {name: host.read(Register[name]) for name in ("FETCHED", "RETIRED")}
            host.simulator.run(_SLACK_CYCLES)
            host.expect("long after a fault", FAULT=Fault.COMMAND_TIMEOUT, **counts)
            stop = host.counters()["CYCLES of core 0"]
            expect(f"whether {short.queue!r} went on from {stop} to {last}", last > stop + 4, False)


def _check_first_fault_stays(target: Target, core: int) -> None:
    """An older command's time-out, which comes after a fault, does not take its place."""
    delay = Vector(target=64, counts=(1, 1, 1, 1, _LONGEST_PAUSE), core=core)
    faulty = Vector(target=target.config.scratchpad_bytes, core=core)
    with Host(target) as host:
        host.set_up_ring()
        host.write(Register.BUS_TIMEOUT, 2 * _LONGEST_PAUSE)
        host.write(Register.INTERRUPT_ENABLE, 0)
        host.start([endless_commands(target.config, 0)[Load], delay, faulty])
        host.await_count(Register.FETCHED, 3)
        host.simulator.silence_memory(True)
        host.simulator.run(3 * _LONGEST_PAUSE)
        host.expect("after a later time-out", FAULT=Fault.SCRATCHPAD_RANGE, FAULT_POSITION=2)


def _check_hogs(target: Target, core: int, length: int) -> None:
    """A transfer that waits for a bank of the scratchpad is not the memory's fault."""
    reader = Vector(target=64, counts=(1, 1, 1, 1, 500), core=core)
    writer = Vector(from_accumulators=1, counts=(1, 1, 500, 1, 1), core=core)
    with Host(target, Limits(bus_timeout=20 + target.memory.most_delay)) as host:
        for hog, kind in ((reader, Store), (writer, Load)):
            first, second = (kind(length=length, counts=(1, 1, n, 100), core=core) for n in (1, 3))
            words = words_of([*in_order([first, hog]), second])
            expect(
                f"the fault of a {kind.__name__} beside {hog}", end_of(host.driver, words), NO_FAULT
            )


def _check_silence(
    target: Target, commands: Sequence[Command], limit: int, delay: int, pause: int = 2
) -> None:
    """The last command is endless. The memory falls silent `delay` cycles after the others have
    ended, when it may have been silent for a `pause` of its own.
    """
    last = len(commands) - 1
    with Host(target) as host:
        host.set_up_ring()
        host.write(Register.BUS_TIMEOUT, limit)
        host.start(commands)
        host.await_count(Register.RETIRED, last)
        host.simulator.run(delay)
        host.simulator.silence_memory(True)
        _expect_interrupt(host, limit, "a silent memory", pause)
        host.write(Register.CONTROL, Control.RESET)
        status = Status.FAULTED | Status.RESETTING
        host.expect(
            "of a silent memory", FAULT=Fault.BUS_TIMEOUT, FAULT_POSITION=last, STATUS=status
        )
        host.simulator.silence_memory(False)
        host.await_reset()
        host.expect("once the memory is back", STATUS=Status.IDLE)


def _expect_interrupt(host: Host, cycles: int, cause: str, early: int = 2) -> None:
    run = host.simulator.run
    expect(f"the interrupt before the time-out for {cause}", run(cycles - early), False)
    expect(f"the interrupt after the time-out for {cause}", run(early + _SLACK_CYCLES), True)


def _check_patience(target: Target, sample: Sample, bus_timeout: int) -> None:
    """A memory that answers just in time is no fault, nor is a pause of the host. 0 is no limit."""
    for limits in (Limits(bus_timeout=bus_timeout), Limits(bus_timeout=0, command_timeout=0)):
        with Host(target, limits) as host:
            sample.prepare(host)
            expect(f"the fault with {limits}", end_of(host.driver, sample.words), NO_FAULT)
            host.write(Register.COMMAND_TIMEOUT, bus_timeout)
            expect("the interrupt of an idle device", host.simulator.run(3 * bus_timeout), False)


def _check_impatience(target: Target, bus_timeout: int) -> None:
    """A memory that is ready for more addresses is silent all the same, until it answers."""
    with Host(target, Limits(bus_timeout=bus_timeout)) as host:
        fault, _ = end_of(host.driver, words_of([Setup()]))
        expect(f"the fault with a time-out of {bus_timeout}", fault, Fault.BUS_TIMEOUT)
