from types import SimpleNamespace

import numpy as np
import pytest

import weftcore as wc
from weftcore.example import digits
from weftcore.golden.spec.commands import Matrix, Vector, encode
from weftcore.runtime.comparison import compare
from weftcore.runtime.run import layer_cycles
from weftcore.sim.timeline import Timeline

INPUTS, LABELS = digits.held_out(3)


def test_a_compiled_model_runs_again_on_other_values():
    dev = wc.Device("tiny")
    model = dev.compile(digits.MODEL, INPUTS)
    with pytest.raises(wc.Error, match="no results yet"):
        model.tensors()
    cycles = set()
    for order in ([0, 1, 2], [2, 0, 1]):
        outputs = dev.run(model, {digits.INPUT: INPUTS[digits.INPUT][order]})
        assert list(outputs[digits.OUTPUT].argmax(axis=1)) == list(LABELS[order])
        comparison = model.compare_with_golden()
        assert comparison.matches
        assert comparison.tensors == len(model.tensors()) > 1
        cycles.add(dev.last_run.cycles)
    assert len(cycles) == 1
    with pytest.raises(wc.Error, match="as compiled"):
        dev.run(model, digits.held_out(2)[0])
    with pytest.raises(wc.Error, match="another device"):
        wc.Device("tiny").run(model, INPUTS)
    del model
    assert dev.allocated_bytes == 0


def test_the_record_adds_up_and_a_small_ring_and_slow_host_change_no_result():
    fast, slow = wc.Device("tiny"), wc.Device("tiny", ring_slots=4, host_pace=2000)
    outputs = [dev.run(digits.MODEL, INPUTS)[digits.OUTPUT] for dev in (fast, slow)]
    assert np.array_equal(*outputs)
    assert (fast.last_run.limit, slow.last_run.limit) == ("engine", "host")
    for run in (fast.last_run, slow.last_run):
        assert sum(layer.cycles for layer in run.layers) == run.cycles
        assert sum(layer.macs for layer in run.layers) == run.macs > 0
        assert run.utilization == pytest.approx(run.macs / (16 * run.cycles))
        assert any("quantized the input" in work for work in run.host_work)
    assert fast.allocated_bytes == 0


def test_the_golden_backend_makes_up_no_cycles():
    dev = wc.Device("tiny", "golden")
    dev.run(digits.MODEL, INPUTS)
    run = dev.last_run
    assert run.cycles is run.utilization is run.limit is run.stalls is run.counters is None
    assert {(layer.cycles, layer.utilization) for layer in run.layers} == {(None, None)}
    assert run.macs > 0


def test_a_wrong_bit_in_an_inner_tensor_is_found():
    dev = wc.Device("tiny", "golden")
    model = dev.compile(digits.MODEL, INPUTS)
    dev.run(model, INPUTS)
    name = next(iter(model.tensors()))
    dev._memory.window(model.compiled.views[name])[2, 1, 0, 1] ^= 1
    assert model.compare_with_golden().difference.startswith(f"{name}[2, 1, 0, 1] is ")


def test_equal_values_of_another_type_or_shape_differ():
    x = np.ones(2, np.int8)
    assert compare({"x": x}, {"x": x.copy()}).matches
    assert not compare({"x": x}, {"x": x.astype(np.uint8)}).matches
    assert not compare({"x": x}, {"x": x[None]}).matches


@pytest.mark.parametrize(
    ("retired", "shares"),
    [
        ([100, 150, 300, 320], [100, 50, 150, 30]),
        ([100, 250, 300, 320], [100, 100, 100, 30]),
        ([100, 90, 300, 290], [100, 0, 200, 30]),
    ],
    ids=["in turn", "beside the next", "beside the previous"],
)
def test_layers_share_out_the_cycles(retired, shares):
    timeline = Timeline(b"".join(map(encode, [Matrix(), Vector(), Matrix(), Vector()])))
    timeline.started, timeline.retired = {0: 10, 2: 200}, dict(enumerate(retired))
    layers = [SimpleNamespace(closing=[position], commands=[position]) for position in range(4)]
    assert layer_cycles(layers, timeline, 330) == shares


@pytest.mark.parametrize("count", [1, 8, 20])
def test_no_layer_is_more_than_fully_utilized(count):
    dev = wc.Device("tiny")
    dev.run(digits.MODEL, digits.held_out(count)[0])
    assert 0.5 < max(layer.utilization for layer in dev.last_run.layers) <= 1
