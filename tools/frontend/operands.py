"""Checks that an input is what its operator needs."""

import numpy as np

from weftcore.compiler.ir import Array
from weftcore.frontend.values import Scaled, Value, as_constant, settled
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.spec.errors import Error


def constant(value: Value | None, role: str) -> Array:
    array = as_constant(value)
    if array is None:
        raise Error(f"its {role} must be a constant")
    return array


def finite(value: Value | None, role: str) -> Array:
    array = constant(value, role).astype(np.float64)
    if not np.isfinite(array).all():
        raise Error(f"its {role} must be finite, not {array[~np.isfinite(array)].flat[0]}")
    return array


def eight_bit(value: Value) -> Scaled | None:
    value = settled(value)
    return value if isinstance(value, Scaled) and value.integers.dtype.name in BYTES else None


def per_tensor(value: Value) -> Scaled | None:
    """The value as 8-bit integers with one scale, if that is what it is."""
    scaled = eight_bit(value)
    return None if scaled is None or scaled.scale.ndim else scaled


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise Error(f"the shapes {listed} do not broadcast") from None


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([-1 if index == axis else 1 for index in range(rank)])
