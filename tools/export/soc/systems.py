"""The LiteX SoC of each board: VexRiscv, a boot ROM, SRAM, a UART, LiteDRAM and the accelerator."""

from pathlib import Path
from typing import Any

from litedram.modules import MT48LC16M16
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import GenericPlatform, Pins, Subsignal
from litex.build.io import CRG
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import wishbone
from litex_boards.targets import radiona_ulx3s

from weftcore.export.soc.boards import BAUD_RATE, CLOCK_MHZ, Board
from weftcore.export.soc.core import add_weftcore
from weftcore.golden.spec.config import Config

_CLOCK_HZ = CLOCK_MHZ * 1_000_000
_AROUND_THE_CPU: dict[str, Any] = {
    "cpu_type": "vexriscv",
    "cpu_variant": "standard",
    "integrated_rom_size": 4 << 10,
    "integrated_sram_size": 32 << 10,
    "bus_bursting": True,
    "timer_uptime": True,
}


def system_of(board: Board, config: Config) -> Any:
    """It has no L2 cache, which would stand between the CPU and the accelerator's results."""
    soc = _ulx3s() if board.fpga else _simulated(board.dram_width(config))
    add_weftcore(soc, config)
    return soc


def _ulx3s() -> Any:
    return radiona_ulx3s.BaseSoC(
        device="LFE5U-85F",
        sys_clk_freq=_CLOCK_HZ,
        with_led_chaser=False,
        uart_baudrate=BAUD_RATE,
        l2_size=0,
        **_AROUND_THE_CPU,
    )


def _simulated(dram_bits: int) -> Any:
    """With two more ports for the simulator: `debug`, a manager on the bus, and `dram_is_used`."""
    debug = wishbone.Interface(data_width=32, address_width=32, addressing="word")
    stream = {"valid": 1, "ready": 1, "data": 8}
    serial = (
        Subsignal(f"{side}_{name}", Pins(bits))
        for side in ("source", "sink")
        for name, bits in stream.items()
    )
    pins = [("clk", 0, Pins(1)), ("dram_is_used", 0, Pins(1)), ("serial", 0, *serial)]
    platform = _SimulatedPlatform("simulated", pins + debug.get_ios("debug"))

    soc: Any = SoCCore(platform, _CLOCK_HZ, uart_name="sim", **_AROUND_THE_CPU)
    soc.crg = CRG(platform.request("clk"))
    chip = MT48LC16M16(_CLOCK_HZ, "1:1")
    soc.sdrphy = SDRAMPHYModel(chip, data_width=dram_bits, clk_freq=_CLOCK_HZ)
    soc.add_sdram("sdram", phy=soc.sdrphy, module=chip, l2_cache_size=0)
    soc.bus.add_master("debug", debug)
    soc.comb += debug.connect_to_pads(platform.request("debug"), mode="slave")
    (phase,) = soc.sdrphy.dfi.phases
    is_used: Any = platform.request("dram_is_used")
    soc.comb += is_used.eq(phase.wrdata_en | phase.rddata_en)
    return soc


class _SimulatedPlatform(GenericPlatform):
    """Only writes the Verilog. LiteX's own would link a simulator that needs more libraries."""

    def build(self, fragment: Any, build_dir: str = ".", build_name: str = "top", **_: Any) -> None:
        design = fragment.get_fragment()
        self.finalize(design)
        # With one block for each signal, Verilator sees no loop where there is none.
        output = self.get_verilog(design, name=build_name, regular_comb=False)
        for name, text in {f"{build_name}.v": output.main_source, **output.data_files}.items():
            Path(build_dir, name).write_text(text)
