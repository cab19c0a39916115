"""An explanation as text that fits 80 columns, and as a page that steps through the array."""

import textwrap
from dataclasses import asdict

import numpy as np
from rich.table import Table

from weftcore.reports.html import render
from weftcore.runtime.display import WIDTH, print_tables, ruled_table
from weftcore.studies.explain.dataflows import Dataflows
from weftcore.studies.explain.explanation import Explanation
from weftcore.studies.explain.operators import Array

_MOST_STEPS = 24
_MARGIN = "  "

_MOST_STEPS_ON_A_PAGE = 200
_MOST_SHOWN_SIDE = 20


def print_explanation(explanation: Explanation) -> None:
    print(textwrap.fill(explanation.title, WIDTH))
    print("\nThe mathematics\n")
    for line in explanation.operator.mathematics:
        _paragraph(line)
    print("\nThe loop nest")
    for listing in explanation.listings:
        print()
        _paragraph(listing.caption)
        print("", *(2 * _MARGIN + line for line in listing.lines), sep="\n")
        if listing.note:
            print()
            _paragraph(listing.note)
    print("\nThe commands (@ is an address in the scratchpad)")
    print_tables(_step_table(explanation), f"\n{explanation.outcome}")


def _paragraph(text: str) -> None:
    print(textwrap.fill(text, WIDTH, initial_indent=_MARGIN, subsequent_indent=_MARGIN))


def _step_table(explanation: Explanation) -> Table:
    steps, has_cores = explanation.steps, explanation.run.config.cores > 1
    table = ruled_table()
    for heading in ("", *["Core"] * has_cores, "Command", "Work", "Waits for", "Start", "End"):
        is_text = heading in ("Command", "Work", "Waits for")
        table.add_column(heading, justify="left" if is_text else "right", overflow="fold")
    for position, core, *words, started, retired in steps[:_MOST_STEPS]:
        times = ("-" if time is None else f"{time:,}" for time in (started, retired))
        table.add_row(str(position), *[str(core)] * has_cores, *words, *times)
    if (more := len(steps) - _MOST_STEPS) > 0:
        table.add_row("", *[""] * has_cores, "...", f"{more:,} more; see --program")
    return table


def page_bytes(explanation: Explanation) -> bytes:
    operator, probe = explanation.operator, explanation.probe
    arrays = operator.operands | {operator.result: explanation.result}
    return render(
        "explain.html",
        title=explanation.title,
        explanation=explanation,
        config=explanation.run.config,
        steps=explanation.steps[:_MOST_STEPS_ON_A_PAGE],
        matrices=_shown(arrays),
        frames=probe and [asdict(frame) for frame in probe.frames],
    )


def print_dataflows(dataflows: Dataflows) -> None:
    print(textwrap.fill(dataflows.title, WIDTH))
    print("\nThe mathematics\n")
    for line in dataflows.mathematics:
        _paragraph(line)
    print("\nThe loop nest\n")
    print(*(2 * _MARGIN + line for line in dataflows.loop_nest), sep="\n")
    print("\nThe two dataflows, each on an array of its own")
    table = ruled_table()
    table.add_column("")
    for name in dataflows.measured:
        table.add_column(f"{name.capitalize()}-stationary", justify="right")
    for label, figures in dataflows.figures.items():
        table.add_row(label, *(f"{figure:,}" for figure in figures))
    print_tables(table, f"\n{dataflows.outcome}")


def dataflows_page_bytes(dataflows: Dataflows) -> bytes:
    arrays = dataflows.operator.operands | {"d": dataflows.measured["output"].d}
    return render(
        "dataflows.html",
        title=dataflows.title,
        dataflows=dataflows,
        config=dataflows.config,
        matrices=_shown(arrays),
        frames=dataflows.frames,
    )


def _shown(arrays: dict[str, Array]) -> dict[str, list[list[int]]]:
    is_shown = all(x.ndim == 2 and max(x.shape) <= _MOST_SHOWN_SIDE for x in arrays.values())
    return {name: x.astype(np.int64).tolist() for name, x in arrays.items() if is_shown}
