"""The memory's pins in the `python` backend. axi_memory.h matches them cycle for cycle."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weftcore.axi.split_mix import SplitMix64
from weftcore.axi.subordinate import Payload, Subordinate, Transaction
from weftcore.sim.dram_controller import DramController
from weftcore.sim.memory_model import STALL_BITS, MemoryModel


class ManagerPins(NamedTuple):
    arvalid: int
    arid: int
    araddr: int
    arlen: int
    rready: int
    awvalid: int
    awid: int
    awaddr: int
    awlen: int
    wvalid: int
    wdata: int
    wstrb: int
    bready: int


@dataclass(slots=True)
class MemoryPins:
    arready: int = 0
    rvalid: int = 0
    rid: int = 0
    rdata: int = 0
    rresp: int = 0
    rlast: int = 0
    awready: int = 0
    wready: int = 0
    bvalid: int = 0
    bid: int = 0
    bresp: int = 0


class MemoryPort(Subordinate):
    """For bursts of full-width beats. Every pin comes from a register, and pauses at random."""

    def __init__(
        self, model: MemoryModel, contents: NDArray[np.uint8], bus_bytes: int, id_bits: int
    ) -> None:
        self._threshold = model.stall_threshold
        self.dram = model.part and DramController(model.part, model.clock_khz)
        self._widths = {
            "r": {"id": id_bits, "data": 8 * bus_bytes, "resp": 2, "last": 1},
            "b": {"id": id_bits, "resp": 2},
        }
        self.is_silent, self._now = False, 0
        super().__init__(
            contents, bus_bytes, model, latency=model.latency, seed=model.seed, reads_early=False
        )

    def reset(self) -> None:
        super().reset()
        self.pins = MemoryPins()
        self._now = 0
        if self.dram is not None:
            self.dram.drop_requests()
        self.reseed()

    def reseed(self) -> None:
        super().reseed()
        self._stalls = SplitMix64(self._seed)
        if self.dram is not None:
            self.dram.restart(self._now)

    def step(self, manager: ManagerPins) -> None:
        """Take this clock's handshakes, and set `pins` for the next clock."""
        self._accept(manager)
        self._now += 1
        if self.dram is not None:
            self.dram.run_until(self._now)
        pins, (pause_ar, pause_r, pause_aw, pause_w, pause_b) = self.pins, self._pauses()
        pins.arready = not pause_ar
        pins.awready = not pause_aw and self._can_take_write_address()
        pins.wready = not pause_w and self._can_take_write_beat()
        if not pins.rvalid:
            self._offer("r", None if pause_r else self._next_read_beat(self._now))
        if not pins.bvalid:
            self._offer("b", None if pause_b else self._next_write_response(self._now))

    def _accept(self, manager: ManagerPins) -> None:
        pins, now, aligned = self.pins, self._now, -self._bus_bytes
        if manager.arvalid and pins.arready:
            request = {"id": manager.arid, "addr": manager.araddr & aligned, "len": manager.arlen}
            self._take_read(request, now)
        if manager.awvalid and pins.awready:
            request = {"id": manager.awid, "addr": manager.awaddr & aligned, "len": manager.awlen}
            self._take_write_address(request, now)
        if manager.wvalid and pins.wready:
            self._take_write_beat({"data": manager.wdata, "strb": manager.wstrb}, now)
        self._has_refused_beat = bool(manager.wvalid and not pins.wready)
        if manager.rready:
            pins.rvalid = 0
        if manager.bready:
            pins.bvalid = 0

    def _access(self, transaction: Transaction, now: int, *, is_write: bool) -> None:
        """The latency counts from when the DRAM has moved the whole burst."""
        if self.dram is None:
            return
        delay, burst = transaction.due - now, transaction.burst

        def answer(cycle: int) -> None:
            transaction.due = cycle + delay

        transaction.due = math.inf
        self.dram.request(burst.address, len(burst.beats) * self._bus_bytes, is_write, answer)

    def _pauses(self) -> list[bool]:
        bits = self._stalls.next() if self._threshold else 0
        draws = ((bits >> STALL_BITS * channel) % (1 << STALL_BITS) for channel in range(5))
        return [draw < self._threshold or self.is_silent for draw in draws]

    def _offer(self, channel: str, payload: Payload | None) -> None:
        setattr(self.pins, f"{channel}valid", int(payload is not None))
        if payload is None and self.behaviour.junk:
            payload = self._junk_payload(self._widths[channel])
        for name, value in (payload or {}).items():
            setattr(self.pins, channel + name, value)
