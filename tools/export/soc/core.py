"""The accelerator as a LiteX core."""

import json
import re
from pathlib import Path
from typing import Any

from litedram.frontend.axi import LiteDRAMAXI2Native
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
from migen import ClockSignal, Instance, ResetSignal

from weftcore.export.soc.narrow_port import NarrowPort
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.registers import REGISTER_ADDRESS_BITS
from weftcore.hdl import Accelerator
from weftcore.sim.build import design_fingerprint
from weftcore.sim.build_cache import cached
from weftcore.sim.progress import Progress
from weftcore.verilog.convert import to_verilog
from weftcore.verilog.folders import write_folder
from weftcore.verilog.merging import merge_equal_modules
from weftcore.verilog.ports import flat_ports

MODULE = "weftcore_accelerator"
_PLATFORM_IN_C = [Path(__file__).parent / "firmware" / f"weftcore_litex.{kind}" for kind in "ch"]


def add_weftcore(soc: Any, config: Config | str = "tiny") -> "Weftcore":
    """Give a LiteX SoC the accelerator, as `soc.weftcore`: its registers on the bus, a LiteDRAM
    port of its own, and its interrupt. Call it after `add_sdram`.
    """
    if not hasattr(soc, "sdram"):
        raise Error("the SoC has no LiteDRAM: call add_sdram first, or connect a Weftcore yourself")
    if not soc.irq.enabled:
        raise Error("the SoC has no CPU with interrupts: connect a Weftcore yourself")
    if hasattr(soc, "weftcore"):
        raise Error("the SoC has an accelerator already: for more, give the configuration cores")
    soc.weftcore = core = Weftcore(soc.platform, config)
    region = SoCRegion(size=1 << REGISTER_ADDRESS_BITS, cached=False)
    soc.bus.add_slave("weftcore", core.registers, region)
    soc.irq.add("weftcore", use_loc_if_exists=True)

    crossbar, bits = soc.sdram.crossbar, core.memory.data_width
    if bits < crossbar.controller.data_width:
        core.narrowing = NarrowPort(crossbar.get_port(), bits)
        port = core.narrowing.port
    else:
        port = crossbar.get_port(data_width=bits)
    origin = soc.bus.regions["main_ram"].origin
    core.bridge = LiteDRAMAXI2Native(core.memory, port, base_address=origin)
    return core


class Weftcore(LiteXModule):
    """The accelerator in the clock domain `sys`. A build writes its Verilog, and the C driver's
    platform, to the folder `weftcore` of LiteX's output.

    registers : AXI4-Lite subordinate
        4 KiB. Higher bits of an address are ignored.
    memory : AXI4 manager
        Commands, operands and results.
    ev : LiteX's event manager
        Its event `attention` is the level of the accelerator's interrupt.
    """

    specials: Any

    def __init__(self, platform: Any, config: Config | str = "tiny") -> None:
        self._platform, self.config = platform, Config.resolve(config)
        ports = {port.name: port for port in flat_ports(_interface(self.config))}
        self.registers = AXILiteInterface(data_width=32, address_width=32)
        self.memory = AXIInterface(
            data_width=self.config.bus_bits,
            address_width=len(ports["m_axi_araddr"].value),
            id_width=len(ports["m_axi_arid"].value),
        )
        self.ev = EventManager()
        self.ev.attention = EventSourceLevel(name="attention")
        self.ev.finalize()

        pins = {"i_clk": ClockSignal(), "i_rst": ResetSignal()}
        pins["o_interrupt"] = self.ev.attention.trigger
        for prefix, bus in ("s_axil", self.registers), ("m_axi", self.memory):
            for name, port in ports.items():
                if found := re.fullmatch(f"{prefix}_(aw|ar|w|b|r)(.+)", name):
                    signal = getattr(getattr(bus, found[1]), found[2])
                    pins[f"{'i' if port.is_input else 'o'}_{name}"] = signal[: len(port.value)]
        self.specials += Instance(MODULE, name="weftcore", **pins)

    def do_finalize(self) -> None:
        # Without a Builder, LiteX works in the directory of the build.
        folder = Path(self._platform.output_dir or ".", "weftcore")
        verilog = _verilog(self.config)
        write_folder(folder, verilog | {path.name: path.read_text() for path in _PLATFORM_IN_C})
        for name in verilog:
            self._platform.add_source(str(folder / name))


def _interface(config: Config) -> Accelerator:
    accelerator = Accelerator(config)
    # Only its ports are read, so Amaranth is not to warn that it was never elaborated.
    accelerator._MustUse__used = True  # pyright: ignore[reportAttributeAccessIssue]
    return accelerator


def _verilog(config: Config) -> dict[str, str]:
    def convert(_: Path) -> bytes:
        return json.dumps(merge_equal_modules(to_verilog(Accelerator(config), MODULE))).encode()

    with Progress(f"writing the Verilog of {config}, once") as progress:
        return json.loads(cached([MODULE, *design_fingerprint(config)], convert, progress))
