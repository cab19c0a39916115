"""From arrays of many samples to batches that a model takes."""

from collections.abc import Mapping

import numpy as np

from weftcore.compiler.ir import Array
from weftcore.frontend.boundary import Expected, checked_inputs
from weftcore.frontend.values import FLOAT_TYPES
from weftcore.golden.spec.errors import Error

_BATCH = 8


def batches_of(
    data: Mapping[str, Array], expected: Mapping[str, Expected]
) -> list[dict[str, Array]]:
    """Samples lie along the first axis: the model's own, or one more in front of it.

    16-bit floats come as float32, in which the model is quantized.
    """
    if expected and not any(array.size for array in data.values()):
        name = next(iter(expected))
        raise Error(f"the data for {name!r} is empty: its shape is {list(data[name].shape)}")
    data = {name: _converted(name, data[name], kind) for name, kind in expected.items()}
    pieces = {name: _pieces(name, data[name], kind) for name, kind in expected.items()}
    counts = {len(parts) for parts in pieces.values()}
    if len(counts) > 1 or counts == {0}:
        if not all(kind.fits(data[name]) for name, kind in expected.items()):
            sizes = ", ".join(f"{name!r} {list(data[name].shape)}" for name in expected)
            raise Error(f"the inputs hold different numbers of samples: {sizes}")
        pieces = {name: [data[name]] for name in expected}
    return [
        _widened(checked_inputs(expected, dict(zip(pieces, parts, strict=True))))
        for parts in zip(*pieces.values(), strict=True)
    ]


def _converted(name: str, array: Array, expected: Expected) -> Array:
    """An infinity may be a mask's. The calibration refuses one that reaches a layer."""
    if array.dtype.name not in FLOAT_TYPES or expected.dtype.name not in FLOAT_TYPES:
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(expected.dtype)
    if (is_wrong := ~(np.isfinite(converted) | np.isinf(array))).any():
        where = np.argwhere(is_wrong)[0].tolist()
        raise Error(f"the data for {name!r} holds {array[*where]} at {where}")
    return converted


def _widened(batch: dict[str, Array]) -> dict[str, Array]:
    narrow = {name: x for name, x in batch.items() if x.dtype.name in ("float16", "bfloat16")}
    return batch | {name: x.astype(np.float32) for name, x in narrow.items()}


def _pieces(name: str, array: Array, expected: Expected) -> list[Array]:
    shape = expected.shape
    if shape is not None and array.ndim == len(shape) + 1:
        return [array[index, ...] for index in range(len(array))]
    if not shape or array.ndim != len(shape) or not len(array):
        return [array]
    step = shape[0] if isinstance(shape[0], int) else _BATCH
    if isinstance(shape[0], int) and (step == 0 or len(array) % step):
        raise Error(
            f"the input {name!r} takes batches of {step}, and there are {len(array)} samples"
        )
    return [array[start : start + step] for start in range(0, len(array), step)]
