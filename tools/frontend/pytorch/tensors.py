"""Between PyTorch's tensors and numpy's arrays, with no copy where none is needed."""

from typing import Any

import numpy as np
import torch

from weftcore.compiler.ir import Array
from weftcore.golden.spec.arrays import numpy_type
from weftcore.golden.spec.errors import Error


def dtype_of(tensor: torch.Tensor) -> np.dtype[Any]:
    try:
        return np.dtype(numpy_type(tensor.dtype))
    except TypeError:
        raise Error(f"the device has no tensors of {tensor.dtype}") from None


def torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    if not isinstance(own := getattr(torch, dtype.name, None), torch.dtype):
        raise Error(f"PyTorch has no tensors of {dtype}")
    return own


def as_torch(array: Array) -> torch.Tensor:
    """PyTorch takes neither numpy's bfloat16, nor memory that is read-only or runs backwards."""
    dtype = torch_type(array.dtype)
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    if dtype.is_floating_point:
        return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(dtype)
    return torch.from_numpy(array)
