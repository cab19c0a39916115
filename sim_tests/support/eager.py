"""What eager PyTorch gave on an H100: the full files in WEFTCORE_VECTORS, or the committed cut."""

from functools import cache
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from support.silicon import CUT, FULL


class Case(NamedTuple):
    rule: str
    x: np.ndarray
    y: np.ndarray


@cache
def capture(name):
    return dict(np.load((FULL or CUT) / "h100_networks" / f"{name}.npz"))


@cache
def operator_cases():
    """By their names in the file. The cut has `silu` for every fourth pattern."""
    arrays, cases = capture("operators"), {}
    for name in (key.removesuffix("_x") for key in arrays if key.endswith("_x")):
        x, y = (arrays[f"{name}_{side}"] for side in "xy")
        x, y = x.view(bfloat16 if x.itemsize == 2 else np.float32), y.view(np.float32)
        cases[name] = Case(name.partition("_")[0], x, y.reshape(*x.shape[:-1], -1))
    for name, dtype in ("silu_bf16", bfloat16), ("silu_fp16", np.float16):
        x = np.arange(0, 2**16, 2**16 // len(arrays[name])).astype(np.uint16)
        cases[name] = Case("silu", x.view(dtype), arrays[name].view(dtype))
    return cases


def differing(y, expected):
    """How many elements differ in any bit."""
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    return int((y.view(f"u{y.itemsize}") != expected.view(f"u{y.itemsize}")).sum())
