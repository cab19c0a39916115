"""From a model and a board to a simulated run, or to a bitstream and its firmware."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from weftcore.compiler.ir import Array
from weftcore.export.soc.boards import BAUD_RATE, Board
from weftcore.export.soc.firmware import build
from weftcore.export.soc.inference import Inference
from weftcore.export.synthesis import ecp5
from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.sim.requirements import require
from weftcore.sim.toolchain import missing_tools
from weftcore.verilog.folders import with_checksums, write_folder
from weftcore.verilog.tops import FILE_LIST, file_list

_BITSTREAM, _ROUTER_LOG, _UART_LOG = "soc.bit", "nextpnr.log", "uart.log"
# All that a build may write at the top of its folder.
FOLDER_ENTRIES = ("gateware", "firmware", build.FIRMWARE, _BITSTREAM, _ROUTER_LOG, _UART_LOG)

_PACKAGES = ("litex", "litedram", "litex-boards", "migen", "pythondata-cpu-vexriscv")
# The report's keys, by the firmware's words for them.
_COUNTS = {
    "cycles": "cycles of the accelerator",
    "host_cycles": "cycles of weftcore_run",
    "interrupts": "interrupts",
}


class SocResult(NamedTuple):
    """`outputs` are the model's, if it was simulated."""

    report: dict[str, Any]
    outputs: dict[str, Array]


def check_board(board: Board, config: Config, *, only_files: bool = False) -> None:
    """Refuses what would otherwise fail after minutes."""
    cells = config.pe_rows * config.pe_cols * config.cores * config.has_array
    if board.multipliers and cells > board.multipliers:
        raise Error(
            f"the systolic arrays of {config} need {cells:,} multipliers, and the FPGA of "
            f"{board.name} has {board.multipliers}: take a smaller configuration, such as tiny"
        )
    needs_fpga_tools = board.fpga is not None and not only_files
    require(*_PACKAGES, *build.PROGRAMS, *ecp5.PROGRAMS * needs_fpga_tools)
    if not (board.fpga or only_files) and (reason := missing_tools()):
        raise Error(f"the SoC cannot be simulated: {reason}")


def build_soc(
    model: ImportedModel,
    inputs: Mapping[str, Any],
    board: Board,
    config: Config,
    folder: Path | None = None,
    *,
    seed: int = 1,
    only_files: bool = False,
) -> SocResult:
    """Simulate the SoC, or make an FPGA's bitstream; with `only_files`, do neither."""
    check_board(board, config, only_files=only_files)
    inference = Inference.of(model, inputs, config, board)
    # LiteX is optional.
    from weftcore.export.soc.bitstream import bitstream_of
    from weftcore.export.soc.gateware import elaborate
    from weftcore.export.soc.simulation import SimulatedBoard

    gateware = elaborate(board, config)
    sources = build.sources(gateware.headers) | inference.files
    firmware = build.make(build.FIRMWARE, sources)
    inference.check_room(firmware)
    files: build.Files = {
        **{f"gateware/{name}": x for name, x in (gateware.verilog | gateware.constraints).items()},
        f"gateware/{FILE_LIST}": file_list(gateware.verilog),
        **{f"firmware/{name}": x for name, x in sources.items()},
        build.FIRMWARE: firmware,
    }
    if folder:
        with_checksums(folder, files)  # Its refusals come before the long work.
    report = {"board": board.name, "config": config.to_dict(), "firmware": build.FIRMWARE}
    report |= {"firmware_bytes": len(firmware)} | dict.fromkeys(["matches_golden", *_COUNTS])
    outputs: dict[str, Array] = {}

    if board.fpga and not only_files:
        bitstream = bitstream_of(gateware, board, seed)
        report |= bitstream.report | {"bitstream": _BITSTREAM, "baud_rate": BAUD_RATE}
        files |= {_BITSTREAM: bitstream.contents, _ROUTER_LOG: bitstream.log}
    elif not only_files:
        with SimulatedBoard(gateware, f"the SoC of {config}") as simulated:
            uart = simulated.run_firmware(gateware.dram_origin, firmware)
            if failure := re.search("^ERROR: (.*)", uart, re.M):
                raise Error(f"the firmware stopped: {failure[1]}")
            address = gateware.dram_origin + inference.outputs_offset
            collected = simulated.read_memory(address, inference.output_bytes)
        difference, outputs = inference.difference(collected), inference.outputs(collected)
        report |= {"matches_golden": difference is None, "difference": difference, "uart": uart}
        for key, words in _COUNTS.items():
            report[key] = int(re.findall(rf"^{words}: (\d+)$", uart, re.M)[0])
        files[_UART_LOG] = uart
    if folder:
        write_folder(folder, files)
    return SocResult(report, outputs)
