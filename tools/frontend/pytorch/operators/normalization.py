"""Normalisations. The `native` forms also give statistics, which only gradients need."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.frontend.operators import normalization
from weftcore.frontend.pytorch.exporting import CALL_EVAL
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators.elementwise import Handler
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error

Affine = Value | None


def native(handler: Handler) -> Handler:
    return lambda node, *arguments: (handler(node, *arguments), None, None)


def layer_norm(
    node: AtenNode, x: Value, shape: Sequence[int], gain: Affine, bias: Affine, eps: float, *_: Any
) -> Value:
    axes = range(len(x.shape) - len(shape), len(x.shape))
    node = node.with_attributes(epsilon=eps)
    return normalization.normalized(node, "layer_norm", x, axes, _or(gain, 1, ()), bias)


def rms_norm(
    node: AtenNode, x: Value, shape: Sequence[int], gain: Affine, eps: float | None
) -> Value:
    axes = range(len(x.shape) - len(shape), len(x.shape))
    node = node.with_attributes(epsilon=float(np.finfo(np.float32).eps) if eps is None else eps)
    return normalization.normalized(node, "rms_norm", x, axes, _or(gain, 1, ()))


def group_norm(
    node: AtenNode, x: Value, groups: int, gain: Affine, bias: Affine, eps: float, *_: Any
) -> Value:
    node = node.with_attributes(num_groups=groups, epsilon=eps)
    return normalization.group_normalization(node, x, *_per_channel(x, gain, bias))


def native_group_norm(node: AtenNode, x: Value, gain: Affine, bias: Affine, *sizes: Any) -> Value:
    *_, groups, eps = sizes
    return group_norm(node, x, groups, gain, bias, eps)


def batch_norm(node: AtenNode, x: Value, gain: Affine, bias: Affine, *arguments: Any) -> Value:
    mean, variance, is_training, _, eps, *_ = arguments
    if not is_training:
        return running_batch_norm(node, x, gain, bias, mean, variance, 0, eps)
    if mean is not None:
        raise Error(f"it updates its statistics, as in training: {CALL_EVAL}")
    return own_batch_norm(node, x, gain, bias, True, 0, eps)


def running_batch_norm(node: AtenNode, x: Value, gain: Affine, bias: Affine, *rest: Any) -> Value:
    mean, variance, _, eps = rest
    node = node.with_attributes(epsilon=eps)
    return normalization.batch_normalization(node, x, *_per_channel(x, gain, bias), mean, variance)


def own_batch_norm(node: AtenNode, x: Value, gain: Affine, bias: Affine, *rest: Any) -> Value:
    """By the statistics of this batch, for a module that tracks none."""
    rows = node.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    gain, bias = (node.reshape(v, (x.shape[1], 1)) for v in _per_channel(x, gain, bias))
    count = rows.shape[0] * rows.shape[2]
    y = node.reduce("layer_norm", [rows, gain, bias], [0, 2], count=count, epsilon=rest[-1])
    return node.reshape(y, x.shape)


def instance_norm(node: AtenNode, x: Value, gain: Affine, bias: Affine, *arguments: Any) -> Value:
    mean, _, uses_own_statistics, _, eps, _ = arguments
    if uses_own_statistics and mean is None:
        return group_norm(node, x, x.shape[1], gain, bias, eps)
    return batch_norm(node, x, gain, bias, *arguments)


def _per_channel(x: Value, gain: Affine, bias: Affine) -> tuple[Value, Value]:
    return _or(gain, 1, x.shape[1:2]), _or(bias, 0, x.shape[1:2])


def _or(value: Affine, default: float, shape: tuple[int, ...]) -> Value:
    return np.full(shape, default, np.float32) if value is None else value
