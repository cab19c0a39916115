"""Verification of Amaranth and Verilog designs, in the manner of cocotb. See docs/testbench.md."""

from weftcore.testbench import strategies
from weftcore.testbench.axi_checker import AxiChecker
from weftcore.testbench.axi_lite_host import AxiLiteHost
from weftcore.testbench.axi_memory import AxiMemory
from weftcore.testbench.bench import Agent, Bench
from weftcore.testbench.bits import from_bits, to_bits
from weftcore.testbench.coverage import Coverage
from weftcore.testbench.designs.verilog import Verilog
from weftcore.testbench.failures import DesignFailure, Failure, Mismatch, ProtocolViolation, Timeout
from weftcore.testbench.mma import check_mma
from weftcore.testbench.output_array import check_output_array
from weftcore.testbench.products import check_multiply, measure_multiply, multiply
from weftcore.testbench.properties import given
from weftcore.testbench.scoreboard import Scoreboard, assert_equal
from weftcore.testbench.streams import Driver, Monitor
from weftcore.testbench.units.in_cocotb import check_unit_in_cocotb
from weftcore.testbench.units.on_bench import check_unit
from weftcore.testbench.units.reports import UnitMismatch, UnitReport

__all__ = [
    "Agent",
    "AxiChecker",
    "AxiLiteHost",
    "AxiMemory",
    "Bench",
    "Coverage",
    "DesignFailure",
    "Driver",
    "Failure",
    "Mismatch",
    "Monitor",
    "ProtocolViolation",
    "Scoreboard",
    "Timeout",
    "UnitMismatch",
    "UnitReport",
    "Verilog",
    "assert_equal",
    "check_mma",
    "check_multiply",
    "check_output_array",
    "check_unit",
    "check_unit_in_cocotb",
    "from_bits",
    "given",
    "measure_multiply",
    "multiply",
    "strategies",
    "to_bits",
]
