"""The MMA unit alone, in Amaranth's simulator."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from support.verilog import lint_and_compile, write_files
from weftcore import Error, testbench
from weftcore.golden import mma
from weftcore.golden.mma import packing
from weftcore.golden.mma.rounding import to_patterns
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.formats import FP16, FP64, INT4, INT8, Mode
from weftcore.golden.spec.gpus import GPUS
from weftcore.hdl.mma.mma_unit import MmaUnit
from weftcore.hdl.mma.ports import encode_mode
from weftcore.testbench import Bench, Driver, Monitor, mma_strategies, strategies
from weftcore.testbench.mma import check_mma
from weftcore.verilog.convert import to_verilog


@cache
def unit_of(gpu, formats=None, tile=None, **options):
    return MmaUnit(gpu, formats, tile or (1, 1, GPUS[gpu].block), **options)


@pytest.mark.parametrize(
    ("gpu", "formats", "tile"),
    [
        ("volta", None, (2, 3, 4)),
        ("turing", None, (2, 1, 8)),
        ("ampere", None, (1, 1, 16)),
        ("ampere", ("fp64",), (3, 2, 8)),
        ("ada", ("e4m3", "e5m2"), (1, 2, 8)),
        ("hopper", None, (1, 1, 16)),
        pytest.param("ada", None, (1, 1, 40), marks=pytest.mark.long),
        pytest.param("hopper", None, (1, 1, 64), marks=pytest.mark.long),
        ("blackwell", ("e4m3", "e5m2", "bf16"), (1, 1, 16)),
    ],
)
@settings(max_examples=settings().max_examples // 2)
@testbench.given(data=st.data(), stall=strategies.stalls(), seed=strategies.seeds())
def test_products_have_the_golden_bits(gpu, formats, tile, data, stall, seed):
    unit = unit_of(gpu, formats, tile)
    a, b, c, saturate, _ = data.draw(mma_strategies.products(unit.gpu, max_side=3))
    check_mma(unit, a, b, c, stall, seed, saturate=saturate)


@settings(max_examples=settings().max_examples // 2)
@testbench.given(
    mma_strategies.profiles(max_block=6), st.integers(1, 2), st.integers(1, 8), strategies.seeds()
)
def test_a_profile_of_ones_own_gives_a_unit_of_any_depth(gpu, blocks, depth, seed):
    unit, random = (
        MmaUnit(gpu, tile=(1, 1, blocks * gpu.block), depth=depth),
        np.random.default_rng(seed),
    )
    for number in random.choice(len(gpu.modes), 3):
        mode = gpu.modes[number]
        kind = random.choice(input_classes(mode))
        shape = 1, 1, 2 * unit.tile_of(mode.a)[2]
        a, b, c = stress_operands(mode, kind, random, 4, shape)
        check_mma(unit, a, b, c, 0.1, seed, saturate=mode.saturate)


@pytest.mark.parametrize(
    ("formats", "k", "depth"),
    [
        pytest.param(None, 16, 8, marks=pytest.mark.long),
        pytest.param(("mxfp8", "nvfp4"), 32, 7, marks=pytest.mark.long),
        pytest.param(("mxfp6", "mxfp4"), 16, 3, marks=pytest.mark.long),
        pytest.param(("mxfp8",), 16, 1, marks=pytest.mark.thorough),
        pytest.param(("nvfp4",), 16, 8, marks=pytest.mark.thorough),
    ],
)
def test_block_scaled_products_have_the_golden_bits(formats, k, depth):
    unit, random = (
        unit_of("blackwell_mx", formats, (1, 1, k), depth=depth),
        np.random.default_rng(0),
    )
    modes = unit.gpu.scaled_modes
    # Each class with every grouped mode, and with two of the others.
    for kind in input_classes(modes[0]):
        others = [modes[number] for number in random.integers(len(modes), size=2)]
        for mode in {*others, *(mode for mode in modes if mode.is_grouped)}:
            own = np.random.default_rng([mode.a.code, mode.b.code, *kind.encode()])
            shape = 1, 1, unit.tile_of(mode.wider)[2] + 17
            check_mma(unit, *stress_operands(mode, kind, own, 4, shape), stall=0.1)


def operation(unit, mode, kind, random, tag):
    """One operation for a 1×1 tile, laid out as the unit's docstring says, and its result."""

    def bits(patterns, width):
        return int.from_bytes(packing.pack(patterns.ravel(), width).tobytes(), "little")

    a, b, c = stress_operands(mode, kind, random, 1, unit.tile_of(mode.a))
    d = mma.matmul(a, b, c, gpu=unit.gpu, saturate=mode.saturate)
    given = {
        "mode": encode_mode(mode),
        "a": bits(to_patterns(a.values if mode.sparse else a, mode.a), mode.a.bits),
        "b": bits(to_patterns(b, mode.b), mode.b.bits),
        "c": to_patterns(c, mode.accumulator).item(),
        "tag": tag,
    }
    if mode.sparse:
        given["index"] = bits(a.index, 2)
    elif unit.sparsity:
        given["b"] |= random.integers(2**62).item() << 16 * unit.tile[2]
    words = divmod(to_patterns(d, mode.accumulator).item(), 2**32)[::-1]
    return given, {"d": list(words), "tag": tag, "unsupported": 0}


def stream(unit, modes, stall=0.0):
    random = np.random.default_rng(0)
    pairs = [
        operation(unit, mode, random.choice(input_classes(mode)), random, tag)
        for tag, mode in enumerate(modes)
    ]
    bench = Bench(unit, stall=stall)
    inputs, results = Driver(bench, unit.inputs), Monitor(bench, unit.results)
    inputs.put(given for given, _ in pairs)
    results.expect(expected for _, expected in pairs)
    bench.run()
    return np.array(inputs.cycles), np.array(results.cycles)


@pytest.mark.parametrize(("gpu", "latency"), [("ada", 12), ("hopper", 8)])
def test_the_mode_may_change_in_every_clock(gpu, latency):
    unit = unit_of(gpu, None, (1, 1, 16), tag_shape=8)
    modes = np.random.default_rng(0).permutation([x for x in unit.gpu.modes if x.a != FP64])
    taken, given = stream(unit, modes)
    assert set(np.diff(taken)) == {1}
    assert set(given - taken) == {unit.latency} == {latency}


@pytest.mark.parametrize("stall", [0.0, 0.5])
def test_fp64_keeps_its_place_among_other_operations(stall):
    unit = unit_of("ampere", ("fp16", "fp64"), tag_shape=8)
    half, double = Mode.parse("fp16_fp32"), Mode.parse("fp64_fp64")
    taken, given = stream(unit, [half, double, half, half, double, double, half], stall)
    assert min(given - taken) >= unit.latency
    assert stall or set(given - taken) == {unit.latency}


def test_rates_are_the_gpus():
    def products_per_clock(unit, format):
        return np.prod(unit.tile_of(format))

    turing = MmaUnit("turing", tile=(4, 2, 8))
    assert products_per_clock(MmaUnit("volta"), FP16) == 64
    assert [products_per_clock(turing, format) for format in (FP16, INT8, INT4)] == [64, 128, 256]


def test_a_mode_that_the_unit_lacks_is_flagged():
    unit = unit_of("volta")
    names = ["fp16_fp16", "bf16_fp32", "sparse_fp16_fp32", "int8_int32", "fp16_fp32"]
    bench = Bench(unit)
    Driver(bench, unit.inputs).put({"mode": encode_mode(Mode.parse(name))} for name in names)
    results = Monitor(bench, unit.results)
    bench.run(bench.until(lambda: len(results.items) == len(names)))
    assert [result["unsupported"] for result in results.items] == [0, 1, 1, 1, 0]


def test_a_reset_drops_what_is_under_way():
    unit = unit_of("ampere", ("fp16", "fp64"), tag_shape=8)
    random, bench = np.random.default_rng(0), Bench(unit)
    inputs, results = Driver(bench, unit.inputs), Monitor(bench, unit.results)
    half, double, later = (
        operation(unit, Mode.parse(name), "normal", random, tag)
        for tag, name in enumerate(["fp16_fp32", "fp64_fp64", "fp64_fp64"])
    )

    async def test():
        inputs.put([half[0], double[0]])
        await bench.clock(5)
        await bench.reset()
        inputs.put([later[0]])
        results.expect([later[1]])

    bench.run(test)
    assert len(results.items) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("k", [24, 32])
def test_a_deep_tile_saturates_after_each_instruction(k):
    """Within the first instruction the terms cancel. Across the two, the first is clamped."""
    a, c = np.zeros((2, 64), np.int8), np.int32(2**31 - 1)
    a[:, 0], a[0, 31], a[1, 32] = 100, -100, -100
    unit = unit_of("turing", ("int8",), (1, 1, k))
    d = testbench.multiply(unit, a, np.ones(64, np.int8), c, saturate=True)
    assert d.tolist() == [2**31 - 1, 2**31 - 101]


def test_saturation_follows_the_instruction_on_a_short_tile():
    a = np.array([[100, *[0] * 30, -100], [100, *[0] * 31]], np.int8)
    c = np.int32(2**31 - 1)
    d = testbench.multiply(unit_of("turing"), a, np.ones(32, np.int8), c, saturate=True)
    assert d.tolist() == [2**31 - 1, 2**31 - 1]
    d = testbench.multiply(unit_of("turing"), -a, np.ones(32, np.int8), ~c, saturate=True)
    assert d.tolist() == [-(2**31), -(2**31)]


def test_padding_keeps_a_negative_zero_in_fp64():
    d = testbench.multiply(unit_of("hopper", ("fp64",)), [-0.0], [1.0], -0.0)
    assert np.signbit(d)


def test_multiply_takes_empty_products():
    unit, c = unit_of("volta"), np.float32([[1, 2]])
    assert testbench.multiply(unit, np.ones((1, 0), "f2"), np.ones((0, 2), "f2"), c).tolist() == [
        [1, 2]
    ]
    assert testbench.multiply(unit, np.ones((0, 3), "f2"), np.ones((3, 2), "f2")).shape == (0, 2)


def test_multiply_refuses_what_the_unit_lacks():
    unit = MmaUnit("hopper", ["fp16"], (1, 1, 16), sparsity=False)
    ones = np.ones((4, 4), np.float16)
    with pytest.raises(Error, match="a is bf16, but this hopper MMA unit has only fp16"):
        testbench.multiply(unit, *[ones.astype(ml_dtypes.bfloat16)] * 2)
    with pytest.raises(Error, match="has no sparsity"):
        testbench.multiply(unit, mma.Sparse24.prune(ones), ones)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": (4, 4, 8)}, "not a multiple of hopper's block of 16"),
        ({"tile": (65, 4, 16)}, "from 1 to 64"),
        ({"tile": (4, 4)}, "three whole numbers"),
        ({"depth": 9}, "depth must be from 1 to 8"),
        ({"gpu": "volta", "formats": ["bf16"]}, "volta has no 'bf16'"),
        ({"gpu": "turing", "sparsity": True}, "turing has no 2:4 sparsity"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(Error, match=message):
        MmaUnit(**options)


def test_the_verilog_is_clean_and_has_one_dot_product_module(tmp_path):
    files = to_verilog(MmaUnit("ada", tile=(2, 2, 8)), "mma")
    assert sum("_dot_" in name and "block" not in name for name in files) == 1
    lint_and_compile(write_files(tmp_path, files))
