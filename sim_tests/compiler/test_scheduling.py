"""Reordered calls change no result, and keep the bus or the engine busy."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import weftcore as wc
from support.compiling import compiled
from support.decoder_graphs import decoder_layers
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.passes import overlapping
from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.golden.spec.commands import Load, Mma
from weftcore.sim.traffic import bus_traffic
from weftcore.testbench import given
from weftcore.verification.execution import Target
from weftcore.verification.float_networks import float_networks
from weftcore.verification.packed_networks import streamed_networks
from weftcore.verification.results import check_graph

LLM = wc.Config.preset("llm")
SMALL = [LLM.replace(scratchpad_kib=64), LLM.replace(scratchpad_kib=96, cols=12, bus_bits=64)]


def cycles(result, layer=-1):
    """Until the layer has finished."""
    timeline = estimate_program(result.program, wc.MemoryModel().timing)
    return max(timeline.retired[position] for position in result.layers[layer].commands)


def is_interleaved(result):
    return any(x.commands[-1] - x.commands[0] >= len(x.commands) for x in result.layers)


@settings(max_examples=4)
@given(data=st.data(), config=st.sampled_from(SMALL), shares_memory=st.booleans())
def test_streamed_weights_change_no_result(data, config, shares_memory):
    graph, inputs = data.draw(streamed_networks(config))
    check_graph(Target(config), graph, inputs, shares_memory=shares_memory)
    assert is_interleaved(compiled(graph, config))


@settings(max_examples=20)
@given(network=float_networks(LLM), shares_memory=st.booleans())
def test_any_layers_may_overlap(network, shares_memory):
    def parts(config, graph):
        low, high = range(config.scratchpad_bytes // 2), range(1 << 16, config.scratchpad_bytes)
        return [low if layer.engine(config, graph) else high for layer in graph.layers]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlapping, "scratchpad_parts", parts)
        check_graph(Target(LLM), *network, shares_memory=shares_memory)


@pytest.mark.parametrize("shares_memory", [False, True])
def test_a_prompt_whose_layers_overlap_gives_the_same_result(shares_memory):
    config = LLM.replace(cols=4)
    graph, inputs = decoder_layers(1, tokens=48, past=0, hidden=96, inner=384, heads=6)
    assert is_interleaved(compiled(graph, config))
    check_graph(Target(config), graph, inputs, shares_memory=shares_memory)


@pytest.mark.parametrize(("weights", "bits", "share"), [("int4", 4.5, 0.96), (None, 16, 0.98)])
def test_a_step_keeps_the_bus_busy_with_weights_and_cache(weights, bits, share):
    graph, _ = decoder_layers(2)
    if weights:
        WeightQuantizer(weights).apply(graph)
    result = compiled(graph, LLM)
    needed = (576 * (2 * 576 + 2 * 192 + 3 * 1536) * bits / 8) + 2 * 128 * 192 * 2
    first_end = [layer.name for layer in result.layers].index("down")
    assert needed / LLM.bus_bytes >= share * (cycles(result) - cycles(result, first_end))
    assert bus_traffic(result.program.commands, LLM.bus_bytes).read <= 1.05 * 2 * needed


def test_a_step_keeps_its_vectors_on_chip_and_a_dram_busy():
    graph, _ = decoder_layers(2)
    WeightQuantizer("int4").apply(graph)
    memory = wc.MemoryModel.dram("ddr3-1600", clock_mhz=400).timing
    result = compiled(graph, LLM, memory=memory)
    retired = estimate_program(result.program, memory).retired
    first, second = (
        max(retired[x] for x in own.commands) for own in result.layers if own.name == "down"
    )
    needed = 576 * (2 * 576 + 2 * 192 + 3 * 1536) * 4.5 / 8 + 2 * 128 * 192 * 2
    assert needed / 8 >= 0.93 * (second - first)
    programs = result.program, compiled(graph, LLM, ["on-chip"], memory=memory).program
    kept, stored = (bus_traffic(own.commands, LLM.bus_bytes).written for own in programs)
    assert kept <= stored - 2 * 2 * 2 * 1536


def test_a_prompt_keeps_the_engine_busy_during_its_norms():
    result = compiled(decoder_layers(1, tokens=128, past=0)[0], LLM)
    macs = sum(layer.macs / layer.peak_macs for layer in result.layers if layer.macs)
    assert macs >= 0.95 * cycles(result)


def test_each_command_stays_with_its_layer():
    graph, _ = decoder_layers(1, hidden=192, inner=512, heads=6)
    result = compiled(graph, LLM)
    commands = result.program.commands
    owned = [position for layer in result.layers for position in layer.commands]
    assert is_interleaved(result)
    assert sorted(owned) == list(range(len(commands)))
    (down,) = (layer for layer in result.layers if layer.name == "down")
    own = [commands[position] for position in down.commands]
    loaded = sum(x.length * np.prod(x.counts) for x in own if isinstance(x, Load))
    assert loaded == 2 * 192 * 512
    assert any(isinstance(command, Mma) for command in own)


@pytest.mark.long
def test_a_step_that_streams_packed_weights_is_right_on_the_rtl():
    graph, inputs = decoder_layers(1, hidden=288, inner=1024)
    WeightQuantizer("int4").apply(graph)
    assert is_interleaved(compiled(graph, LLM))
    check_graph(Target(LLM, "compiled", ring_slots=1024), graph, inputs)
