"""A compiled model's cycles, bytes and stalls without simulation, in the shape of a run's."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from weftcore.compiler.backend.compiled import CompiledGraph
from weftcore.compiler.backend.estimate import Estimate, estimate_program
from weftcore.compiler.backend.estimate.units import bank_conflicts
from weftcore.golden.machine.scopes import skipped_commands
from weftcore.golden.spec.commands import Product
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.registers import WORK_COUNTERS, Counter
from weftcore.runtime.energy import EnergyModel, command_work, total_work
from weftcore.runtime.memory_figures import estimated_counts, memory_names
from weftcore.runtime.run import (
    LayerRun,
    Limit,
    counted_figures,
    layer_runs,
    summed,
    utilization_of,
)
from weftcore.runtime.summary import DisplayedRun
from weftcore.sim.activity import USES, core_activities
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.ring import Ring
from weftcore.sim.timeline import Schedule


@dataclass(frozen=True)
class EstimatedRun(DisplayedRun):
    """What `Device.estimate` gives. The fields are those of `Device.last_run`.

    Of the `core_counters` it has `active`, the stalls, and the counts of work that take energy.
    """

    macs: int
    cycles: int
    utilization: float
    bytes_read: int
    bytes_written: int
    bus_utilization: float = field(repr=False)
    limit: Limit
    stalls: dict[str, int] = field(repr=False)
    core_counters: list[dict[str, int]] = field(repr=False)
    energy_joules: float = field(repr=False)
    energy: dict[str, float] = field(repr=False)
    energy_source: str = field(repr=False)
    layers: list[LayerRun]
    schedule: Schedule = field(repr=False, compare=False)
    clock_mhz: float | None = field(default=None, repr=False)
    seconds: float | None = field(default=None, repr=False)
    bytes_per_second: float | None = field(default=None, repr=False)
    dram_part: str | None = field(default=None, repr=False)
    dram_utilization: float | None = field(default=None, repr=False)
    dram: dict[str, int] | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data for JSON."""
        fields = {name: value for name, value in vars(self).items() if name != "schedule"}
        return fields | {"layers": [asdict(layer) for layer in self.layers]}


def estimate_run(
    compiled: CompiledGraph, memory: MemoryModel, ring: Ring, energy: EnergyModel, count: int = 0
) -> EstimatedRun:
    """`count` is the dynamic count."""
    # Junk changes no cycle.
    if unmodelled := [name for name in memory.options if name != "junk"]:
        raise Error(f"the estimate does not model a memory with {unmodelled[0]}: run the model")
    program, layers = compiled.program, compiled.layers_at(count)
    skipped = skipped_commands(program.commands, count)
    timeline = estimate_program(
        program, memory.timing, ring_slots=ring.slots, host_pace=ring.pace, count=count
    )
    schedule = Schedule(program, layers, timeline.started, timeline.retired, skipped)
    cores = _core_counters(schedule, timeline)
    done = command_work(program, LaunchArguments(count=count))
    counts = total_work(done)
    for core, counters in enumerate(cores):
        pairs = zip(program.commands, done, strict=True)
        own = total_work(work for command, work in pairs if command.core == core)
        counters |= {counter.name.lower(): own.get(counter, 0) for counter in WORK_COUNTERS}
    totals = {
        "cycles": timeline.cycles,
        "bytes_read": counts.get(Counter.BYTES_READ, 0),
        "bytes_written": counts.get(Counter.BYTES_WRITTEN, 0),
    }
    work = [(layer.macs, layer.peak_macs) for layer in layers]
    host_cycles = (len(program) - 1) * ring.pace
    dram = estimated_counts(program.commands, skipped, program.config, memory, timeline.cycles)
    counters, counts = summed(cores) | totals, energy.with_dram(counts, dram)
    return EstimatedRun(
        **energy.figures(counts),
        **counted_figures(program.config, counters, timeline.doorbells, host_cycles, memory, dram),
        **memory_names(memory),
        macs=sum(macs for macs, _ in work),
        utilization=utilization_of(work, timeline.cycles),
        core_counters=cores,
        layers=layer_runs(layers, timeline, timeline.cycles, energy.by_layer(counts, layers, done)),
        schedule=schedule,
    )


def _core_counters(schedule: Schedule, timeline: Estimate) -> list[dict[str, int]]:
    """Each core's cycles by their use, under the names of the RTL's counters."""
    config, cores = schedule.program.config, []
    products = [
        command
        for position, command in enumerate(schedule.program.commands)
        if isinstance(command, Product) and position not in schedule.skipped
    ]
    for core, activity in enumerate(
        core_activities(schedule, timeline.cycles, timeline.dispatched)
    ):
        own = [command for command in products if command.core == core]
        totals = activity.uses @ np.diff(activity.edges)
        uses = {use: round(cycles) for use, cycles in zip(USES, totals.tolist(), strict=True)}
        active = uses.pop("active")
        # A timeline counts bank conflicts among the waits for a tile.
        conflicts = round(sum(bank_conflicts(config, command) for command in own))
        uses["bank_conflict"] = min(conflicts, uses["tile"])
        uses["tile"] -= uses["bank_conflict"]
        cores.append({"active": active} | {f"stall_{use}": cycles for use, cycles in uses.items()})
    return cores
