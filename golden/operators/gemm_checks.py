"""The checks that `matmul`, `linear` and `conv2d` share."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden.mma.block_scaled import BlockScaled, scaled_pair
from weftcore.golden.mma.sparse import Sparse24
from weftcore.golden.operators.arguments import (
    FACTORS,
    Operand,
    check_agrees,
    operand_type,
    requantization_of,
    result_type,
    zero_point_of,
)
from weftcore.golden.operators.gemm_arithmetic import Arithmetic
from weftcore.golden.spec.checks import truth_value, whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import (
    OPERAND_FORMATS,
    accumulator_formats,
    can_multiply,
    operand_format,
)
from weftcore.golden.spec.gpus import GPUS, Gpu
from weftcore.golden.spec.quantization import Requantization

ZeroPoints = tuple[int, Any]

_FLOATS = tuple(format.dtype.name for format in OPERAND_FORMATS if format.is_float)
_ROUNDED = tuple(name for name in _FLOATS if name != "float64")


class Factors:
    """Two operands that can be multiplied, by their names. The `accumulators` are the types that
    their products may be added in, the default first.

    `k_axes` are the axes that are summed. If one of the `operands` is block-scaled, both become so.
    """

    def __init__(self, k_axes: tuple[int, int], **operands: Operand) -> None:
        (first, a), (second, b) = operands.items()
        self.is_sparse = isinstance(a, Sparse24) or isinstance(b, Sparse24)
        self.is_scaled = isinstance(a, BlockScaled) or isinstance(b, BlockScaled)
        self.operands: tuple[Operand, Operand] = a, b
        if self.is_scaled:
            self.operands = scaled_pair({first: (a, k_axes[0]), second: (b, k_axes[1])})
            self.types, self.accumulators = [a.dtype, b.dtype], ("float32",)
            return
        if isinstance(a, Sparse24) and second == "w":
            raise Error("x is 2:4 sparse, but only w can be")
        self.types = types = [
            operand_type(name, x, FACTORS + _FLOATS) for name, x in operands.items()
        ]
        formats = list(map(operand_format, types, operands))
        if any(format.is_float for format in formats) and not can_multiply(*formats):
            raise Error(
                f"{first} is {types[0].name} and {second} is {types[1].name}, which do not mix: "
                "convert one"
            )
        self.accumulators = tuple(format.dtype.name for format in accumulator_formats(formats[0]))

    def profile(self, gpu: Gpu | str | None) -> Gpu | str | None:
        """Blackwell has the block-scaled formats, although its own profile leaves them out."""
        is_blackwell = self.is_scaled and (gpu is None or Gpu.resolve(gpu) == GPUS["blackwell"])
        return "blackwell_mx" if is_blackwell else gpu

    def check_bias(self, bias: Operand | None, outputs: int) -> None:
        if bias is not None:
            default = self.accumulators[0]
            operand_type("bias", bias, _ROUNDED if default == "float32" else (default,))
            if bias.shape != (outputs,):
                raise Error(
                    f"bias must have the shape ({outputs},), one per output, not {bias.shape}"
                )

    def arithmetic(
        self,
        channels: int,
        out_dtype: DTypeLike | None,
        zero_points: ZeroPoints,
        requantize: Requantization | None,
        saturate: bool,
        promote_every: int | None = None,
        c: Operand | None = None,
    ) -> Arithmetic:
        """The operators' keywords, checked. The `c` of a matmul chooses the accumulators' type."""
        accumulator = np.dtype(self.accumulators[0] if c is None else c.dtype.name)
        saturate, is_float = truth_value("saturate", saturate), accumulator != np.int32
        if is_float and (saturate or requantize is not None):
            keyword = "saturate" if saturate else "requantize"
            raise Error(f"{keyword} is for integers, and the operands are {self.types[0].name}")
        if promote_every is not None:
            promote_every = whole_number("promote_every", promote_every)
            if self.is_scaled:
                raise Error("promote_every is for FP8 operands without block scales")
            if "float8" not in self.types[0].name or accumulator != np.float32:
                raise Error("promote_every is for FP8 operands with FP32 accumulators")

        dtype = accumulator
        if requantize is not None:
            requantize = requantization_of("requantize", requantize, channels)
            check_agrees(out_dtype, "requantize", dtype := requantize.dtype)
        elif out_dtype is not None and is_float:
            dtype = result_type(out_dtype, ("float64",) if dtype == np.float64 else _ROUNDED)
        elif out_dtype is not None and (dtype := result_type(out_dtype)) != np.int32:
            requantize = Requantization(dtype=dtype)
        zeros = self._zeros(zero_points, channels, not (is_float or saturate or self.is_sparse))
        preloads = saturate or accumulator == np.float64 or (is_float and c is not None)
        return Arithmetic(dtype, *zeros, requantize, preloads, saturate, promote_every)

    def _zeros(
        self, given: ZeroPoints, channels: int, are_allowed: bool
    ) -> tuple[int, NDArray[np.int64]]:
        pair: Any = given.tolist() if isinstance(given, np.ndarray) else given
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error(f"zero_points must be a pair, one for each operand, not {given!r}")
        if not are_allowed:
            if any(np.any(zero) for zero in pair):
                raise Error("zero_points are for dense integer matmuls that do not saturate")
            return 0, np.zeros((), np.int64)
        input_zero = int(zero_point_of("zero_points[0]", pair[0], self.types[0]))
        return input_zero, zero_point_of("zero_points[1]", pair[1], self.types[1], channels)
