"""The arithmetic of the float lanes, bit for bit: the steps of the `Float` command.

Operands are float32 arrays or numbers, and broadcast. Every NaN result is all ones but the sign.
"""

from weftcore.golden.floats.conversions import from_fp32, to_fp32
from weftcore.golden.floats.functions import apply
from weftcore.golden.floats.operations import clamp, operate
from weftcore.golden.floats.reductions import reduce, sum_products
from weftcore.golden.mma.rounding import round_to_tf32

__all__ = [
    "apply",
    "clamp",
    "from_fp32",
    "operate",
    "reduce",
    "round_to_tf32",
    "sum_products",
    "to_fp32",
]
