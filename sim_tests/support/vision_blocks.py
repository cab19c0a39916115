"""The blocks of today's vision networks, for a `Net`."""

import numpy as np


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def residual_silu(net):
    x = silu(net, net.conv(net.input("n", 3, 7, 6), 16, 3, 3, 3, pads=[1] * 4))
    return [net.Add(x, silu(net, net.conv(x, 16, 16, 3, 3, pads=[1] * 4)))]


def squeeze_excite(net):
    x = net.HardSwish(net.conv(net.input("n", 3, 7, 6), 12, 3, 3, 3))
    gate = net.conv(net.Relu(net.conv(net.GlobalAveragePool(x), 4, 12, 1, 1)), 12, 4, 1, 1)
    return [net.conv(net.Mul(net.HardSigmoid(gate), x), 5, 12, 1, 1)]


def gates(net):
    x = net.conv(net.input("n", 3, 7, 6), 6, 3, 1, 1)
    by_pixel = net.Mul(x, net.Sigmoid(net.conv(x, 1, 6, 3, 3, pads=[1] * 4)))
    return [net.Relu(net.Mul(by_pixel, x)), net.Mul(net.floats(6, 1, 1), by_pixel)]


def split_and_join(net):
    x = silu(net, net.conv(net.input("n", 3, 6, 6), 8, 3, 1, 1))
    left, right = (net.Slice(x, [n], [n + 4], [1]) for n in (0, 4))
    y = net.Add(right, silu(net, net.conv(right, 4, 4, 3, 3, pads=[1] * 4)))
    return [net.conv(net.Concat(left, right, y, axis=1), 5, 12, 1, 1)]


def u_shaped(net):
    skip = net.Relu(net.conv(net.input("n", 3, 8, 6), 4, 3, 3, 3, pads=[1] * 4))
    x = net.conv(net.MaxPool(skip, kernel_shape=[2, 2], strides=[2, 2]), 6, 4, 1, 1)
    grown = net.ConvTranspose(x, net.floats(6, 5, 2, 2), net.floats(5), strides=[2, 2])
    doubled = net.Resize(net.conv(x, 3, 6, 1, 1), "", np.float32([1, 1, 2, 2]), mode="nearest")
    return [net.conv(net.Concat(grown, skip, doubled, axis=1), 2, 12, 3, 3)]


def depthwise(net, x, channels, multiplier, side, dilation=1, stride=1):
    window = {"pads": [side // 2 * dilation] * 4, "dilations": [dilation] * 2}
    shape = channels * multiplier, 1, side, side
    return net.conv(x, *shape, group=channels, strides=[stride] * 2, **window)


def shuffled(net):
    """A unit of ShuffleNetV2."""
    x = net.Relu(net.conv(net.input(1, 3, 6, 5), 14, 3, 1, 1))
    left, right = (net.Slice(x, [n], [n + 7], [1]) for n in (0, 7))
    y = net.Concat(left, net.Relu(net.conv(depthwise(net, right, 7, 1, 3), 7, 7, 1, 1)), axis=1)
    y = net.Transpose(net.Reshape(y, [1, 2, 7, 6, 5]), perm=[0, 2, 1, 3, 4])
    return [net.conv(net.Reshape(y, [1, 14, 6, 5]), 5, 14, 1, 1)]


def separable(net):
    """Odd channels, a large kernel, a dilation and a channel multiplier."""
    x = net.HardSwish(net.conv(net.input("n", 3, 9, 8), 19, 3, 1, 1))
    x = net.conv(net.HardSwish(depthwise(net, x, 19, 2, 5, stride=2)), 17, 38, 1, 1)
    return [net.Add(x, net.conv(silu(net, depthwise(net, x, 17, 1, 3, 2)), 17, 17, 1, 1))]


BLOCKS = residual_silu, squeeze_excite, gates, split_and_join, u_shaped, shuffled, separable
