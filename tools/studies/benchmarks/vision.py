"""Networks with depthwise layers, smooth activations, gates and joins, in INT8 and FP16."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from weftcore.golden.spec.config import Config
from weftcore.sim.requirements import require
from weftcore.studies.benchmarks.figure import Figure, accounts
from weftcore.studies.benchmarks.networks import estimate_error
from weftcore.studies.benchmarks.operators import utilization
from weftcore.studies.benchmarks.vision_models import MODELS, Sketch
from weftcore.studies.benchmarks.workloads import Network, cycles_of, random, run_network

TARGETS = {"mobilenet_v2": 0.75, "efficientnet_b0": 0.55, "detector": 0.85, "unet": 0.90}
FP16_TARGET = 0.40
# Four times the PEs of `int8`, with twice its lanes and twice its bus.
LARGER_CHIP, LEAST_SPEED_UP = Config(rows=32, cols=32, bus_bits=256, lanes=16), 2.5


def require_quantizer() -> None:
    require("onnxruntime")


def float_network(folder: Path, name: str, config: Config, side: int | None = None) -> Network:
    build, usual_side = MODELS[name]
    net, path = Sketch(side or usual_side), folder / f"{name}.onnx"
    onnx.save(net.model(build(net)), path)
    return Network(path, {"x": random((1, 3, net.side, net.side), np.float32)}, config)


def int8_network(folder: Path, name: str, side: int | None = None) -> Network:
    """As ONNX Runtime's static quantizer leaves it, with a pair after every node."""
    require_quantizer()
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    floats = float_network(folder, name, Config.preset("int8"), side)
    samples, path = iter([dict(floats.inputs)]), folder / f"{name}_int8.onnx"

    class Calibration(CalibrationDataReader):
        def get_next(self) -> dict[str, object]:
            return dict(next(samples, {}))

    quantize_static(floats.path, path, Calibration(), per_channel=True)
    return Network(path, floats.inputs, floats.config)


def in_int8(name: str) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        result = run_network(int8_network(Path(folder), name))
    yield utilization(f"{name} in INT8", result.run, TARGETS[name])
    yield estimate_error(result.run, result.estimated_cycles)


def fp16_network(folder: Path, name: str, side: int | None = None) -> Network:
    """The float32 model, multiplied in FP16, with the range checks that this brings."""
    return replace(float_network(folder, name, Config.preset("hopper"), side), precision="fp16")


def in_fp16() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        result = run_network(fp16_network(Path(folder), "mobilenet_v2"))
    yield utilization("mobilenet_v2 in FP16", result.run, FP16_TARGET)
    yield estimate_error(result.run, result.estimated_cycles)


def on_a_larger_chip() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        network = int8_network(Path(folder), "mobilenet_v2")
        small, large = run_network(network), run_network(replace(network, config=LARGER_CHIP))
    name, ratio = "mobilenet_v2 on 32×32, against int8", cycles_of(small.run) / cycles_of(large.run)
    yield Figure(name, ratio, "×", LEAST_SPEED_UP, details=accounts(large.run))
    yield estimate_error(large.run, large.estimated_cycles)
