"""MMA units of every size give the same bits, and an array beside one has a size of its own."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, int4

import weftcore as wc
from weftcore.golden.spec.commands import Matrix, Mma
from weftcore.testbench import assert_equal
from weftcore.verification.execution import Target
from weftcore.verification.properties import properties
from weftcore.verification.results import Call, check_call
from weftcore.verification.search import search
from weftcore.verification.signoff.subjects import SUBJECTS
from weftcore.verilog.tops import design

HOPPER, FULL, MX = map(wc.Config.preset, ("hopper", "full", "blackwell_mx"))
DEEP = SUBJECTS["deep"].config
LARGEST = MX.replace(rows=64, cols=64, scratchpad_kib=128, accumulator_kib=8, float_lanes=64)
SMALL_LANES = {"lanes": 1, "float_lanes": 1, "scratchpad_kib": 128, "accumulator_kib": 8}
ON_THE_RTL = {
    "deep": DEEP,
    "deepest": MX.replace(rows=64, cols=4, **SMALL_LANES),
    "widest": wc.Config(
        gpu="volta",
        rows=4,
        cols=64,
        array=True,
        array_cols=3,
        weight_formats=("int4", "int8"),
        **SMALL_LANES | {"float_lanes": 32},
    ),
}


def normal(dtype, *shape):
    return (2 * np.random.default_rng(shape).standard_normal(shape)).clip(-7, 7).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, float8_e4m3fn, int4])
def test_the_largest_unit_keeps_a_convolutions_order_of_terms(dtype):
    x, w = normal(dtype, 1, 128, 2, 3), normal(dtype, 65, 128, 2, 2)
    check_call(Target(LARGEST), Call("conv2d", {"x": x, "w": w}, frozenset("w")))


@pytest.mark.parametrize("name", ["mxfp8", "mxfp6", "nvfp4"])
def test_the_largest_unit_takes_block_scales(name):
    a, b = (wc.BlockScaled.quantize(normal(np.float32, n, 300), name) for n in (3, 65))
    found = wc.Device(LARGEST, "golden").matmul(a, b.T)
    assert_equal(found, wc.golden.matmul(a, b.T, gpu="blackwell_mx"))


def test_a_promoted_chain_may_be_shorter_than_a_vector():
    a, device = normal(float8_e4m3fn, 4, 300), wc.Device(HOPPER.replace(rows=64), "golden")
    assert_equal(
        device.matmul(a, a.T, promote_every=96), wc.golden.matmul(a, a.T, promote_every=96)
    )
    with pytest.raises(wc.Error, match="multiple of 256, as the configuration has rows = 64"):
        device.matmul(wc.Sparse24.prune(a), a.T, promote_every=128)


def test_saturation_needs_whole_instructions():
    device, a = wc.Device(DEEP.replace(rows=24), "golden"), normal(np.int8, 2, 2)
    with pytest.raises(wc.Error, match="no saturation for int8: rows must be a multiple of 16"):
        device.matmul(a, a, saturate=True)


def test_the_array_follows_the_unit_unless_it_has_a_size():
    assert FULL.replace(rows=32, cols=8).peak_macs("int8") == 32 * 8
    config = FULL.replace(rows=32, cols=8, array_rows=12, array_cols=20)
    assert (config.peak_macs("int8"), config.peak_macs("fp16")) == (12 * 20, 32 * 8)
    array = design("array", config)
    assert (array.rows, array.cols) == (12, 20)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"array_rows": 8}, "array_rows is for an array beside an MMA unit: with no gpu, set rows"),
        ({"gpu": "hopper", "array_cols": 8}, "array_cols is for .*: set array = true"),
        ({"gpu": "hopper", "array": True, "array_cols": 65}, "array_cols must be .* 2 to 64"),
        ({"gpu": "hopper", "cols": 64, "scratchpad_kib": 64}, "16×64 MMA unit: .* at least 128"),
    ],
)
def test_a_wrong_size(keys, message):
    with pytest.raises(wc.Error, match=message):
        wc.Config(**keys)


@pytest.mark.parametrize(("cols", "array_cols"), [(4, 10), (10, 4)])
def test_each_engine_takes_tiles_of_its_own_size(cols, array_cols):
    device = wc.Device(FULL.replace(cols=cols, array_rows=6, array_cols=array_cols), "golden")
    requantize = wc.Requantization(np.linspace(0.01, 0.1, 20))
    for kind, dtype, sides, options in (
        (Matrix, np.int8, (6, array_cols), {"requantize": requantize}),
        (Mma, np.float16, (32, cols), {}),
    ):
        x, w = normal(dtype, 5, 48), normal(dtype, 20, 48)
        bias = normal(np.int32 if kind is Matrix else dtype, 20)
        assert_equal(device.linear(x, w, bias, **options), wc.golden.linear(x, w, bias, **options))
        products = [each for each in device.last_run.program.commands if isinstance(each, kind)]
        assert {(each.depth, each.width) for each in products} == {sides}


@pytest.mark.long
@pytest.mark.parametrize(
    ("config", "backend", "name"),
    [
        pytest.param(config, backend, name, id=f"{label}-{name}")
        for label, config in (ON_THE_RTL | {"largest": LARGEST}).items()
        for backend in ["compiled" if label in ON_THE_RTL else "golden"]
        for name in properties(config, backend)
    ],
)
def test_every_property_holds(config, backend, name):
    outcome = search(config, backend, name, seed=0, seconds=20)
    assert outcome.failure is None
    assert outcome.cases
