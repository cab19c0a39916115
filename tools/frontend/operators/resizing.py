"""Resize: nearest picks elements, and linear and cubic blend them, one axis at a time."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from weftcore.compiler.ir import Array
from weftcore.frontend.node import Node
from weftcore.frontend.operands import along, axis_of
from weftcore.frontend.values import Value
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

_FIRST_OPSET_WITH_MODES = 11
_NEAREST = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
)

# By axis, the new length and the scale.
_Targets = dict[int, tuple[int, float]]


@dataclass(frozen=True)
class _Sampling:
    """How each output is made of inputs. The defaults are those of `Upsample`."""

    mode: str
    coordinates: str = "asymmetric"
    rounding: str | None = None
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False

    @classmethod
    def of(cls, node: Node) -> Self:
        return cls(
            node.choice("mode", "nearest", "linear", "cubic"),
            node.choice("coordinate_transformation_mode", *_COORDINATES),
            node.choice("nearest_mode", *_NEAREST),
            node.get("cubic_coeff_a", cls.cubic_coefficient),
            bool(node.get("exclude_outside")),
            bool(node.get("antialias")),
        )

    def nearest(self, at: Array, scale: float) -> Array:
        return _NEAREST[self.rounding or ("ceil" if scale < 1 else "floor")](at)

    def weights(self, at: Array, size: int, scale: float) -> tuple[Array, Array]:
        """The inputs that blend into each output, and their weights, both as [tap, output]."""
        stretch = max(1 / scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) * stretch)
        taps = np.floor(at) + np.arange(1 - reach, 1 + reach)[:, None]
        away = abs(at - taps) / stretch
        weights = np.maximum(1 - away, 0)
        if self.mode == "cubic":
            a = self.cubic_coefficient
            near, far = np.polyval([a + 2, -a - 3, 0, 1], away), np.polyval([1, -5, 8, -4], away)
            weights = np.where(away <= 1, near, a * far * (away < 2))
        if self.excludes_outside:
            weights = weights * ((taps >= 0) & (taps < size))
        return taps, weights / weights.sum(axis=0)


def resize(
    node: Node,
    x: Value,
    region: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Value:
    if node.opset < _FIRST_OPSET_WITH_MODES:
        return upsample(node, x, scales=region)
    return _resampled(node, x, _targets(node, x, scales, sizes), _Sampling.of(node))


def upsample(node: Node, x: Value, scales: Value | None = None) -> Value:
    """Also `Resize` of opset 10, which may shrink an axis."""
    sampling = _Sampling(node.choice("mode", "nearest", "linear"))
    return _resampled(node, x, _targets(node, x, scales, None), sampling)


def _resampled(node: Node, x: Value, targets: _Targets, sampling: _Sampling) -> Value:
    # As in ONNX Runtime, scales too near 1 to change the shape change nothing.
    unchanged = [axis for axis, (length, _) in targets.items() if length == x.shape[axis]]
    if sampling.antialias or len(unchanged) == len(targets):
        targets = {axis: target for axis, target in targets.items() if axis not in unchanged}
    sources = {
        axis: _sources(sampling.coordinates, x.shape[axis], length, np.float32(scale))
        for axis, (length, scale) in targets.items()
        if scale != 1
    }
    if sampling.mode == "nearest":
        places = {axis: sampling.nearest(at, targets[axis][1]) for axis, at in sources.items()}
        return node.pick(x, {axis: _inside(at, x.shape[axis]) for axis, at in places.items()})
    if not is_float(x):
        raise Error(f"the mode {sampling.mode!r} is not supported for {x.dtype}")
    for axis, at in sorted(sources.items(), reverse=True):
        taps, weights = sampling.weights(at.astype(np.float64), x.shape[axis], targets[axis][1])
        x = _blended(node, node.plain(x), axis, taps, weights)
    return x


def _targets(node: Node, x: Value, scales: Value | None, sizes: Value | None) -> _Targets:
    rank = len(x.shape)
    axes = [axis_of(axis, rank) for axis in node.get("axes", range(rank))]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    lengths = node.listed("sizes", sizes)
    if len(given := lengths or node.listed("scales", scales)) != len(axes):
        raise Error(f"{len(given)} scales or sizes do not fit {len(axes)} axes")
    pairs = zip(axes, given, strict=True)
    if not lengths:
        return {a: (int(np.float32(x.shape[a]) * np.float32(s)), s) for a, s in pairs}
    targets = {axis: (n, n / x.shape[axis]) for axis, n in pairs}
    if policy == "stretch":
        return targets
    scale = (min if policy == "not_larger" else max)(scale for _, scale in targets.values())
    return {axis: (math.floor(scale * x.shape[axis] + 0.5), scale) for axis in axes}


def _sources(coordinates: str, size: int, length: int, scale: np.float32) -> Array:
    """Where each output lies in the input. float32 decides ties as ONNX Runtime does."""
    if length < 1:
        raise Error("its result is empty")
    at = np.arange(length, dtype=np.float32)
    match coordinates:
        case "asymmetric":
            return at / scale
        case "half_pixel":
            return (at + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return (at + 0.5) / scale - 0.5 if length > 1 else at
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - length / (scale * size))
            return (offset + (at.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case _:
            # ONNX's reference and ONNX Runtime disagree about these.
            if not math.isclose(scale * size, length, rel_tol=1e-6):
                raise Error("with align_corners, its scales must give whole sizes")
            return at * (size - 1) / max(length - 1, 1)


def _blended(node: Node, x: Value, axis: int, taps: Array, weights: Array) -> Value:
    total: list[Value] = []
    for places, weight in zip(taps, weights, strict=True):
        operands = [
            node.pick(x, {axis: _inside(places, x.shape[axis])}),
            along(weight, axis, len(x.shape)),
        ]
        total = [node.lanes("multiply_add" if total else "multiply", operands + total)]
    return total[0]


def _inside(places: Array, size: int) -> Array:
    return np.clip(places, 0, size - 1).astype(np.int64)
