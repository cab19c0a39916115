"""Packed weights on the RTL."""

import pytest

import weftcore as wc
from support.effort import one_case_in
from support.packed import CASES
from weftcore.golden.spec.commands import Mma
from weftcore.sim.memory_model import MemoryModel
from weftcore.testbench import given
from weftcore.testbench.command_streams import command_streams
from weftcore.verification.execution import Target, targets
from weftcore.verification.properties import long_runs
from weftcore.verification.signoff.subjects import SUBJECTS
from weftcore.verification.streams import check_stream

SMALL, LLM = SUBJECTS["packed"].config, wc.Config.preset("llm")
CONFIGS = [
    pytest.param(SMALL, id="small", marks=pytest.mark.thorough),
    pytest.param(LLM, id="llm", marks=pytest.mark.long),
    pytest.param(SMALL.replace(cols=12, ecc=True, array=True), id="odd", marks=pytest.mark.long),
]


@pytest.mark.parametrize("config", CONFIGS)
def test_packing_changes_no_bit(config):
    with wc.Device(config) as device:
        for case in CASES:
            case.check(device)


@pytest.mark.thorough
@one_case_in(2)
@given(target=targets(SMALL, "compiled"), stream=command_streams(SMALL, [Mma], max_runs=4))
def test_random_commands(target, stream):
    check_stream(target, stream)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(
    "name", ["arithmetic.packed", "faults.packed", "faults.fields", "rates", "resets"]
)
def test_the_property_holds(config, name):
    long_runs(config)[name].check(Target(config, "compiled", MemoryModel(latency=9, stall=0.1)), 1)
