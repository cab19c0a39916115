"""The benchmarks' own vision networks."""

import pytest

import weftcore as wc
from support.onnx_oracle import layer_differences
from weftcore.frontend.onnx.importer import import_model
from weftcore.studies.benchmarks.vision import TARGETS, int8_network

MACS = {
    "mobilenet_v2": 300_774_272,
    "efficientnet_b0": 385_814_752,
    "detector": 1_092_864_000,
    "unet": 2_320_498_688,
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", TARGETS)
def test_each_layer_is_in_integers_and_within_one_step_of_onnxruntime(name, tmp_path):
    network = int8_network(tmp_path, name, side=32)
    import_model(network.path, network.inputs, config=network.config)
    assert max(layer_differences(network.path, network.inputs, spell_out=False).values()) <= 1


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_the_estimate_meets_the_target(name, tmp_path):
    network = int8_network(tmp_path, name)
    with wc.Device(network.config, "golden") as device:
        assert (
            device.estimate(device.compile(network.path, network.inputs)).utilization
            >= TARGETS[name]
        )


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_each_has_the_macs_of_its_layer_sizes(name, tmp_path):
    network = int8_network(tmp_path, name)
    graph = import_model(network.path, network.inputs).graph
    assert sum(layer.macs(graph) for layer in graph.layers) == MACS[name]
