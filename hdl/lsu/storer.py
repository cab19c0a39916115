"""Runs store commands."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.timing import BURSTS_IN_FLIGHT
from weftcore.hdl.common.axi import RESPONSE_CHANNEL, address_channel, is_error, write_channel
from weftcore.hdl.common.commands import OUTCOME, fields_from, transfer_port
from weftcore.hdl.common.guards import window_port
from weftcore.hdl.common.handshakes import Request
from weftcore.hdl.common.pipeline import (
    assign,
    carried,
    fifo,
    fires,
    level,
    named,
    pass_on,
    registered,
    struct,
)
from weftcore.hdl.lsu.burst_splitter import BurstSplitter, address_fields, burst_layout
from weftcore.hdl.lsu.realigner import Realigner
from weftcore.hdl.memories.access import READ_LATENCY, read_port

_ADDRESSES_AHEAD = 4
# Enough for the cycles from a scratchpad read until its data leaves the buffer.
_BUFFERED_READS = 8


class Storer(wiring.Component):
    """Writes one beat per cycle, with strobes on exactly the view's bytes and zeros elsewhere.

    Stores lose their bank to every other reader. Where a word of the scratchpad holds two beats,
    a read fetches both, so the bus stays busy through those cycles.

    A command is done with its last write response. `halt` stops new bursts; open ones still end.
    A burst outside the `window` never starts, and is a fault once `is_quiet`: when none is open.
    Data that arrives from the scratchpad with `is_corrupt` goes out with no strobe.
    """

    commands: Any
    outcome: Any
    halt: Signal
    window: Any
    is_corrupt: Signal
    is_quiet: Signal
    aw: Any
    w: Any
    b: Any
    reads: Any

    def __init__(self, config: Config, commands_lead: bool) -> None:
        self._config, self._commands_lead = config, commands_lead
        super().__init__(
            {
                "commands": In(transfer_port(commands_lead)),
                "outcome": Out(OUTCOME),
                "halt": In(1),
                "window": In(window_port(config)),
                "is_corrupt": In(1),
                "is_quiet": Out(1),
                "aw": Out(Request(address_channel(address_bits=config.address_bits))),
                "w": Out(stream.Signature(write_channel(config.bus_bits))),
                "b": In(stream.Signature(RESPONSE_CHANNEL)),
                "reads": Out(read_port(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        splitter = BurstSplitter(config, can_fill=False, commands_lead=self._commands_lead)
        m.submodules.splitter = splitter
        together = config.beats_per_store_read
        m.submodules.realigner = realigner = Realigner(config, can_fill=False, together=together)
        announced, owed = fifo(m, "owed", burst_layout(config, False), _ADDRESSES_AHEAD)
        wiring.connect(m, wiring.flipped(self.commands), splitter.commands)
        wiring.connect(m, wiring.flipped(self.window), splitter.window)
        wiring.connect(m, owed, realigner.bursts)

        bursts, burst = splitter.bursts, splitter.bursts.p.burst
        pass_on(m, bursts, announced, self.aw, when=~self.halt & ~bursts.p.is_outside)
        m.d.comb += [
            announced.payload.eq(burst),
            *assign(self.aw.payload, **address_fields(config, bursts.p.address, burst.last_beat)),
        ]
        most = 2 * BURSTS_IN_FLIGHT - 1
        open_bursts = level(m, "open_bursts", most, up=fires(self.aw), down=fires(self.b))
        m.d.comb += self.is_quiet.eq(open_bursts == 0)
        with m.If(bursts.valid & bursts.p.is_outside & self.is_quiet):
            m.d.comb += self.outcome.fault.eq(Fault.OUTSIDE_WINDOW)
        may_send = self._await_responses(m, realigner.beats)
        self._send_data(m, realigner.beats, may_send)
        return m

    def _send_data(self, m: Module, beats: Any, may_send: Any) -> None:
        """A read starts only when the buffer has room for its data."""
        shapes = {name: beats.p[name].shape() for name in ("mask", "last_beat", "ends_burst")}
        layout = data.StructLayout({"data": 8 * len(beats.p.mask), **shapes})
        arriving, leaving = fifo(m, "data", layout, _BUFFERED_READS)
        reserved = level(m, "reserved", _BUFFERED_READS, up=fires(beats), down=fires(leaving))
        pass_on(m, beats, self.reads.requests, when=may_send & (reserved != _BUFFERED_READS))
        m.d.comb += self.reads.requests.payload.eq(beats.p.access)

        strobes = Mux(beats.p.access.is_outside, 0, beats.p.mask)
        tag = struct(
            m, "tag", data.StructLayout(shapes), **fields_from(beats.p, shapes) | {"mask": strobes}
        )
        has_data, tag = carried(m, "to_data", beats, tag, READ_LATENCY)
        m.d.comb += arriving.valid.eq(has_data)
        m.d.comb += assign(
            arriving.payload,
            data=self.reads.data,
            **fields_from(tag, shapes) | {"mask": Mux(self.is_corrupt, 0, tag.mask)},
        )
        self._cut_into_beats(m, leaving)

    def _cut_into_beats(self, m: Module, reads: Any) -> None:
        read, number = reads.payload, Signal.like(reads.p.last_beat, name="beat")
        is_last = named(m, "is_last_beat", number == read.last_beat)
        m.d.comb += [self.w.valid.eq(reads.valid), reads.ready.eq(self.w.ready & is_last)]
        m.d.comb += assign(
            self.w.payload,
            data=read.data.word_select(number, self._config.bus_bits),
            strb=read.mask.word_select(number, self._config.bus_bytes),
            last=read.ends_burst & is_last,
        )
        with m.If(fires(self.w)):
            m.d.sync += number.eq(Mux(is_last, 0, number + 1))

    def _await_responses(self, m: Module, beats: Any) -> Any:
        """Returns whether one more burst may wait for its response."""
        record = data.StructLayout({"ends_command": 1, "is_outside": 1})
        sent, unanswered = fifo(m, "unanswered", record, BURSTS_IN_FLIGHT)
        was_outside = Signal()
        with m.If(fires(beats) & beats.p.access.is_outside):
            m.d.sync += was_outside.eq(1)
        # A read is granted late in its cycle, so its record follows in the next.
        ends = named(m, "ends_burst", fires(beats) & beats.p.ends_burst)
        m.d.sync += sent.valid.eq(ends)
        with m.If(beats.valid):
            ends_command = registered(m, "ends_command", beats.p.ends_command)
        m.d.comb += [
            *assign(sent.payload, ends_command=ends_command, is_outside=was_outside),
            self.b.ready.eq(unanswered.valid),
            unanswered.ready.eq(self.b.valid),
        ]
        with m.If(fires(self.b)):
            m.d.comb += self.outcome.done.eq(unanswered.p.ends_command)
            with m.If(unanswered.p.is_outside):
                m.d.comb += self.outcome.fault.eq(Fault.SCRATCHPAD_RANGE)
            with m.Elif(is_error(self.b.p.resp)):
                m.d.comb += self.outcome.fault.eq(Fault.BUS_WRITE)
        most = BURSTS_IN_FLIGHT + 1  # The queue's SRAM, and its output register.
        return level(m, "awaited", most, up=ends, down=fires(self.b)) != most
