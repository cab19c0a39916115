"""What the compiler hands to the runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.tiling import Tiling
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir.graph import Graph
from weftcore.golden.operators.moves import checked_indices
from weftcore.golden.spec.commands import Transfer
from weftcore.golden.spec.launch import LaunchArguments


@dataclass(frozen=True)
class CompiledLayer:
    """One layer, or several that were fused, and the positions of its commands in the program.

    The layer's share of the cycles ends when the `closing` commands have: each core's last matrix
    command if it has any, since what follows runs beside the next layer; before a barrier, all.
    """

    name: str
    operator: str
    output: str
    macs: int
    peak_macs: int
    commands: Sequence[int]
    closing: list[int]


@dataclass(frozen=True)
class Index:
    """How the graph's input `name` chooses among the `entries` of a table in memory.

    They lie `stride` apart. Or groups of `group` do, and those of a group lie `inner_stride` apart.
    """

    name: str
    entries: int
    stride: int
    group: int = 1
    inner_stride: int = 0

    def offsets(self, indices: NDArray[Any]) -> list[int]:
        """From entry 0, in bytes."""
        outer, inner = divmod(checked_indices(self.name, indices, self.entries).ravel(), self.group)
        return (outer * self.stride + inner * self.inner_stride).tolist()


@dataclass(frozen=True)
class Lookup:
    """Loads and stores that were compiled for entry 0, and whose addresses the host changes.

    The command at `positions[i]` is for element `places[i]` of the indices.
    """

    index: Index
    positions: list[int]
    places: list[int]

    def moved(self, positions: Sequence[Sequence[int]]) -> "Lookup":
        """For a reordered program, given the new positions of each command."""
        pairs = zip(self.positions, self.places, strict=True)
        moved = {new: place for old, place in pairs for new in positions[old]}
        return Lookup(self.index, list(moved), list(moved.values()))


@dataclass(frozen=True)
class CompiledGraph:
    """A program, the bytes to put in memory before it runs, and where its tensors lie.

    `views` holds the inputs, the outputs and every other tensor that reaches memory. `layers`
    leaves out those that need no command. `host_work` says what the compiler did to constants.
    `bases` has what each base register holds, from the second on, and `graph` the layers as they
    were lowered.
    """

    program: Program
    constants: list[tuple[int, NDArray[Any]]]
    views: dict[str, View]
    layers: list[CompiledLayer]
    host_work: list[str]
    lookups: list[Lookup]
    tilings: list[Tiling]
    bases: list[Index]
    graph: Graph

    def arguments_for(self, read: Callable[[str], NDArray[Any]]) -> LaunchArguments:
        """The registers for a run on the inputs that `read` gives by name."""
        bases = [index.offsets(read(index.name))[0] for index in self.bases]
        position = self.graph.position
        count = 0 if position is None else int(read(position)) + 1
        return LaunchArguments(bases=[0, *bases], count=count)

    def layers_at(self, count: int) -> list[CompiledLayer]:
        """With the MACs of a run with this dynamic count."""
        if self.graph.position is None:
            return self.layers
        macs = {layer.output: layer.macs_at(self.graph, count) for layer in self.graph.layers}
        return [replace(layer, macs=macs[layer.output]) for layer in self.layers]

    def program_for(self, read: Callable[[str], NDArray[Any]]) -> Program:
        """The program to run, with the addresses of the indices that `read` gives by name."""
        if not self.lookups:
            return self.program
        commands: list[Any] = self.program.commands
        for lookup in self.lookups:
            offsets = lookup.index.offsets(read(lookup.index.name))
            for position, place in zip(lookup.positions, lookup.places, strict=True):
                if isinstance(command := commands[position], Transfer):
                    commands[position] = replace(command, memory=command.memory + offsets[place])
        return Program.from_commands(self.program.config, commands)
