"""Small models with nodes that the device cannot run. Each function gives its `Net`'s outputs."""

import numpy as np
from onnx import TensorProto

from support.onnx_checks import all_outputs


def top(net, x, k, name):
    net.TopK(x, np.array([k]), axis=-1, name=name)
    return all_outputs(net, 2)


def yolo_end(net, anchors=24, classes=5, kept=6):
    """The best anchors, then the best of their classes, with their boxes."""

    def rows(x, indices, width):
        columns = net.Tile(net.Unsqueeze(indices, np.array([-1])), np.array([1, 1, width]))
        return net.GatherElements(x, columns, axis=1)

    x = net.input(1, anchors, 4 + classes)
    boxes = net.Slice(x, *np.array([[0], [4], [2]]))
    scores = net.Sigmoid(net.Slice(x, *np.array([[4], [4 + classes], [2]])))
    _, best = top(net, net.ReduceMax(scores, axes=[-1], keepdims=0), kept, "anchors")
    scores, places = top(net, net.Flatten(rows(scores, best, classes)), kept, "classes")
    labels = net.Mod(places, np.array(classes), name="labels")
    boxes = rows(rows(boxes, best, 4), net.Div(places, np.array(classes)), 4)
    columns = scores, net.Cast(labels, to=TensorProto.FLOAT)
    return [net.Concat(boxes, *(net.Unsqueeze(x, np.array([-1])) for x in columns), axis=-1)]


def warp(net):
    features = net.conv(net.input(1, 2, 6, 6), 3, 2, 3, 3, pads=[1] * 4)
    grid = net.Tanh(net.input(1, 4, 4, 2, name="grid"))
    warped = net.GridSample(features, grid, mode="bilinear", name="warp")
    return [net.linear(net.Flatten(warped), 7, 48)]


def positives(net):
    """The rows whose first value is above 0, through a layer."""
    x = net.input(8, 4)
    first = net.Gather(x, np.array(0), axis=1)
    places = net.NonZero(net.Greater(first, np.float32(0)), name="places")
    rows = net.Gather(x, net.Reshape(places, np.array([-1])), axis=0)
    y = net.Relu(net.MatMul(rows, net.floats(4, 6), name="dense"))
    count = net.Slice(net.Shape(y), np.array([0]), np.array([1]))
    return [net.Reshape(y, net.Concat(count, np.array([2, 3]), axis=0), allowzero=1)]
