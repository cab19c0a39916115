"""Quantized weights give the bits of their floats, packed on the device or widened by the host."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import weftcore as wc
from support.compiling import compiled
from weftcore.compiler.ir import Builder
from weftcore.compiler.ir.needs import Precision, fitting_config
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Gather
from weftcore.compiler.passes import prepare_model
from weftcore.compiler.passes.weights import WeightQuantizer, quantize
from weftcore.golden.spec.formats import BF16, INT4, INT8
from weftcore.testbench import given
from weftcore.verification.execution import Target
from weftcore.verification.packed_networks import packed_networks
from weftcore.verification.results import check_graph
from weftcore.verification.signoff.subjects import SUBJECTS

LLM = wc.Config.preset("llm")
CONFIGS = [
    LLM,
    LLM.replace(cols=12, scratchpad_kib=32, accumulator_kib=1, float_lanes=4),
    LLM.replace(cores=3, cols=4, formats=("bf16",)),
    LLM.replace(gpu="volta", rows=4, cols=8),
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@settings(max_examples=30)
@given(data=st.data(), config=st.sampled_from(CONFIGS), widens=st.sampled_from([0, 0, 0, 1]))
def test_matmuls_and_look_ups_of_any_shape_block_and_type(data, config, widens):
    network = data.draw(packed_networks(config, max_side=40))
    check_graph(Target(config.replace(weight_formats=()) if widens else config), *network)


@pytest.mark.thorough
@settings(max_examples=10)
@given(network=packed_networks(SUBJECTS["packed"].config, max_side=20))
def test_they_give_the_same_on_the_rtl(network):
    check_graph(Target(SUBJECTS["packed"].config, "compiled"), *network)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
def test_the_floats_are_those_of_the_definition(dtype):
    random, limits = np.random.default_rng(0), ml_dtypes.iinfo(dtype)
    values, zeros = (random.integers(limits.min, limits.max + 1, (900, k)) for k in (75, 3))
    scales = normal(900, 3).astype(np.float16)
    weights = QuantizedWeights(values.astype(dtype), scales, zeros.astype(dtype), block=32)
    zero, scale = (x.repeat(32, 1)[:, :75].astype(np.float64) for x in (zeros, scales))
    expected = ((values - zero) * scale).astype(np.float32).astype(BF16.dtype)
    assert np.asarray(weights.rounded(BF16).T).tobytes() == expected.T.tobytes()
    assert abs(expected).max() <= weights.rounded(BF16).bounds()[1]


def test_the_search_for_scales_beats_the_largest_magnitude():
    matrix = normal(64, 256)
    blocks = matrix.reshape(-1, 32)
    step = abs(blocks).max(1, keepdims=True) / 7
    plain = np.square(np.rint(blocks / step) * step - blocks).mean()
    assert np.square(np.asarray(quantize(matrix, INT4)) - matrix).mean() < 0.75 * plain


@pytest.mark.parametrize("size", [1e-30, 1e-6, 1.0, 1e30])
@pytest.mark.parametrize(("format", "error"), [(INT4, 0.1), (INT8, 0.01)])
def test_weights_of_any_size_keep_their_precision(size, format, error):
    matrix = normal(5, 70)
    matrix[2] = 0
    weights = quantize(matrix * np.float32(size), format)
    assert weights.scales.itemsize == 2
    found = np.asarray(weights, np.float64) / size
    assert np.linalg.norm(found - matrix) < error * np.linalg.norm(matrix)


def tied_model(table, quantizer, config=LLM):
    build = Builder()
    rows = build.emit(Gather, [table, build.input("ids", (2,), np.int32)])
    build.graph.outputs = [build.named("head").emit(MatMul, [rows, table.T.copy()]).name]
    prepare_model(build.graph, Precision.of(None, config), quantizer=quantizer)
    return build.graph


def test_a_tied_embedding_lies_in_memory_once_at_four_and_a_half_bits():
    graph = tied_model(normal(256, 128), WeightQuantizer("int4"))
    sizes = [array.nbytes for _, array in compiled(graph, LLM).constants]
    assert [size for size in sizes if size > 100] == [256 * 128 * 9 // 16]
    check_graph(Target(LLM), graph, {"ids": np.array([255, -3], np.int32)})


def test_graphs_with_equal_weights_share_their_quantization():
    quantizer = WeightQuantizer("int8")
    graphs = [tied_model(normal(40, 64, seed=seed), quantizer) for seed in (0, 0, 1)]
    first, again, other = ({id(x.values) for x in g.constants.values()} for g in graphs)
    assert len(first) == 1
    assert first == again != other


def test_quantized_weights_choose_the_configuration_that_keeps_them_packed():
    assert fitting_config(tied_model(normal(40, 64), WeightQuantizer("int4"), None)) == LLM


def test_the_report_names_the_key_where_the_host_widens():
    hopper = wc.Config.preset("hopper")
    graph = tied_model(normal(40, 64), WeightQuantizer("int4"), hopper)
    assert any("weight_formats lacks int4" in line for line in compiled(graph, hopper).host_work)
    graph = tied_model(normal(40, 64), WeightQuantizer("int4"))
    assert not any("widened" in line for line in compiled(graph, LLM).host_work)


def test_bad_requests_are_refused():
    with pytest.raises(wc.Error, match="weights must be int4 or int8, not 'fp4'"):
        WeightQuantizer("fp4")
    table = normal(40, 64)
    table[3, 3] = np.nan
    with pytest.raises(wc.Error, match=r"head.*must be finite to become int4"):
        tied_model(table, WeightQuantizer("int4"))


@pytest.mark.parametrize(("cores", "bus_bits"), [(2, 256), (4, 512)])
def test_cores_share_a_row_whose_packed_weights_the_bus_can_carry(cores, bus_bits):
    config, build = LLM.replace(cores=cores, bus_bits=bus_bits), Builder()
    row = build.input("x", (1, 512), np.float16)
    build.graph.outputs = [build.emit(MatMul, [row, normal(512, 512).astype(np.float16)]).name]
    prepare_model(build.graph, Precision.of(None, config), quantizer=WeightQuantizer("int4"))
    commands = compiled(build.graph, config).program.commands
    assert {command.core for command in commands} == set(range(cores))
