"""Runs a `Net`, with inputs that a test writes out."""

import numpy as np

import weftcore as wc
from support.onnx_oracle import run_onnxruntime

FP16_ONLY = wc.Config.preset("hopper").replace(formats=["fp16"], sparsity=False)


def fed(net, values, dtype=np.float32):
    """A new input that holds these values."""
    array, name = np.array(values, dtype), f"x{len(net.inputs)}"
    net.input(*array.shape, name=name, dtype=dtype)
    net.inputs[name] = array
    return name


def result(net, output, config="full", backend="golden", **options):
    """Every tensor on the way equals the golden model's."""
    with wc.Device(config, backend) as device:
        model = device.compile(net.model(output), net.inputs, **options)
        found = device.run(model, net.inputs)[output]
        assert model.compare_with_golden().matches
    return found


def error_of(net, output, config="full", **options):
    """The distance from ONNX Runtime's result, over its norm."""
    found = result(net, output, config, **options).astype(float)
    right = run_onnxruntime(net.model(output), net.inputs)[output].astype(float)
    return np.linalg.norm(found - right) / np.linalg.norm(right)
