"""What one regression pass reaches: in the RTL, and in the coverage plan."""

import ctypes
from collections import Counter
from collections.abc import Sequence
from typing import Any

from weftcore.verification.signoff.instrumented import Design
from weftcore.verification.signoff.probes import KINDS, Point, Probes
from weftcore.verification.signoff.subjects import block_of

TARGETS = {"line": 0.95, "branch": 0.95, "toggle": 0.90, "bins": 1.0}


def measure_coverage(design: Design, seed: int, only: str = "") -> dict[str, Any]:
    bins = design.empty_bins()
    probes = Probes(design.modules, design.structure, design.top)
    # Junk at the start would pass for toggles.
    with design.standing_in(probes.files, "--x-initial", "0") as library:
        flags: Any = (ctypes.c_uint64 * probes.words).in_dll(library, "signoff_flags")
        flags[:] = [0] * probes.words
        for outcome in design.passing_regression(seed, only):
            bins.merge(outcome.hits)

    blocks: dict[str, list[Point]] = {}
    for point in probes.points:
        blocks.setdefault(block_of(design.modules[point.module]), []).append(point)
    count = sum(map(len, bins.hits.values()))
    totals = _totals(probes.points, flags)
    totals["bins"] = {"covered": count - len(bins.missing), "of": count}
    uncovered = [point for point in probes.points if not point.is_covered(flags)]
    return {
        "config": design.title,
        "passed": all(totals[k]["covered"] >= TARGETS[k] * totals[k]["of"] for k in TARGETS),
        "totals": totals,
        "excluded": probes.excluded,
        "blocks": {name: _totals(points, flags) for name, points in sorted(blocks.items())},
        "uncovered": {
            **{kind: Counter(p.name for p in uncovered if p.kind == kind) for kind in KINDS},
            "bins": bins.missing,
        },
    }


def _totals(points: Sequence[Point], flags: Sequence[int]) -> dict[str, dict[str, int]]:
    covered = Counter(point.kind for point in points if point.is_covered(flags))
    every = Counter(point.kind for point in points)
    return {kind: {"covered": covered[kind], "of": every[kind]} for kind in KINDS}
