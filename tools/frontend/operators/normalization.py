"""Normalisations."""

import math

import numpy as np
import onnx_ir as ir

from weftcore.compiler.ir import Array, GraphTensor, Shape
from weftcore.compiler.ops.conv import Conv
from weftcore.frontend.node import Node
from weftcore.frontend.operands import broadcast, finite, per_tensor
from weftcore.frontend.operators.arithmetic import chained, power
from weftcore.frontend.operators.joining import padded
from weftcore.frontend.operators.quantized_gemm import GemmLayer, QuantizedGemm
from weftcore.frontend.values import Scaled, Unrounded, Value, as_constant, scalar
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.window import Window


def batch_normalization(
    node: Node, x: Value, scale: Value, shift: Value, mean: Value, variance: Value
) -> Value:
    # Before opset 14, asking for the running statistics is what selects training.
    if node.get("training_mode") or node.output_count > 1:
        raise Error("training mode is not supported")
    if not node.get("spatial", 1) and len(scale.shape) > 1:
        features = math.prod(x.shape[1:])
        vectors = (node.reshape(v, (features,)) for v in (scale, shift, mean, variance))
        y = batch_normalization(node, node.reshape(x, (x.shape[0], features)), *vectors)
        return node.reshape(y, x.shape)
    if any(as_constant(vector) is None for vector in (scale, shift, mean, variance)):
        return _with_computed_statistics(node, x, scale, shift, mean, variance)
    spread = finite(variance, "variance") + _epsilon(node)
    if spread.min() <= 0 or {v.shape for v in (scale, shift, mean, variance)} != {x.shape[1:2]}:
        raise Error("it needs a scale, a bias, a mean and a variance above 0 for each channel")
    gain = finite(scale, "scale") / np.sqrt(spread)
    bias = finite(shift, "bias") - finite(mean, "mean") * gain

    # As an image, it meets the result of a convolution of any rank.
    shape = (*x.shape[:2], math.prod(x.shape[2:-1]), math.prod(x.shape[2:][-1:]))
    if per_tensor(x) and (image := per_tensor(node.reshape(x, shape))):
        return node.reshape(_as_convolution(node, image, gain, bias, shape), x.shape)
    y = x if len(x.shape) == 2 else node.reshape(node.plain(x), shape)
    channels = [vector.reshape(-1, *[1] * (len(y.shape) - 2)) for vector in (gain, bias)]
    return node.reshape(node.lanes("batch_norm", [y, *channels]), x.shape)


def _with_computed_statistics(node: Node, x: Value, *vectors: Value) -> Value:
    """As TensorFlow exports a layer norm."""
    if {vector.shape for vector in vectors} != {x.shape[1:2]}:
        raise Error("it needs a scale, a bias, a mean and a variance for each channel")
    channels = x.shape[1], *[1] * (len(x.shape) - 2)
    scale, shift, mean, variance = (node.reshape(vector, channels) for vector in vectors)
    spread = node.lanes("add", [variance, scalar(_epsilon(node))])
    gain = node.lanes("multiply", [scale, node.lanes("inverse_root", [spread])])
    return node.lanes("multiply_add", [node.lanes("subtract", [x, mean]), gain, shift])


def _as_convolution(node: Node, image: Scaled, gain: Array, bias: Array, shape: Shape) -> Unrounded:
    """A depthwise one with one tap, whose scales hold the gains."""
    # A large weight makes the steps of the bias fine, but the bias has to fit in int32.
    step = np.maximum(abs(gain) / 127, abs(bias) / float(image.scale) / 2**30)
    step = np.where(step > 0, step, 1).reshape(-1, 1, 1, 1)
    taps = np.rint(gain.reshape(step.shape) / step).astype(np.int8)
    weights = Scaled(taps, step, np.zeros(step.shape, np.int64))
    layer = GemmLayer(Conv, shape, {"window": Window(), "groups": len(gain)})
    return QuantizedGemm(node, layer, image, weights, bias).value()


def layer_normalization(
    node: Node, x: Value, scale: Value, bias: Value | None = None
) -> tuple[Value, ...]:
    axes, x = _last_axes(node, x), node.plain(x)
    y = normalized(node, "layer_norm", x, axes, scale, bias)
    if node.output_count == 1:
        return (y,)
    count = math.prod(x.shape[axis] for axis in axes)
    mean = node.reduce("reduce_mean", [x], axes, count=count)
    squares = node.lanes("power", [node.lanes("subtract", [x, mean])], exponent=2)
    variance = node.reduce("reduce_mean", [squares], axes, count=count)
    spread = node.lanes("add", [variance, scalar(_epsilon(node))])
    return y, mean, node.lanes("inverse_root", [spread])


def rms_normalization(node: Node, x: Value, scale: Value) -> Value:
    return normalized(node, "rms_norm", x, _last_axes(node, x), scale)


def instance_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    return _in_groups(node, x, x.shape[1], scale, bias)


def group_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    return _in_groups(node, x, node.attributes["num_groups"], scale, bias)


def lp_normalization(node: Node, x: Value) -> Value:
    """A vector of zeros stays as it is."""
    x, axes, order = node.plain(x), [node.axis(x, -1)], node.get("p", 2)
    if order not in (1, 2):
        raise Error(f"its p must be 1 or 2, not {order}")
    sizes = node.lanes("absolute", [x]) if order == 1 else node.lanes("multiply", [x, x])
    total = node.reduce("reduce_sum", [sizes], axes)
    total = node.lanes("where", [total, total, scalar(1)])
    inverse = node.lanes("reciprocal" if order == 1 else "inverse_root", [total])
    return node.lanes("multiply", [x, inverse])


def local_response_normalization(node: Node, x: Value) -> Value:
    x, size = node.plain(x), node.attributes["size"]
    squares = padded(node, node.lanes("multiply", [x, x]), {1: ((size - 1) // 2, size // 2)}, 0)
    windows = [node.take_slices(squares, {1: slice(i, i + x.shape[1])}) for i in range(size)]
    factor, bias = scalar(node.get("alpha", 1e-4) / size), scalar(node.get("bias", 1.0))
    base = node.lanes("multiply_add", [chained("add")(node, *windows), factor, bias])
    return node.lanes("multiply", [x, power(node, base, scalar(-node.get("beta", 0.75)))])


def normalized(
    node: Node, formula: str, x: Value, axes: range, scale: Value, bias: Value | None = None
) -> GraphTensor:
    operands = [x, scale] if bias is None else [x, scale, bias]
    if broadcast(*(operand.shape for operand in operands)) != x.shape:
        raise Error(f"its scale and bias do not fit an input of shape {list(x.shape)}")
    if node.get("stash_type") == ir.DataType.DOUBLE:
        raise Error("its stash_type is float64, and the device's statistics are float32")
    count = math.prod(x.shape[axis] for axis in axes)
    return node.reduce(formula, operands, axes, count=count, epsilon=_epsilon(node))


def _epsilon(node: Node) -> float:
    return node.get("epsilon", 1e-5)


def _last_axes(node: Node, x: Value) -> range:
    return range(node.axis(x, -1), len(x.shape))


def _in_groups(node: Node, x: Value, groups: int, scale: Value, bias: Value) -> Value:
    """The scale and the bias are per channel, or before opset 21 per group."""
    batch, channels, *image = x.shape
    if channels % groups or not {scale.shape, bias.shape} <= {(channels,), (groups,)}:
        raise Error(f"its scale, bias and groups do not fit an input of shape {list(x.shape)}")
    grouped = node.reshape(x, (batch, groups, channels // groups, math.prod(image)))
    scale, bias = (node.reshape(v, (groups, v.shape[0] // groups, 1)) for v in (scale, bias))
    return node.reshape(normalized(node, "layer_norm", grouped, range(2, 4), scale, bias), x.shape)
