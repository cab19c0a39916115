"""One program in slices: the machine model runs ahead, and the workers follow it on the RTL."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.backend.program import Program
from weftcore.compiler.collector import collector_paused
from weftcore.golden.machine import Machine, Traffic
from weftcore.golden.spec.commands import Store, encode
from weftcore.golden.spec.errors import DeviceFault
from weftcore.golden.spec.registers import Counter
from weftcore.sim.dram_controller import DramCounts
from weftcore.sim.driver import Measurement, SliceRun
from weftcore.sim.progress import Progress
from weftcore.sim.timeline import Timeline
from weftcore.sim.workload import rough_times
from weftcore.studies.cluster.workers import Workers
from weftcore.studies.slices.cuts import Slice, choose_cuts, cut
from weftcore.studies.slices.state import State, differences, extents_of
from weftcore.studies.slices.task import Platform, SliceResult, SliceTask, simulate

# In a longer program, the estimate would hold up the slices, and a cut's place hardly counts.
_MOST_ESTIMATED = 2000


def run_in_slices(
    workers: Workers,
    platform: Platform,
    machine: Machine,
    program: Program,
    count: int,
    checkpoint: Callable[[], None],
) -> tuple[Measurement, str | None]:
    """The machine's memory is the device's. It ends with what the RTL stored.

    Also gives the first difference between a slice's end state and the machine model's.
    """
    with collector_paused():
        cuts = choose_cuts(*_times(program, platform, machine.arguments.count), count)
        slices = cut(program.commands, cuts, machine.arguments)
    results: dict[int, SliceResult | DeviceFault] = {}
    # BLAS's idle threads spin, on the cores that the slices need.
    with threadpool_limits(1), Progress(f"simulating {platform.config} in slices") as progress:

        def on_step() -> None:
            checkpoint()
            progress.update(f"{len(results)} of {len(slices)}", len(results) / len(slices))

        model = _ModelRun(machine, program, slices, platform.ring.address, on_step)
        for number, result in workers.results(simulate, platform, model):
            results[number] = result
            # No task waits for the last slice's end state, so it is left until a core is free.
            if len(slices) - len(results) < workers.count:
                model.finish()
            on_step()

    finished = [_finished(own, results[number]) for number, own in enumerate(slices)]
    for result in finished:
        result.end.write_memory(machine.memory)
    records = [
        SliceRun(len(own.positions), result.measurement.counters[Counter.CYCLES], result.seconds)
        for own, result in zip(slices, finished, strict=True)
    ]
    found = (
        f"after slice {number + 1} of {len(slices)} (commands {own.positions.start} to "
        f"{own.positions.stop - 1}), {difference}"
        for number, own in enumerate(slices)
        for difference in model.ends[number].differences(finished[number])
    )
    return replace(_joined(program, slices, finished), slices=records), next(found, None)


def _times(
    program: Program, platform: Platform, count: int
) -> tuple[Sequence[float], Sequence[float]]:
    """When each command starts and finishes. A program with an illegal one has no estimate."""
    commands, config, ring = program.commands, platform.config, platform.ring
    if len(commands) > _MOST_ESTIMATED or any(
        command.illegal_header(config) or command.illegal_field(config) for command in commands
    ):
        return rough_times(commands, config, platform.memory, count)
    estimate = estimate_program(
        program, platform.memory.timing, ring_slots=ring.slots, host_pace=ring.pace, count=count
    )
    return estimate.started, estimate.retired


@dataclass(frozen=True)
class _ExpectedEnd:
    state: State
    undefined_sums: list[NDArray[np.bool_]]
    bytes_stored: int

    def differences(self, result: SliceResult) -> Iterator[str]:
        """The count of bytes shows a stray write beyond the pages that are compared."""
        yield from differences(result.end, self.state, self.undefined_sums)
        stored = result.measurement.counters[Counter.USEFUL_BYTES_WRITTEN]
        if stored != self.bytes_stored:
            yield f"the device stored {stored:,} bytes, and the machine model {self.bytes_stored:,}"


class _ModelRun:
    """The machine model's run of the whole program, so that it also finds a race across a cut.

    It gives each slice's task as soon as it gets there, while the earlier ones are simulated.
    """

    def __init__(
        self,
        machine: Machine,
        program: Program,
        slices: list[Slice],
        memory_end: int,
        on_step: Callable[[], None],
    ) -> None:
        self.ends: list[_ExpectedEnd] = []
        self._machine, self._slices, self._on_step = machine, slices, on_step
        self._memory_end = memory_end
        # The first step only decodes, and is left until the first slice is on its way.
        self._steps = itertools.islice(machine.steps(program.words), 1, None)
        self._traffic = Traffic()

    def __len__(self) -> int:
        return len(self._slices)

    def __iter__(self) -> Iterator[SliceTask]:
        for number, own in enumerate(self._slices):
            self._run_until(number)
            words = b"".join(map(encode, [*own.prologue, *own.commands]))
            start = self._state(extents_of(own.transfers, self._memory_end))
            yield SliceTask(words, self._machine.arguments, start, self._stored(own))

    def finish(self) -> None:
        self._run_until(len(self))

    def _run_until(self, number: int) -> None:
        for own in self._slices[len(self.ends) : number]:
            before = self._traffic.bytes_written
            for _ in own.positions:
                self._on_step()
                self._traffic = next(self._steps)
            undefined = [core.undefined_sums.copy() for core in self._machine.cores]
            stored = self._traffic.bytes_written - before
            self.ends.append(_ExpectedEnd(self._state(self._stored(own)), undefined, stored))

    def _stored(self, own: Slice) -> list[range]:
        return extents_of((x for x in own.transfers if isinstance(x, Store)), self._memory_end)

    def _state(self, extents: list[range]) -> State:
        return State.copied(self._machine.memory, extents, self._machine.cores)


def _finished(own: Slice, result: SliceResult | DeviceFault) -> SliceResult:
    if isinstance(result, DeviceFault):
        position = own.position_of(result.position)
        raise DeviceFault(result.fault, position, result.word, result.core)
    return result


def _joined(program: Program, slices: list[Slice], results: list[SliceResult]) -> Measurement:
    """As if each slice had started in the cycle in which the one before it ended."""
    timeline, cycles, parts = Timeline(program.words), 0, [x.measurement for x in results]
    for own, part in zip(slices, parts, strict=True):
        for place, position in enumerate(own.positions, len(own.prologue)):
            if place in part.timeline.started and place in part.timeline.retired:
                timeline.started[position] = cycles + part.timeline.started[place]
                timeline.retired[position] = cycles + part.timeline.retired[place]
        cycles += part.counters[Counter.CYCLES]
    cores = [
        {counter: sum(part[counter] for part in core) for counter in Counter}
        for core in zip(*(part.cores for part in parts), strict=True)
    ]
    corrected = sum(part.corrected_errors or 0 for part in parts) if program.config.ecc else None
    # More than one doorbell says that the ring was too small or the host too slow, and not a cut.
    doorbells = max(part.doorbells for part in parts)
    counts = [part.dram for part in parts if part.dram]
    dram = DramCounts(*map(sum, zip(*counts, strict=True))) if counts else None
    return Measurement(cores, timeline, doorbells, corrected, dram=dram)
