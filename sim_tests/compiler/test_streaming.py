"""Streamed weights change no result, and keep the bus busy."""

from hypothesis import settings
from hypothesis import strategies as st

import weftcore as wc
from weftcore.testbench import given
from weftcore.verification.execution import Target
from weftcore.verification.packed_networks import streamed_networks
from weftcore.verification.results import check_graph

LLM = wc.Config.preset("llm")
CONFIGS = [LLM.replace(scratchpad_kib=96), LLM.replace(scratchpad_kib=96, cols=12, bus_bits=64)]


@settings(max_examples=6)
@given(data=st.data(), config=st.sampled_from(CONFIGS), shares_memory=st.booleans())
def test_moved_loads_change_no_result(data, config, shares_memory):
    check_graph(Target(config), *data.draw(streamed_networks(config)), shares_memory=shares_memory)
