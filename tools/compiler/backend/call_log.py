"""A program's calls before they get their tokens. Until then they can be repeated and moved."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from weftcore.compiler.backend.access import Access
from weftcore.compiler.backend.ordering import LinkedCall, Mark, in_ring_order
from weftcore.golden.spec.commands import (
    MEMORY_ADDRESS_BITS,
    Command,
    Queue,
    Scope,
    Setup,
    Transfer,
    encode,
)
from weftcore.golden.spec.encoding import with_fields


class CommandGroup(NamedTuple):
    """The commands of one call, all of one queue. Their addresses in memory count from
    `memory.low`. They need `setup` before them, unless it is in force already. A load that
    `may_move` reads a constant, and may be issued as soon as its target is free. A `setup` that
    copies a look-up table has that access as `lut` too, and is in force until those bytes change.
    """

    commands: tuple[Command, ...]
    on_chip: tuple[Access, ...]
    memory: Access | None = None
    setup: Command | None = None
    may_move: bool = False
    lut: Access | None = None

    @property
    def queue(self) -> Queue:
        return self.commands[0].queue

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.on_chip if self.memory is None else (*self.on_chip, self.memory)

    def moved(self, distance_at: Callable[[int], int]) -> "CommandGroup":
        """With its operand in memory moved by the distance for that address."""
        if self.memory is None:
            return self
        memory = self.memory.moved(distance_at(self.memory.low))
        return self._replace(memory=memory)


@dataclass
class CommandList:
    """Commands with their tokens, cores and barriers."""

    commands: list[Command]

    @cached_property
    def words(self) -> bytes:
        return b"".join(map(encode, self.commands))


class Entry(NamedTuple):
    core: int
    group: CommandGroup
    sets_up: bool
    scope: Scope
    enters_scope: bool

    @property
    def commands(self) -> int:
        return len(self.group.commands) + self.sets_up + self.enters_scope


# Entries in a new order, each with its old place.
Reordering = list[tuple[int, Entry]]


class CallLog:
    """`commands` counts the commands so far. No operand may lie beyond `memory_bytes`.

    The base registers in `index_bases` only choose among the bytes that each call declares.
    """

    def __init__(self, cores: int) -> None:
        self.commands = 0
        self.memory_bytes = 1 << MEMORY_ADDRESS_BITS
        self.scope = self._outermost = Scope()
        self.index_bases: set[int] = set()
        self._scopes = [self.scope] * cores
        self.entries: list[Entry | Mark] = []
        self._setups: list[dict[type, Command]] = [{} for _ in range(cores)]
        self._luts: list[Access | None] = [None] * cores
        self._ring: CommandList | None = None

    def __len__(self) -> int:
        return len(self.entries)

    def append(self, core: int, group: CommandGroup) -> None:
        if enters_scope := self.scope is not self._scopes[core]:
            # The set-up commands that are in force may have been skipped.
            self._scopes[core], self._setups[core] = self.scope, {}
        setup, sets_up = group.setup, False
        kind = Setup if isinstance(setup, Setup) else type(setup)
        if setup is not None and (sets_up := setup != self._setups[core].get(kind)):
            self._setups[core][kind] = setup
        if kind is Setup:
            self._luts[core] = group.lut
        if (lut := self._luts[core]) and any(_changes(own, lut) for own in group.on_chip):
            self._setups[core].pop(Setup, None)
            self._luts[core] = None
        self.entries.append(Entry(core, group, sets_up, self.scope, enters_scope))
        self.commands += len(group.commands) + sets_up + enters_scope
        self._ring = None

    def reorder(self, order: Reordering) -> list[list[int]]:
        """Take these entries instead. Gives the new positions of each command.

        A load may have been cut into several. Set-up commands come and go as the order needs them.
        """
        sizes = (x.commands if isinstance(x, Entry) else 0 for x in self.entries)
        bounds, scope = list(itertools.accumulate(sizes, initial=0)), self.scope
        positions: list[list[int]] = [[] for _ in range(self.commands)]
        self.entries, self.commands = [], 0
        self._scopes = [self._outermost for _ in self._scopes]
        self._setups = [{} for _ in self._setups]
        for place, entry in order:
            self.scope, start = entry.scope, self.commands
            self.append(entry.core, entry.group)
            for new in range(start, self.commands):
                positions[max(bounds[place + 1] - (self.commands - new), bounds[place])].append(new)
        self.scope = scope
        return positions

    def mark(self, mark: Mark) -> None:
        self.entries.append(mark)

    def since(self, start: int) -> list[CommandGroup]:
        """The calls since the log had this length."""
        return [entry.group for entry in self.entries[start:] if isinstance(entry, Entry)]

    def scopes_since(self, start: int) -> list[Scope]:
        """The scope of each of those calls."""
        return [entry.scope for entry in self.entries[start:] if isinstance(entry, Entry)]

    def memory_accesses(self) -> Iterator[tuple[int, int, Access]]:
        """Each with the number of its grid, and its core."""
        grid = 0
        for entry in self.entries:
            grid += entry is Mark.GRID
            if isinstance(entry, Entry) and entry.group.memory is not None:
                yield grid, entry.core, entry.group.memory

    def move(self, distance_at: Callable[[int], int]) -> None:
        """Move every operand in memory by the distance for its address."""
        for place, entry in enumerate(self.entries):
            if isinstance(entry, Entry) and entry.group.memory is not None:
                self.entries[place] = entry._replace(group=entry.group.moved(distance_at))
        self._ring = None

    @property
    def ring(self) -> CommandList:
        if self._ring is None:
            calls = _linked(self.entries, self.index_bases)
            self._ring = CommandList(in_ring_order(len(self._setups), calls))
        return self._ring


def _changes(access: Access, other: Access) -> bool:
    return access.writes and access.space is other.space and access.overlaps(other)


def _linked(entries: Iterable[Entry | Mark], index_bases: set[int]) -> Iterator[LinkedCall | Mark]:
    """Each call's commands with their own addresses, and all its accesses."""
    for entry in entries:
        if isinstance(entry, Mark):
            yield entry
            continue
        if entry.enters_scope:
            yield entry.core, [entry.scope], ()
        commands, on_chip, memory, setup, _, lut = entry.group
        if setup and lut and entry.sets_up:
            # As a call of its own, the copy does not wait for the operands of the commands.
            yield entry.core, [setup], (lut,)
            setup = None
        if memory is None:
            yield entry.core, (setup, *commands) if setup and entry.sets_up else commands, on_chip
            continue
        linked = [
            with_fields(command, memory=memory.low + command.memory)
            if isinstance(command, Transfer) and not getattr(command, "fill", False)
            else command
            for command in commands
        ]
        if entry.scope.base and entry.scope.base not in index_bases:
            # Only the host knows how far apart two bases are.
            size = 1 << MEMORY_ADDRESS_BITS
            memory = memory._replace(low=0, high=size, pattern=((size,), (1,), 1))
        yield entry.core, linked, (*on_chip, memory)
