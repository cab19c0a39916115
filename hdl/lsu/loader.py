"""Runs load commands."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.timing import BURSTS_IN_FLIGHT
from weftcore.hdl.common.axi import address_channel, is_error, read_channel
from weftcore.hdl.common.commands import OUTCOME, transfer_port
from weftcore.hdl.common.guards import window_port
from weftcore.hdl.common.handshakes import Request
from weftcore.hdl.common.pipeline import assign, fifo, fires, level, named, pass_on, skid_buffer
from weftcore.hdl.lsu.burst_splitter import BurstSplitter, address_fields, burst_layout
from weftcore.hdl.lsu.realigner import Realigner
from weftcore.hdl.memories.access import write_port


class Loader(wiring.Component):
    """Asks for up to BURSTS_IN_FLIGHT bursts ahead, across commands, and writes each beat straight
    to the scratchpad: a lost bank holds up `r`. `halt` stops new bursts; open ones still end.
    A burst outside the `window` never starts, and is a fault once those before it have ended.

    `copied` is the mask of the bytes that go from memory to the scratchpad in this cycle.
    """

    commands: Any
    outcome: Any
    halt: Signal
    window: Any
    ar: Any
    r: Any
    writes: Any
    copied: Signal

    def __init__(self, config: Config, commands_lead: bool) -> None:
        self._config, self._commands_lead = config, commands_lead
        super().__init__(
            {
                "commands": In(transfer_port(commands_lead)),
                "outcome": Out(OUTCOME),
                "halt": In(1),
                "window": In(window_port(config)),
                "ar": Out(Request(address_channel(address_bits=config.address_bits))),
                "r": In(stream.Signature(read_channel(config.bus_bits))),
                "writes": Out(write_port(config)),
                "copied": Out(config.bus_bytes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        splitter = BurstSplitter(config, can_fill=True, commands_lead=self._commands_lead)
        m.submodules.splitter = splitter
        m.submodules.realigner = realigner = Realigner(config, can_fill=True)
        asked, awaited = fifo(m, "in_flight", burst_layout(config, True), BURSTS_IN_FLIGHT)
        wiring.connect(m, wiring.flipped(self.commands), splitter.commands)
        wiring.connect(m, wiring.flipped(self.window), splitter.window)
        skid_buffer(m, "awaited", awaited, realigner.bursts)

        bursts, burst = splitter.bursts, splitter.bursts.p.burst
        may_start = named(m, "may_start", ~self.halt & ~bursts.p.is_outside)
        pass_on(m, bursts, asked, when=may_start & (self.ar.ready | burst.fill))
        m.d.comb += [
            asked.payload.eq(burst),
            self.ar.valid.eq(bursts.valid & asked.ready & may_start & ~burst.fill),
            *assign(self.ar.payload, **address_fields(config, bursts.p.address, burst.last_beat)),
        ]

        beats, beat = realigner.beats, realigner.beats.payload
        pattern = beat.pattern.replicate(config.bus_bits // len(beat.pattern))
        pass_on(m, beats, self.writes, when=named(m, "has_data", beat.fill | self.r.valid))
        m.d.comb += [
            self.r.ready.eq(beats.valid & self.writes.ready & ~beat.fill),
            self.writes.p.access.eq(beat.access),
            self.writes.p.data.eq(Mux(beat.fill, pattern, self.r.p.data)),
            self.copied.eq(Mux(fires(self.r), beat.mask, 0)),
        ]
        ended = fires(beats) & beat.ends_burst
        unfinished = level(m, "unfinished", 2 * BURSTS_IN_FLIGHT - 1, up=fires(asked), down=ended)
        with m.If(bursts.valid & bursts.p.is_outside & (unfinished == 0)):
            m.d.comb += self.outcome.fault.eq(Fault.OUTSIDE_WINDOW)
        with m.If(fires(beats)):
            m.d.comb += self.outcome.done.eq(beat.ends_command)
            with m.If(beat.access.is_outside):
                m.d.comb += self.outcome.fault.eq(Fault.SCRATCHPAD_RANGE)
            with m.Elif(~beat.fill & is_error(self.r.p.resp)):
                m.d.comb += self.outcome.fault.eq(Fault.BUS_READ)
        return m
