"""The whole device."""

from typing import Any

from amaranth import Cat, Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import Queue
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.registers import COUNTER_BITS
from weftcore.hdl.common.axi import axi4_lite, connect_adapting, outer_axi4
from weftcore.hdl.common.pipeline import assign, delayed, registered
from weftcore.hdl.control.ecc_monitor import EccMonitor
from weftcore.hdl.control.front_end import FrontEnd
from weftcore.hdl.control.registers import Registers
from weftcore.hdl.control.scheduler import POSITION_LAG
from weftcore.hdl.core import Core, add_core, core_ports
from weftcore.hdl.lsu.arbiter import Arbiter


class Accelerator(wiring.Component):
    """Runs the commands of a ring in memory.

    m_axi : AXI4 manager
        Commands, operands and results. Bit 0 of an ID marks the reads of commands, and the bits
        above it are the core. With `axi_sideband`, `cache` and `prot` are 2, `lock` and `qos` 0.
    s_axil : AXI4-Lite subordinate
        The registers. They ignore `prot`.
    interrupt : out
        High while an enabled interrupt is pending.
    trace : out
        For a simulator or a logic analyser; it may stay unconnected. Bit 4c + q of `started` and
        of `retired` pulses for each command of queue q in core c, in order. `cycle` is the time,
        on the scale of the CYCLES counter.
    """

    m_axi: Any
    s_axil: Any
    interrupt: Signal
    trace: Any

    def __init__(self, config: Config | str = "int8") -> None:
        self.config = config = Config.resolve(config)
        queues = len(Queue) * config.cores
        trace = {"started": Out(queues), "retired": Out(queues), "cycle": Out(COUNTER_BITS)}
        super().__init__(
            {
                "m_axi": Out(outer_axi4(config, config.used_id_bits)),
                "s_axil": In(axi4_lite(sideband=config.axi_sideband)),
                "interrupt": Out(1),
                "trace": Out(wiring.Signature(trace)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.config
        m.submodules.registers = registers = Registers(config)
        front_end = FrontEnd(config)
        m.submodules.front_end = ResetInserter(registers.reset)(front_end)
        cores, port = self._lone_core(m) if config.cores == 1 else self._cores(m, registers.reset)

        connect_adapting(m, self.s_axil, registers.s_axil)
        connect_adapting(m, port.m_axi, self.m_axi)
        for one, other in (
            (registers.ring, front_end.ring),
            (registers.window, front_end.window),
            (front_end.progress, registers.progress),
            (front_end.fetch, cores[0].fetch),
        ):
            wiring.connect(m, one, other)
        for core, link, counters in zip(cores, front_end.cores, registers.counters, strict=True):
            wiring.connect(m, link, core.link)
            wiring.connect(m, registers.window, core.window)
            wiring.connect(m, registers.arguments, core.arguments)
            m.d.comb += [seen.eq(own) for seen, own in zip(counters, core.counters, strict=True)]
            m.d.comb += assign(
                core,
                soft_reset=registers.reset,
                is_idle=front_end.progress.is_idle | front_end.halt,
                clear_counters=registers.clear_counters,
            )
        # A reset keeps the oldest unfinished command's position, which has to catch up first.
        has_stood = front_end.halt & delayed(m, "halted", front_end.halt, POSITION_LAG, reset=True)
        m.d.comb += [
            front_end.stop.eq(registers.stop),
            front_end.timeout.eq(registers.command_timeout),
            front_end.bus_timed_out.eq(port.has_timed_out),
            port.timeout.eq(registers.bus_timeout),
            registers.may_reset.eq(Cat(has_stood, *(core.is_quiet for core in cores)).all()),
            self.interrupt.eq(registers.interrupt),
            self.trace.started.eq(Cat(core.link.activity.started for core in cores)),
            self.trace.retired.eq(Cat(core.link.activity.retired for core in cores)),
            self.trace.cycle.eq(cores[0].elapsed),
        ]
        if config.ecc:
            m.submodules.ecc_monitor = monitor = EccMonitor(config)
            wiring.connect(m, registers.ecc, monitor.registers)
            for link, core in zip(monitor.cores, cores, strict=True):
                wiring.connect(m, link, core.ecc)
        return m

    def _lone_core(self, m: Module) -> tuple[list[Any], Any]:
        """Returns the cores, and whatever drives the AXI port: here the core itself."""
        core = core_ports(self.config).create(path=("core",))
        add_core(m, self.config, core)
        return [core], core

    def _cores(self, m: Module, reset: Signal) -> tuple[list[Any], Any]:
        cores: list[Any] = [Core(self.config) for _ in range(self.config.cores)]
        arbiter = Arbiter(self.config)
        m.submodules.arbiter = ResetInserter(reset)(arbiter)
        occupied = Cat(core.link.activity.occupied for core in cores)
        others_work = registered(m, "others_work", occupied.any(), reset=True)
        for number, core in enumerate(cores):
            m.submodules[f"core_{number}"] = core
            wiring.connect(m, core.m_axi, arbiter.cores[number])
            m.d.comb += core.others_work.eq(others_work)
        return cores, arbiter
