"""What a run, an estimate or a model shows of itself: a table of layers, and labelled lines."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from rich.table import Table
from rich.text import Text

from weftcore.runtime.display import Displayed, fact_table, ruled_table
from weftcore.runtime.energy import PART_LABELS
from weftcore.text import counted, in_joules, printable

Record = dict[str, Any]

# What a cycle of the matrix engine can go to. All but the first two are keys of `stalls`.
CAUSE_LABELS = {
    "useful": "useful MACs",
    "padding": "padding",
    "tile": "next tile",
    "bank_conflict": "bank conflict",
    "load": "loads",
    "dependency": "vector unit",
    "store": "stores",
    "barrier": "other cores",
    "empty_ring": "commands",
}
_MOST_LAYERS_LISTED = 40
_LIMITS = {
    "host": "the host's pace",
    "bus": "the memory bus",
    "engine": "the matrix or the vector unit",
    "barrier": "cores that wait for other cores",
}


class DisplayedRun(Displayed):
    """For a run or its estimate."""

    @abstractmethod
    def to_dict(self) -> Record: ...

    def _tables(self) -> tuple[Table, Table]:
        report = self.to_dict()
        is_simulated = "simulation_seconds" in report
        facts = run_facts(report) if is_simulated else estimate_facts(report)
        return layer_table(report), fact_table(facts)


def layer_table(report: Record, every_layer: bool = False) -> Table:
    """A long model has a row for each operator, unless `every_layer` is asked for."""
    table, rows = ruled_table(), report["layers"]
    is_summed = len(rows) > _MOST_LAYERS_LISTED and not every_layer
    if is_summed:
        table.caption, table.caption_justify = f"{len(rows):,} layers, summed by operator", "left"
        rows = _by_operator(rows)
    table.add_column("Layers" if is_summed else "Layer", overflow="fold")
    table.add_column("Operator", overflow="fold", max_width=None if is_summed else 18)
    for heading in ("MACs", "Cycles", "Utilization", "Energy"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        names = (Text(printable(row[key])) for key in ("name", "operator"))
        table.add_row(*names, *_figures(row))
    table.add_section()
    table.add_row("Total", "", *_figures(report), style="bold")
    return table


def _by_operator(layers: list[Record]) -> list[Record]:
    """The costliest first. A row's name is its number of layers."""
    rows = []
    for operator in dict.fromkeys(layer["operator"] for layer in layers):
        own = [layer for layer in layers if layer["operator"] == operator]
        row = {"name": f"{len(own):,}", "operator": operator, "cycles": None}
        row["macs"] = sum(layer["macs"] for layer in own)
        if own[0]["cycles"] is not None:
            row["cycles"] = cycles = sum(layer["cycles"] for layer in own)
            row["utilization"] = sum(x["utilization"] * x["cycles"] for x in own) / (cycles or 1)
            row["energy_joules"] = sum(layer["energy_joules"] for layer in own)
        rows.append(row)
    return sorted(rows, key=lambda row: (row["cycles"] or 0, row["macs"]), reverse=True)


def _figures(row: dict[str, Any]) -> tuple[str, ...]:
    if row["cycles"] is None:
        return f"{row['macs']:,}", "-", "-", "-"
    utilization = f"{row['utilization']:.1%}" if row["macs"] else "-"
    return f"{row['macs']:,}", f"{row['cycles']:,}", utilization, in_joules(row["energy_joules"])


def run_facts(report: Record) -> Iterator[tuple[str, str]]:
    seconds = f"{report['commands']:,} commands in {report['simulation_seconds']:.1f} s"
    if report["cycles"] is None:
        yield "Simulation", f"{seconds}; the golden backend has no cycles"
    else:
        yield "Simulation", seconds
    if slices := report.get("slices"):
        parts = counted(len(slices), "part")
        yield "Slices", f"the cycles are a sum of {parts}, each from the machine model's state"
    yield from _counted_facts(report)
    for number, work in enumerate(report["host_work"] or ["nothing but copies"]):
        yield "" if number else "Host did", work


def estimate_facts(report: Record, title: str = "") -> Iterator[tuple[str, str]]:
    yield "Estimate", f"{title}nothing was simulated"
    yield from _counted_facts(report)


def _counted_facts(report: Record) -> Iterator[tuple[str, str]]:
    if report["cycles"]:
        yield from _limit_facts(report)
    yield "Memory", f"{report['bytes_read']:,} bytes read, {report['bytes_written']:,} written"
    if report.get("seconds"):
        yield from time_facts(report)
    if joules := report.get("energy_joules"):
        yield "Energy", f"an estimate of {in_joules(joules)}: {energy_shares(report)}"
        yield "Energy table", report["energy_source"]


def energy_shares(report: Record) -> str:
    return _shares(report["energy"], PART_LABELS)


def time_facts(report: Record) -> Iterator[tuple[str, str]]:
    """Of a run that has a clock."""
    time = f"{duration(report['seconds'])} at {report['clock_mhz']:g} MHz"
    rate = report.get("inferences_per_second")
    yield "Time", f"{time}, {per_second(rate)} inferences a second" if rate else time
    bandwidth = f"{report['bytes_per_second'] / 1e9:.3g} GB/s"
    if (dram := report["dram"]) is None:
        yield "Bandwidth", bandwidth
        return
    busy = f"{report['dram_part']} is busy for {report['dram_utilization']:.1%} of the time"
    yield "Bandwidth", f"{bandwidth}; {busy}"
    hits = f"{dram['row_hits'] / max(dram['accesses'], 1):.1%} of {dram['accesses']:,} accesses"
    yield "Row hits", f"{hits}, with {counted(dram['activates'], 'activate')}"


def duration(seconds: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
    size, unit = next((pair for pair in units if seconds >= pair[0]), units[-1])
    return f"{seconds / size:,.2f} {unit}"


def per_second(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _limit_facts(report: Record) -> Iterator[tuple[str, str]]:
    cycles, cores = report["cycles"], report["core_counters"]
    yield "Limit", _LIMITS[report["limit"]]
    yield "Bus", f"busy in {report['bus_utilization']:.1%} of the cycles"
    yield "Engine cycles", _shares(cycles_by_cause(report), CAUSE_LABELS)
    if len(cores) > 1:
        yield "Cores active", ", ".join(f"{core['active'] / cycles:.1%}" for core in cores)


def cycles_by_cause(run: Record) -> dict[str, float]:
    """From the RTL's counters, as the mean of the cores. They add up to the run's cycles."""
    cores = run["core_counters"]
    uses = run["stalls"] | {"active": sum(core["active"] for core in cores)}
    return with_padding({use: cycles / len(cores) for use, cycles in uses.items()}, run)


def with_padding(uses: dict[str, float], part: Record) -> dict[str, float]:
    """Splits the "active" cycles of a run or a layer into useful MACs and the padding of tiles."""
    useful = min(part["utilization"] * part["cycles"], uses["active"])
    uses = uses | {"useful": useful, "padding": uses["active"] - useful}
    return {cause: uses.get(cause, 0.0) for cause in CAUSE_LABELS}


def _shares(amounts: Mapping[str, float], labels: Mapping[str, str]) -> str:
    """The largest remainders are rounded up, so that what is printed adds up to 100.0%."""
    exact = {cause: 1000 * own / sum(amounts.values()) for cause, own in amounts.items()}
    tenths = {cause: int(share) for cause, share in exact.items()}
    by_remainder = sorted(exact, key=lambda cause: tenths[cause] - exact[cause])
    for cause in by_remainder[: 1000 - sum(tenths.values())]:
        tenths[cause] += 1
    causes = sorted(filter(tenths.get, tenths), key=lambda x: (x != "useful", -tenths[x]))
    return ", ".join(f"{labels[cause]} {tenths[cause] / 1000:.1%}" for cause in causes)
