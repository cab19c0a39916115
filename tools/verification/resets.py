"""Resets in mid-run."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    FloatDepthwise,
    Load,
    Queue,
    Scales,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import (
    Control,
    Counter,
    Interrupt,
    Register,
    Status,
    counter_offset,
)
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.timeline import Timeline
from weftcore.testbench import Timeout
from weftcore.testbench.command_streams import command_kinds, run_of
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, expect, words_of
from weftcore.verification.overruns import faulty_fill
from weftcore.verification.paced_programs import steady_programs
from weftcore.verification.samples import ONE_STEP_CYCLES, Sample, one_step_commands, with_trips
from weftcore.verification.timeouts import endless_commands

_RESETS, _DEPTHWISE_RESETS = 12, 3
_ON_CHIP = [Queue.MATRIX, Queue.VECTOR]
_MOST_CYCLES = 1 << 20
# For whatever a reset left behind to show itself.
_IDLE_CYCLES = 150
_BUSY_COMMANDS = 200
_PROGRESS = [Register.STATUS, Register.RETIRED, Register.FAULT_POSITION]
# For the last of the cores' reports to reach a register.
_REPORT_CYCLES = 8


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
    register = dice.choice(_PROGRESS)
    target.attempt(_check_short_reset, sample.core, register.name, lambda h: h.read(register))
    target.attempt(_check_short_reset, sample.core, "CYCLES", _cycles_after_doorbell)
    target.has_passed("reset")


def check_reset_moments(target: Target, seed: int) -> None:
    """A command that a reset of one cycle cuts short never retires, at whichever stage it was."""
    prompt = replace(target, memory=MemoryModel(latency=4))
    for command in one_step_commands(target.config):
        # After a reset, the array refuses a tile's first activation vector, but not its second.
        prompt.attempt(_check_every_moment, with_trips(command, loop=-1, trips=2))


def _check_every_moment(target: Target, command: Command) -> None:
    with Host(target) as host:
        for delay in range(ONE_STEP_CYCLES):
            host.set_up_ring()
            host.start([command])
            has_ended = host.simulator.run(delay)
            host.simulator.reset(cycles=1)
            host.simulator.run(_IDLE_CYCLES)
            when = f"after a reset {delay} cycles into {command}"
            host.expect(when, RETIRED=0, FAULT=Fault.NONE)
            if has_ended:
                return
    raise Timeout(f"{command} does not end")


def _check_resets(target: Target, sample: Sample, pool: Sequence[Command], seed: int) -> None:
    dice = random.Random(seed)
    with Host(target) as host:

        def run_sample(when: str) -> dict[str, int]:
            host.await_reset()
            host.simulator.run(_IDLE_CYCLES)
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
            return dice.choices([each for each in pool if each.queue in queues], k=_BUSY_COMMANDS)

        cuts = [(any_commands(), is_hard) for is_hard in [False, True] * (_RESETS // 2)]
        for kind in dict.fromkeys(map(type, pool)):
            own = [each for each in pool if type(each) is kind]
            stretched = [_stretched(each, target.config) for each in own]
            cuts.append((dice.choices(stretched, k=_BUSY_COMMANDS), True))
            # These have loops outside their `counts`, which a long count would hold at their start.
            if kind in (Depthwise, FloatDepthwise):
                cuts += [
                    (dice.choices(own, k=_BUSY_COMMANDS), True) for _ in range(_DEPTHWISE_RESETS)
                ]
        endless = endless_commands(target.config, sample.core)
        for command in endless.values():
            cuts.append(([command], dice.random() < 0.5))
        # A load waits for its bank, so that its data backs up all the way to the bus.
        hog = Vector(from_accumulators=1, counts=(1, 1 << 16, 1 << 16, 1, 1), core=sample.core)
        cuts.append(([hog, endless[Load]], True))
        cuts.append(([faulty_fill(target.config, sample.core)], True))
        steady = steady_programs(target.config)
        for program in dice.sample(steady, min(len(steady), _RESETS)):
            commands = itertools.islice(itertools.cycle(program), _BUSY_COMMANDS)
            cuts.append(([replace(each, core=sample.core) for each in commands], True))
        host.set_up_ring()
        first = run_sample("after the first reset")
        for busy, is_hard in cuts:
            host.await_reset()
            host.start(busy)
            host.simulator.run(2 * target.memory.latency + dice.randrange(600))
            if is_hard:
                host.simulator.reset(cycles=1)
                host.set_up_ring()
                host.expect("after a hard reset", INTERRUPT_PENDING=0)
            else:
                _cut_short(host, busy)
            when = f"after a {'hard' if is_hard else 'soft'} reset in mid-run"
            expect(f"{when}, the counters", run_sample(when), first)


def _stretched(command: Command, config: Config) -> Command:
    """So that a reset finds its outermost loop past its start, running or stopped by a fault."""
    if command.queue in _ON_CHIP and (counts := getattr(command, "counts", None)):
        longer = replace(command, counts=(_BUSY_COMMANDS, *counts[1:]))
        return command if longer.illegal_field(config) else longer
    return command


def _check_short_reset(target: Target, core: int, name: str, read: Callable[[Host], int]) -> None:
    """A reset of one cycle leaves no fault, halt or progress on its way to the host."""
    with Host(target) as host:

        def read_after_reset(cycles: int, delay: int) -> int:
            host.simulator.reset()
            host.set_up_ring()
            host.start([Load(fill=1, core=core), faulty_fill(target.config, core)])
            host.simulator.run(_MOST_CYCLES)
            host.expect("before a reset", FAULT=Fault.SCRATCHPAD_RANGE)
            host.simulator.reset(cycles)
            host.simulator.run(delay)
            return read(host)

        for delay in range(_REPORT_CYCLES):
            short, long = (read_after_reset(cycles, delay) for cycles in (1, _REPORT_CYCLES))
            expect(f"from {delay} cycles after a reset of one, {name}", short, long)


def _cycles_after_doorbell(host: Host) -> int:
    host.simulator.reseed()
    host.write(Register.DOORBELL, 1)
    host.simulator.run(_REPORT_CYCLES)
    return host.read(counter_offset(0, Counter.CYCLES))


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
