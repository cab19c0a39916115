"""An AXI4 memory between its handshakes: what it takes, what it answers, and when."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from weftcore.axi.behaviour import LATE_ONE_IN, MOST_LATE_CYCLES, Behaviour
from weftcore.axi.bursts import Burst
from weftcore.axi.split_mix import SplitMix64
from weftcore.hdl.common.axi import Response

# The signals of a channel, by their names less the channel's prefix.
Payload = dict[str, int]


@dataclass
class Transaction:
    """`turn` numbers the addresses, reads and writes together. `beats` have their data already."""

    burst: Burst
    turn: int
    due: float = 0
    beats: deque[Payload] = field(default_factory=deque)


# Each queue keeps its order. There is one for each ID where IDs may overtake each other.
_Queues = defaultdict[int, deque[Transaction]]


class Subordinate:
    """Serves incrementing bursts from the bytes `data`, in place. A subclass makes the handshakes,
    and sim/axi_memory.h repeats all this for the `compiled` backend.

    A write lands with its response. A read sees the bytes as they were at its request if it
    `reads_early`, and otherwise as each beat leaves. AXI allows both, and either gives wrong data
    to a design that does not wait for an answer.

    A beat that touches one of the ranges `errors` gets SLVERR, and one outside `data` DECERR.
    """

    def __init__(
        self,
        data: NDArray[np.uint8],
        bus_bytes: int,
        behaviour: Behaviour,
        *,
        latency: int,
        seed: int,
        reads_early: bool,
        errors: Iterable[range] = (),
    ) -> None:
        self.data, self.latency, self.errors = data, latency, list(errors)
        self.behaviour = behaviour
        self._bus_bytes, self._seed, self._reads_early = bus_bytes, seed, reads_early
        self.reseed()
        self.reset()

    def reset(self) -> None:
        """Drop every burst that is under way."""
        self._reads: _Queues = defaultdict(deque)
        self._complete_writes: _Queues = defaultdict(deque)
        self._open_writes: deque[Transaction] = deque()
        self._write_beats: deque[Payload] = deque()
        self._in_mid_burst: deque[Transaction] | None = None
        self._turns = self._held_until = 0
        # Whether WVALID was high in the last cycle, and WREADY low.
        self._has_refused_beat = False

    def reseed(self) -> None:
        """Junk has a generator of its own, so that it changes no cycle."""
        self._choices, self._junk = SplitMix64(self._seed + 1), SplitMix64(self._seed + 2)

    def _can_take_write_address(self) -> bool:
        has_data = not self._open_writes and (bool(self._write_beats) or self._has_refused_beat)
        return has_data or not self.behaviour.aw_waits_for_w

    def _can_take_write_beat(self) -> bool:
        if not self.behaviour.single_queue:
            return True
        reads = (queue[0].turn for queue in self._reads.values() if queue)
        return bool(self._open_writes) and all(turn > self._open_writes[0].turn for turn in reads)

    def _take_read(self, request: Payload, now: int) -> None:
        read = self._new_transaction(request)
        read.due = self._due(now)
        self._access(read, now, is_write=False)
        if self._reads_early:
            read.beats.extend(map(self._read, read.burst.beats))
        is_by_id = self.behaviour.reorder or self.behaviour.interleave
        self._reads[read.burst.id * is_by_id].append(read)

    def _take_write_address(self, request: Payload, now: int) -> None:
        self._open_writes.append(self._new_transaction(request))
        self._complete_write(now)

    def _take_write_beat(self, beat: Payload, now: int) -> None:
        self._write_beats.append(beat)
        self._complete_write(now)

    def _next_read_beat(self, now: int) -> Payload | None:
        is_behind_write = self.behaviour.single_queue and self._open_writes
        last_turn = self._open_writes[0].turn if is_behind_write else self._turns
        queue = self._in_mid_burst or self._choose(self._reads, now, last_turn)
        if not queue:
            return None
        read = queue[0]
        addressed = read.burst.beats.popleft()
        beat = read.beats.popleft() if read.beats else self._read(addressed)
        is_last = not read.burst.beats
        self._in_mid_burst = None if is_last or self.behaviour.interleave else queue
        if is_last:
            queue.popleft()
        return {"id": read.burst.id, **beat, "last": int(is_last)}

    def _next_write_response(self, now: int) -> Payload | None:
        queue = self._choose(self._complete_writes, now, self._turns)
        if not queue:
            return None
        write = queue.popleft()
        responses = list(map(self._write, write.burst.beats, write.beats))
        return {"id": write.burst.id, "resp": max(responses)}

    def _junk_payload(self, widths: Mapping[str, int]) -> Payload:
        return {name: self._junk.bits(width) for name, width in widths.items()}

    def _access(self, transaction: Transaction, now: int, *, is_write: bool) -> None:
        """A subclass whose storage takes time makes it due later."""

    def _store(self, address: int, byte: int) -> None:
        self.data[address] = byte

    def _new_transaction(self, request: Payload) -> Transaction:
        self._turns += 1
        return Transaction(Burst.requested(request, self._bus_bytes), self._turns)

    def _due(self, now: int) -> int:
        is_late = self.behaviour.reorder and self._choices.next() % LATE_ONE_IN == 0
        return now + self.latency + (1 + self._choices.next() % MOST_LATE_CYCLES if is_late else 0)

    def _complete_write(self, now: int) -> None:
        if self._open_writes and len(self._write_beats) >= len(self._open_writes[0].burst.beats):
            write = self._open_writes.popleft()
            write.beats.extend(self._write_beats.popleft() for _ in write.burst.beats)
            write.due = self._due(now)
            if self.behaviour.hold_b:
                if now + self.latency > self._held_until:
                    self._held_until = now + self.latency + self.behaviour.hold_b
                write.due = max(write.due, self._held_until)
            self._access(write, now, is_write=True)
            self._complete_writes[write.burst.id * self.behaviour.reorder].append(write)

    def _choose(self, queues: _Queues, now: int, last_turn: int) -> deque[Transaction] | None:
        """Any queue whose oldest is due."""
        waiting = (queues[key] for key in sorted(queues) if queues[key])
        due = [queue for queue in waiting if queue[0].due <= now and queue[0].turn <= last_turn]
        if len(due) > 1:
            return due[self._choices.next() % len(due)]
        return due[0] if due else None

    def _response(self, addressed: range) -> Response:
        if any(
            max(bad.start, addressed.start) < min(bad.stop, addressed.stop) for bad in self.errors
        ):
            return Response.SLVERR
        return Response.OKAY if addressed.stop <= len(self.data) else Response.DECERR

    def _read(self, addressed: range) -> Payload:
        response, first = self._response(addressed), addressed.start % self._bus_bytes
        word = self._junk.bits(8 * self._bus_bytes) if self.behaviour.junk else 0
        lanes = bytearray(word.to_bytes(self._bus_bytes, "little"))
        if response == Response.OKAY:
            content = self.data[addressed.start : addressed.stop].tobytes()
            lanes[first : first + len(content)] = content
        return {"data": int.from_bytes(lanes, "little"), "resp": response}

    def _write(self, addressed: range, beat: Payload) -> Response:
        response, strobes = self._response(addressed), beat.get("strb", -1)
        for address in addressed if response == Response.OKAY else ():
            lane = address % self._bus_bytes
            if strobes >> lane & 1:
                self._store(address, beat["data"] >> 8 * lane & 0xFF)
        return response
