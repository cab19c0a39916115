"""Golden operator = machine model = RTL, for the float lanes' operators and the moves."""

import pytest
from hypothesis import strategies as st

from support.configs import SMALL_FULL
from support.effort import one_case_in
from weftcore.golden.spec.config import Config
from weftcore.testbench import given
from weftcore.verification.attention_layers import attention_layers
from weftcore.verification.execution import targets
from weftcore.verification.float_calls import FLOAT_OPERATORS, float_calls
from weftcore.verification.float_networks import float_networks
from weftcore.verification.results import check_call, check_graph

CRAMPED = {"scratchpad_kib": 32, "accumulator_kib": 1}
CONFIGS = [
    Config.preset("full").replace(**CRAMPED),
    Config.preset("volta").replace(cols=3, float_lanes=2, bus_bits=32, **CRAMPED),
    Config.preset("ampere").replace(rows=8, cols=6, float_lanes=4, scratchpad_kib=64),
    Config.preset("full"),
]
ON_THE_MODEL = targets(st.sampled_from(CONFIGS), "golden")
ON_THE_RTL = targets(SMALL_FULL, "compiled")


@pytest.mark.parametrize("operator", FLOAT_OPERATORS)
@one_case_in(2)
@given(target=ON_THE_MODEL, data=st.data())
def test_operator_on_the_machine_model(operator, target, data):
    check_call(target, data.draw(float_calls(operator, target.config, max_side=40)))


@given(target=ON_THE_MODEL, data=st.data())
def test_network_on_the_machine_model(target, data):
    check_graph(target, *data.draw(float_networks(target.config, max_side=20)))


@one_case_in(2)
@given(target=ON_THE_MODEL, data=st.data())
def test_attention_layers_on_the_machine_model(target, data):
    check_graph(target, *data.draw(attention_layers(target.config, max_side=24)))


@pytest.mark.thorough
@pytest.mark.parametrize("operator", FLOAT_OPERATORS)
@one_case_in(6)
@given(target=ON_THE_RTL, data=st.data())
def test_operator_on_the_compiled_rtl(operator, target, data):
    check_call(target, data.draw(float_calls(operator, target.config, max_side=12)))


@pytest.mark.thorough
@one_case_in(3)
@given(target=ON_THE_RTL, data=st.data())
def test_network_on_the_compiled_rtl(target, data):
    check_graph(target, *data.draw(float_networks(target.config, max_side=8)))


@pytest.mark.thorough
@one_case_in(3)
@given(target=ON_THE_RTL, data=st.data())
def test_attention_layers_on_the_compiled_rtl(target, data):
    check_graph(target, *data.draw(attention_layers(target.config, max_side=12)))
