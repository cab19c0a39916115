"""From floats to the bytes of a block-scaled format."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.mma import BlockScaled
from weftcore.golden.operators.arguments import Operand, operand_type
from weftcore.golden.operators.definition import Call, golden_operator
from weftcore.golden.operators.lanes import FLOATS, real_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import NVFP4, Format, scaled_format
from weftcore.golden.spec.formulas.blocks import TENSOR_SCALE_EXPONENTS, WRITTEN_FORMATS


def packed_blocks(x: NDArray[Any], tensor_scale: Any = None, *, format: Format) -> NDArray[Any]:
    """NVFP4 has a `tensor_scale`: powers of two, which broadcast to the rows of x."""
    if tensor_scale is None:
        return BlockScaled.quantize(x, format.name).pack()
    with np.errstate(invalid="ignore"):
        exact = x.astype(np.float64) / np.float32(tensor_scale)
    return BlockScaled.quantize(exact, format.name, tensor_scale=1).pack()


@golden_operator()
def quantize_blocks(x: Operand, format: str, *, tensor_scale: float | None = None) -> Call:
    """The uint8 of `BlockScaled.quantize(x, format, tensor_scale=tensor_scale).pack()`.

    `format` is "mxfp8", "mxfp4" or "nvfp4". The last needs a `tensor_scale`, a power of two.
    """
    operand_type("x", x, FLOATS)
    if not x.shape or 0 in x.shape:
        raise Error(f"x must have at least one axis and one element, not the shape {x.shape}")
    if (to := scaled_format(format)) not in WRITTEN_FORMATS:
        known = ", ".join(map(str, WRITTEN_FORMATS))
        raise Error(f"the device quantizes to {known}, not {to}: take BlockScaled.quantize")
    if (tensor_scale is None) == (to == NVFP4):
        raise Error(f"{to} {'needs a' if to == NVFP4 else 'takes no'} tensor_scale")
    if tensor_scale is not None:
        tensor_scale, exponents = real_number("tensor_scale", tensor_scale), TENSOR_SCALE_EXPONENTS
        fraction, exponent = math.frexp(tensor_scale)
        if fraction != 0.5 or exponent - 1 not in exponents:
            raise Error(
                f"tensor_scale must be a power of two from 2**{exponents[0]} to "
                f"2**{exponents[-1]}, not {tensor_scale}"
            )
    return Call(packed_blocks, {"x": x, "tensor_scale": tensor_scale}, format=to)
