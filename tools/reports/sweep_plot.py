"""Time, area and energy against each other, with the Pareto fronts."""

import itertools
import textwrap
from pathlib import PurePath
from typing import Any, NamedTuple

from matplotlib import cbook, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from weftcore.reports.document import Report
from weftcore.reports.drawing import image_bytes
from weftcore.reports.sweep import (
    AREA_TITLES,
    all_have,
    front,
    spelled,
    time_key,
    time_title,
    valid_points,
)
from weftcore.text import printable

_FRONT, _BEHIND = "#0b5cad", "#767676"
_MOST_LABELS = 40
# Whole numbers of cycles would run into each other below an axis.
_CYCLE_UNITS = {1: "Cycles", 10**3: "Thousand cycles", 10**6: "Million cycles"}
# Around a point, in the order of preference. The first is free only beside the front.
_SIDES = ((-1, -1), (1, 0), (1, 1), (-1, 0), (1, -1), (-1, 1), (0, 1), (0, -1))
# In points. A label beyond the first gets a line to its point.
_DISTANCES = (7, 18, 30)
_LEADER = {"arrowstyle": "-", "linewidth": 0.5, "color": _BEHIND, "shrinkA": 0}
# In pixels, from a label to the middle of any marker.
_CLEARANCE = 6


def plot_bytes(sweep: Report, form: str) -> bytes:
    return image_bytes(lambda: _figure(sweep), form, 150)


class _Axis(NamedTuple):
    """A figure of the points, in multiples of `unit`."""

    key: str
    title: str
    unit: float = 1


class _Panel(NamedTuple):
    """Where each point lies, with those of the front first, and its label."""

    axes: Any
    places: list[tuple[float, float]]
    on_front: int
    labels: list[str]


def _figure(sweep: Report) -> Figure:
    valid = valid_points(sweep)
    area = _Axis("area", AREA_TITLES[sweep["area_source"]])
    most = max((point["cycles"] for point in valid), default=0)
    unit = max((unit for unit in _CYCLE_UNITS if 10 * unit <= most), default=1)
    time = _Axis("cycles", time_title(sweep, _CYCLE_UNITS[unit]), unit)
    each = " a token" * ("position" in sweep)
    if time_key(valid) == "seconds":
        time = _Axis("seconds", time_title(sweep, f"Milliseconds{each}"), 1e-3)
    energy = _Axis("energy_joules", f"Millijoules{each} (an estimate)", 1e-3)
    pairs = [(area, time), *[(time, energy), (area, energy)] * all_have(valid, energy.key)]

    figure = Figure(figsize=(8, 1.2 + 4 * len(pairs)), layout="constrained")
    FigureCanvasAgg(figure)
    grid = figure.subplots(len(pairs), squeeze=False)[:, 0]
    key = f"Labels: {printable(' / '.join(sweep['varied']))}"
    if left_out := len(sweep["points"]) - len(valid):
        key += f". Not drawn: {left_out} of {len(sweep['points'])} points, which have no result"
    figure.suptitle(textwrap.fill(printable(PurePath(sweep["model"]).name), 70), fontweight="bold")
    grid[0].set_title(textwrap.fill(key, 110), fontsize=9)
    for axes, (x, y) in zip(grid, pairs, strict=True):
        axes.set(xlabel=x.title, ylabel=textwrap.fill(y.title, 48))
    if not valid:
        grid[0].set(xticks=[], yticks=[])
        return figure
    if len(pairs) > 1:
        source = printable(f"Energy by {sweep.get('energy_table')}")
        grid[1].set_title(textwrap.fill(source, 110, max_lines=2), fontsize=9)

    panels = [_draw(axes, sweep, *pair) for axes, pair in zip(grid, pairs, strict=True)]
    lines = {line.get_label(): line for axes in grid for line in axes.lines}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=2, frameon=False)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for panel in panels:
        _label(panel)
    return figure


def _draw(axes: Any, sweep: Report, x: _Axis, y: _Axis) -> _Panel:
    """Each panel has the front of its own two figures."""

    def place(point: Report) -> tuple[float, float]:
        return point[x.key] / x.unit, point[y.key] / y.unit

    valid = sorted(valid_points(sweep), key=place)
    best = {id(point) for point in front(valid, (x.key, y.key))}
    points = sorted(valid, key=lambda point: id(point) not in best)
    places = list(map(place, points))
    steps: dict[str, Any] = {"drawstyle": "steps-post", "color": _FRONT, "zorder": 3}
    axes.plot(*zip(*places[: len(best)], strict=True), "o-", label="Pareto front", **steps)
    if behind := places[len(best) :]:
        hollow: dict[str, Any] = {"color": _BEHIND, "fillstyle": "none"}
        axes.plot(*zip(*behind, strict=True), "o", label="Dominated", **hollow)
    across, up = zip(*places, strict=True)
    _scale(axes.xaxis, axes.set_xscale, across)
    _scale(axes.yaxis, axes.set_yscale, up)
    axes.margins(0.16, 0.1)
    axes.grid(color="#e6e6e6")
    labels = ["/".join(spelled(own["values"][key]) for key in sweep["varied"]) for own in points]
    return _Panel(axes, places, len(best), labels)


def _scale(axis: Any, set_scale: Any, values: tuple[float, ...]) -> None:
    if (ratio := max(values) / min(values)) > 3:
        set_scale("log")
        axis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5) if ratio > 20 else (1, 1.5, 2, 3, 5, 7))
        )
        axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: f"{value:,.12g}")


def _label(panel: _Panel) -> None:
    """Each label takes the first place near its point that is free. If none is, it is left out."""
    axes, places, on_front, labels = panel
    frame, centres = axes.get_window_extent(), axes.transData.transform(places)
    line = Path(cbook.pts_to_poststep(*centres[:on_front].T).T)
    taken: list[Bbox] = []

    def is_free(box: Bbox) -> bool:
        return (
            all(frame.contains(*corner) for corner in box.padded(_CLEARANCE).corners())
            and not box.count_overlaps(taken)
            and not box.padded(_CLEARANCE).count_contains(centres)
            and not line.intersects_bbox(box.padded(2), filled=False)
        )

    for number, text in enumerate(labels[:_MOST_LABELS]):
        sides = _SIDES if number < on_front else (*_SIDES[1:], _SIDES[0])
        for distance, (x, y) in itertools.product(_DISTANCES, sides):
            label = axes.annotate(
                text,
                places[number],
                (x * distance, y * distance),
                textcoords="offset points",
                ha=("center", "left", "right")[x],
                va=("center", "bottom", "top")[y],
                fontsize=7.5,
                color=_FRONT if number < on_front else _BEHIND,
            )
            if is_free(box := label.get_window_extent()):
                taken.append(box.padded(2))
                if distance > _DISTANCES[0]:
                    axes.annotate(
                        "", label.xy, label.xyann, textcoords="offset points", arrowprops=_LEADER
                    )
                break
            label.remove()
