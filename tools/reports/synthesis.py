"""A report of `weftcore synth`, for the terminal."""

import textwrap

from weftcore.reports.document import Report
from weftcore.text import aligned

HEADINGS = {
    "luts": "LUTs",
    "flip_flops": "Flip-flops",
    "with_enable": "With enable",
    "multipliers": "Multipliers",
    "block_rams": "Block RAMs",
    "area": "Area",
    "cells": "Cells",
    "memory_bits": "Memory bits",
}
_STAGES = {"placement": "estimated after placement", "routing": "after routing"}
_PATHS_SHOWN = 10


def print_synthesis(report: Report) -> None:
    kinds = list(report["total"])
    rows = [["Block", *(HEADINGS[kind] for kind in kinds)]]
    for name, size in [*report["blocks"].items(), ("Total", report["total"])]:
        rows.append([name, *(f"{size[kind]:,.0f}" for kind in kinds)])
    if sites := report.get("utilization"):
        rows.append(["Packed", *(f"{sites[kind]['used']:,}" for kind in kinds)])
        rows.append([report["device"], *(f"{sites[kind]['available']:,}" for kind in kinds)])
    print(f"\n{aligned(rows)}\n")
    if primitives := report.get("primitives"):
        counts = [[kind, f"{count:,}"] for kind, count in primitives.items()]
        print(aligned([[f"Primitive of {report['family']}", "Count"], *counts]))
    if not report.get("fits", True):
        print(f"The design does not fit the {report['device']}.")
    if report["clock_mhz"] is not None:
        _print_timing(report)
    if power := report.get("power"):
        print(f"Power of the logic: {power['total_mw']:,.1f} mW at {report['clock_mhz']:.1f} MHz")
        print(
            f"The activity is that of {power['macs']:,} MACs in "
            f"{power['clocks']:,} cycles: {power['macs_per_joule'] / 1e9:,.2f} GMAC/s per watt"
        )


def _print_timing(report: Report) -> None:
    how = _STAGES.get(report["stage"], "with no wires and an ideal clock")
    goal = f"; the goal is {report['goal_mhz']:g} MHz" if "goal_mhz" in report else ""
    print(f"Clock: {report['clock_mhz']:.1f} MHz, {how}{goal}\n")
    print("Critical path")
    for step in report["critical_path"]["steps"]:
        _print_delay(step["ns"], step["signal"])
    print("\nSlowest paths")
    for path in report["slowest_paths"][:_PATHS_SHOWN]:
        _print_delay(path["ns"], f"{path['from']} -> {path['to']}")
    print()


def _print_delay(ns: float, signals: str) -> None:
    delay = f"{ns:8.2f} ns  "
    print(textwrap.fill(signals, 80, initial_indent=delay, subsequent_indent=" " * len(delay)))
