"""The runs of a model's parts as one, as if the host had taken no time between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from weftcore.compiler.backend.program import Program
from weftcore.golden.spec.config import Config
from weftcore.runtime.energy import PART_LABELS
from weftcore.runtime.estimate import EstimatedRun
from weftcore.runtime.run import Run, summed
from weftcore.sim.timeline import Schedule


def joined_run(runs: Sequence[Run]) -> Run:
    longest = max(runs, key=lambda run: run.cycles or 0)
    fields = _joined_fields(longest.config, runs)
    if longest.cycles is not None:
        fields |= _timed_fields(runs) | {"counters": summed([run.counters or {} for run in runs])}
    return replace(
        longest,
        **fields,
        program=fields["schedule"].program,
        not_finite=any(run.not_finite for run in runs),
        slices=[own for run in runs for own in run.slices],
        simulation_seconds=sum(run.simulation_seconds for run in runs),
    )


def joined_estimate(config: Config, estimates: Sequence[EstimatedRun]) -> EstimatedRun:
    return EstimatedRun(**_joined_fields(config, estimates), **_timed_fields(estimates))


def _joined_fields(config: Config, runs: Sequence[Run | EstimatedRun]) -> dict[str, Any]:
    return {
        "schedule": _joined_schedule(config, runs),
        "layers": [layer for run in runs for layer in run.layers],
        "macs": sum(run.macs for run in runs),
        "bytes_read": sum(run.bytes_read for run in runs),
        "bytes_written": sum(run.bytes_written for run in runs),
    }


def _timed_fields(runs: Sequence[Run | EstimatedRun]) -> dict[str, Any]:
    """The `limit` is that of the longest."""
    longest = max(runs, key=lambda run: run.cycles or 0, default=None)
    cores = zip(*(run.core_counters or [] for run in runs), strict=True)
    return {
        "cycles": sum(run.cycles or 0 for run in runs),
        "utilization": _mean(runs, "utilization"),
        "bus_utilization": _mean(runs, "bus_utilization"),
        "limit": longest.limit if longest else "host",
        "stalls": summed([run.stalls or {} for run in runs]),
        "core_counters": [summed(core) for core in cores],
        "energy_joules": sum(run.energy_joules or 0.0 for run in runs),
        "energy": {x: sum(run.energy[x] for run in runs if run.energy) for x in PART_LABELS},
        "energy_source": longest.energy_source if longest else "the device ran nothing",
        **(_clocked_fields(longest, runs) if longest and longest.clock_mhz else {}),
    }


def _clocked_fields(
    longest: Run | EstimatedRun, runs: Sequence[Run | EstimatedRun]
) -> dict[str, Any]:
    return {
        "clock_mhz": longest.clock_mhz,
        "seconds": sum(run.seconds or 0 for run in runs),
        "bytes_per_second": _mean(runs, "bytes_per_second"),
        "dram_part": longest.dram_part,
        "dram_utilization": longest.dram and _mean(runs, "dram_utilization"),
        "dram": longest.dram and summed([run.dram or {} for run in runs]),
    }


def joined_program(config: Config, programs: Sequence[Program]) -> Program:
    return Program.from_commands(config, (x for program in programs for x in program.commands))


def _joined_schedule(config: Config, runs: Sequence[Run | EstimatedRun]) -> Schedule:
    layers, started, retired, commands, cycles = [], [], [], 0, 0
    for run in runs:
        own = run.schedule
        for layer in own.layers:
            places = [commands + place for place in layer.commands]
            closing = [commands + place for place in layer.closing]
            layers.append(replace(layer, commands=places, closing=closing))
        started += [cycles + cycle for cycle in own.started]
        retired += [cycles + cycle for cycle in own.retired]
        commands, cycles = commands + len(own.program), cycles + (run.cycles or 0)
    program = joined_program(config, [run.schedule.program for run in runs])
    return Schedule(program, layers, started, retired)


def _mean(runs: Sequence[Run | EstimatedRun], share: str) -> float:
    cycles = sum(run.cycles or 0 for run in runs)
    return sum(getattr(run, share) * run.cycles for run in runs) / cycles if cycles else 0.0
