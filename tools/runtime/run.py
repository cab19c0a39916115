"""The record of one program's run. docs/runtime.md defines each figure."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from weftcore.compiler.backend.compiled import CompiledLayer
from weftcore.compiler.backend.estimate import Estimate
from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.program import Program
from weftcore.frontend.host.host_nodes import HostNode
from weftcore.golden.machine import Traffic
from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.spec.commands import Product, Queue
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.registers import Counter
from weftcore.runtime.comparison import Comparison
from weftcore.runtime.energy import EnergyModel, command_work
from weftcore.runtime.memory_figures import memory_figures, memory_names
from weftcore.runtime.summary import DisplayedRun
from weftcore.sim.dram_controller import DramCounts
from weftcore.sim.driver import Measurement, SliceRun
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.timeline import Schedule, Timeline

Limit = Literal["host", "bus", "engine", "barrier"]

# If producing the commands, or the bus, takes this share of a run, no faster core would gain much.
_BOUND_SHARE = 0.9


@dataclass(frozen=True)
class LayerRun:
    """One layer's share of a run."""

    name: str
    operator: str
    commands: int
    macs: int
    cycles: int | None
    utilization: float | None
    energy_joules: float | None = None


@dataclass(frozen=True, kw_only=True)
class Run(DisplayedRun):
    """What `Device.last_run` holds. The golden backend has no clock: what needs one is None."""

    config: Config
    backend: str
    program: Program = field(repr=False)
    macs: int
    bytes_read: int
    bytes_written: int
    not_finite: bool = field(default=False, repr=False)
    cycles: int | None = None
    utilization: float | None = None
    bus_utilization: float | None = field(default=None, repr=False)
    limit: Limit | None = None
    stalls: dict[str, int] | None = field(default=None, repr=False)
    counters: dict[str, int] | None = field(default=None, repr=False)
    core_counters: list[dict[str, int]] | None = field(default=None, repr=False)
    energy_joules: float | None = field(default=None, repr=False)
    energy: dict[str, float] | None = field(default=None, repr=False)
    energy_source: str | None = field(default=None, repr=False)
    clock_mhz: float | None = field(default=None, repr=False)
    seconds: float | None = field(default=None, repr=False)
    bytes_per_second: float | None = field(default=None, repr=False)
    dram_part: str | None = field(default=None, repr=False)
    dram_utilization: float | None = field(default=None, repr=False)
    dram: dict[str, int] | None = field(default=None, repr=False)
    layers: list[LayerRun] = field(repr=False)
    host_work: list[str] = field(repr=False)
    host_nodes: list[HostNode] = field(default_factory=list[HostNode], repr=False)
    slices: list[SliceRun] = field(default_factory=list[SliceRun], repr=False)
    simulation_seconds: float
    schedule: Schedule = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data for JSON, with the number of `commands` for the program."""
        hidden = ("program", "schedule")
        fields = {name: value for name, value in vars(self).items() if name not in hidden}
        return fields | {
            "config": self.config.to_dict(),
            "layers": [asdict(layer) for layer in self.layers],
            "host_nodes": [asdict(node) for node in self.host_nodes],
            "slices": [asdict(own) for own in self.slices],
            "commands": len(self.program),
        }


def checked_record(run: Run, comparison: Comparison) -> dict[str, Any]:
    """A run's fields with its `golden_check`."""
    return run.to_dict() | {"golden_check": asdict(comparison)}


def record_run(
    program: Program,
    layers: Sequence[CompiledLayer],
    host_work: Sequence[str],
    outcome: Measurement | Traffic,
    arguments: LaunchArguments,
    *,
    backend: str,
    memory: MemoryModel,
    host_pace: int,
    seconds: float,
    energy: EnergyModel,
) -> Run:
    """With no `layers`, the MACs are those of the matrix commands that were not skipped."""
    work = [(layer.macs, layer.peak_macs) for layer in layers] or _matrix_work(program, arguments)
    common = {
        "config": program.config,
        "backend": backend,
        "program": program,
        "macs": sum(macs for macs, _ in work),
        "host_work": list(host_work),
        "simulation_seconds": seconds,
        **memory_names(memory),
    }
    if isinstance(outcome, Traffic):
        return Run(
            bytes_read=outcome.bytes_read,
            bytes_written=outcome.bytes_written,
            not_finite=outcome.not_finite,
            layers=[_layer_run(layer, None) for layer in layers],
            schedule=Schedule(program, layers),
            **common,
        )
    counters = _by_name(outcome.counters)
    if outcome.corrected_errors is not None:
        counters["corrected_errors"] = outcome.corrected_errors
    cycles, host_cycles = counters["cycles"], (len(program) - 1) * host_pace
    counts = energy.with_dram(outcome.counters, outcome.dram)
    joules = energy.by_layer(counts, layers, command_work(program, arguments)) if layers else []
    return Run(
        **energy.figures(counts),
        **counted_figures(
            program.config, counters, outcome.doorbells, host_cycles, memory, outcome.dram
        ),
        not_finite=counters["not_finite"] > 0,
        utilization=utilization_of(work, cycles),
        counters=counters,
        slices=list(outcome.slices),
        core_counters=[_by_name(own) for own in outcome.cores],
        layers=layer_runs(layers, outcome.timeline, cycles, joules),
        schedule=outcome.timeline.schedule(program, layers),
        **common,
    )


def summed(counters: Sequence[Mapping[str, int]]) -> dict[str, int]:
    return {name: sum(own[name] for own in counters) for name in next(iter(counters), ())}


def _by_name(counters: dict[Counter, int]) -> dict[str, int]:
    return {counter.name.lower(): value for counter, value in counters.items()}


def layer_runs(
    layers: Sequence[CompiledLayer],
    timeline: Timeline | Estimate,
    total: int,
    joules: Sequence[float],
) -> list[LayerRun]:
    shares = layer_cycles(layers, timeline, total)
    return [_layer_run(*own) for own in zip(layers, shares, joules, strict=True)]


def layer_cycles(
    layers: Sequence[CompiledLayer], timeline: Timeline | Estimate, total: int
) -> list[int]:
    """From one layer's closing command to the next's. The last layer takes the tail.

    A layer that needs no matrix engine ends early if a later one starts it, because those cycles
    belong with the MACs that are done in them.
    """
    ends, engine_starts = [], total
    for layer in reversed(layers):
        end = max(timeline.retired[p] for p in layer.closing) if ends else total
        first = next((p for p in layer.commands if timeline.queues[p] is Queue.MATRIX), None)
        if first is None:
            end = min(end, engine_starts)
        else:
            engine_starts = timeline.started[first]
        ends.append(min(end, total))
    # A layer that ran wholly beside the one before it has no share.
    boundaries = itertools.accumulate(reversed(ends), max, initial=0)
    return [end - start for start, end in itertools.pairwise(boundaries)]


def _layer_run(layer: CompiledLayer, cycles: int | None, joules: float | None = None) -> LayerRun:
    work = [(layer.macs, layer.peak_macs)]
    utilization = None if cycles is None else utilization_of(work, cycles)
    return LayerRun(
        layer.name, layer.operator, len(layer.commands), layer.macs, cycles, utilization, joules
    )


def utilization_of(work: Sequence[tuple[int, int]], cycles: int) -> float:
    """`work` pairs MACs with the peak per cycle of the engine and format that did them."""
    return sum(macs / peak for macs, peak in work if macs) / cycles if cycles else 0.0


def _matrix_work(program: Program, arguments: LaunchArguments) -> list[tuple[int, int]]:
    config, scopes, work = program.config, Scopes(), []
    for command in (scopes.resolve(each, arguments) for each in program.commands):
        if isinstance(command, Product):
            blocks, k2, k1, k0, m1, m0 = command.counts
            mode = command.mode
            engine = Engine.running(config, command)
            columns = (blocks - 1) * engine.columns + command.width
            bits = 8 * ((k0 - 1) * engine.whole_depth + command.depth)
            depth = k2 * k1 * (bits // mode.wider.lane_bits)
            work.append((math.prod((m1, m0, columns, depth)), engine.peak_macs))
    return work


def counted_figures(
    config: Config,
    counters: Mapping[str, int],
    doorbells: int,
    host_cycles: int,
    memory: MemoryModel,
    dram: DramCounts | None,
) -> dict[str, Any]:
    """The fields of a run or an estimate that follow from the sums of its cores' counters."""
    stalls = {x.removeprefix("stall_"): counters[x] for x in counters if x.startswith("stall_")}
    cycles, busier = counters["cycles"], max(counters["bytes_read"], counters["bytes_written"])
    bus_utilization = busier / (cycles * config.bus_bytes) if cycles else 0.0
    is_paced = host_cycles > _BOUND_SHARE * cycles
    timed = memory_figures(memory, counters, dram)
    busiest = max(bus_utilization, timed.get("dram_utilization", 0))
    limit = "host" if is_paced else _limit(config.cores * cycles, stalls, busiest, doorbells)
    copied = {name: counters[name] for name in ("cycles", "bytes_read", "bytes_written")}
    return copied | timed | {"bus_utilization": bus_utilization, "limit": limit, "stalls": stalls}


def _limit(
    core_cycles: int, stalls: Mapping[str, int], bus_utilization: float, doorbells: int
) -> Limit:
    """Whichever has the most of the cores' cycles to its name."""
    if bus_utilization > _BOUND_SHARE:
        return "bus"
    # After a single doorbell the device can have waited only for the fetch of its commands.
    host = stalls["empty_ring"] if doorbells > 1 else 0
    stalled = stalls["load"] + stalls["store"] + stalls["empty_ring"] - host
    barrier = stalls["barrier"]
    shares: dict[Limit, float] = {
        "engine": core_cycles - stalled - host - barrier,
        # The bus is shared: a cycle in which it moves a beat is one of every core.
        "bus": max(stalled, core_cycles * bus_utilization),
        "host": host,
        "barrier": barrier,
    }
    return max(shares, key=shares.__getitem__)
