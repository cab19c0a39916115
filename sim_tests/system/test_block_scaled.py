"""Block-scaled formats on the accelerator."""

import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.effort import one_case_in
from support.mma_sim import compare_block_scaled
from weftcore.golden.spec.commands import Mma, Scales
from weftcore.sim.memory_model import MemoryModel
from weftcore.testbench import assert_equal, given
from weftcore.testbench.command_streams import command_streams
from weftcore.verification.execution import Target, targets
from weftcore.verification.properties import long_runs
from weftcore.verification.results import check_call
from weftcore.verification.scaled import scaled_calls
from weftcore.verification.signoff.subjects import SUBJECTS
from weftcore.verification.streams import check_stream

SMALL, PRESET = SUBJECTS["scaled"].config, wc.Config.preset("blackwell_mx")
quantize = wc.BlockScaled.quantize
X = np.random.default_rng(0).standard_normal((4, 64))


@pytest.mark.parametrize("operator", ["matmul", "linear", "conv2d"])
@one_case_in(3)
@given(data=st.data(), config=st.sampled_from([SMALL, PRESET, PRESET.replace(cores=2)]))
def test_the_machine_model_gives_the_golden_bits(operator, data, config):
    check_call(Target(config, "golden"), data.draw(scaled_calls(operator, config, 20)))


def test_plain_and_scaled_fp8_take_turns_in_a_kernel():
    device, program = wc.Device(SMALL, "golden"), wc.Program(SMALL)
    a = quantize(X[:2], "mxfp8")
    blocks, plain = (program.scratchpad(x.shape, x.dtype) for x in (a.pack(), a.values))
    program.load(blocks, device.tensor(a.pack()))
    program.load(plain, device.tensor(a.values))
    results, y = program.scratchpad((3, 2, 2), np.float32), device.tensor(np.zeros((3, 2, 2), "f4"))
    for n, (rows, formats) in enumerate([(blocks, "mxfp8"), (blocks, "mxfp8"), (plain, None)]):
        program.floats(results[n], program.matrix(rows, rows.T, formats=formats))
    program.store(y, results)
    device.launch(program)

    kinds = [type(each) for each in program.commands if isinstance(each, Scales | Mma)]
    assert kinds == [Scales, Mma, Mma, Scales, Mma]
    expected = [wc.golden.matmul(x, x.T, gpu="blackwell") for x in (a, a, a.values)]
    assert_equal(y.numpy(), np.stack(expected))


@pytest.mark.parametrize("name", ["mxfp8", "mxfp6", "mxfp4", "nvfp4"])
def test_operands_stay_packed_and_padding_is_no_work(name):
    device, a = wc.Device(PRESET, "golden"), quantize(X[:, :50], name)
    device.matmul(a, quantize(X[:3, :50], name).T)
    assert device.last_run.bytes_read == a.nbytes * 7 // 4
    assert device.last_run.macs == 4 * 3 * 50


@pytest.mark.parametrize("name", ["mxfp6", "nvfp4"])
def test_a_product_with_no_terms_is_its_c(name):
    a, c = quantize(X[:, :0], name), np.float32([1, -2, 3, 0])
    assert_equal(wc.Device(PRESET, "golden").matmul(a, a.T, c), wc.golden.matmul(a, a.T, c))
    assert (wc.golden.matmul(a, a.T, c) == c).all()


def kernel(formats, shape=(2, 33), dtype=np.uint8, **options):
    program = wc.Program(SMALL)
    rows = program.scratchpad(shape, dtype)
    program.matrix(rows, rows.T, formats=formats, **options)


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        (
            "a is mxfp4, but the configuration blackwell .* take the preset 'blackwell_mx'",
            lambda: wc.Device("blackwell", "golden").matmul(a := quantize(X, "mxfp4"), a.T),
        ),
        ("is block-scaled", lambda: wc.Device(SMALL, "golden").sigmoid(quantize(X, "mxfp8"))),
        ("layout must be", lambda: wc.golden.conv2d(a := quantize(X, "mxfp8"), a, layout="nhwc")),
        ("the four axes", lambda: wc.golden.conv2d(a := quantize(X, "mxfp8"), a)),
        ("blocks of 17 bytes along k", lambda: kernel("mxfp4")),
        ("must be uint8", lambda: kernel("mxfp8", dtype=np.int8)),
        ("whose scales differ", lambda: kernel(("nvfp4", "mxfp4"), (2, 153))),
        ("'e4m3' is no block-scaled format", lambda: kernel("e4m3")),
        ("dense and has float32 sums", lambda: kernel("mxfp8", dtype=np.uint8, saturate=True)),
        ("one without block scales too", lambda: SMALL.replace(formats=["mxfp4"])),
        ("'blackwell_mx' has", lambda: wc.Config(gpu="blackwell", formats=["fp16", "nvfp4"])),
    ],
)
def test_refusals(message, attempt):
    with pytest.raises(wc.Error, match=message):
        attempt()


@pytest.mark.thorough
@one_case_in(2)
@given(target=targets(SMALL, "compiled"), stream=command_streams(SMALL, [Mma], max_runs=4))
def test_random_commands(target, stream):
    check_stream(target, stream)


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(SMALL, id="small", marks=pytest.mark.thorough),
        pytest.param(PRESET, id="preset", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize(
    "name", ["arithmetic.scaled", "arithmetic.mma", "faults.scaled", "faults.fields", "resets"]
)
def test_the_property_holds(config, name):
    long_runs(config)[name].check(Target(config, "compiled", MemoryModel(latency=9, stall=0.1)), 1)


@pytest.mark.long
def test_no_bit_differs_from_mma_sim():
    with wc.Device(PRESET, "compiled") as device:
        compare_block_scaled(device.matmul, 1_000_000, side=16)
