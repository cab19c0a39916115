from itertools import combinations, pairwise

import pytest
from matplotlib.transforms import Bbox

from weftcore.reports import sweep_plot
from weftcore.studies.sweep.document import make_point, make_sweep

# Pairs that nearly coincide, as a wider bus makes them.
AREAS = [14.6, 15.4, 41.0, 41.8, 22.5, 22.7, 48.8, 49.0, 52.1, 52.2, 78.4, 78.5]
CYCLES = [2878, 2870, 2877, 2869, 1026, 740, 802, 739, 1157, 389, 435, 222]


def test_no_label_meets_another_or_the_front():
    points = [
        make_point({"name": f"16/16/256/{n}"}, None, {"status": "ok", "area": a, "cycles": c})
        for n, (a, c) in enumerate(zip(AREAS, CYCLES, strict=True))
    ]
    (axes,) = sweep_plot._figure(make_sweep(points, "model", model="m", backend="compiled")).axes
    boxes = [label.get_window_extent() for label in axes.texts if label.get_text()]
    steps = []
    for (left, high), (right, low) in pairwise(
        axes.transData.transform(axes.lines[0].get_xydata())
    ):
        steps += [Bbox([[left, high], [right, high]]), Bbox([[right, low], [right, high]])]
    assert len(boxes) == len(points)
    assert not any(box.overlaps(step) for box in boxes for step in steps)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.parametrize("factor", [1, 300, 10_000])
def test_the_numbers_below_an_axis_stay_apart(factor):
    figures = [
        {"status": "ok", "area": a, "cycles": factor * c, "energy_joules": 1 / a}
        for a, c in zip(AREAS, CYCLES, strict=True)
    ]
    points = [make_point({"name": n}, None, own) for n, own in enumerate(figures)]
    _, axes, _ = sweep_plot._figure(make_sweep(points, "model", model="m", backend="compiled")).axes
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert len(boxes) > 3
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))
