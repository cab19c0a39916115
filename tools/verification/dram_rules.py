"""Checks a trace of DRAM commands against a part's rules.

It shares no code with the controllers. They keep, for each command, the first clock that allows
it; this looks back from each command, and measures the distance to those before it.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from weftcore.golden.spec.dram import DramPart
from weftcore.sim.dram_controller import DramCommand, Kind

# JEDEC lets a controller be so many refreshes behind.
_MOST_POSTPONED = 8
_ACCESSES = Kind.READ, Kind.WRITE
_PRECHARGES = Kind.PRECHARGE, Kind.PRECHARGE_ALL


class Violation(NamedTuple):
    rule: str
    command: DramCommand


class _Distance(NamedTuple):
    """The least clocks from an `earlier` command to a `later` one in the same bank, the same group
    or anywhere. A command to all banks is in each bank.
    """

    rule: str
    earlier: tuple[Kind, ...]
    later: tuple[Kind, ...]
    scope: str
    clocks: int


def _distances(part: DramPart) -> list[_Distance]:
    read, write, activate, refresh = (
        (kind,) for kind in (Kind.READ, Kind.WRITE, Kind.ACTIVATE, Kind.REFRESH)
    )
    burst = part.burst_length // 2
    written = part.cwl + burst
    rows = [
        ("one command per clock", tuple(Kind), tuple(Kind), "any", 1),
        ("tRCD", activate, _ACCESSES, "bank", part.rcd),
        ("tRAS", activate, _PRECHARGES, "bank", part.ras),
        ("tRC", activate, activate, "bank", part.ras + part.rp),
        ("tRP", _PRECHARGES, activate + refresh, "bank", part.rp),
        ("tRTP", read, _PRECHARGES, "bank", part.rtp),
        ("tWR", write, _PRECHARGES, "bank", written + part.wr),
        ("tRRD_S", activate, activate, "any", part.rrd_s),
        ("tRRD_L", activate, activate, "group", part.rrd_l),
        ("tCCD_S", _ACCESSES, _ACCESSES, "any", part.ccd_s),
        ("tCCD_L", _ACCESSES, _ACCESSES, "group", part.ccd_l),
        ("tWTR_S", write, read, "any", written + part.wtr_s),
        ("tWTR_L", write, read, "group", written + part.wtr_l),
        ("data bus", read, read, "any", burst),
        ("data bus", write, write, "any", burst),
        ("turnaround", read, write, "any", part.cl + burst + part.turnaround - part.cwl),
        ("tRFC", refresh, tuple(Kind), "any", part.rfc),
    ]
    return [_Distance(*row) for row in rows]


def violations(part: DramPart, commands: Iterable[DramCommand]) -> Iterator[Violation]:
    """The trace starts at clock 0, just after a refresh, with every bank closed."""
    distances = {kind: [x for x in _distances(part) if kind in x.later] for kind in Kind}
    latest: dict[tuple[Kind, str, int], int] = {}
    rows: dict[int, int] = {}
    activates, refreshes = deque[int](maxlen=4), 0
    for command in commands:
        clock, kind, bank, row = command
        banks = range(part.banks) if kind in (Kind.PRECHARGE_ALL, Kind.REFRESH) else [bank]
        places = {"any": [0], "group": [bank % part.bank_groups], "bank": banks}
        for rule, earlier, _, scope, clocks in distances[kind]:
            keys = ((other, scope, place) for other in earlier for place in places[scope])
            if any(clock - latest[key] < clocks for key in keys if key in latest):
                yield Violation(rule, command)
        latest |= {(kind, scope, place): clock for scope in places for place in places[scope]}

        if clock // part.refi - refreshes > _MOST_POSTPONED:
            yield Violation("tREFI", command)
        if kind == Kind.ACTIVATE:
            if len(activates) == 4 and clock - activates[0] < part.faw:
                yield Violation("tFAW", command)
            if bank in rows:
                yield Violation("bank is open", command)
            activates.append(clock)
            rows[bank] = row
        elif kind == Kind.REFRESH:
            if rows:
                yield Violation("bank is open", command)
            refreshes += 1
        elif kind in _PRECHARGES:
            rows = {number: own for number, own in rows.items() if number not in banks}
        elif rows.get(bank) != row:
            yield Violation("row is not open", command)
