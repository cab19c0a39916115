"""Resets in mid-run, and the two time-outs."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from weftcore.golden.spec.commands import (
    Command,
    Load,
    Matrix,
    Queue,
    Scales,
    Seed,
    Setup,
    Store,
    Transpose,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.limits import Limits
from weftcore.golden.spec.registers import Control, Interrupt, Register, Status
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.timeline import Timeline
from weftcore.testbench import Timeout
from weftcore.testbench.command_streams import command_kinds, run_of
from weftcore.testbench.commands import in_order
from weftcore.verification.execution import Target
from weftcore.verification.host import NO_FAULT, Host, end_of, expect, words_of
from weftcore.verification.samples import Sample

_RESETS = 12
_ON_CHIP = [Queue.MATRIX, Queue.VECTOR]
_MOST_CYCLES = 1 << 20
# From a time-out's last clock until the host sees it, with room for fetching the commands.
_SLACK_CYCLES = 150
# Longer than any memory that a case can draw is silent by itself.
_LONGEST_PAUSE = 1000


def check_resets(target: Target, seed: int) -> None:
    """Whatever it cuts short, a reset leaves no trace: not in a result, and not in a counter."""
    config, dice = target.config, random.Random(seed)
    sample, kinds = Sample(config, dice), command_kinds(config)
    runs = [run_of(config, sample.arena, kind, dice.getrandbits(32), 6) for kind in kinds]
    pool = [replace(each, core=dice.randrange(config.cores)) for run in runs for each in run]
    # In any order, a packed matmul must find its scales inside the scratchpad: at its first tile.
    near: dict[str, Any] = {"scales": 0, "strides": (0,) * 4, "zeros": 0}
    pool = [replace(each, **near) if isinstance(each, Scales) else each for each in pool]
    target.attempt(_check_resets, sample, pool, seed)
    target.has_passed("reset")


def _endless(config: Config, core: int) -> dict[type[Command], Command]:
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


def _check_resets(target: Target, sample: Sample, pool: Sequence[Command], seed: int) -> None:
    dice = random.Random(seed)
    with Host(target) as host:

        def run_sample(when: str) -> dict[str, int]:
            host.await_reset()
            host.simulator.run(_SLACK_CYCLES)
            host.expect(when, STATUS=Status.IDLE, FETCHED=0, RETIRED=0)
            sample.prepare(host)
            host.start(sample.commands)
            if not host.simulator.run(_MOST_CYCLES):
                raise Timeout(f"{when}, the next program does not end")
            host.expect(when, STATUS=Status.IDLE, FAULT=Fault.NONE, RETIRED=len(sample.commands))
            sample.check(host, when)
            counters = host.counters()
            host.write(Register.CONTROL, Control.RESET)
            return counters

        def any_commands() -> list[Command]:
            # With no tokens the queues are busy at once. Their results do not matter. Where no
            # burst is open, a soft reset comes while the pipelines are still full.
            queues = dice.choice([list(Queue), [dice.choice(list(Queue))], _ON_CHIP, _ON_CHIP[:1]])
            return dice.choices([each for each in pool if each.queue in queues], k=200)

        cuts = [(any_commands(), is_hard) for is_hard in [False, True] * (_RESETS // 2)]
        for command in _endless(target.config, sample.core).values():
            cuts.append(([command], dice.random() < 0.5))
        host.set_up_ring()
        first = run_sample("after the first reset")
        for busy, is_hard in cuts:
            host.await_reset()
            host.start(busy)
            host.simulator.run(2 * target.memory.latency + dice.randrange(600))
            if is_hard:
                host.simulator.reset(cycles=1)
                host.set_up_ring()
            else:
                _cut_short(host, busy)
            when = f"after a {'hard' if is_hard else 'soft'} reset in mid-run"
            expect(f"{when}, the counters", run_sample(when), first)


def _cut_short(host: Host, commands: Sequence[Command]) -> None:
    host.write(Register.CONTROL, Control.RESET)
    host.await_reset()
    timeline = Timeline(words_of(commands))
    timeline.record(host.simulator.take_trace())
    if unfinished := timeline.oldest_unfinished():
        host.expect(
            "after a reset in mid-run",
            STATUS=Status.IDLE,
            FAULT=Fault.RESET_IN_MID_RUN,
            FAULT_POSITION=unfinished[0],
            INTERRUPT_PENDING=Interrupt.FAULT,
        )


def check_timeouts(target: Target, seed: int) -> None:
    """Each comes on time, and only when it is due."""
    dice, prompt = random.Random(seed), replace(target, memory=MemoryModel(latency=4))
    core, beat = dice.randrange(target.config.cores), target.config.bus_bytes
    endless = _endless(target.config, core)
    for each in endless.values():
        prompt.attempt(_check_command_timeout, each, dice.randrange(100, 2100), dice.randrange(4))
    prompt.attempt(_check_halt, dice.randrange(200, 400))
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
    endless = Load(fill=1, counts=(1 << 16,) * 4)
    for short in (Matrix() if target.config.has_array else Seed(), Setup(), Store()):
        with Host(target) as host:
            host.set_up_ring()
            host.write(Register.COMMAND_TIMEOUT, limit)
            host.write(Register.INTERRUPT_ENABLE, 0)
            host.start([endless, *[short] * 1000])
            host.simulator.run(limit + 4 * _SLACK_CYCLES)
            last = max(event.cycle for event in host.simulator.take_trace())
            counts = {name: host.read(Register[name]) for name in ("FETCHED", "RETIRED")}
            host.simulator.run(_SLACK_CYCLES)
            host.expect("long after a fault", FAULT=Fault.COMMAND_TIMEOUT, **counts)
            stop = host.counters()["CYCLES of core 0"]
            expect(f"whether {short.queue!r} went on from {stop} to {last}", last > stop + 4, False)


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
