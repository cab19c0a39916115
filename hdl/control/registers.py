"""The host's side of the device."""

from collections.abc import Iterable, Mapping
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import COMMAND_SET_VERSION
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import (
    BASE_REGISTERS,
    COUNTER_BITS,
    DEFAULT_BUS_TIMEOUT,
    DEFAULT_COMMAND_TIMEOUT,
    HIGH_WORDS,
    MAGIC,
    Control,
    Counter,
    Interrupt,
    Register,
    Status,
    counter_offset,
)
from weftcore.hdl.common.axi import Response, axi4_lite
from weftcore.hdl.common.byte_lanes import keep_bytes
from weftcore.hdl.common.guards import PAGE_SHIFT, window_port
from weftcore.hdl.common.pipeline import assign, fires, named, registered
from weftcore.hdl.control.ecc_monitor import ecc_registers
from weftcore.hdl.control.front_end import PROGRESS
from weftcore.hdl.control.ring_reader import ring_port
from weftcore.hdl.control.scope import arguments_port


class Registers(wiring.Component):
    """An AXI4-Lite subordinate that serves one read and one write at a time, each in three cycles.

    A soft reset raises `stop`, waits for `may_reset`, and pulses `reset` for the other blocks.
    If it cut a program short, that is reported as a fault which stops nothing: it stays until the
    next doorbell. While the memories are wiped, the doorbell does not reach the `ring`.
    """

    s_axil: Any
    interrupt: Signal
    ring: Any
    window: Any
    arguments: Any
    bus_timeout: Signal
    command_timeout: Signal
    ecc: Any
    progress: Any
    counters: Any
    clear_counters: Signal
    stop: Signal
    may_reset: Signal
    reset: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "s_axil": In(axi4_lite()),
                "interrupt": Out(1),
                "ring": Out(ring_port(config)),
                "window": Out(window_port(config)),
                "arguments": Out(arguments_port(config)),
                "bus_timeout": Out(32, init=DEFAULT_BUS_TIMEOUT),
                "command_timeout": Out(32, init=DEFAULT_COMMAND_TIMEOUT),
                **({"ecc": Out(ecc_registers(config))} if config.ecc else {}),
                "progress": In(PROGRESS),
                "counters": In(COUNTER_BITS).array(config.cores, len(Counter)),
                "clear_counters": Out(1),
                "stop": Out(1),
                "may_reset": In(1),
                "reset": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        progress = self.progress
        enabled = Signal(len(Interrupt))
        pending = Signal(len(Interrupt))
        is_wiping = self.ecc.is_wiping if self._config.ecc else Const(0)
        doorbell = Signal(32)
        m.d.comb += self.ring.doorbell.eq(Mux(is_wiping, 0, doorbell))
        is_idle = registered(m, "is_idle", progress.is_idle & ~is_wiping)
        is_faulted = named(m, "is_faulted", progress.fault != Fault.NONE)
        status = {
            Status.IDLE: is_idle,
            Status.FAULTED: is_faulted,
            Status.RESETTING: self.stop | is_wiping,
        }
        was_cut_short = Signal()
        cut_position = Signal(32)
        shows_cut = named(m, "shows_cut", was_cut_short & ~is_faulted)
        base = Signal(self._config.address_bits)
        limit = Signal(self._config.address_bits, init=(1 << 32) - 1)
        m.d.comb += assign(self.window, first_page=base[PAGE_SHIFT:], last_page=limit[PAGE_SHIFT:])
        ecc_settings, ecc_reports = self._ecc_registers(m)
        addresses = {
            Register.RING_BASE: self.ring.base,
            Register.WINDOW_BASE: base,
            Register.WINDOW_LIMIT: limit,
            **dict(zip(BASE_REGISTERS, self.arguments.bases, strict=True)),
        }
        settings = {
            **{register: address[:32] for register, address in addresses.items()},
            **{
                HIGH_WORDS[low]: address[32:]
                for low, address in addresses.items()
                if len(address) > 32
            },
            Register.RING_MASK: self.ring.mask,
            Register.DOORBELL: doorbell,
            Register.INTERRUPT_ENABLE: enabled,
            Register.BUS_TIMEOUT: self.bus_timeout,
            Register.COMMAND_TIMEOUT: self.command_timeout,
            Register.DYNAMIC_COUNT: self.arguments.count,
            **ecc_settings,
        }
        readable: dict[int, Any] = {
            **settings,
            **ecc_reports,
            Register.WINDOW_BASE: Cat(Const(0, PAGE_SHIFT), base[PAGE_SHIFT:32]),
            Register.WINDOW_LIMIT: Cat(Const(-1, PAGE_SHIFT), limit[PAGE_SHIFT:32]),
            Register.MAGIC: MAGIC,
            Register.VERSION: COMMAND_SET_VERSION,
            Register.IDENTITY: self._config.identity,
            Register.CONTROL: 0,
            Register.STATUS: Cat(status[bit] for bit in Status),
            Register.FETCHED: progress.fetched,
            Register.RETIRED: progress.retired,
            Register.FAULT: Mux(shows_cut, Fault.RESET_IN_MID_RUN, progress.fault),
            Register.FAULT_POSITION: Mux(
                is_faulted, progress.fault_position, Mux(was_cut_short, cut_position, 0)
            ),
            Register.FAULT_CORE: Mux(is_faulted, progress.fault_core, 0),
            Register.INTERRUPT_PENDING: pending,
        }
        readable |= self._counter_words(m)
        self._serve_reads(m, readable)
        control, acknowledged = self._serve_writes(m, settings, list(readable))

        # Becoming idle in the first cycles after a reset is not an event.
        has_work = Signal()
        with m.If(~progress.is_idle):
            m.d.sync += has_work.eq(1)
        raised = {
            Interrupt.DONE: has_work & is_idle & ~registered(m, "was_idle", is_idle),
            Interrupt.FAULT: is_faulted & ~registered(m, "was_faulted", is_faulted, reset=True),
        }
        events = Cat(raised[bit] for bit in Interrupt)
        m.d.sync += [
            pending.eq(pending & ~acknowledged | events),
            self.interrupt.eq((pending & enabled).any()),
            self.clear_counters.eq((control & Control.CLEAR_COUNTERS).any()),
            self.reset.eq(self.stop & self.may_reset & ~self.reset),
        ]
        with m.If(control & Control.RESET):
            m.d.sync += self.stop.eq(1)
        with m.If(doorbell != 0):
            m.d.sync += was_cut_short.eq(0)
        with m.If(self.reset):
            cuts_short = (progress.retired != doorbell) & ~is_faulted
            m.d.sync += [
                *(flag.eq(0) for flag in (self.stop, doorbell, has_work)),
                was_cut_short.eq(cuts_short),
                cut_position.eq(progress.fault_position),
                pending.eq(Mux(cuts_short, Interrupt.FAULT, 0)),
            ]
        return m

    def _ecc_registers(self, m: Module) -> tuple[dict[Register, Any], dict[Register, Any]]:
        """Those that the host writes, and those that it only reads."""
        if not self._config.ecc:
            return {}, {}
        ecc = self.ecc
        m.d.comb += [ecc.clear.eq(self.clear_counters), ecc.reset.eq(self.reset)]
        settings = {
            Register.ECC_TARGET: ecc.target,
            Register.ECC_DATA_FLIPS: ecc.data_flips,
            Register.ECC_CHECK_FLIPS: ecc.check_flips,
        }
        reports = {
            Register.ECC_CORRECTED: ecc.corrected,
            Register.ECC_UNCORRECTABLE: ecc.uncorrectable,
            Register.ECC_ADDRESS: ecc.address,
        }
        return settings, reports

    def _counter_words(self, m: Module) -> dict[int, Any]:
        """Reading a low word latches its high word for the next access, so the pair cannot tear."""
        ar, aw = self.s_axil.ar, self.s_axil.aw
        counters = {
            counter_offset(core, number) + half: counter
            for core, own in enumerate(self.counters)
            for number, counter in enumerate(own)
            for half in (0, 4)
        }
        count = named(m, "addressed_count", _chosen(counters, ar.p.addr, 0))
        is_high_word, pair = ar.p.addr[2], ar.p.addr[3:]

        is_latched = Signal()
        with m.If(fires(ar)):
            m.d.sync += is_latched.eq(~is_high_word)
            latched_pair = registered(m, "latched_pair", pair)
            latched_high = registered(m, "latched_high", count[32:])
        with m.Elif(fires(aw)):
            m.d.sync += is_latched.eq(0)
        high = Mux(is_latched & (latched_pair == pair), latched_high, count[32:])
        word = named(m, "counter_word", Mux(is_high_word, high, count[:32]))
        return dict.fromkeys(counters, word)

    def _serve_reads(self, m: Module, readable: dict[int, Any]) -> None:
        ar, r = self.s_axil.ar, self.s_axil.r
        m.d.sync += ar.ready.eq(ar.valid & ~ar.ready & ~r.valid)
        with m.If(fires(ar)):
            m.d.sync += [
                r.valid.eq(1),
                r.p.data.eq(_chosen(readable, ar.p.addr, 0)),
                r.p.resp.eq(_response(readable, ar.p.addr)),
            ]
        with m.Elif(r.ready):
            m.d.sync += r.valid.eq(0)

    def _serve_writes(
        self, m: Module, settings: dict[Register, Any], offsets: list[int]
    ) -> tuple[Value, Value]:
        """Returns the bits written in this cycle to CONTROL and to INTERRUPT_PENDING."""
        aw, w, b = self.s_axil.aw, self.s_axil.w, self.s_axil.b
        m.d.sync += aw.ready.eq(aw.valid & w.valid & ~aw.ready & ~b.valid)
        m.d.comb += w.ready.eq(aw.ready)
        with m.If(fires(aw)):
            m.d.sync += [b.valid.eq(1), b.p.resp.eq(_response(offsets, aw.p.addr))]
        with m.Elif(b.ready):
            m.d.sync += b.valid.eq(0)

        def is_written(register: Register) -> Value:
            return fires(aw) & (aw.p.addr[2:] == register // 4)

        written = named(m, "written", keep_bytes(w.p.data, w.p.strb))
        kept = named(m, "kept", Cat((~strobe).replicate(8) for strobe in w.p.strb))
        for register, setting in settings.items():
            with m.If(is_written(register)):
                m.d.sync += setting.eq(written | setting & kept)
        control, acknowledged = (
            named(m, f"{register.name.lower()}_bits", Mux(is_written(register), written[:8], 0))
            for register in (Register.CONTROL, Register.INTERRUPT_PENDING)
        )
        return control, acknowledged


def _response(offsets: Iterable[int], address: Value) -> Any:
    return _chosen(dict.fromkeys(offsets, Response.OKAY), address, Response.SLVERR)


def _chosen(words: Mapping[int, Any], address: Value, otherwise: int) -> Any:
    """The word at a byte address, through a tree of multiplexers: a simulator follows one path of
    that, where it would try every case of a switch.
    """
    if not words or len(address) == 2:
        return next(iter(words.values()), otherwise)
    half = 1 << len(address) - 1
    low = _chosen(
        {at: word for at, word in words.items() if not at & half}, address[:-1], otherwise
    )
    high = _chosen({at: word for at, word in words.items() if at & half}, address[:-1], otherwise)
    return low if low is high else Mux(address[-1], high, low)
