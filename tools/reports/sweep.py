"""A sweep as a table for the terminal, and as CSV."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich.text import Text

from weftcore.reports.document import Report
from weftcore.runtime.display import print_tables, ruled_table
from weftcore.runtime.summary import duration, per_second
from weftcore.text import in_joules, printable

AREA_TITLES = {
    "model": "Area in mm² at 0.18 µm (a rough model: nothing was synthesized)",
    "asic": "Area in mm² at 0.18 µm (synthesized logic, modelled SRAM)",
    "ecp5": "Area in % of an ECP5 85F's scarcest resource (synthesized)",
}
# What is measured at each point, with its types.
FIGURES: dict[str, Any] = {
    "cycles": int,
    "area": int | float,
    "utilization": int | float,
    "bus_utilization": int | float,
    "limit": str,
    "macs": int,
    "bytes_read": int,
    "bytes_written": int,
    "matches_golden": bool,
}
# A file of release 0.1.0 lacks these.
LATER_FIGURES: dict[str, Any] = dict.fromkeys(
    ("seconds", "tokens_per_second", "energy_joules"), int | float
)
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "cycles": ("Cycles", "{:,}".format),
    "seconds": ("Time", duration),
    "tokens_per_second": ("Tokens/s", per_second),
    "energy_joules": ("Energy", in_joules),
    "area": ("Area", "{:,.1f}".format),
    "utilization": ("Util.", "{:.1%}".format),
    "limit": ("Limit", str),
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def valid_points(sweep: Report) -> list[Report]:
    return [point for point in sweep["points"] if point["status"] == "ok"]


def all_have(points: Sequence[Report], key: str) -> bool:
    return bool(points) and all(point.get(key) for point in points)


def time_key(points: Sequence[Report]) -> str:
    """Points that have clocks compare in seconds."""
    return "seconds" if all_have(points, "seconds") else "cycles"


def front(points: Sequence[Report], keys: Sequence[str]) -> list[Report]:
    """Those than which no other point is less in one of the figures, and no more in the rest."""
    places = np.array([[point[key] for key in keys] for point in points], float)
    is_behind = (((places <= own).all(1) & (places < own).any(1)).any() for own in places)
    return [point for point, behind in zip(points, is_behind, strict=True) if not behind]


def time_title(sweep: Report, name: str) -> str:
    is_estimate = sweep["backend"] == "estimate"
    return f"{name} (an estimate: nothing was simulated)" if is_estimate else f"{name} on the RTL"


def spelled(value: Any) -> str:
    """As `--vary` takes it."""
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def point_name(values: dict[str, Any]) -> str:
    return " ".join(f"{printable(key)}={spelled(value)}" for key, value in values.items())


def print_sweep(sweep: Report) -> None:
    table, valid = ruled_table(), valid_points(sweep)
    time = "tokens_per_second" if all_have(valid, "tokens_per_second") else time_key(valid)
    has_energy = any(point.get("energy_joules") is not None for point in valid)
    shown = [time, *["energy_joules"] * has_energy, "area", "utilization", "limit"]
    for key in sweep["varied"]:
        table.add_column(Text(printable(key).replace("_", "\n")), justify="right", overflow="fold")
    for key in shown:
        table.add_column(_COLUMNS[key][0], justify="right", no_wrap=True)
    table.add_column("", no_wrap=True)
    notes = []
    for point in sweep["points"]:
        cells = [spelled(point["values"][key]) for key in sweep["varied"]]
        cells += ["-" if point.get(key) is None else _COLUMNS[key][1](point[key]) for key in shown]
        mark = "*" if point["pareto"] else "+" if point.get("energy_pareto") else ""
        cells.append(mark if point["status"] == "ok" else point["status"])
        table.add_row(*(Text(printable(cell)) for cell in cells))
        if point["reason"]:
            notes.append(f"{point_name(point['values'])}: {_one_line(point['reason'])}")
    legend = [time_title(sweep, _COLUMNS[time][0]), AREA_TITLES[sweep["area_source"]]]
    if has_energy:
        each = " for one token" * ("position" in sweep)
        legend.append(printable(f"Energy{each} (an estimate, by {sweep.get('energy_table')})"))
    legend.append("* On the Pareto front of time and area")
    if any(point.get("energy_pareto") and not point["pareto"] for point in valid):
        legend.append("+ On the front once energy counts too")
    print_tables(table, Text("\n".join([*notes, *[""] * bool(notes), *legend])))


def csv_bytes(sweep: Report) -> bytes:
    points, text = sweep["points"], io.StringIO()
    details = list(dict.fromkeys(key for point in points for key in point["area_details"]))
    area = f"area_{sweep['area_unit']}"
    ending = {key: sweep[key] for key in ("backend", "area_source", "model", "format_version")}
    first, figures = ["status", "cycles"], ["pareto", *list(FIGURES)[2:]]
    later = [key for key in (*LATER_FIGURES, "energy_pareto") if any(key in x for x in points)]
    table = {key: sweep[key] for key in ["energy_table"] if key in sweep}
    rows = [[*sweep["varied"], *first, area, *figures, *details, "reason", *ending]]
    rows[0] += [*later, *table]
    rows += [
        [
            *(point["values"][key] for key in sweep["varied"]),
            *(point[key] for key in (*first, "area", *figures)),
            *map(point["area_details"].get, details),
            point["reason"],
            *ending.values(),
            *map(point.get, later),
            *table.values(),
        ]
        for point in points
    ]
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts as a formula does, and may start one after a `;`."""
    if isinstance(value, bool):
        return spelled(value)
    if isinstance(value, float):
        # Seconds and joules may be far below 1.
        return round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")
    if value is None or isinstance(value, int):
        return value
    parts = _one_line(str(value)).split(";")
    return ";".join(f"'{x}" if x.lstrip(' "').startswith(_FORMULA_STARTS) else x for x in parts)


def _one_line(text: str) -> str:
    return printable(" ".join(map(str.strip, text.split("\n"))))
