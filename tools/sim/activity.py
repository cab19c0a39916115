"""What each core did over time, worked out from when its commands started and finished.

The RTL counts its stalls only as totals. Their places in time follow here from the counters' own
rule (hdl/control/counters.py), which a trace allows only roughly: it shows no command before its
start, and no row within a command.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.golden.spec.commands import Command, Product, Queue
from weftcore.golden.spec.timing import QUEUE_DEPTH, product_timing
from weftcore.sim.timeline import Schedule

Span = tuple[int, int]

# A trace cannot tell a bank conflict from another wait for a tile, so `tile` stands for both.
USES = ("active", "tile", "load", "dependency", "store", "barrier", "empty_ring")


@dataclass(frozen=True)
class CoreActivity:
    """Nothing changes between two `edges`. For each such piece, `busy` has a row for each queue,
    and `uses` one for each of `USES`: its share of the matrix engine's cycles.
    """

    edges: NDArray[np.int64]
    busy: NDArray[np.bool_]
    uses: NDArray[np.float64]

    def cycles(self, rows: NDArray[Any], boundaries: ArrayLike) -> NDArray[np.float64]:
        """The cycles of each row of `busy` or `uses`, from one boundary to the next."""
        sums = np.pad(np.cumsum(rows * np.diff(self.edges), axis=1), ((0, 0), (1, 0)))
        return np.diff([np.interp(np.asarray(boundaries), self.edges, row) for row in sums])


def core_activities(
    schedule: Schedule, cycles: int, dispatched: Sequence[int] = ()
) -> list[CoreActivity]:
    """`dispatched` is when each command entered its queue, which only an estimate knows."""
    commands = schedule.program.commands
    positions: list[list[int]] = [[] for _ in range(schedule.program.config.cores)]
    for position, command in enumerate(commands):
        positions[command.core].append(position)
    queued = dispatched or _earliest_in_queue(schedule, commands)
    present = list(zip(dispatched or schedule.started, schedule.retired, strict=True))
    return [_activity(schedule, commands, queued, present, own, cycles) for own in positions]


def _earliest_in_queue(schedule: Schedule, commands: Sequence[Command]) -> list[int]:
    """Commands enter their queues in order, so a barrier or a full queue holds up all the rest."""
    earliest, all_retired, times = 0, 0, []
    queues: dict[tuple[int, Queue], deque[int]] = defaultdict(deque)
    for command, retired in zip(commands, schedule.retired, strict=True):
        queue = queues[command.core, command.queue]
        if command.barrier:
            earliest = all_retired
        if len(queue) == QUEUE_DEPTH:
            earliest = max(earliest, queue.popleft())
        queue.append(retired)
        all_retired = max(all_retired, retired)
        times.append(earliest)
    return times


def _activity(
    schedule: Schedule,
    commands: Sequence[Command],
    queued: Sequence[int],
    present: list[Span],
    positions: list[int],
    cycles: int,
) -> CoreActivity:
    everyone = list(zip(schedule.started, schedule.retired, strict=True))
    spans = [[everyone[at] for at in positions if commands[at].queue is queue] for queue in Queue]
    turns, rows, load_waits = _engine_turns(schedule, commands, queued, positions)
    ends = [end for span in (*everyone, *present, *turns, *load_waits) for end in span]
    edges = np.unique(np.clip([0, cycles, *ends], 0, cycles))

    def during(spans: Iterable[Span], weights: ArrayLike = 1) -> NDArray[np.float64]:
        places = np.searchsorted(edges, np.array(list(spans)).reshape(-1, 2).clip(0, cycles))
        steps = np.zeros(len(edges))
        np.add.at(steps, places[:, 0], weights)
        np.subtract.at(steps, places[:, 1], weights)
        return steps.cumsum()[:-1]

    busy = np.array([during(own) > 0 for own in spans])
    causes = [
        (during(turns) > 0, "tile"),
        ((during(load_waits) > 0) & busy[Queue.LOAD], "load"),
        (busy[Queue.VECTOR], "dependency"),
        (busy[Queue.STORE], "store"),
        (busy[Queue.LOAD], "load"),
        (during(present[at] for at in positions) > 0, "dependency"),
        (during(present) > 0, "barrier"),
    ]
    first = np.select(
        [holds for holds, _ in causes],
        [USES.index(use) for _, use in causes],
        USES.index("empty_ring"),
    )
    uses = np.eye(len(USES))[:, first]
    shares = [
        count / max(stop - start, 1) for count, (start, stop) in zip(rows, turns, strict=True)
    ]
    active = during(turns, shares).clip(0, 1) * uses[USES.index("tile")]
    uses[USES.index("active")] = active
    uses[USES.index("tile")] -= active
    return CoreActivity(edges, busy, uses)


def _engine_turns(
    schedule: Schedule, commands: Sequence[Command], queued: Sequence[int], positions: list[int]
) -> tuple[list[Span], list[int], list[Span]]:
    """When each matrix command had the engine, its rows, and when it lacked a load's token."""
    turns, rows, load_waits, free = [], [], [], 0
    tokens: deque[int] = deque()
    for position in positions:
        command = commands[position]
        started, retired = schedule.started[position], schedule.retired[position]
        if command.queue is Queue.LOAD and command.signal >> Queue.MATRIX & 1:
            tokens.append(retired)
        if command.queue is not Queue.MATRIX:
            continue
        if command.wait >> Queue.LOAD & 1 and tokens:
            since = max(free, queued[position])
            load_waits.append((since, max(since, tokens.popleft())))
        count, start = 0, max(started, free)
        if isinstance(command, Product) and position not in schedule.skipped:
            count = math.prod(command.counts)
            retired -= product_timing(schedule.program.config, command).drain
        free = max(start, retired)
        turns.append((min(start, max(free - count, turns[-1][1] if turns else 0)), free))
        rows.append(count)
    return turns, rows, load_waits
