"""Windows of three or more dimensions, by way of the device's windows of two."""

import math

import numpy as np

from weftcore.frontend.node import Node
from weftcore.frontend.operators import gemms
from weftcore.frontend.operators.arithmetic import Importer
from weftcore.frontend.operators.gemms import ZeroPoints
from weftcore.frontend.operators.joining import bordered
from weftcore.frontend.operators.windows import check_filters, sliding, split_depth
from weftcore.frontend.values import Value

_IMAGE_RANK = 4


def conv(
    node: Node, x: Value, w: Value, bias: Value | None = None, *, zeros: ZeroPoints | None = None
) -> Value:
    """Each output plane joins the batch, and the input planes under it join the channels.

    All taps of an output are so in one sum, with one bias and one requantization.
    """
    if len(x.shape) <= _IMAGE_RANK:
        return gemms.conv(node, x, w, bias, zeros=zeros)
    check_filters(node, x.shape, w.shape)
    (batch, channels, depth, *plane), (outputs, inputs, taps, *kernel) = x.shape, w.shape
    deep, flat = split_depth(node, x.shape)
    slide = sliding(deep, (batch, channels, depth, 1), (taps, 1))
    window, planes = slide.window, slide.output[0]

    x = bordered(node, x, {2: window.padding[0]}, zeros[0] if zeros else None)
    under = np.arange(planes)[:, None] * window.stride[0] + np.arange(taps) * window.dilation[0]
    x = node.pick(x, {2: under.ravel()})
    x = node.reshape(x, (batch, channels, planes, taps * math.prod(plane)))
    x = node.reshape(node.transpose(x, (0, 2, 1, 3)), (batch * planes, channels * taps, *plane))

    y = conv(flat, x, node.reshape(w, (outputs, inputs * taps, *kernel)), bias, zeros=zeros)
    y = node.reshape(y, (batch, planes, *y.shape[1:]))
    return node.transpose(y, (0, 2, 1, *range(3, len(y.shape))))


def pool(planar: Importer, node: Node, x: Value) -> Value:
    """Maxima and means are separable: first within each plane, and then along the depth."""
    if len(x.shape) <= _IMAGE_RANK:
        return planar(node, x)
    batch, channels, depth, *plane = x.shape
    deep, flat = split_depth(node, x.shape)
    y = pool(planar, flat, node.reshape(x, (batch, channels * depth, *plane)))
    plane = y.shape[2:]
    y = planar(deep, node.reshape(y, (batch, channels, depth, math.prod(plane))))
    return node.reshape(y, (*y.shape[:3], *plane))
