"""Arrays of other libraries as numpy's, through `__array__` or DLPack. No library is imported."""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec.errors import Error

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The numbers are those of DLDeviceType and DLDataTypeCode in dlpack.h.
_HOST_MEMORIES = (1, 3, 11, 13)
_GPUS = {2: "a CUDA GPU", 8: "a Metal GPU", 10: "a ROCm GPU"}
_UNSIGNED = 1
_NARROW_FLOATS = {
    4: ml_dtypes.bfloat16,
    10: ml_dtypes.float8_e4m3fn,
    11: ml_dtypes.float8_e4m3fnuz,
    12: ml_dtypes.float8_e5m2,
    13: ml_dtypes.float8_e5m2fnuz,
    14: ml_dtypes.float8_e8m0fnu,
}


def is_array(value: Any) -> bool:
    return not isinstance(value, type) and any(
        hasattr(value, protocol) for protocol in ("__array__", "__dlpack__")
    )


def as_numpy(name: str, value: Any) -> NDArray[Any]:
    """With the strides of `value`, and in its memory wherever its library allows that."""
    try:
        if not hasattr(value, "__dlpack__") or isinstance(value, np.ndarray):
            return np.asarray(value)
        _check_on_host(name, value)
        if hasattr(value, "resolve_neg"):
            # PyTorch exports no tensor that records gradients, or whose negation is pending.
            value = value.detach().resolve_neg()
        elif isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "__array__"):
            return np.asarray(value)
        bits = _AsBits(value)
        array = np.from_dlpack(bits)
        return array if bits.dtype is None else array.view(bits.dtype)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{name} cannot be read as an array: {error}") from error


def host_array(name: str, value: Any) -> NDArray[Any]:
    """An array of numbers in the device's byte order. Strides are kept."""
    array = as_numpy(name, value)
    if array.dtype.kind in "OSUT" or array.dtype.names:
        raise Error(f"{name} must be an array of numbers, not of {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def numpy_type(dtype: Any) -> Any:
    """The name of a PyTorch type, which numpy knows too. Anything else stays as it is."""
    is_torch = (type(dtype).__module__, type(dtype).__name__) == ("torch", "dtype")
    return str(dtype).removeprefix("torch.") if is_torch else dtype


def takes_any_array(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Other libraries' arrays and types reach the function as numpy's, also inside a list."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def converting(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        # Surplus arguments are passed on, for Python to refuse.
        named = zip(signature.parameters, arguments, strict=False)
        first: Any = [_converted(name, value) for name, value in named]
        others: Any = {name: _converted(name, value) for name, value in keywords.items()}
        call: Callable[..., Result] = function
        return call(*first, *arguments[len(first) :], **others)

    return converting


def _converted(name: str, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_converted(f"{name}[{n}]", item) for n, item in enumerate(value))
    is_known = isinstance(value, np.ndarray | np.generic) or type(value).__module__.startswith(
        "weftcore."
    )
    return as_numpy(name, value) if is_array(value) and not is_known else numpy_type(value)


def _check_on_host(name: str, value: Any) -> None:
    kind = int(value.__dlpack_device__()[0])
    if kind not in _HOST_MEMORIES:
        raise Error(
            f"{name} is on {_GPUS.get(kind, f'a device of DLPack type {kind}')}, and weftcore "
            "reads the host's memory: copy it there first, as PyTorch's .cpu() does"
        )


class _TensorHead(ctypes.Structure):
    """A DLTensor, as far as the code of its type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _VersionedHead(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHead),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsBits:
    """Exports bfloat16 and FP8, which numpy's DLPack refuses, as unsigned, and notes `dtype`."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: Any = None

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_address(capsule, name)
        if name == b"dltensor":
            tensor = _TensorHead.from_address(address)
        else:
            tensor = _VersionedHead.from_address(address).tensor
        self.dtype = _NARROW_FLOATS.get(tensor.code)
        if self.dtype is not None:
            tensor.code = _UNSIGNED
        return capsule
