"""A program that has passed its checks, kept to run again.

No check depends on data. So a decoder's steps, and the samples of a data set, are checked once,
but for the transfers that their base registers move.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from weftcore.golden.machine.races import Moment, RaceDetector
from weftcore.golden.machine.region import Region
from weftcore.golden.machine.storage import Effect
from weftcore.golden.spec.commands import Command, Store, Transfer
from weftcore.golden.spec.errors import Error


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


def checked_again(
    actions: Sequence[Action | None],
    moved: Mapping[int, Transfer],
    races: RaceDetector,
    check: Callable[[RaceDetector, Command, Moment], Action],
) -> list[Action | None] | None:
    """None if a moved transfer fails: a run with all the checks then stops at the right place."""
    actions = list(actions)
    try:
        for position, action in enumerate(actions if moved else []):
            if action and position in moved:
                actions[position] = check(races, moved[position], action.moment)
            elif action and action.memory:
                races.touch(action.moment, action.memory, isinstance(action.command, Store))
    except Error:
        return None
    return actions
