"""Check dot_product.sv against Hopper, as a cocotb test in Icarus.

Arguments such as ALIGNMENT_BITS=24 set the unit's parameters.
"""

import sys
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import RisingEdge
from cocotb_tools.runner import get_results, get_runner

from weftcore.testbench import check_unit_in_cocotb, to_bits


async def adapter(dut: Any, operations: list) -> list[int]:
    dut.rst.value, dut.in_valid.value, dut.out_ready.value = 1, 0, 1
    await RisingEdge(dut.clk)
    dut.rst.value, sent, results = 0, 0, []
    while len(results) < len(operations):
        dut.in_valid.value = sent < len(operations)
        if sent < len(operations):
            dut.in_a.value, dut.in_b.value, dut.in_c.value = map(to_bits, operations[sent])
        await RisingEdge(dut.clk)
        sent += bool(dut.in_valid.value and dut.in_ready.value)
        if dut.out_valid.value:
            results.append(int(dut.out_d.value))
    return results


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def equals_hopper(dut: Any) -> None:
    Clock(dut.clk, 10, "ns").start(start_high=False)
    report = await check_unit_in_cocotb(dut, adapter, gpu="hopper", mode="fp16", count=1_200)
    cocotb.log.info(report)


if __name__ == "__main__":
    runner = get_runner("icarus")
    runner.build(
        sources=[Path(__file__).with_name("dot_product.sv")],
        hdl_toplevel="dot_product",
        parameters=dict(argument.split("=") for argument in sys.argv[1:]),
        timescale=("1ns", "1ns"),
        always=True,
    )
    # By default cocotb rewrites the assertions of every library too, which takes seconds.
    settings = {"COCOTB_REWRITE_ASSERTION_FILES": "in_cocotb.py"}
    results = runner.test(test_module="in_cocotb", hdl_toplevel="dot_product", extra_env=settings)
    _, failed = get_results(results)
    sys.exit(failed)
