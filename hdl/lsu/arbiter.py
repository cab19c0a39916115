"""One AXI4 manager port for several cores."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import BURSTS_IN_FLIGHT, MOST_BEATS
from weftcore.hdl.common.axi import ID_BITS, axi4, core_axi4
from weftcore.hdl.common.guards import watchdog
from weftcore.hdl.common.pipeline import (
    assign,
    fifo,
    fires,
    level,
    named,
    new_request,
    new_stream,
    pass_on,
    skid_buffer,
)

# As many as one core can ask for. A memory that takes any number of requests would otherwise
# serve first whoever asked for most, and the arbiter would decide nothing.
MOST_OPEN_BEATS = BURSTS_IN_FLIGHT * MOST_BEATS
_WRITES_AHEAD = 16


def shared_axi4(config: Config) -> wiring.Signature:
    """An ID is the core's own, with the core's number above it."""
    return axi4(config.bus_bits, config.used_id_bits, config.address_bits)


class Arbiter(wiring.Component):
    """Round-robin among the `cores` on AR and on AW, a burst per cycle: none waits for more than
    one burst of each other. Write data follows in the order of AW. Responses return by their
    IDs, so the memory may reorder and interleave those of different cores.

    Every channel takes one cycle and runs at full rate, and every output of `m_axi` comes from a
    register. A core that is not ready for a response holds up that channel for all.

    `timeout` is the cycles for which the memory may leave open bursts waiting, or 0 for no limit.
    """

    cores: Any
    m_axi: Any
    timeout: Signal
    has_timed_out: Signal

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "cores": In(core_axi4(config)).array(config.cores),
                "m_axi": Out(shared_axi4(config)),
                "timeout": In(32),
                "has_timed_out": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus = self.m_axi
        ar, aw = (new_request(name, bus.ar.payload.shape()) for name in ("ar", "aw"))
        w, r, b = (new_stream(name, getattr(bus, name).payload.shape()) for name in "wrb")
        skid_buffer(m, "ar", ar, bus.ar, reset=True)
        skid_buffer(m, "aw", aw, bus.aw, reset=True)
        skid_buffer(m, "w", w, bus.w, reset=True)
        skid_buffer(m, "r", bus.r, r)
        skid_buffer(m, "b", bus.b, b)
        _return_by_id(m, r, [core.r for core in self.cores])
        _return_by_id(m, b, [core.b for core in self.cores])
        has_reads = self._share_reads(m, ar, r)
        owes_data = self._share_writes(m, aw, w)

        most_writes = 2 * BURSTS_IN_FLIGHT * len(self.cores)
        sent = fires(w) & w.p.last
        unanswered = level(m, "unanswered_writes", most_writes, up=sent, down=fires(b))
        moves = Cat(map(fires, (bus.ar, bus.aw, bus.w, bus.r, bus.b))).any()
        # Data that is not there yet excuses no missing response, for which it may be waiting.
        is_owed = (unanswered != 0) | Mux(owes_data, bus.w.valid, has_reads)
        is_waiting = is_owed & ~moves & ~r.valid & ~b.valid
        m.d.comb += self.has_timed_out.eq(watchdog(m, "silence", is_waiting, self.timeout))
        return m

    def _share_reads(self, m: Module, ar: Any, r: Any) -> Value:
        """Returns whether a read is open."""
        chosen = _round_robin(m, "reader", [core.ar for core in self.cores], ar.payload.shape())
        # `asked` is a cycle late, so two more bursts may pass the limit.
        beats, asked = Signal(range(2 * MOST_OPEN_BEATS), name="open_beats"), Signal(9)
        m.d.sync += [asked.eq(Mux(fires(ar), ar.p.len + 1, 0)), beats.eq(beats + asked - fires(r))]
        pass_on(m, chosen, ar, when=beats < MOST_OPEN_BEATS)
        m.d.comb += ar.payload.eq(chosen.payload)
        return beats != 0

    def _share_writes(self, m: Module, aw: Any, w: Any) -> Value:
        """Returns whether a burst whose address has passed lacks data."""
        chosen = _round_robin(m, "writer", [core.aw for core in self.cores], aw.payload.shape())
        granted, sender = fifo(m, "writers", range(len(self.cores)), _WRITES_AHEAD)
        pass_on(m, chosen, aw, granted)
        m.d.comb += [
            aw.payload.eq(chosen.payload),
            granted.payload.eq(chosen.p.id[ID_BITS:]),
            sender.ready.eq(fires(w) & w.p.last),
        ]
        for number, core in enumerate(self.cores):
            with m.If(sender.valid & (sender.payload == number)):
                wiring.connect(m, wiring.flipped(core.w), wiring.flipped(w))
        return sender.valid


def _round_robin(m: Module, name: str, requests: Sequence[Any], layout: Any) -> Any:
    """The first valid request after the one that passed last, with its number in its ID."""
    chosen, count = new_request(name, layout), len(requests)
    valid = named(m, f"{name}_requests", Cat(request.valid for request in requests))
    later = Signal(count, name=f"{name}_later")
    candidates = named(m, f"{name}_candidates", Mux(valid & later, valid & later, valid))
    m.d.comb += chosen.valid.eq(valid.any())
    for number, request in enumerate(requests):
        with m.If(candidates[number] & ~candidates[:number].any()):
            _copy(m, request.payload, chosen.payload, id=request.p.id | number << ID_BITS)
            m.d.comb += request.ready.eq(chosen.ready)
            with m.If(chosen.ready):
                m.d.sync += later.eq(-2 << number)
    return chosen


def _return_by_id(m: Module, responses: Any, cores: Sequence[Any]) -> None:
    owner = responses.p.id[ID_BITS:]
    for number, core in enumerate(cores):
        m.d.comb += core.valid.eq(responses.valid & (owner == number))
        _copy(m, responses.payload, core.payload, id=responses.p.id[:ID_BITS])
    m.d.comb += responses.ready.eq(Cat(map(fires, cores)).any())


def _copy(m: Module, source: Any, target: Any, **changes: Any) -> None:
    fields = {name: source[name] for name in source.shape().members}
    m.d.comb += assign(target, **fields | changes)
