"""How the layers share the scratchpad and the accumulators."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from weftcore.compiler.backend.kernel.operands import Local, whole_words
from weftcore.compiler.backend.lowering.axes import at, cut, tile_counts
from weftcore.compiler.backend.lowering.costs import DmaWork
from weftcore.compiler.backend.lowering.replay import LoopKey, Recording
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.tiling import Tiling
from weftcore.compiler.backend.view import View
from weftcore.compiler.optimisations import Optimisation
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.timing import MemoryTiming

MOST_COMMANDS = 2_000_000
# After so many tiles, their commands foretell those of the rest.
_SAMPLE = 16

_Tile = TypeVar("_Tile")


class Need(NamedTuple):
    """`slots` buffers of `size` bytes each."""

    size: int
    slots: int = 2


def footprint(config: Config, needs: Mapping[str, Need]) -> int:
    return sum(whole_words(config, need.size) * need.slots for need in needs.values())


@dataclass
class _Slot:
    address: int
    end: int
    last_use: int = -1
    contents: Hashable = None
    # Below this dynamic count, the load of the contents is skipped.
    least_count: int = 0


class Workspace:
    """Each layer divides the whole scratchpad anew. The tokens make that safe wherever a buffer
    lands; this class makes it fast, by starting a layer in what the one before left first.
    """

    def __init__(
        self,
        program: Program,
        memory: MemoryTiming,
        optimisations: frozenset[Optimisation],
        temporary: Callable[..., View],
    ) -> None:
        self.program, self.config, self.optimisations = program, program.config, optimisations
        self.memory = memory
        # Gives device memory for a shape and a type, with its axes in an order.
        self.temporary = temporary
        # The layer has `room` bytes from `floor` on. The others hold activations that stay on chip,
        # the ring of streamed weights, or the tiles of layers that run beside it.
        self.floor, self.room = 0, self.config.scratchpad_bytes
        self.is_overlapped = False
        self.ring: Need | None = None
        self._ring_slots: list[_Slot] = []
        # The cores that take turns on the bus during this layer.
        self.sharers = 1
        # A network repeats its layers, and so the searches for their tiles.
        self.plans: dict[Hashable, Any] = {}
        self.tilings: list[Tiling] = []
        self._clock = itertools.count()
        self._pools: dict[str, list[_Slot]] = {}
        self._slots: list[_Slot] = []
        self._next_accumulators = 0
        # A loop's calls, its slots' last uses from its start, and the accumulators after it.
        self._loops: dict[Hashable, tuple[Recording, list[int], int]] = {}

    @property
    def awaits_channels(self) -> bool:
        """Whether the latest contraction finished no pixel until its last output channels."""
        return self.sharers == 1 and any(last.goes_by_channels for last in self.tilings[-1:])

    def bus_cycles(self, *works: DmaWork) -> float:
        """For one core that has the bus to itself."""
        return sum(work.cycles(self.config, self.memory) for work in works)

    def within_limit(self, tiles: Iterable[_Tile], count: int) -> Iterator[_Tile]:
        """The `count` tiles of a loop. A program that would grow too long is refused early."""
        start = len(self.program)
        for done, tile in enumerate(tiles, 1):
            yield tile
            foreseen = len(self.program)
            if done >= _SAMPLE:
                foreseen += (foreseen - start) * (count - done) // done
            _check_length(foreseen)

    def emit_loop(self, problem: object, plan: object, loop: Callable[[], None]) -> None:
        """Run a `loop` over tiles, right after `divide`, or repeat the calls of an equal one.

        The loop may depend on its `problem`, its `plan`, its pools and the accumulators alone.
        """
        slots = self._slots
        # A pool takes its buffers in this order.
        queues = [
            (name, [slot.address for slot in sorted(own, key=lambda slot: slot.last_use)])
            for name, own in self._pools.items()
        ]
        operands, start = LoopKey(problem, plan), next(self._clock)
        key = operands.fingerprint, repr(queues), self._next_accumulators
        if (known := self._loops.get(key)) is None:
            recording = Recording(self.program, operands, loop)
            uses = [slot.last_use - start for slot in slots]
            self._loops[key] = recording, uses, self._next_accumulators
            return
        recording, uses, self._next_accumulators = known
        recording.replay(self.program, operands)
        _check_length(len(self.program))
        for slot, use in zip(slots, uses, strict=True):
            if use > 0:
                slot.last_use = start + use
        self._clock = itertools.count(start + max([0, *uses]) + 1)

    def tile_places(self, shape: Sequence[int], tile: Sequence[int]) -> Iterator[tuple[slice, ...]]:
        """The index of each tile, in C order."""
        places = itertools.starmap(at, itertools.product(*map(cut, shape, tile)))
        return self.within_limit(places, math.prod(tile_counts(shape, tile)))

    def next_accumulators(self) -> int:
        """The first row of the half that was not used last."""
        row = self._next_accumulators
        if Optimisation.DOUBLE_BUFFERING in self.optimisations:
            self._next_accumulators = self.config.accumulator_rows // 2 - row
        return row

    def reserve_ring(self, ring: Need) -> None:
        """Buffers at the top of the scratchpad, which all layers fill with weights in turn."""
        self.ring, self.room = ring, self.room - ring.size * ring.slots
        starts = range(self.room, self.room + ring.size * ring.slots, ring.size)
        self._ring_slots = [_Slot(start, start + ring.size) for start in starts]

    def divide(
        self, needs: Mapping[str, Need], first: tuple[str, ...], streamed: str | None = None
    ) -> None:
        """A pool of buffers for each need. The layer starts once one of each `first` is full.

        The pool that is `streamed` has no need, as it is the ring.
        """
        first = tuple(name for name in first if name != streamed)
        rest = tuple(name for name in needs if name not in first)
        spare = self.room - footprint(self.config, needs)
        assert spare >= 0, "the planner overfilled the scratchpad"
        layouts = (
            self._lay_out(needs, itertools.chain(*order), start)
            for order in itertools.permutations([*zip(first), rest])
            for start in (self.floor, self.floor + spare)
        )

        def wait(layout: dict[str, list[_Slot]]) -> list[int]:
            ready = (min(slot.last_use for slot in layout[name]) for name in first)
            return sorted(ready, reverse=True)

        self._pools = best = min(layouts, key=wait)
        if streamed is not None:
            best[streamed] = self._ring_slots
            for slot in self._ring_slots:
                slot.contents = None
        self._slots = [slot for slots in best.values() for slot in slots]

    def note_residual(self, address: int, end: int) -> None:
        """The last drain still reads it, so the next layer should not prefetch into its bytes."""
        if Optimisation.PREFETCH in self.optimisations:
            self._slots.append(_Slot(address, end, next(self._clock)))

    def take(self, pool: str, contents: Hashable = None) -> tuple[int, bool]:
        """The address of a pool's buffer, and whether it holds these `contents` already. If none
        does, it is the one that has been unused longest.
        """
        is_known = contents is not None and Optimisation.REUSE in self.optimisations
        count = self.program._log.scope.least_count
        holders = [
            slot
            for slot in self._pools[pool]
            if is_known and slot.contents == contents and slot.least_count <= count
        ]
        slot = min(holders or self._pools[pool], key=lambda slot: slot.last_use)
        slot.last_use, slot.contents = next(self._clock), contents
        slot.least_count = slot.least_count if holders else count
        return slot.address, bool(holders)

    def buffer(self, pool: str, shape: Sequence[int], dtype: Any, order: Any = None) -> Local:
        """A pool's next buffer, as a dense view."""
        return Local.dense(self.take(pool)[0], shape, dtype, order)

    def _lay_out(
        self, needs: Mapping[str, Need], order: Iterator[str], address: int
    ) -> dict[str, list[_Slot]]:
        layout: dict[str, list[_Slot]] = {}
        for name in order:
            layout[name] = []
            for _ in range(needs[name].slots):
                end = address + whole_words(self.config, needs[name].size)
                uses = (
                    old.last_use for old in self._slots if old.address < end and address < old.end
                )
                layout[name].append(_Slot(address, end, max(uses, default=-1)))
                address = end
        return layout


def _check_length(commands: int) -> None:
    if commands > MOST_COMMANDS:
        raise Error(
            f"with it, the program has about {commands:,} commands, and the limit is "
            f"{MOST_COMMANDS:,}: take smaller inputs, or a larger scratchpad"
        )
