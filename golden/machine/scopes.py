"""What a Scope does to the commands after it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from weftcore.golden.spec.commands import MEMORY_ADDRESS_BITS, Command, Scope, Transfer
from weftcore.golden.spec.launch import LaunchArguments


class Scopes:
    """The Scope that is in force in each core."""

    def __init__(self, address_bits: int = MEMORY_ADDRESS_BITS) -> None:
        self._addresses = 1 << address_bits
        self._by_core: dict[int, Scope] = defaultdict(Scope)

    def resolve(self, command: Command, arguments: LaunchArguments) -> Command | None:
        """The ring's next command with its final address, or None if it only passes tokens on."""
        if isinstance(command, Scope):
            self._by_core[command.core] = command
            return None
        scope = self._by_core[command.core]
        if arguments.count < scope.least_count:
            return None
        if isinstance(command, Transfer) and (base := arguments.bases[scope.base]):
            return replace(command, memory=(command.memory + base) % self._addresses)
        return command


def skipped_commands(commands: Iterable[Command], count: int) -> frozenset[int]:
    """The positions of those that only pass tokens on at this dynamic count, Scopes included."""
    scopes, arguments = Scopes(), LaunchArguments(count=count)
    return frozenset(
        position
        for position, command in enumerate(commands)
        if scopes.resolve(command, arguments) is None
    )
