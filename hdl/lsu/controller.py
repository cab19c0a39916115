"""The one AXI4 manager port, shared by loads, stores and the fetch of commands."""

from typing import Any

from amaranth import Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import COMMAND_BYTES
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.axi import ID_BITS, connect_adapting, core_axi4, outer_axi4, read_channel
from weftcore.hdl.common.commands import OUTCOME, transfer_port
from weftcore.hdl.common.guards import watchdog, window_port
from weftcore.hdl.common.handshakes import Request
from weftcore.hdl.common.pipeline import assign, fires, level, new_request, new_stream, skid_buffer
from weftcore.hdl.lsu.burst_splitter import address_fields
from weftcore.hdl.lsu.loader import Loader
from weftcore.hdl.lsu.storer import Storer
from weftcore.hdl.memories.access import read_port, write_port

_DATA_ID, _COMMAND_ID = 0, 1
# More than the loader, the storer or the ring can have open.
_MOST_OPEN_BURSTS = 255


def fetch_port(config: Config) -> wiring.Signature:
    """Each address asks for one command. Whoever asks has room for its beats."""
    beats = stream.Signature(read_channel(config.bus_bits), always_ready=True)
    addresses = Request(config.address_bits)
    return wiring.Signature({"addresses": Out(addresses), "beats": In(beats)})


class LoadStoreController(wiring.Component):
    """Moves strided views between memory and a scratchpad, one beat per cycle each way.

    loads, stores : streams in
        Commands, as `encode` gives them. Each has its `load_outcome` or `store_outcome`, in order.
        With `address_bits` above 32, the upper bits of `memory` start at bit 480 of the command.
        With `commands_lead`, as in a core, the ports are `Held`, which shortens a path.
    fetch : port in
        Reads of commands. They go ahead of loads, under an ID of their own.
    scratchpad_writes, scratchpad_reads : ports out
        Each asks with a `Request`, as the addresses of `fetch` do.
    m_axi : AXI4 manager
        Incrementing bursts of up to 16 whole beats. Every output comes from a register.
    halt, is_quiet
        With `halt`, no load or store opens a burst. `is_quiet` says that none is open.
    window
        No load or store opens a burst outside it.
    timeout, has_timed_out
        The cycles for which the memory may leave open bursts waiting, or 0 for no limit.
    is_corrupt : in, with `config.ecc`
        Data that arrives from the scratchpad with it is not written to memory.
    copied
        The mask of the bytes that a load copies in this cycle.
    """

    loads: Any
    stores: Any
    load_outcome: Any
    store_outcome: Any
    fetch: Any
    scratchpad_writes: Any
    scratchpad_reads: Any
    m_axi: Any
    halt: Signal
    is_quiet: Signal
    window: Any
    timeout: Signal
    has_timed_out: Signal
    is_corrupt: Signal
    copied: Signal

    def __init__(self, config: Config | str = "int8", *, commands_lead: bool = False) -> None:
        self.config = config = Config.resolve(config)
        self._commands_lead = commands_lead
        super().__init__(
            {
                "loads": In(transfer_port(commands_lead)),
                "stores": In(transfer_port(commands_lead)),
                "load_outcome": Out(OUTCOME),
                "store_outcome": Out(OUTCOME),
                "fetch": In(fetch_port(config)),
                "scratchpad_writes": Out(write_port(config)),
                "scratchpad_reads": Out(read_port(config)),
                "m_axi": Out(core_axi4(config) if commands_lead else outer_axi4(config, ID_BITS)),
                "halt": In(1),
                "is_quiet": Out(1),
                "window": In(window_port(config)),
                "timeout": In(32),
                "has_timed_out": Out(1),
                **({"is_corrupt": In(1)} if config.ecc else {}),
                "copied": Out(config.bus_bytes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus: Any = core_axi4(self.config).create(path=("bus",))
        connect_adapting(m, bus, self.m_axi)
        m.submodules.loader = loader = Loader(self.config, self._commands_lead)
        m.submodules.storer = storer = Storer(self.config, self._commands_lead)
        for outer, inner in (
            (self.loads, loader.commands),
            (self.stores, storer.commands),
            (self.load_outcome, loader.outcome),
            (self.store_outcome, storer.outcome),
            (self.scratchpad_writes, loader.writes),
            (self.scratchpad_reads, storer.reads),
            (bus.b, storer.b),
            (self.window, loader.window),
            (self.window, storer.window),
        ):
            wiring.connect(m, wiring.flipped(outer), inner)
        m.d.comb += [
            loader.halt.eq(self.halt),
            storer.halt.eq(self.halt),
            self.copied.eq(loader.copied),
        ]
        if self.config.ecc:
            m.d.comb += storer.is_corrupt.eq(self.is_corrupt)

        ar, r = self._share_reads(m, loader)
        skid_buffer(m, "ar", ar, bus.ar, reset=True)
        skid_buffer(m, "r", bus.r, r)
        skid_buffer(m, "aw", storer.aw, bus.aw, reset=True)
        skid_buffer(m, "w", storer.w, bus.w, reset=True)

        reads = level(m, "open_reads", _MOST_OPEN_BURSTS, up=fires(ar), down=fires(r) & r.p.last)
        m.d.comb += self.is_quiet.eq((reads == 0) & storer.is_quiet)
        is_waiting = ~self.is_quiet & self._is_memorys_turn(m, storer, r)
        m.d.comb += self.has_timed_out.eq(watchdog(m, "silence", is_waiting, self.timeout))
        return m

    def _is_memorys_turn(self, m: Module, storer: Storer, r: Any) -> Value:
        """Nothing moves, and not because a busy scratchpad holds up this side's data.

        Data that is not there yet excuses no missing response, for which it may itself be waiting.
        """
        bus = self.m_axi
        sent = fires(storer.w) & storer.w.p.last
        unsent = level(m, "unsent_writes", _MOST_OPEN_BURSTS, up=fires(storer.aw), down=sent)
        unanswered = level(m, "unanswered_writes", _MOST_OPEN_BURSTS, up=sent, down=fires(bus.b))
        moves = fires(bus.ar) | fires(bus.aw) | fires(bus.w) | fires(bus.r) | fires(bus.b)
        return ~moves & ~r.valid & (bus.w.valid | (unsent == 0) | (unanswered != 0))

    def _share_reads(self, m: Module, loader: Loader) -> tuple[Any, Any]:
        addresses, beats = self.fetch.addresses, self.fetch.beats
        ar, r = new_request("ar", loader.ar.payload.shape()), new_stream("r", beats.payload.shape())
        last_beat = COMMAND_BYTES // self.config.bus_bytes - 1
        with m.If(addresses.valid):
            fields = address_fields(self.config, addresses.payload, last_beat)
            m.d.comb += assign(ar.payload, id=_COMMAND_ID, **fields)
        with m.Else():
            m.d.comb += [ar.payload.eq(loader.ar.payload), ar.p.id.eq(_DATA_ID)]
        is_command = r.p.id == _COMMAND_ID
        m.d.comb += [
            ar.valid.eq(addresses.valid | loader.ar.valid),
            addresses.ready.eq(ar.ready),
            loader.ar.ready.eq(ar.ready & ~addresses.valid),
            beats.valid.eq(r.valid & is_command),
            beats.payload.eq(r.payload),
            loader.r.valid.eq(r.valid & ~is_command),
            loader.r.payload.eq(r.payload),
            r.ready.eq(is_command | loader.r.ready),
        ]
        return ar, r
