"""`interpolate`. Where it is given scales, they decide the sources, and not the sizes' ratio."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weftcore.frontend.operators import resizing
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators.elementwise import Handler
from weftcore.frontend.values import Value

ScaleFactors = Sequence[float] | None
_OPSET = 19


def nearest(offset: float) -> Handler:
    """An output takes the input under its corner, or `offset` further on."""

    def handler(node: AtenNode, x: Value, _: Sequence[int] | None, scales: ScaleFactors) -> Value:
        places = {}
        for axis in range(2, len(x.shape)):
            size, length = x.shape[axis], node.shape[axis]
            step = np.float32(1 / scales[axis - 2]) if scales else np.float32(size) / length
            sources = np.floor((np.arange(length, dtype=np.float32) + offset) * step)
            places[axis] = np.minimum(sources.astype(np.int64), size - 1)
        return node.pick(x, places)

    return handler


def blended(mode: str) -> Handler:
    def handler(
        node: AtenNode, x: Value, _: Sequence[int] | None, align_corners: bool, scales: ScaleFactors
    ) -> Value:
        coordinates = "align_corners" if align_corners else "half_pixel"
        options = {"mode": mode, "coordinate_transformation_mode": coordinates}
        resize = replace(node, opset=_OPSET, attributes=options)
        if scales and not align_corners:
            return resizing.resize(resize, x, scales=np.array([1, 1, *scales]))
        return resizing.resize(resize, x, sizes=np.array(node.shape))

    return handler
