"""Gathers what the page of a run shows."""

import math
from collections.abc import Iterator
from typing import Any

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import MemoryTiming
from weftcore.reports.document import Report
from weftcore.reports.errors import LayerErrors
from weftcore.reports.html import render
from weftcore.reports.losses import CAUSES, Surroundings, advice, layer_losses, run_losses
from weftcore.reports.page import plots
from weftcore.reports.terminal import facts_of
from weftcore.runtime.energy import PART_LABELS
from weftcore.runtime.summary import CAUSE_LABELS, duration
from weftcore.sim.activity import core_activities
from weftcore.sim.timeline import Schedule
from weftcore.sim.traffic import BusTraffic, bus_traffic


def page_bytes(
    title: str,
    report: Report,
    run: Report,
    schedule: Schedule,
    surroundings: Surroundings,
    errors: LayerErrors,
) -> bytes:
    """`report` is that of the command. `run` is the one run of it that `schedule` belongs to."""
    config, commands = schedule.program.config, schedule.program.commands
    traffic = [
        bus_traffic((commands[at] for at in layer.commands), config.bus_bytes)
        for layer in schedule.layers
    ]
    total = _counted_traffic(run) or bus_traffic(commands, config.bus_bytes)
    finite = {number: error for number, error in errors.errors.items() if math.isfinite(error)}
    has_plot = len(finite) > 1 and any(finite.values())
    is_estimate = run["backend"] == "estimate"
    return render(
        "run.html",
        title=title,
        report=report,
        run=run,
        is_estimate=is_estimate,
        config=config,
        memory=surroundings.memory,
        facts=[] if is_estimate else list(facts_of(report)),
        times=list(_times(run)) if run["seconds"] else [],
        hardware=list(_hardware(config)),
        causes=CAUSES,
        labels=CAUSE_LABELS,
        parts=PART_LABELS,
        traffic=traffic,
        total=total,
        errors=errors,
        error_plot=has_plot and plots.image(plots.errors, finite, len(traffic)),
        timing=_timing(run, schedule, surroundings) if run["cycles"] else None,
        roofline=run["cycles"]
        and _roofline(run, schedule, traffic, total, surroundings.memory.timing),
    )


def _times(run: Report) -> Iterator[tuple[str, str]]:
    yield f"Time at {run['clock_mhz']:g} MHz", duration(run["seconds"])
    yield "Bandwidth", f"{run['bytes_per_second'] / 1e9:.3g} GB/s"
    if dram := run["dram"]:
        yield "Row hits", f"{dram['row_hits'] / dram['accesses']:.1%}"


def _hardware(config: Config) -> Iterator[tuple[str, str]]:
    if config.has_array:
        sides = f"rows = {config.pe_rows}, cols = {config.pe_cols}"
        yield "Systolic array", f"{sides}; {', '.join(config.array_formats)}"
    if config.mma is not None:
        sides = f"rows = {config.rows}, cols = {config.cols}"
        yield "MMA unit", f"{sides}; {', '.join(config.formats)}"
    floats = f", float_lanes = {config.float_lanes}" * config.has_floats
    yield "Vector unit", f"lanes = {config.lanes}{floats}"
    sizes = f"scratchpad_kib = {config.scratchpad_kib}, accumulator_kib = {config.accumulator_kib}"
    yield "Memories", sizes + ", with ECC" * config.ecc
    yield "Bus and cores", f"bus_bits = {config.bus_bits}, cores = {config.cores}"


def _counted_traffic(run: Report) -> BusTraffic | None:
    names = ("bytes_read", "bytes_written", "useful_bytes_read", "useful_bytes_written")
    counters = run.get("counters")
    return counters and BusTraffic(*(counters[name] for name in names))


def _timing(run: Report, schedule: Schedule, surroundings: Surroundings) -> dict[str, Any]:
    """All that needs a clock."""
    activities = core_activities(schedule, run["cycles"])
    layers = layer_losses(run, activities)
    losses = run_losses(run, layers)
    cause = max((cause for cause in CAUSES if cause != "useful"), key=losses.__getitem__)
    worst = max(range(len(layers)), key=lambda number: layers[number][cause])
    return {
        "losses": losses,
        "layers": layers,
        "cause": cause,
        "worst": run["layers"][worst]["name"] if len(layers) > 1 else None,
        "advice": advice(cause, schedule, surroundings),
        "timeline": plots.image(plots.timeline, run, activities, layers),
    }


def _roofline(
    run: Report,
    schedule: Schedule,
    traffic: list[BusTraffic],
    total: BusTraffic,
    memory: MemoryTiming,
) -> str | None:
    def point(number: int, part: Report, moved: BusTraffic) -> plots.RooflinePoint:
        macs, cycles = part["macs"], part["cycles"]
        return plots.RooflinePoint(
            number,
            macs / memory.both_ways(moved.read, moved.written),
            macs / cycles,
            cycles / run["cycles"],
        )

    points = [
        point(number, layer, moved)
        for number, (layer, moved) in enumerate(zip(run["layers"], traffic, strict=True), start=1)
        if layer["macs"] and layer["cycles"]
    ]
    if not points:
        return None
    peaks = sorted({layer.peak_macs for layer in schedule.layers if layer.macs})
    config = schedule.program.config
    bus_bytes = config.bus_bytes / (memory.beat(config) if memory.dram else 1)
    return plots.image(plots.roofline, points, point(0, run, total), peaks, bus_bytes)
