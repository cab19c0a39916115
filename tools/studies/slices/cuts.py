"""Where a program is cut, and how the commands between two cuts become a program of their own."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weftcore.golden.machine.scopes import Scopes
from weftcore.golden.spec.commands import (
    Command,
    Depthwise,
    Load,
    LutSetup,
    Scales,
    Scope,
    Setup,
    Store,
    Transfer,
    Vector,
)
from weftcore.golden.spec.launch import LaunchArguments

# A cycle that a cut adds to the count weighs as much as this many of imbalance between slices.
_OVERLAP_WEIGHT = 4


@dataclass(frozen=True)
class Slice:
    """The program's commands at `positions`, after a `prologue` that restores its set-up commands.

    `transfers` are its loads and stores that reach memory, with their final addresses.
    """

    positions: range
    prologue: list[Command]
    commands: list[Command]
    transfers: list[Transfer]

    def position_of(self, own_position: int) -> int:
        """From a position in the slice's ring to one in the whole program."""
        return self.positions.start + max(own_position - len(self.prologue), 0)


def choose_cuts(started: Sequence[float], retired: Sequence[float], count: int) -> list[int]:
    """The first position of each slice. There are fewer than `count` if the commands are fewer.

    Slices should take equally long. But commands on the two sides of a cut no longer overlap, so
    each cut moves to a place nearby where they hardly did.
    """
    commands = len(retired)
    count, cuts = min(count, commands), [0]
    total = max(retired, default=0)
    # Item i is for a cut after command i.
    finished = np.maximum.accumulate(retired)[:-1]
    starts = np.minimum.accumulate(started[::-1])[::-1][1:]
    added = _OVERLAP_WEIGHT * np.maximum(finished - starts, 0)
    for number in range(1, count):
        free = slice(cuts[-1], commands - count + number)
        costs = abs(finished[free] - total * number / count) + added[free]
        cuts.append(cuts[-1] + 1 + int(costs.argmin()))
    return cuts


def cut(
    commands: Sequence[Command], cuts: Sequence[int], arguments: LaunchArguments
) -> list[Slice]:
    """All that came before a slice has finished, so it waits for no token from there."""
    slices, scopes = [], Scopes()
    tokens = Counter[tuple[int, int, int]]()
    set_up: dict[tuple[bool, int, int], Command] = {}
    for start, stop in itertools.pairwise([*cuts, len(commands)]):
        # Each Scope comes last, as it might skip a set-up command that was run.
        prologue = [replace(set_up[key], wait=0, signal=0, barrier=0) for key in sorted(set_up)]
        own, earlier = Slice(range(start, stop), prologue, [], []), tokens.copy()
        first_on_lanes: dict[int, Command] = {}
        for command in commands[start:stop]:
            wait = command.wait
            for taker in command.takers:
                tokens[command.core, command.queue, taker] += 1
            for giver in command.givers:
                taken = command.core, giver, command.queue
                tokens[taken] -= 1
                if earlier[taken] > 0:
                    earlier[taken] -= 1
                    wait &= ~(1 << giver)
            own.commands.append(command if wait == command.wait else replace(command, wait=wait))
            resolved = scopes.resolve(command, arguments)
            if isinstance(resolved, Setup | Vector | Depthwise):
                first_on_lanes.setdefault(command.core, resolved)
            if isinstance(command, Scope) or isinstance(resolved, Setup | Scales):
                kind = Setup if isinstance(command, Setup) else type(command)
                set_up[kind is Scope, command.core, kind.opcode] = command
            elif isinstance(resolved, Store) or (isinstance(resolved, Load) and not resolved.fill):
                own.transfers.append(resolved)
        # No token guards the bytes of a look-up table that is not used again.
        users = {core for core, first in first_on_lanes.items() if not isinstance(first, Setup)}
        prologue[:] = [x for x in prologue if x.core in users or not isinstance(x, LutSetup)]
        slices.append(own)
    return slices
