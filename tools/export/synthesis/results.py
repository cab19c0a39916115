"""The parts of a report that all targets have."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from weftcore.export.synthesis.netlist import block_of

_MOST_PATHS = 40
UNTIMED = {"critical_path": None, "slowest_paths": []}


def timing(
    paths: Iterable[Sequence[tuple[str, float]]], signal_of: Callable[[str], str | None]
) -> dict[str, Any]:
    """Of paths that come slowest first, the slowest into each register.

    A path has places, each with the ns after the clock's edge at which it settles. Between its
    ends, only those that are a signal of the RTL are shown.
    """
    slowest: dict[str, Any] = {}
    for points in paths:
        first, inner, last = points[0], points[1:-1], points[-1]
        (start, start_ns), (end, end_ns) = ((signal_of(x) or x, ns) for x, ns in (first, last))
        named = ((signal, ns) for place, ns in inner if (signal := signal_of(place)))
        buses = {re.sub(r"\[\d+\]$", "", signal): (signal, ns) for signal, ns in named}
        between = sorted((x for x in buses.values() if x[0] != start), key=lambda x: x[1])
        steps = [(start, start_ns), *between, (end, end_ns)]
        shown = [{"signal": signal, "ns": round(ns, 2)} for signal, ns in steps]
        path = {"from": start, "to": end, "ns": round(end_ns, 2), "steps": shown}
        slowest.setdefault(re.sub(r"\d+", "", end), path)
        if len(slowest) == _MOST_PATHS:
            break
    ranked = list(slowest.values())
    return {"critical_path": ranked[0] if ranked else None, "slowest_paths": ranked}


def sizes(kinds: Sequence[str], costs: Iterable[tuple[str, Mapping[str, float]]]) -> dict[str, Any]:
    """The sums of `costs`, each of which is an instance's, in all, by block and by instance."""
    total: Any = Counter()
    blocks: Any = defaultdict(Counter)
    instances: Any = defaultdict(Counter)
    for instance, cost in costs:
        for tally in (total, blocks[block_of(instance)], instances[instance or "top"]):
            tally.update(cost)

    def row(tally: Mapping[str, float]) -> dict[str, float]:
        return {kind: round(tally[kind], 3) for kind in kinds}

    return {
        "total": row(total),
        "blocks": {name: row(blocks[name]) for name in sorted(blocks)},
        "instances": {name: row(instances[name]) for name in sorted(instances)},
    }
