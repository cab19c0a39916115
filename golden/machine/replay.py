"""A program that has passed its checks, kept to run again.

No check depends on data. So a decoder's steps, and the samples of a data set, are checked once,
but for the transfers that their base registers move.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from weftcore.golden.machine.races import Moment
from weftcore.golden.machine.region import Region
from weftcore.golden.machine.storage import Effect
from weftcore.golden.spec.commands import Command, Store, Transfer


class Action(NamedTuple):
    """A command that has passed its checks. `memory` is what it loads or stores."""

    command: Command
    moment: Moment
    memory: Region | None
    effects: list[Effect]


def moved_transfers(
    actions: Sequence[Action | None], commands: Sequence[Command | None]
) -> dict[int, Transfer] | None:
    """By position, where other arguments resolve the program to `commands`.

    None if they skip other commands, which changes what the tokens order.
    """
    moved = {}
    for position, (action, command) in enumerate(zip(actions, commands, strict=True)):
        if (action is None) != (command is None):
            return None
        if action and command is not action.command and command != action.command:
            moved[position] = cast(Transfer, command)
    return moved


def may_race(actions: Sequence[Action | None], moved: Iterable[int]) -> bool:
    """Whether a moved transfer comes near another in no certain order, with one of them a store."""
    transfers = {at: each for at, each in enumerate(actions) if each and each.memory}
    bounds = {at: each.memory.bounds for at, each in transfers.items() if each.memory}
    positions = np.array(list(bounds))
    lows, highs = np.array(list(bounds.values()), np.uint64).reshape(-1, 2).T
    for position in filter(transfers.__contains__, moved):
        low, high = bounds[position]
        for other in positions[(lows < high) & (low < highs)].tolist():
            first, last = sorted((position, other))
            if _conflict(transfers[first], transfers[last], first):
                return True
    return False


def _conflict(earlier: Action, later: Action, position: int) -> bool:
    core, queue, *_ = earlier.moment
    is_ordered = (core, queue) == later.moment[:2] or position < later.moment.finished(core, queue)
    return not is_ordered and any(isinstance(each.command, Store) for each in (earlier, later))
