"""A program that has passed its checks, kept to run again.

No check depends on data. So a decoder's steps, and the samples of a data set, are checked once,
but for the transfers that their base registers move.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from weftcore.golden.machine.races import Moment
from weftcore.golden.machine.region import Region
from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.machine.storage import Effect
from weftcore.golden.spec.commands import Command, Scope, Store, Transfer
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import Limits


class Action(NamedTuple):
    """A command that has passed its checks. `memory` is what it loads or stores."""

    command: Command
    moment: Moment
    memory: Region | None
    effects: list[Effect]


class Replay:
    """The `actions` of a launch at the dynamic `count`, by the positions of their `commands`."""

    def __init__(
        self,
        words: bytes,
        limits: Limits,
        count: int,
        commands: Sequence[Command | None],
        actions: Iterable[Action | None],
    ) -> None:
        self.actions = {position: action for position, action in enumerate(actions) if action}
        self._words, self._limits, self._count = bytes(words), limits, count
        # Only these depend on the arguments.
        self._scoped = {
            position: command
            for position, command in enumerate(commands)
            if isinstance(command, Scope | Transfer)
        }
        self._least_counts = {x.least_count for x in self._scoped.values() if isinstance(x, Scope)}
        # Of the transfers that touch memory.
        bounds = {at: action.memory.bounds for at, action in self.actions.items() if action.memory}
        self._positions = np.array(list(bounds), np.int64)
        self._bounds = np.array(list(bounds.values()), np.int64).reshape(-1, 2)

    def is_of(self, words: bytes, limits: Limits) -> bool:
        return (words, limits) == (self._words, self._limits)

    def move(
        self, arguments: LaunchArguments, scopes: Scopes, check: Callable[[Command, Moment], Action]
    ) -> bool:
        """Make the actions those of other arguments, with a `check` of each transfer that moves.

        False changes nothing. The launch then needs all its checks, which stop at the right place.
        """
        if any((arguments.count < least) != (self._count < least) for least in self._least_counts):
            # Other commands are skipped.
            return False
        moved: dict[int, Action] = {}
        for position, written in self._scoped.items():
            if not (command := scopes.resolve(written, arguments)):
                continue
            before = self.actions[position]
            if command is not before.command and command != before.command:
                try:
                    moved[position] = check(command, before.moment)
                except Error:
                    return False
        return self._take_unless_racing(moved)

    def _take_unless_racing(self, moved: Mapping[int, Action]) -> bool:
        """Two transfers are taken to meet wherever their bounds do."""
        actions, bounds = {**self.actions, **moved}, self._bounds.copy()
        new = {at: action.memory.bounds for at, action in moved.items() if action.memory}
        bounds[self._positions.searchsorted(list(new))] = np.reshape(list(new.values()), (-1, 2))
        lows, highs = bounds.T
        for position, (low, high) in new.items():
            for other in self._positions[(lows < high) & (low < highs)].tolist():
                first, last = sorted((position, other))
                if _may_race(actions[first], first, actions[last]):
                    return False
        self.actions, self._bounds = actions, bounds
        return True


def _may_race(earlier: Action, position: int, later: Action) -> bool:
    writes = isinstance(earlier.command, Store) or isinstance(later.command, Store)
    return writes and not later.moment.follows(earlier.moment.core, earlier.moment.queue, position)
