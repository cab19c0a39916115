"""One core: its queues, its units and its memories."""

from typing import Any

from amaranth import Cat, Module, Mux, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import Queue
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import COUNTER_BITS, Counter
from weftcore.hdl.common.axi import core_axi4
from weftcore.hdl.common.guards import window_port
from weftcore.hdl.common.pipeline import assign, fires
from weftcore.hdl.common.replicated import Replicated
from weftcore.hdl.control.counters import SCRATCHPAD_PORTS, Counters
from weftcore.hdl.control.ecc_monitor import ecc_link
from weftcore.hdl.control.scheduler import Scheduler, link
from weftcore.hdl.control.scope import arguments_port
from weftcore.hdl.lsu.controller import LoadStoreController, fetch_port
from weftcore.hdl.matrix.unit import MatrixUnit
from weftcore.hdl.memories.accumulators import Accumulators
from weftcore.hdl.memories.scratchpad import Scratchpad
from weftcore.hdl.vector.unit import VectorUnit


def core_ports(config: Config) -> wiring.Signature:
    """`is_idle` and `others_work` are for the counters: the whole device has nothing to do, and
    some core has a command. Among several cores, the arbiter watches for a silent memory.
    """
    watch = {"timeout": In(32), "has_timed_out": Out(1)}
    return wiring.Signature(
        {
            "soft_reset": In(1),
            "link": In(link(config)),
            "window": In(window_port(config)),
            "arguments": In(arguments_port(config)),
            "fetch": In(fetch_port(config)),
            "m_axi": Out(core_axi4(config)),
            "is_quiet": Out(1),
            **(watch if config.cores == 1 else {"others_work": In(1)}),
            **({"ecc": In(ecc_link(config))} if config.ecc else {}),
            "is_idle": In(1),
            "clear_counters": In(1),
            "counters": Out(COUNTER_BITS).array(len(Counter)),
            "elapsed": Out(COUNTER_BITS),
        }
    )


class Core(Replicated):
    """One of several. They are all the same circuit, and none knows its number."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(core_ports(config))

    @property
    def kind(self) -> str:
        """A design has one configuration, and so one kind of core."""
        return "core"

    def build(self) -> Module:
        m = Module()
        add_core(m, self._config, self)
        return m


def add_core(m: Module, config: Config, ports: Any) -> None:
    """Put the blocks of a core in `m`, behind these `core_ports`."""

    def block(name: str, component: Any) -> Any:
        m.submodules[name] = ResetInserter(ports.soft_reset)(component)
        return component

    scheduler = block("scheduler", Scheduler(config))
    lsu = block("lsu", LoadStoreController(config, commands_lead=True))
    matrix = block("matrix", MatrixUnit(config))
    vector = block("vector", VectorUnit(config))
    scratchpad = block("scratchpad", Scratchpad(config, readers=4, writers=2))
    accumulators = block("accumulators", Accumulators(config))
    counters = block("counters", Counters(config))

    commands, outcomes = scheduler.commands, scheduler.outcomes
    for one, other in (
        (wiring.flipped(ports.link), scheduler.link),
        (wiring.flipped(ports.arguments), scheduler.arguments),
        (wiring.flipped(ports.m_axi), lsu.m_axi),
        (wiring.flipped(ports.window), lsu.window),
        (wiring.flipped(ports.fetch), lsu.fetch),
        (scheduler.link.activity, counters.activity),
        (commands[Queue.LOAD], lsu.loads),
        (commands[Queue.MATRIX], matrix.commands),
        (commands[Queue.VECTOR], vector.commands),
        (commands[Queue.STORE], lsu.stores),
        (lsu.load_outcome, outcomes[Queue.LOAD]),
        (matrix.outcome, outcomes[Queue.MATRIX]),
        (vector.outcome, outcomes[Queue.VECTOR]),
        (lsu.store_outcome, outcomes[Queue.STORE]),
        # In order of priority: the ports whose pipelines cannot stall come first.
        (matrix.activation_reads, scratchpad.reads[0]),
        (matrix.weight_reads, scratchpad.reads[1]),
        (vector.reads, scratchpad.reads[2]),
        (lsu.scratchpad_reads, scratchpad.reads[3]),
        (vector.writes, scratchpad.writes[0]),
        (lsu.scratchpad_writes, scratchpad.writes[1]),
        (matrix.accumulators, accumulators.update),
        (vector.drain, accumulators.drain),
    ):
        wiring.connect(m, one, other)

    m.d.comb += [unit.halt.eq(scheduler.link.halt) for unit in (lsu, matrix, vector)]
    m.d.comb += [
        ports.is_quiet.eq(lsu.is_quiet),
        counters.clear.eq(ports.clear_counters),
        *(seen.eq(own) for seen, own in zip(ports.counters, counters.values, strict=True)),
        ports.elapsed.eq(counters.elapsed),
    ]
    bus = lsu.m_axi
    m.d.comb += assign(
        counters.events,
        is_idle=ports.is_idle,
        is_active=matrix.is_active,
        lost_bank=matrix.lost_bank,
        is_preparing=matrix.is_preparing,
        beat_read=fires(bus.r),
        beat_written=fires(bus.w),
        copied=lsu.copied,
        not_finite=vector.not_finite,
        strobes=Mux(fires(bus.w), bus.w.p.strb, 0),
        matrix=matrix.work,
        vector=vector.work,
        scratchpad=_scratchpad_accesses(scratchpad),
        # The vector unit asks for a row again while it waits for a bank.
        accumulators=Cat(
            accumulators.update.read,
            accumulators.update.write,
            vector.drain.rows.valid & fires(vector.reads.requests),
        ),
    )
    if config.cores == 1:
        m.d.comb += [lsu.timeout.eq(ports.timeout), ports.has_timed_out.eq(lsu.has_timed_out)]
    else:
        m.d.comb += counters.events.others_work.eq(ports.others_work)
    if config.ecc:
        wiring.connect(m, wiring.flipped(ports.ecc.scratchpad), scratchpad.ecc)
        wiring.connect(m, wiring.flipped(ports.ecc.accumulators), accumulators.ecc)
        m.d.comb += lsu.is_corrupt.eq(ports.ecc.has_failed)
        with m.If(ports.ecc.has_failed):
            m.d.comb += scheduler.link.alarm.eq(Fault.UNCORRECTABLE)


def _scratchpad_accesses(scratchpad: Scratchpad) -> Any:
    """A bit for each port. A request for no bytes reaches no bank."""
    requests = [(port.requests, port.requests.payload) for port in scratchpad.reads]
    requests += [(port, port.p.access) for port in scratchpad.writes]
    assert len(requests) == SCRATCHPAD_PORTS, "a port of the scratchpad is not counted"
    return Cat(fires(port) & (own.even.is_needed | own.odd.is_needed) for port, own in requests)
