"""Four vision networks with random weights, as ONNX. No cycle depends on a weight's value."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Image(NamedTuple):
    name: str
    channels: int


Activation = Callable[[Image], Image]


class Sketch:
    """A graph under construction, whose one input is `x`."""

    def __init__(self, side: int) -> None:
        self.side, self.x = side, Image("x", 3)
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: Any, channels: int = 0, **attributes: Any) -> Image:
        """Arrays become constants. The result has the first input's channels by default."""
        name, names = f"{operator.lower()}_{len(self._nodes)}", []
        for place, x in enumerate(inputs):
            names.append(x.name if isinstance(x, Image) else "" if x is None else f"{name}.{place}")
            if isinstance(x, np.ndarray | np.generic):
                self._constants.append(numpy_helper.from_array(np.asarray(x), names[-1]))
        self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return Image(name, channels or inputs[0].channels)

    def parameters(self, shape: Sequence[int], terms: int, outputs: int) -> list[Any]:
        """Weights that keep the size of a signal, and biases."""
        weights = self._random.standard_normal(shape, np.float32) * math.sqrt(1.5 / terms)
        return [weights, self._random.standard_normal(outputs, np.float32) / 2]

    def conv(
        self, x: Image, outputs: int, side: int = 1, stride: int = 1, groups: int = 1
    ) -> Image:
        shape = outputs, x.channels // groups, side, side
        window = {"strides": [stride] * 2, "pads": [side // 2] * 4, "group": groups}
        parameters = self.parameters(shape, math.prod(shape[1:]), outputs)
        return self.node("Conv", x, *parameters, channels=outputs, **window)

    def concat(self, *parts: Image) -> Image:
        return self.node("Concat", *parts, channels=sum(x.channels for x in parts), axis=1)

    def relu6(self, x: Image) -> Image:
        return self.node("Clip", x, np.float32(0), np.float32(6))

    def silu(self, x: Image) -> Image:
        return self.node("Mul", x, self.node("Sigmoid", x))

    def model(self, outputs: Sequence[Image]) -> onnx.ModelProto:
        kind = onnx.TensorProto.FLOAT
        x = helper.make_tensor_value_info(self.x.name, kind, (1, 3, self.side, self.side))
        results = [helper.make_tensor_value_info(y.name, kind, None) for y in outputs]
        graph = helper.make_graph(self._nodes, "network", [x], results, self._constants)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        return onnx.shape_inference.infer_shapes(model)


def mobilenet_v2(net: Sketch) -> list[Image]:
    widths, blocks = (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1)
    return _inverted_residuals(net, net.relu6, widths, blocks, (3,) * 7, has_gates=False)


def efficientnet_b0(net: Sketch) -> list[Image]:
    widths, blocks = (16, 24, 40, 80, 112, 192, 320), (1, 2, 2, 3, 3, 4, 1)
    return _inverted_residuals(net, net.silu, widths, blocks, (3, 3, 5, 3, 5, 5, 3), has_gates=True)


def _inverted_residuals(
    net: Sketch,
    activate: Activation,
    widths: Sequence[int],
    blocks: Sequence[int],
    kernels: Sequence[int],
    has_gates: bool,
) -> list[Image]:
    """Seven stages. All but the first widen sixfold before their depthwise layer."""
    x = activate(net.conv(net.x, 32, 3, stride=2))
    for stage, first_stride in enumerate((1, 2, 2, 2, 1, 2, 1)):
        for block in range(blocks[stage]):
            y = activate(net.conv(x, 6 * x.channels)) if stage else x
            stride = 1 if block else first_stride
            y = activate(net.conv(y, y.channels, kernels[stage], stride, groups=y.channels))
            if has_gates:
                squeezed = activate(net.conv(net.node("GlobalAveragePool", y), x.channels // 4))
                y = net.node("Mul", y, net.node("Sigmoid", net.conv(squeezed, y.channels)))
            y = net.conv(y, widths[stage])
            x = net.node("Add", x, y) if block else y
    features = net.node("Flatten", net.node("GlobalAveragePool", activate(net.conv(x, 1280))))
    return [net.node("Gemm", features, *net.parameters((1000, 1280), 1280, 1000), transB=1)]


def detector(net: Sketch) -> list[Image]:
    """The layers of YOLOv8n, up to its maps of boxes and of classes at three scales."""

    def conv(x: Image, outputs: int, side: int = 1, stride: int = 1) -> Image:
        return net.silu(net.conv(x, outputs, side, stride))

    def cross_stage(x: Image, width: int, depth: int = 1, adds: bool = False) -> Image:
        x, half = conv(x, width), width // 2
        bounds = ([np.array([n]) for n in (start, start + half, 1)] for start in (0, half))
        parts = [net.node("Slice", x, *own, channels=half) for own in bounds]
        for _ in range(depth):
            y = conv(conv(parts[-1], half, 3), half, 3)
            parts.append(net.node("Add", parts[-1], y) if adds else y)
        return conv(net.concat(*parts), width)

    levels = [conv(net.x, 16, 3, stride=2)]
    for width, depth in (32, 1), (64, 2), (128, 2), (256, 1):
        levels.append(cross_stage(conv(levels[-1], width, 3, stride=2), width, depth, adds=True))
    pools = [conv(levels.pop(), 128)]
    for _ in range(3):
        pools.append(net.node("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))

    coarse_first = [conv(net.concat(*pools), 256)]
    for skip in levels[:-3:-1]:
        grown = net.node("Resize", coarse_first[-1], None, np.array([1, 1, 2, 2], np.float32))
        coarse_first.append(cross_stage(net.concat(grown, skip), skip.channels))
    maps = [coarse_first.pop()]
    for skip in reversed(coarse_first):
        shrunk = conv(maps[-1], maps[-1].channels, 3, stride=2)
        maps.append(cross_stage(net.concat(shrunk, skip), skip.channels))
    return [net.conv(conv(conv(x, n, 3), n, 3), n) for x in maps for n in (64, 80)]


def unet(net: Sketch) -> list[Image]:
    def level(x: Image, width: int) -> Image:
        for _ in range(2):
            x = net.node("Relu", net.conv(x, width, 3))
        return x

    skips = [level(net.x, 16)]
    for width in (32, 64, 128):
        halved = net.node("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
        skips.append(level(halved, width))
    x = skips.pop()
    for skip in reversed(skips):
        width = skip.channels
        parameters = net.parameters((x.channels, width, 2, 2), x.channels, width)
        grown = net.node("ConvTranspose", x, *parameters, channels=width, strides=[2, 2])
        x = level(net.concat(grown, skip), width)
    return [net.conv(x, 2)]


# Each with the side of its input.
MODELS: dict[str, tuple[Callable[[Sketch], list[Image]], int]] = {
    "mobilenet_v2": (mobilenet_v2, 224),
    "efficientnet_b0": (efficientnet_b0, 224),
    "detector": (detector, 320),
    "unet": (unet, 256),
}
