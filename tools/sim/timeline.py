"""When each command of a program started and finished, from the RTL's trace port."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from weftcore.compiler.backend.compiled import CompiledLayer
from weftcore.compiler.backend.program import Program
from weftcore.golden.spec.commands import COMMAND_BYTES, COMMANDS, Queue, core_of
from weftcore.golden.spec.errors import Malfunction
from weftcore.sim.simulator import TraceEvent


@dataclass(frozen=True)
class Schedule:
    """A program with its layers, and the cycles at which each command started and finished.

    The golden backend has no clock, and leaves those empty. An estimate names the `skipped`.
    """

    program: Program
    layers: Sequence[CompiledLayer]
    started: Sequence[int] = ()
    retired: Sequence[int] = ()
    skipped: frozenset[int] = frozenset()


class Timeline:
    """`started` and `retired` map a command's position to a cycle, and `queues` to its queue."""

    def __init__(self, words: bytes) -> None:
        self.started: dict[int, int] = {}
        self.retired: dict[int, int] = {}
        self.queues = {
            position: COMMANDS[opcode].queue
            for position, opcode in enumerate(words[::COMMAND_BYTES])
            if opcode in COMMANDS
        }
        # By the queue's bit in the trace.
        self._to_start: dict[int, deque[int]] = defaultdict(deque)
        for position, queue in self.queues.items():
            core = core_of(words[position * COMMAND_BYTES : (position + 1) * COMMAND_BYTES])
            self._to_start[core * len(Queue) + queue].append(position)
        self._to_retire = {bit: positions.copy() for bit, positions in self._to_start.items()}

    def record(self, events: Iterable[TraceEvent]) -> None:
        for cycle, started, retired in events:
            for bit, to_start in self._to_start.items():
                if started >> bit & 1 and to_start:
                    self.started[to_start.popleft()] = cycle
                if retired >> bit & 1 and self._to_retire[bit]:
                    self.retired[self._to_retire[bit].popleft()] = cycle

    def schedule(self, program: Program, layers: Sequence[CompiledLayer]) -> Schedule:
        """Once all commands have finished."""
        if len(self.started) + len(self.retired) < 2 * len(program):
            seen = self.started.keys() & self.retired.keys()
            missing = min(set(range(len(program))) - seen)
            raise Malfunction(
                f"the device says it has finished, but its trace lacks command {missing}"
            )
        started = [self.started[position] for position in range(len(program))]
        retired = [self.retired[position] for position in range(len(program))]
        return Schedule(program, layers, started, retired)

    def oldest_unfinished(self) -> list[int]:
        """The position of one command for each queue that has any left."""
        return sorted(positions[0] for positions in self._to_retire.values() if positions)
