"""cocotb tests of the example dot product, built for four terms of BF16."""

import cocotb
import pytest
from cocotb.clock import Clock
from cocotb.triggers import RisingEdge, SimTimeoutError
from in_cocotb import adapter

import weftcore as wc
from weftcore.testbench import UnitMismatch, check_unit_in_cocotb


@cocotb.test(timeout_time=1, timeout_unit="us", expect_error=SimTimeoutError)
async def a_hang_ends_at_the_time_limit_and_later_tests_still_run(dut):
    async def waits_for_ever(dut, operations):
        while True:
            await RisingEdge(dut.clk)

    Clock(dut.clk, 10, "ns").start()
    await check_unit_in_cocotb(dut, waits_for_ever, mode="bf16", count=11)


@cocotb.test()
async def an_adapter_must_be_async(dut):
    with pytest.raises(wc.Error, match="async def"):
        await check_unit_in_cocotb(dut, lambda dut, operations: [0], mode="bf16", count=11)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def it_is_hopper_and_not_ampere(dut):
    Clock(dut.clk, 10, "ns").start(start_high=False)
    report = await check_unit_in_cocotb(dut, adapter, mode="bf16", shape=4, count=1_200)
    assert report.checked == 2_400
    with pytest.raises(UnitMismatch) as caught:
        await check_unit_in_cocotb(dut, adapter, gpu="ampere", mode="bf16", shape=4, count=110)
    assert "the arithmetic of hopper or blackwell or blackwell_mx" in caught.value.explanations
