"""What a tensor core computes, bit for bit."""

from weftcore.golden.mma.block_scaled import BlockScaled
from weftcore.golden.mma.gemm import matmul
from weftcore.golden.mma.rounding import ieee_add, round_to, round_to_tf32
from weftcore.golden.mma.sparse import Sparse24

__all__ = ["BlockScaled", "Sparse24", "ieee_add", "matmul", "round_to", "round_to_tf32"]
