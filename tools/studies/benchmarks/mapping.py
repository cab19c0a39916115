"""What each optimisation of the compiler is worth, on a small network that needs them all."""

import math
from collections.abc import Iterator

import numpy as np

from weftcore.compiler.ir import Builder, Graph, GraphTensor
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.integers import Add
from weftcore.compiler.optimisations import Optimisation
from weftcore.golden.spec.quantization import Requantization, ScaledAdd
from weftcore.golden.spec.window import Window
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.run import Run
from weftcore.studies.benchmarks.figure import Figure, accounts
from weftcore.studies.benchmarks.workloads import WrongResult, cycles_of, random

_SIDE = 32


def optimisations() -> Iterator[Figure]:
    graph, inputs = network(), {"x": random((1, 3, _SIDE, _SIDE))}
    expected = evaluate(graph, inputs)[graph.outputs[0]]

    def run(without: list[str]) -> Run:
        with ModelDevice("int8", "compiled", without=without) as device:
            if not np.array_equal(device._execute(graph, dict(inputs)), expected):
                raise WrongResult(f"the network differs from the golden model without {without}")
            return device.finished_run

    full = run([])
    yield Figure("Every optimisation", cycles_of(full), "cycles", details=accounts(full))
    # The network has no join and no pooling.
    unused = Optimisation.IN_PLACE, Optimisation.FUSED_POOL
    for name in [*(own for own in Optimisation if own not in unused), "all"]:
        # Only the array packs groups.
        names = [name, *[Optimisation.DEPTHWISE] * (name == Optimisation.PACKED_GROUPS)]
        less = run(names)
        ratio = cycles_of(less) / cycles_of(full)
        yield Figure(f"  without {' and '.join(names)}: cycles", ratio, "×", details=accounts(less))


def network() -> Graph:
    """A first layer, a residual block, an inverted one with a depthwise layer, a narrow neck."""
    build = Builder()

    def conv(
        x: GraphTensor, outputs: int, kernel: int, stride: int = 1, groups: int = 1
    ) -> GraphTensor:
        weights = random((outputs, x.shape[1] // groups, kernel, kernel))
        window = Window.of(kernel, stride, kernel // 2)
        scale = Requantization(1 / 74 / math.sqrt(weights[0].size))
        return build.emit(Conv, [x, weights], window=window, groups=groups, requantization=scale)

    def add(first: GraphTensor, second: GraphTensor) -> GraphTensor:
        return build.emit(Add, [first, second], scaled=ScaledAdd((0.7, 0.7)))

    x = conv(build.input("x", (1, 3, _SIDE, _SIDE), np.int8), 32, 5, stride=2)
    x = add(x, conv(conv(x, 32, 3), 32, 3))
    x = add(x, conv(conv(conv(x, 96, 1), 96, 3, groups=96), 32, 1))
    build.graph.outputs.append(conv(conv(x, 4, 3), 96, 1).name)
    return build.graph
