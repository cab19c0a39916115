"""Fetches commands from the ring in memory."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from weftcore.golden.spec.commands import COMMAND_BYTES
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import MOST_RING_SLOTS
from weftcore.golden.spec.timing import PREFETCHED_COMMANDS
from weftcore.hdl.common.axi import is_error
from weftcore.hdl.common.commands import FAULT_BITS
from weftcore.hdl.common.guards import is_outside, window_port
from weftcore.hdl.common.pipeline import assign, fifo, fires, level, named, skid_buffer
from weftcore.hdl.lsu.controller import fetch_port


def ring_port(config: Config) -> wiring.Signature:
    """As the host has set it."""
    base, mask = Out(config.address_bits), Out(range(MOST_RING_SLOTS))
    return wiring.Signature({"base": base, "mask": mask, "doorbell": Out(32)})


def command_beats(config: Config) -> stream.Signature:
    return stream.Signature(data.StructLayout({"data": config.bus_bits, "last": 1, "is_error": 1}))


class RingReader(wiring.Component):
    """Reads up to PREFETCHED_COMMANDS ahead for each core, and no more than it has room for: a full
    queue must never hold up the read data that the loads need. `halt` stops new reads. A slot
    outside the `window` is not read: that is a `fault` at its `position`.
    """

    ring: Any
    halt: Signal
    fetch: Any
    beats: Any
    fetched: Signal
    window: Any
    position: Signal
    fault: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "ring": In(ring_port(config)),
                "halt": In(1),
                "fetch": Out(fetch_port(config)),
                "beats": Out(command_beats(config)),
                "fetched": Out(32),
                "window": In(window_port(config)),
                "position": Out(32),
                "fault": Out(FAULT_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        room = PREFETCHED_COMMANDS * self._config.cores
        depth = room * COMMAND_BYTES // self._config.bus_bytes
        arriving, leaving = fifo(m, "prefetched", self.beats.payload.shape(), depth)
        skid_buffer(m, "beats", leaving, self.beats)

        addresses, requested = self.fetch.addresses, self.position
        is_offered = Signal()
        address = Signal(self._config.address_bits, reset_less=True)
        leaves = fires(leaving) & leaving.p.last
        held = level(m, "held", room, up=fires(addresses), down=leaves)
        slot_bits = exact_log2(COMMAND_BYTES)
        slot = self.ring.base[slot_bits:] + (requested & self.ring.mask)
        next_address = named(m, "next_address", Cat(Const(0, slot_bits), slot))
        is_refused = named(m, "is_refused", is_outside(self.window, next_address))
        m.d.comb += [addresses.valid.eq(is_offered & ~self.halt), addresses.payload.eq(address)]
        with m.If(fires(addresses)):
            m.d.sync += [is_offered.eq(0), requested.eq(requested + 1)]
        with m.Elif((requested != self.ring.doorbell) & (held != room)):
            m.d.sync += [
                is_offered.eq(~is_refused),
                address.eq(next_address),
                self.fault.eq(Mux(is_refused, Fault.OUTSIDE_WINDOW, Fault.NONE)),
            ]

        beat = self.fetch.beats.payload
        m.d.comb += arriving.valid.eq(self.fetch.beats.valid)
        m.d.comb += assign(arriving.p, data=beat.data, last=beat.last, is_error=is_error(beat.resp))
        with m.If(arriving.valid & beat.last):
            m.d.sync += self.fetched.eq(self.fetched + 1)
        return m
