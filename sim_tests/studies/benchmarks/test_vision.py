"""The benchmarks' own vision networks."""

import onnx
import pytest

import weftcore as wc
from support.onnx_oracle import assert_agrees, run_onnxruntime
from weftcore.studies.benchmarks.vision import (
    FP16_TARGET,
    LARGER_CHIP,
    LEAST_SPEED_UP,
    TARGETS,
    fp16_network,
    int8_network,
)

MACS = {
    "mobilenet_v2": 300_774_272,
    "efficientnet_b0": 385_814_752,
    "detector": 1_092_864_000,
    "unet": 2_320_498_688,
}


@pytest.mark.parametrize(
    "side",
    [pytest.param(32, marks=pytest.mark.thorough), pytest.param(None, marks=pytest.mark.long)],
    ids=["small", "whole"],
)
@pytest.mark.parametrize("name", TARGETS)
def test_each_layer_is_within_one_step_of_onnxruntime_on_int8(name, side, tmp_path):
    network = int8_network(tmp_path, name, side)
    assert_agrees(network.path, network.inputs, spell_out=False)


def estimate(network, config):
    with wc.Device(config, "golden") as device:
        return device.estimate(device.compile(network.path, network.inputs))


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_the_estimate_meets_the_target(name, tmp_path):
    network = int8_network(tmp_path, name)
    found = estimate(network, network.config)
    assert found.macs == MACS[name]
    assert found.utilization >= TARGETS[name]


@pytest.mark.long
def test_the_estimate_meets_the_target_of_the_larger_chip(tmp_path):
    network = int8_network(tmp_path, "mobilenet_v2")
    small, large = (estimate(network, config).cycles for config in (network.config, LARGER_CHIP))
    assert small / large >= LEAST_SPEED_UP


@pytest.mark.thorough
def test_fp16_follows_onnxruntime(tmp_path):
    network = fp16_network(tmp_path, "mobilenet_v2", side=32)
    with wc.Device(network.config, "golden") as device:
        (found,) = device.run(network.path, network.inputs, precision="fp16").values()
    (expected,) = run_onnxruntime(onnx.load(network.path), network.inputs).values()
    assert abs(found - expected).max() < 2**-9 * abs(expected).max()


@pytest.mark.long
def test_the_estimate_meets_the_target_in_fp16(tmp_path):
    network = fp16_network(tmp_path, "mobilenet_v2")
    with wc.Device(network.config, "golden") as device:
        model = device.compile(network.path, network.inputs, network.precision)
        assert device.estimate(model).utilization >= FP16_TARGET
