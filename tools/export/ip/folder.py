"""The folder that `weftcore verilog` writes."""

import json
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from weftcore.export.ip.benches.bench import TESTBENCH, testbench
from weftcore.export.ip.c_header import HEADER, c_header
from weftcore.export.ip.datasheet import datasheet
from weftcore.golden.spec.config import Config
from weftcore.verilog.convert import check_name, to_verilog
from weftcore.verilog.folders import MARK, write_folder
from weftcore.verilog.merging import merge_equal_modules
from weftcore.verilog.ports import Port, flat_ports
from weftcore.verilog.tops import FILE_LIST, design, file_list

# The design has no delays, but simulators refuse or warn if only some files of a chip have one.
_TIMESCALE = "`timescale 1ns / 1ps"

_CONSTRAINT = f"""\
# {MARK} Timing of the design by itself. Set the period of your clock, in ns.
set period 13.333
create_clock -name clk -period $period [get_ports clk]

# What lies outside may take a fifth of the period. There are no false or multi-cycle paths.
set outside [expr {{$period / 5}}]
set_input_delay -clock clk $outside [get_ports {{INPUTS}}]
set_output_delay -clock clk $outside [all_outputs]
"""

_MAKEFILE = f"""\
# {MARK}
#   make test                                 run the testbench in Icarus
#   make test ARGS=+waves=waves.vcd           and keep every signal
#   make test DESIGN="netlist.v cells.v ..."  run it on a netlist
#   make lint                                 Verilator's lint
#   make compile                              only compile the design, in Icarus
#   make check                                Yosys: no loop or latch, and one driver for each net
DESIGN = -f {FILE_LIST}

.PHONY: test lint compile check clean

test:
\tiverilog -g2012 -I test -s testbench -o testbench.vvp {TESTBENCH} $(DESIGN)
\tvvp -N testbench.vvp $(ARGS)

lint:
\tverilator --lint-only -f {FILE_LIST}

compile:
\tiverilog -g2012 -t null -f {FILE_LIST}

check:
\tyosys -q -f "verilog -sv" $$(cat {FILE_LIST}) \\
\t  -p "hierarchy -check -auto-top; proc; flatten; check -assert; select -assert-none t:*latch*"

clean:
\trm -f testbench.vvp
"""


def write_ip(top: str, config: Config, directory: Path, prefix: str = "weftcore") -> list[Path]:
    """Write the module `PREFIX_TOP` with all that goes with it. Other files stay as they are."""
    return write_folder(directory, ip_files(top, config, prefix))


def ip_files(top: str, config: Config, prefix: str = "weftcore") -> dict[str, str]:
    check_name(prefix)
    name = f"{prefix.removesuffix('_')}_{top}"
    component = design(top, config)
    modules = merge_equal_modules(to_verilog(component, name))
    verilog = {file: text.replace("\n", f"\n{_TIMESCALE}\n", 1) for file, text in modules.items()}
    bench = testbench(top, name, component, config)
    inputs = [port for port in flat_ports(component) if port.is_input]
    return {
        **verilog,
        FILE_LIST: file_list(verilog),
        f"{name}.sdc": _constraint(inputs),
        f"{name}.md": datasheet(name, component, config, verilog),
        f"{name}.core": _fusesoc_core(name, config, verilog, bench),
        HEADER: c_header(config, prefix.removesuffix("_")),
        "Makefile": _MAKEFILE,
        **bench,
    }


def _constraint(inputs: Iterable[Port]) -> str:
    patterns = ["rst", *(port.name + "[*]" * (len(port.value) > 1) for port in inputs)]
    return _CONSTRAINT.replace("INPUTS", " \\\n    ".join(patterns))


def _fusesoc_core(name: str, config: Config, verilog: Iterable[str], bench: Iterable[str]) -> str:
    def entry(path: str) -> str:
        if path == TESTBENCH:
            return f"{path}: {{file_type: systemVerilogSource}}"
        if path.endswith((".v", ".vh")):
            return f"{path}: {{file_type: systemVerilogSource, is_include_file: true}}"
        return f"{path}: {{file_type: user, copyto: {path}}}"

    def listed(entries: Iterable[str]) -> str:
        return "".join(f"\n      - {entry}" for entry in entries)

    return f"""\
CAPI=2:
# {MARK}
name: weftcore:ip:{name}:{metadata.version("weftcore")}
description: {json.dumps(f"weftcore in the configuration {config}")}

filesets:
  rtl:
    file_type: verilogSource
    files:{listed(verilog)}
  constraints:
    file_type: SDC
    files: [{name}.sdc]
  testbench:
    files:{listed(map(entry, bench))}

targets:
  default:
    filesets: [rtl, "is_toplevel ? (constraints)"]
    toplevel: {name}
  lint:
    filesets: [rtl]
    toplevel: {name}
    flow: lint
    flow_options: {{tool: verilator}}
  sim:
    filesets: [rtl, testbench]
    toplevel: testbench
    flow: sim
    flow_options: {{tool: icarus, iverilog_options: [-g2012]}}
"""
