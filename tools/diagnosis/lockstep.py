"""One program on the machine model, a command at a time, as the RTL retires them.

The model never takes a wrong value from the RTL, so every command is held to its right effect. Of
all that differ, the earliest in time is the cause: the others may only have read its results.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from weftcore.diagnosis.accesses import Accesses
from weftcore.diagnosis.arbiter_monitor import ArbiterMonitor
from weftcore.diagnosis.core_monitor import CoreMonitor, QueueLog, fault_name
from weftcore.diagnosis.effects import places, wrong_read, wrong_write
from weftcore.diagnosis.finding import Finding
from weftcore.diagnosis.memory_copy import loaded_memory
from weftcore.diagnosis.samples import Samples
from weftcore.diagnosis.tiles import adopt_undefined_sums, wrong_partial_sum
from weftcore.diagnosis.units import ARBITER, FRONT_END, SCHEDULER, SCRATCHPAD, Unit, unit_of
from weftcore.golden.machine import Machine
from weftcore.golden.machine.races import Moment
from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.machine.storage import Storage
from weftcore.golden.spec.commands import Command, Product, Queue, Transfer, decode
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import fields_of
from weftcore.golden.spec.errors import DeviceFault, Error, Fault
from weftcore.sim.analyser import Launch, in_core
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.on_chip import OnChip
from weftcore.sim.workload import decode_all, least_cycles

_TIME_OUTS = (Fault.BUS_TIMEOUT, Fault.COMMAND_TIMEOUT)
# The others are raised by the command's own unit.
_RAISED_BY: dict[int, Unit] = {
    Fault.ILLEGAL_COMMAND: SCHEDULER,
    Fault.TOKEN_MISSING: SCHEDULER,
    Fault.TOKEN_OVERFLOW: SCHEDULER,
    Fault.BUS_FETCH: FRONT_END,
    Fault.UNCORRECTABLE: SCRATCHPAD,
}


class Lockstep:
    """Starts at the simulator's `clock`, with what the RTL's memories then hold `on_chip`.

    `origin` is the clock that the CYCLES counter calls 0.
    """

    def __init__(
        self, config: Config, launch: Launch, on_chip: Sequence[OnChip], clock: int
    ) -> None:
        self._config, self.origin, self._now = config, clock, clock
        self.commands, scopes = decode_all(launch.words), Scopes()
        self._resolved = [scopes.resolve(each, launch.arguments) for each in self.commands]
        self._positions: dict[tuple[int, Queue], list[int]] = defaultdict(list)
        for position, command in enumerate(self.commands):
            self._positions[command.core, command.queue].append(position)

        self._machine = Machine(config, loaded_memory(launch), launch.limits)
        self._machine.arguments = launch.arguments
        for core, state in zip(self._machine.cores, on_chip, strict=True):
            core.scratchpad[:], core.accumulators[:] = state
        self._steps = self._machine.steps(launch.words)
        next(self._steps)
        self._compared, self._is_defined = 0, True

        self._cores = [CoreMonitor(config, core) for core in range(config.cores)]
        self._arbiter = ArbiterMonitor(config) if config.cores > 1 else None
        self._findings: list[Finding] = []

    def observe(self, samples: Samples) -> None:
        had_started = any(log.started for log in self._logs())
        for monitor in filter(None, (*self._cores, self._arbiter)):
            monitor.observe(samples)
        self._now = samples.first + samples.count - 1
        if not had_started and (starts := [x.started[0] for x in self._logs() if x.started]):
            elapsed = f"{in_core(self._config, 0, 'counters')}.elapsed"
            self.origin = min(starts) - samples.value(elapsed, min(starts))
        while self._is_defined and self.span(self._compared)[1] is not None:
            if self.is_settled:
                break
            self._compare(self._compared)
            self._compared += 1

    @property
    def is_settled(self) -> bool:
        """Whether something differs, and all that began before it has been compared."""
        if (first := self._earliest()) is None:
            return False
        for (core, queue), positions in self._positions.items():
            compared = bisect.bisect_left(positions, self._compared)
            starts = self._cores[core].queues[queue].started if core < len(self._cores) else []
            if compared < len(starts) and starts[compared] <= first.clock:
                return False
        return True

    def conclusion(self) -> Finding | None:
        """The first difference. If there is none, why the program did not reach its end."""
        return self._earliest() or self._fault() or self._hang()

    def span(self, position: int) -> tuple[int | None, int | None]:
        """The clocks at which a command started and retired, if it has."""
        if position >= len(self.commands) or self.commands[position].core >= len(self._cores):
            return None, None
        log, turn = self._turn(position)
        started, retired = (x[turn] if turn < len(x) else None for x in (log.started, log.retired))
        return started, retired

    def under_way(self, clock: int) -> list[int]:
        """The oldest command of each queue that is busy then."""
        found = []
        for (core, queue), positions in self._positions.items():
            log = self._cores[core % len(self._cores)].queues[queue]
            turn = bisect.bisect_right(log.retired, clock)
            if turn < min(len(positions), bisect.bisect_right(log.started, clock)):
                found.append(positions[turn])
        return sorted(found)

    def _logs(self) -> Iterator[QueueLog]:
        return (log for core in self._cores for log in core.queues)

    def _turn(self, position: int) -> tuple[QueueLog, int]:
        """A command's queue, and its number there."""
        core, queue = self.commands[position].core, self.commands[position].queue
        turn = bisect.bisect_left(self._positions[core, queue], position)
        return self._cores[core].queues[queue], turn

    def _earliest(self) -> Finding | None:
        found = [*self._findings, self._arbiter and self._arbiter.finding]
        return min(filter(None, found), key=lambda each: each.clock, default=None)

    def _about(self, position: int, finding: Finding) -> Finding:
        return finding._replace(position=position, core=self.commands[position].core)

    def _compare(self, position: int) -> None:
        command, (log, turn) = self._resolved[position], self._turn(position)
        core = self._machine.cores[self.commands[position].core]
        sums_before = core.accumulators.copy() if isinstance(command, Product) else None
        found = [self._wrong_word(position)]
        try:
            next(self._steps)
        except DeviceFault as stop:
            self._is_defined = False
            what = f"It finishes, where the machine model stops with {stop.fault.name}."
            unit = _RAISED_BY.get(stop.fault, unit_of(command))
            found.append(Finding(log.retired[turn], unit, what))
        except Error:
            # A race, which may have spoilt any result so far.
            self._is_defined, self._findings = False, []
            return
        else:
            if command and (storage := self._machine.last_access):
                found.append(self._early_start(position, storage.moment))
                found += self._wrong_effects(position, command, storage, sums_before)
        self._findings += [self._about(position, each) for each in found if each]
        for accesses in log.accesses:
            accesses.forget(before=min(log.started[turn : turn + 1], default=0))

    def _wrong_word(self, position: int) -> Finding | None:
        """What the queue hands to its unit."""
        expected, (log, turn) = self._resolved[position], self._turn(position)
        if turn >= len(log.started):
            return Finding(self._now, SCHEDULER, "It retires, and never started.")
        word = log.words[turn]
        if (found := word and decode(word)) == expected and (word is None) == (expected is None):
            return None
        if word is None or expected is None:
            what = "It is skipped, but must run." if expected else "It runs, but must be skipped."
        elif type(found) is not type(expected):
            what = f"Its unit is handed a command with the opcode {word[0]}."
        else:
            name = next(
                name
                for name in fields_of(type(expected))
                if getattr(found, name) != getattr(expected, name)
            )
            what = f"Its unit is handed {name}={getattr(found, name)}, "
            what += f"in place of {getattr(expected, name)}."
        return Finding(log.started[turn], SCHEDULER, what)

    def _early_start(self, position: int, moment: Moment) -> Finding | None:
        """It must start after all that its tokens and the last barrier put before it."""
        started = self.span(position)[0]
        for (core, queue), positions in self._positions.items():
            is_own = (core, queue) == (moment.core, moment.queue)
            limit = moment.barrier if is_own else moment.finished(core, queue)
            if started is None or not (turns := bisect.bisect_left(positions, limit)):
                continue
            if self._cores[core].queues[queue].retired[turns - 1] >= started:
                awaited = positions[turns - 1]
                by_barrier = awaited < moment.barrier
                what = f"It starts before command {awaited} has finished, "
                what += f"for which {'a barrier' if by_barrier else 'a token'} must make it wait."
                return Finding(started, FRONT_END if by_barrier else SCHEDULER, what)
        return None

    def _wrong_effects(
        self,
        position: int,
        command: Command,
        storage: Storage,
        sums_before: NDArray[np.int32] | None,
    ) -> Iterator[Finding | None]:
        if not storage.writes:
            return
        config, (log, turn), (target,) = self._config, self._turn(position), storage.writes
        contents = {space: x.view(np.uint8).ravel() for space, x in storage.arrays.items()}
        core = self._machine.cores[command.core]
        since, retired = log.retired[turn - 1] if turn else 0, log.retired[turn]
        writes: Accesses = log.writes.between(since, retired)
        if command.queue is Queue.MATRIX:
            adopt_undefined_sums(core, writes)
        finding = wrong_write(config, command, target, writes, contents[target.space], retired - 1)
        if finding is None:
            return
        if isinstance(command, Product) and sums_before is not None:
            yield wrong_partial_sum(config, command, writes, core, sums_before)
        yield finding

        # Only in the vector queue can the command before still change what this one reads.
        since = since if command.queue is Queue.VECTOR else 0
        since = max([since, *log.started[turn : turn + 1]])
        for space, reads in log.reads:
            steady = places(config, *(each for each in storage.reads if each.space is space))
            if space is target.space:
                steady = np.setdiff1d(steady, places(config, target))
            yield wrong_read(config, space, steady, reads.between(since, retired), contents[space])

    def _fault(self) -> Finding | None:
        halts = [(x.halt, core) for core, x in enumerate(self._cores) if x.halt and x.halt.fault]
        if not halts:
            return None
        (clock, fault, position), core = min(halts)
        what = f"The device stops with the fault {fault_name(fault)}."
        if fault in _TIME_OUTS:
            stuck = self._oldest_unfinished(clock)
            return stuck and stuck._replace(what=f"{stuck.what} {what}")
        if self._model_stop(position) == (fault, position):
            return None
        if position >= len(self.commands) or self.commands[position].core >= len(self._cores):
            return Finding(clock, _RAISED_BY.get(fault, FRONT_END), what, core=core)
        unit = _RAISED_BY.get(fault, unit_of(self._resolved[position]))
        has_started = self.span(position)[0] is not None
        wrong_word = self._wrong_word(position) if has_started else None
        return self._about(position, wrong_word or Finding(clock, unit, what))

    def _model_stop(self, last: int) -> tuple[int, int] | None:
        """The model's fault and its position, if it has one by the command at `last`."""
        try:
            for _ in range(self._compared, last + 1):
                next(self._steps, None)
        except DeviceFault as stop:
            return stop.fault, stop.position
        except Error:
            pass
        return None

    def _hang(self) -> Finding | None:
        is_halted = any(core.halt for core in self._cores)
        return None if is_halted else self._oldest_unfinished(self._now)

    def _oldest_unfinished(self, now: int) -> Finding | None:
        """All commands before it have finished, so it waits for none. It is no finding if it has
        not had the time that it needs.
        """
        spans = map(self.span, range(len(self.commands)))
        position = next((at for at, (_, retired) in enumerate(spans) if retired is None), None)
        if position is None or self.commands[position].core >= len(self._cores):
            return None
        command, (log, turn) = self._resolved[position], self._turn(position)
        if turn < len(log.started):
            if wrong_word := self._wrong_word(position):
                return self._about(position, wrong_word)
            needed = least_cycles(filter(None, [command]), self._config, MemoryModel())
            if needed > now - log.started[turn]:
                return None
            unit, what = unit_of(command), "It starts, and does not finish."
            moves = [log.started[turn], *log.retired[-1:], *(x.latest for x in log.accesses)]
        else:
            unit = SCHEDULER if log.is_occupied else FRONT_END
            what = "It does not start." if log.is_occupied else "It does not reach its queue."
            moves = [self.origin, *(x.retired[-1] for x in self._logs() if x.retired)]
        needs_bus = unit is FRONT_END or (isinstance(command, Transfer) and unit is not SCHEDULER)
        if needs_bus and self._arbiter and self._arbiter.is_stuck:
            unit = ARBITER
        if quiet := max(now - max(moves), 0):
            what += f" Nothing moves for it in the next {quiet:,} cycles."
        return self._about(position, Finding(now - quiet, unit, what))
