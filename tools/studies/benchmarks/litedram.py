"""LiteDRAM's own controller in Verilator, with the timings of one of our DDR3 parts."""

import ctypes
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec.dram import DramPart
from weftcore.golden.spec.errors import Error
from weftcore.sim import toolchain
from weftcore.sim.native import Recipe
from weftcore.sim.requirements import require

# Its cycle is four of the DRAM's clocks, and moves one burst.
_PHASES = 4
_ROW_BITS = 16
_MOST_CYCLES_PER_ACCESS = 100


def require_litedram() -> None:
    require("litedram")
    if missing := toolchain.missing_tools():
        raise Error(f"LiteDRAM cannot be compiled: {missing}")


def litedram_clocks(
    part: DramPart, bursts: NDArray[Any], writes: NDArray[Any], *, one_port: bool = False
) -> int:
    """The DRAM's clocks for these accesses. They enter the queues of the controller's banks, or
    with `one_port` a port of its crossbar, which serves one bank at a time.
    """
    arrays = np.ascontiguousarray(bursts, np.uint32), np.ascontiguousarray(writes, np.uint8)
    limit = _MOST_CYCLES_PER_ACCESS * len(bursts)
    if cycles := _library(part).litedram_run(
        *(x.ctypes for x in arrays), len(bursts), one_port, limit
    ):
        return _PHASES * cycles
    raise Error(f"LiteDRAM did not finish {len(bursts):,} accesses in {limit:,} cycles")


@cache
def _library(part: DramPart) -> ctypes.CDLL:
    require_litedram()
    recipe = Recipe((Path(__file__).with_suffix(".cpp"),), as_written=True)
    library = ctypes.CDLL(str(recipe.build({"litedram.v": _verilog(part)}, "LiteDRAM")))
    pointer, number = ctypes.c_void_p, ctypes.c_uint64
    library.litedram_run.argtypes = [pointer, pointer, number, ctypes.c_bool, number]
    library.litedram_run.restype = number
    return library


def _verilog(part: DramPart) -> str:
    """Two controllers, of which the second is behind a crossbar."""
    from litedram.core.crossbar import LiteDRAMCrossbar
    from migen import Array, Cat, Module, Mux, Signal
    from migen.fhdl.verilog import convert

    names = "one_port", "valid", "is_write", "ready", "served"
    ports = [*(Signal(name_override=name) for name in names), Signal(32, name_override="burst")]
    one_port, valid, is_write, ready, served, burst = ports
    direct, behind, top = _controller(part), _controller(part), cast(Any, Module())
    crossbar = LiteDRAMCrossbar(behind.interface)
    top.submodules += [direct, behind, crossbar]
    request = crossbar.get_port().cmd

    def banks(controller: Any) -> list[Any]:
        return [getattr(controller.interface, f"bank{number}") for number in range(part.banks)]

    column_bits = _bits(part.row_bytes // part.burst_bytes)
    row_start = column_bits + _bits(part.banks)
    chosen = burst[column_bits:row_start]
    for number, bank in enumerate(banks(direct)):
        top.comb += [
            bank.valid.eq(valid & ~one_port & (chosen == number)),
            bank.we.eq(is_write),
            bank.addr.eq(Cat(burst[:column_bits], burst[row_start:])),
        ]
    every_bank = banks(direct) + banks(behind)
    top.comb += [
        request.valid.eq(valid & one_port),
        request.we.eq(is_write),
        request.addr.eq(burst),
        ready.eq(Mux(one_port, request.ready, Array(x.ready for x in banks(direct))[chosen])),
        served.eq(reduce(or_, (bank.rdata_valid | bank.wdata_ready for bank in every_bank))),
    ]
    return str(convert(top, set(ports), name="litedram"))


def _controller(part: DramPart) -> Any:
    """Its timings are rounded up to its cycles. The PHY's latencies are those of its own model."""
    from litedram.common import GeomSettings, TimingSettings
    from litedram.core.controller import ControllerSettings, LiteDRAMController
    from litedram.phy.model import get_sdram_phy_settings

    hertz = part.data_rate * 1e6 / (2 * _PHASES)
    phy: Any = get_sdram_phy_settings("DDR3", part.width_bits, hertz)
    assert (phy.nphases, phy.cl, phy.cwl) == (_PHASES, part.cl, part.cwl), (
        "the PHY has other latencies"
    )
    clocks = {
        "tRP": part.rp,
        "tRCD": part.rcd,
        "tWR": part.wr,
        "tWTR": part.wtr_l,
        "tREFI": part.refi,
        "tRFC": part.rfc,
        "tFAW": part.faw,
        "tCCD": part.ccd_l,
        "tRRD": part.rrd_l,
        "tRC": part.ras + part.rp,
        "tRAS": part.ras,
    }
    timing = TimingSettings(**{key: -(-own // _PHASES) for key, own in clocks.items()}, tZQCS=None)
    columns = part.row_bytes * 8 // part.width_bits
    geometry = GeomSettings(_bits(part.banks), _ROW_BITS, _bits(columns))
    depth = part.queue_depth
    policy = ControllerSettings(cmd_buffer_depth=depth, read_time=depth, write_time=depth)
    return LiteDRAMController(phy, geometry, timing, hertz, policy)


def _bits(count: int) -> int:
    return count.bit_length() - 1
