"""A finished sweep as plain data, and its JSON form. docs/configuration.md lists the keys."""

import json
from pathlib import Path
from typing import Any

from weftcore.errors import reading
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import Report
from weftcore.reports.sweep import FIGURES, LATER_FIGURES, front, time_key
from weftcore.studies.data_set.runs import DeviceSetup, Record
from weftcore.studies.sweep.space import Values

# Raise it only when a key changes its meaning or goes, and keep reading the older versions.
SWEEP_VERSION = 1

_KIND = "weftcore sweep"
_AREAS = {"model": "mm2", "asic": "mm2", "ecp5": "percent"}
_DETAILS = ("stalls", "layers", "simulation_seconds", "energy", "energy_source")
_AREA_DETAILS = (
    "logic_mm2",
    "sram_mm2",
    "clock_mhz",
    "luts",
    "flip_flops",
    "multipliers",
    "block_rams",
)


def make_point(values: Values, setup: DeviceSetup | None, result: Record) -> Record:
    return {
        "values": values,
        "status": result["status"],
        "reason": result.get("reason"),
        "pareto": False,
        **{key: result.get(key) for key in FIGURES | LATER_FIGURES},
        "energy_pareto": False,
        "area_details": {key: result[key] for key in _AREA_DETAILS if key in result},
        "config": setup and setup.config.to_dict(),
        "memory": setup and setup.memory.to_dict(),
        **{key: result.get(key) for key in _DETAILS},
    }


def make_sweep(points: list[Record], area_source: str, **heading: Any) -> Report:
    for point in points:
        if "position" in heading and point["seconds"]:
            point["tokens_per_second"] = 1 / point["seconds"]
    _mark_fronts(points)
    return {
        "kind": _KIND,
        "format_version": SWEEP_VERSION,
        **heading,
        "area_source": area_source,
        "area_unit": _AREAS[area_source],
        "varied": list(points[0]["values"]),
        "points": points,
    }


def _mark_fronts(points: list[Record]) -> None:
    valid = [point for point in points if point["status"] == "ok"]
    fronts: dict[str, tuple[str, ...]] = {"pareto": ("area", time_key(valid))}
    if all(point["energy_joules"] is not None for point in valid):
        fronts["energy_pareto"] = (*fronts["pareto"], "energy_joules")
    for mark, keys in fronts.items():
        for point in front(valid, keys):
            point[mark] = True


def read_sweep(path: str) -> Report:
    """Keys that this release does not know are kept."""
    with reading(path):
        try:
            sweep = json.loads(Path(path).read_text(encoding="utf-8-sig"), parse_constant=_refuse)
            _check_sweep(sweep)
        except KeyError as error:
            raise Error(f"not an intact sweep (unknown or missing: {error})") from error
        except (ValueError, TypeError, RecursionError) as error:
            raise Error(f"not an intact sweep ({error})") from error
    return sweep


def _check_sweep(sweep: Any) -> None:
    if not isinstance(sweep, dict) or sweep.get("kind") != _KIND:
        raise Error("not the JSON file of a sweep")
    if (version := sweep["format_version"]) != SWEEP_VERSION:
        raise Error(f"it has version {version}, and this weftcore reads {SWEEP_VERSION}")
    _check_types(sweep, model=str, backend=str, varied=list, points=list)
    if _AREAS[sweep["area_source"]] != sweep["area_unit"]:
        raise ValueError(f"area_unit is {sweep['area_unit']!r}")
    for point in sweep["points"]:
        _check_types(point, status=str, reason=str | None, pareto=bool, area_details=dict)
        _check_types(point, **{key: kind | None for key, kind in FIGURES.items()})
        later = {key: kind | None for key, kind in LATER_FIGURES.items() if key in point}
        _check_types(point, **later)
        _check_types(point["values"], **dict.fromkeys(sweep["varied"], str | int | float))
        if point["status"] == "ok" and min(point["cycles"], point["area"]) <= 0:
            raise ValueError("a point has no cycles or no area")
        if any(point[key] is not None and point[key] < 0 for key in later):
            raise ValueError("a point has a negative time or energy")


def _check_types(table: Record, /, **types: Any) -> None:
    for key, allowed in types.items():
        if not isinstance(table[key], allowed):
            raise TypeError(f"{key} is {table[key]!r}")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no number")
