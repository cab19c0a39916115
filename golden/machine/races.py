"""Finds two queues that touch the same place, one of them writing, in no certain order."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from weftcore.golden.machine.region import Region, Space
from weftcore.golden.machine.tokens import Clock
from weftcore.golden.spec.commands import Command, Queue
from weftcore.golden.spec.errors import Error

_VERBS = {False: "reads", True: "writes"}
_PAGE_BITS = 12


class Moment(NamedTuple):
    """When a command takes effect: at `clock` in its core, after the `barrier` at that position."""

    core: int
    queue: Queue
    clock: Clock
    barrier: int

    def finished(self, core: int, queue: Queue) -> int:
        """The commands of that queue before this position are known to have finished."""
        return max(self.clock[queue], self.barrier) if core == self.core else self.barrier

    def follows(self, core: int, queue: Queue, position: int) -> bool:
        """Whether it is certain to come after the earlier command at `position` in that queue."""
        return (core == self.core and queue == self.queue) or position < self.finished(core, queue)


class _Shadow:
    """For each place, the last command of one queue to read it, or to write it: position + 1."""

    def __init__(self, places: int, commands: int) -> None:
        # Zeroed pages take no memory until they are marked.
        self.marks = np.zeros(places, np.min_scalar_type(commands))
        self.latest = 0


class RaceDetector:
    """Watches one run. A queue works in order, so its last touch of a place stands for them all.

    `stores` are all the regions of memory that the run writes. A read that is far from those, as
    most reads of weights are, cannot race.
    """

    def __init__(
        self,
        commands: Sequence[Command | None],
        sizes: Mapping[Space, int],
        stores: Iterable[Region],
    ) -> None:
        self._commands = commands
        self._sizes = sizes
        self._stored_pages = np.zeros((sizes[Space.MEMORY] >> _PAGE_BITS) + 1, np.bool_)
        for region in stores:
            self._stored_pages[_pages(region)] = True
        # By the space and the core that owns it, and then by who touches it and how.
        self._shadows: dict[tuple[Space, int | None], dict[tuple[int, Queue, bool], _Shadow]]
        self._shadows = defaultdict(dict)

    def touch(self, moment: Moment, region: Region, writes: bool) -> None:
        """Record a command's access, or refuse it."""
        owner = None if region.space is Space.MEMORY else moment.core
        if owner is None and not self._stored_pages[_pages(region)].any():
            return
        places, shadows = region.footprint, self._shadows[region.space, owner]
        for (core, queue, wrote), shadow in shadows.items():
            if not (writes or wrote) or moment.follows(core, queue, shadow.latest - 1):
                continue
            marks = places.view(shadow.marks)
            position = int(np.maximum.reduce(marks, None)) - 1
            if not moment.follows(core, queue, position):
                raise Error(
                    f"it {_VERBS[writes]} {region.space.value} {places.place(marks.argmax()):#x}, "
                    f"which command {position} ({type(self._commands[position]).__name__}) "
                    f"{_VERBS[wrote]}, in a race: {_what_is_missing(core, queue, moment)}"
                )
        if (key := (moment.core, moment.queue, writes)) not in shadows:
            shadows[key] = _Shadow(self._sizes[region.space], len(self._commands))
        own = shadows[key]
        own.latest = moment.clock[moment.queue]
        places.view(own.marks).fill(own.latest)


def _pages(region: Region) -> slice:
    low, high = region.bounds
    return slice(max(low, 0) >> _PAGE_BITS, (high - 1 >> _PAGE_BITS) + 1)


def _what_is_missing(core: int, queue: Queue, later: Moment) -> str:
    if core != later.core:
        return (
            f"no barrier stands between that command in core {core} "
            f"and this one in core {later.core}"
        )
    return (
        f"no chain of tokens leads from that command in the {queue.name} queue "
        f"to this one in the {later.queue.name} queue"
    )
