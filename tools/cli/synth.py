"""Synthesize a design, and report its size, clock rate and power.

The exit status is 1 if the design does not fit the FPGA, or misses --mhz after routing.

  weftcore synth --target ecp5 --config tiny --device 25k
  weftcore synth --target xilinx --config tiny
  weftcore synth --target asic --config tiny --json tiny.json
"""

import argparse
import math
from pathlib import Path
from typing import Any

from weftcore.cli.options import add_config, add_top, option_type, refuse_options
from weftcore.golden.spec.errors import Error
from weftcore.reports.exit_status import FALLS_SHORT

_OPTIONS = {
    "ecp5": ("device", "mhz", "until", "seed"),
    "xilinx": ("family",),
    "asic": ("liberty", "timing", "power"),
}
_rate = option_type("a clock rate in MHz, such as 75", lambda mhz: 0 < mhz < math.inf)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", required=True, type=str.lower, choices=list(_OPTIONS))
    add_top(parser)
    add_config(parser)
    parser.add_argument("--json", metavar="FILE", help="the report")
    parser.add_argument("-o", "--output", metavar="DIR", help="keep the Verilog and the netlist")
    fpga = parser.add_argument_group("ecp5")
    fpga.add_argument("--device", metavar="NAME", help="25k, 45k or 85k (default: 85k)")
    fpga.add_argument("--mhz", type=_rate, help="the clock rate to aim for (default: 75)")
    fpga.add_argument(
        "--until",
        choices=["synthesis", "placement", "routing"],
        help="the last stage to run (default: routing)",
    )
    fpga.add_argument("--seed", type=int, metavar="N", help="for the placer (default: 1)")
    parser.add_argument_group("xilinx").add_argument(
        "--family",
        type=str.lower,
        choices=["xc7", "xcu", "xcup"],
        help="7 series, UltraScale or UltraScale+ (default: xc7)",
    )
    asic = parser.add_argument_group("asic")
    asic.add_argument(
        "--liberty", type=Path, metavar="FILE", help="the standard cells (default: OSU 0.18 µm)"
    )
    asic.add_argument(
        "--timing",
        action=argparse.BooleanOptionalAction,
        help="find the clock rate, which the power needs too (default: yes)",
    )
    asic.add_argument(
        "--power",
        action=argparse.BooleanOptionalAction,
        help="simulate the testbench, and estimate power from its activity (default: yes)",
    )


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.output_files import check_outputs, write_json
    from weftcore.export.synthesis import flow
    from weftcore.golden.spec.config import Config
    from weftcore.reports.document import make_report
    from weftcore.reports.synthesis import print_synthesis

    config = Config.resolve(arguments.config)
    check_outputs(
        {"--json": arguments.json}, [arguments.config, arguments.liberty], arguments.output
    )
    options = _flow_options(arguments)
    folder = None if arguments.output is None else Path(arguments.output)
    flows = {"ecp5": flow.for_ecp5, "xilinx": flow.for_xilinx, "asic": flow.for_asic}
    report = make_report(**flows[arguments.target](arguments.top, config, folder=folder, **options))
    write_json(arguments.json, report)
    print(f"The {arguments.top} of the configuration {config}")
    print_synthesis(report)
    is_slow = report["stage"] == "routing" and report["clock_mhz"] < report["goal_mhz"]
    return FALLS_SHORT if is_slow or not report.get("fits", True) else 0


def _flow_options(arguments: argparse.Namespace) -> dict[str, Any]:
    for target in _OPTIONS.keys() - {arguments.target}:
        refuse_options(arguments, _OPTIONS[target], f"{{}} belongs to --target {target}")
    if arguments.power and arguments.timing is False:
        raise Error("--power needs the clock rate, which --no-timing leaves out")
    given = {name: getattr(arguments, name) for name in _OPTIONS[arguments.target]}
    return {name: value for name, value in given.items() if value is not None}
