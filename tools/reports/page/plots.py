"""The plots of a run's page, each as an SVG image."""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from weftcore.golden.spec.commands import Queue
from weftcore.reports.document import Report
from weftcore.reports.drawing import image_bytes
from weftcore.reports.losses import CAUSES, Losses
from weftcore.sim.activity import USES, CoreActivity
from weftcore.text import printable

_INK, _FAINT, _GRID = "#1d2733", "#5d6b7a", "#e3e7ec"
_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": _INK,
    "axes.labelcolor": _FAINT,
    "axes.edgecolor": "#b8c0c9",
    "axes.axisbelow": True,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "grid.color": _GRID,
    "figure.constrained_layout.use": True,
}
_WIDTH = 10.4
# The timeline has this many columns however long the run, so its size has a bound.
_COLUMNS = 720
_LETTERS_ACROSS, _LEAST_LETTERS = 140, 16
_MOST_LABELS = 24
_UNIT_CAUSES = {
    Queue.LOAD: "load",
    Queue.MATRIX: "useful",
    Queue.VECTOR: "dependency",
    Queue.STORE: "store",
}
_BLUE = CAUSES["useful"].colour


class RooflinePoint(NamedTuple):
    """A layer in the roofline."""

    number: int
    macs_per_byte: float
    macs_per_cycle: float
    share: float


def image(draw: Callable[..., Figure], *arguments: Any) -> str:
    """A data URL."""
    svg = image_bytes(lambda: draw(*arguments), "svg", 160, _STYLE)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def timeline(run: Report, activities: Sequence[CoreActivity], losses: Sequence[Losses]) -> Figure:
    cores, cycles = len(activities), run["cycles"]
    heights = [0.26, *([1.35, 1.0] if cores == 1 else [0.7, 0.72]) * cores]
    figure = Figure(figsize=(_WIDTH, sum(heights) + 0.55 + 0.1 * cores))
    top, *rows = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    boundaries = np.cumsum([0, *(layer["cycles"] for layer in run["layers"])])
    _name_layers(top, run["layers"], boundaries)
    columns = np.linspace(0, cycles, min(_COLUMNS, cycles) + 1)
    # Padding is known for each layer, and is spread evenly over the layer's rows.
    useful = np.array([own["useful"] / (own["useful"] + own["padding"] or 1) for own in losses])
    useful = useful[np.searchsorted(boundaries, (columns[:-1] + columns[1:]) / 2) - 1]
    for core, activity in enumerate(activities):
        engine, units = rows[2 * core : 2 * core + 2]
        uses = activity.cycles(activity.uses, columns) / np.diff(columns)
        shares = dict(zip(USES, uses, strict=True))
        shares |= {"useful": shares["active"] * useful, "padding": shares["active"] * (1 - useful)}
        _stack(engine, columns, shares)
        engine.set_ylabel("matrix engine" if cores == 1 else f"core {core}")
        _lanes(units, columns, activity.cycles(activity.busy, columns) / np.diff(columns))
        engine.vlines(boundaries[1:-1], 0, 1, color="white", linewidth=0.6)
    for axes in (top, *rows[:-1]):
        axes.tick_params(bottom=False)
        axes.spines["bottom"].set_visible(False)
    rows[-1].set(xlim=(0, cycles), xlabel="cycle")
    rows[-1].xaxis.set_major_formatter("{x:,.0f}")
    return figure


def _name_layers(axes: Axes, layers: Sequence[Report], boundaries: Any) -> None:
    spans = [(start, layer["cycles"]) for start, layer in zip(boundaries, layers, strict=False)]
    axes.broken_barh(spans, (0, 1), facecolors=["#dde3ea", "#eef1f5"], linewidth=0)
    for number, (layer, (start, cycles)) in enumerate(zip(layers, spans, strict=True), start=1):
        room, name = int(_LETTERS_ACROSS * cycles / boundaries[-1]), printable(layer["name"])
        # An exporter's names differ at their ends.
        ends = [f"…{name[-(room - 6) :]}"] * (room >= _LEAST_LETTERS)
        labels = (*(f"{number} {text}" for text in (name, *ends)), str(number))
        if label := next((label for label in labels if len(label) < room), None):
            middle = start + cycles / 2
            axes.text(middle, 0.45, label, ha="center", va="center", size=8, in_layout=False)
    axes.set(ylim=(0, 1))
    axes.set_yticks([0.5], ["layer"])
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def _area(axes: Axes, columns: Any, low: Any, high: Any, colour: str) -> None:
    low, high = (np.append(side, side[-1]) for side in np.broadcast_arrays(low, high))
    axes.fill_between(
        columns, low, high, step="post", color=colour, linewidth=0, antialiased=False, zorder=-1
    )
    axes.set_rasterization_zorder(0)


def _stack(axes: Axes, columns: Any, shares: Mapping[str, Any]) -> None:
    low = np.zeros(len(columns) - 1)
    for name in filter(shares.__contains__, CAUSES):
        _area(axes, columns, low, low + shares[name], CAUSES[name].colour)
        low = low + shares[name]
    axes.set(ylim=(0, 1))
    axes.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])


def _lanes(axes: Axes, columns: Any, busy: Any) -> None:
    floors = [len(Queue) - 1 - queue for queue in Queue]
    for queue, floor in zip(Queue, floors, strict=True):
        axes.axhspan(floor, floor + 0.8, color="#f1f3f6", linewidth=0, zorder=-2)
        _area(axes, columns, floor, floor + 0.8 * busy[queue], CAUSES[_UNIT_CAUSES[queue]].colour)
    axes.set(ylim=(-0.15, len(Queue) - 0.15))
    axes.set_yticks([floor + 0.4 for floor in floors], [queue.name.lower() for queue in Queue])
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def roofline(
    points: Sequence[RooflinePoint], whole: RooflinePoint, peaks: Sequence[int], bus_bytes: float
) -> Figure:
    figure = Figure(figsize=(_WIDTH / 2, 3.7))
    axes = figure.add_subplot(xscale="log", yscale="log")
    across = [*(point.macs_per_byte for point in (whole, *points)), *(p / bus_bytes for p in peaks)]
    left, right = min(across) / 3, max(across) * 3
    for peak in peaks:
        axes.plot(
            [left, peak / bus_bytes, right], [left * bus_bytes, peak, peak], color=_FAINT, zorder=1
        )
        _label(axes, f"peak {peak:,}", (right, peak), (0, 4), ha="right")
    _, x, y, shares = np.array(points).T
    axes.scatter(x, y, _dot_area(shares), _BLUE, alpha=0.65, edgecolors="white", label="a layer")
    colour = CAUSES["load"].colour
    axes.scatter(*whole[1:3], 200, colour, marker="*", edgecolors="white", label="the whole run")
    low, high = min(*y, whole.macs_per_cycle, left * bus_bytes) / 1.5, max(*peaks, *y) * 1.7
    axes.set(xlim=(left, right), ylim=(low, high))

    taken: list[tuple[float, float]] = []
    for point in sorted(points, key=lambda point: -point.share)[:_MOST_LABELS]:
        place = (
            math.log(point.macs_per_byte, right / left),
            math.log(point.macs_per_cycle, high / low),
        )
        if all(math.dist(place, other) > 0.05 for other in taken):
            taken.append(place)
            below = -9 - math.sqrt(_dot_area(point.share)) / 2
            _label(axes, str(point.number), point[1:3], (0, below), ha="center")
    axes.set(xlabel="MACs per byte on the bus", ylabel="MACs per cycle")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.LogLocator(base=2, numticks=9))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_locator(ticker.NullLocator())
    axes.grid()
    axes.legend(loc="lower right", frameon=False, markerscale=0.7)
    return figure


def _dot_area(share: Any) -> Any:
    return 40 + 400 * share


def _label(axes: Axes, text: str, point: Any, offset: tuple[float, float], ha: str) -> None:
    axes.annotate(text, point, offset, textcoords="offset points", ha=ha, size=8, color=_FAINT)


def errors(by_number: Mapping[int, float], layers: int) -> Figure:
    figure = Figure(figsize=(_WIDTH, 2.1))
    axes = figure.add_subplot(xlabel="layer", ylabel="relative error", xlim=(0.4, layers + 0.6))
    axes.bar([number + 1 for number in by_number], list(by_number.values()), 0.6, color=_BLUE)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(20, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    axes.grid(axis="y")
    return figure
