"""Checks of single arguments. Each refusal names the argument, and nothing is reinterpreted."""

from dataclasses import replace
from typing import Any, Protocol

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden.mma import BlockScaled
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import is_packed
from weftcore.golden.spec.gpus import Gpu
from weftcore.golden.spec.quantization import Requantization

Shape = tuple[int, ...]

BYTES = ("int8", "uint8")
ELEMENTS = (*BYTES, "int32")
FACTORS = (*BYTES, "int4", "uint4")

# The axes that turn an image of each layout into [batch, channel, height, width], and back.
TO_NCHW = {"NCHW": (0, 1, 2, 3), "NHWC": (0, 3, 1, 2)}
FROM_NCHW = {"NCHW": (0, 1, 2, 3), "NHWC": (0, 2, 3, 1)}


class Operand(Protocol):
    """An array of numpy or another library, or a device tensor."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> Any: ...


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def operand_type(name: str, operand: Operand, allowed: tuple[str, ...]) -> np.dtype[Any]:
    """The operand's type, in native byte order."""
    dtype = getattr(operand, "dtype", None)
    if not isinstance(dtype, np.dtype) or not hasattr(operand, "shape"):
        raise Error(
            f"{name} must be an array, not {type(operand).__name__}: "
            f"pass np.asarray({name}, np.{allowed[0]})"
        )
    if isinstance(operand, BlockScaled):
        raise Error(
            f"{name} is block-scaled, as only a GEMM's factors can be: pass {name}.dequantize()"
        )
    if isinstance(operand, np.ma.MaskedArray):
        raise Error(f"{name} is a masked array, and operators have no masks: pass {name}.filled(0)")
    if dtype.name in allowed:
        return dtype.newbyteorder("=") if not dtype.isnative else dtype
    # A float should stay one: the first type may be an integer.
    is_float = "float" in dtype.name
    nearest = next((each for each in allowed if ("float" in each) == is_float), allowed[0])
    raise Error(
        f"{name} must be {_either(allowed)}, not {dtype.name}: "
        f"if its values fit, pass {name}.astype(np.{nearest})"
    )


def result_type(out_dtype: DTypeLike, allowed: tuple[str, ...] = ELEMENTS) -> np.dtype[Any]:
    try:
        name = np.dtype(out_dtype).name
    except (TypeError, ValueError):
        name = repr(out_dtype)
    if name not in allowed:
        raise Error(f"out_dtype must be {_either(allowed)}, not {name}")
    return np.dtype(name)


def check_agrees(out_dtype: DTypeLike | None, name: str, dtype: np.dtype[Any]) -> None:
    if out_dtype is not None and result_type(out_dtype) != dtype:
        raise Error(
            f"out_dtype is {result_type(out_dtype)}, but {name} gives {dtype}: "
            f"leave out_dtype out, and set the dtype of {name}"
        )


def zero_point_of(
    name: str, value: Any, dtype: np.dtype[Any], channels: int = 1
) -> NDArray[np.int64]:
    """One zero point for values of `dtype`, with no axis, or one for each of `channels`."""
    zeros = _whole_numbers(value)
    if zeros is None or zeros.shape not in ((), (1,), (channels,)):
        each = f", or one for each of {channels} output channels" if channels != 1 else ""
        given = repr(value) if zeros is None else f"an array of shape {zeros.shape}"
        raise Error(f"{name} must be a whole number{each}, not {given}")
    limits = ml_dtypes.iinfo(dtype)
    wrong = zeros[(zeros < limits.min) | (zeros > limits.max)]
    if wrong.size:
        raise Error(
            f"{name} must be from {limits.min} to {limits.max} for an operand of {dtype}, "
            f"not {wrong[0]}"
        )
    return zeros.astype(np.int64).reshape(() if zeros.size == 1 else zeros.shape)


def requantization_of(name: str, value: Any, channels: int = 1) -> Requantization:
    """A requantization with one scale, which then has no axis, or one for each of `channels`."""
    if not isinstance(value, Requantization):
        raise Error(f"{name} must be a wc.Requantization, not {type(value).__name__}")
    if value.scale.size == 1:
        return replace(value, scale=value.scale.reshape(()))
    if value.scale.size != channels:
        each = f", or one for each of {channels} channels" if channels != 1 else ""
        raise Error(f"{name} has {value.scale.size} scales: give it one{each}")
    return value


def gpu_of(gpu: Gpu | str | None) -> Gpu:
    """The profile whose arithmetic a float matmul follows."""
    return Gpu.resolve("hopper" if gpu is None else gpu)


def image_shape(x: Operand, layout: str) -> Shape:
    """[batch, channel, height, width], whichever the layout."""
    if not isinstance(layout, str) or layout not in TO_NCHW:
        raise Error(f"layout must be 'NCHW' or 'NHWC', not {layout!r}")
    if len(x.shape) != 4:
        hint = ": x[None] is a batch of one" if len(x.shape) == 3 else ""
        raise Error(f"x must have the four axes {layout}, not the shape {x.shape}{hint}")
    return tuple(x.shape[axis] for axis in TO_NCHW[layout])


def broadcast(first: Shape, second: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        return None


def _whole_numbers(value: Any) -> NDArray[Any] | None:
    try:
        numbers = np.asarray(value)
    except ValueError:
        return None
    if is_packed(numbers.dtype):
        return numbers.astype(np.int64)
    return numbers if numbers.dtype.kind in "iu" else None


def _either(names: tuple[str, ...]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
