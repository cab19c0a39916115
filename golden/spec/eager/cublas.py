"""The matmuls that cuBLAS computes as one chain of the tensor core, from c = 0."""

from dataclasses import dataclass

from weftcore.golden.spec.eager.rules import no_rule

_TYPES = ("bfloat16", "float16")
_ALIGNMENT = 8
_MOST_UNSPLIT_TERMS = 2048


@dataclass(frozen=True, kw_only=True)
class Gemm:
    """`batch` products of [m, k] by [k, n], as PyTorch hands them to cuBLAS.

    `operator` is "linear", "addmm" or "matmul". If `b_is_transposed`, b lies in memory as [n, k].
    """

    operator: str
    dtype: str
    batch: int = 1
    m: int
    n: int
    k: int
    has_bias: bool = False
    b_is_transposed: bool = False

    def __str__(self) -> str:
        times = f"{self.batch} × " * (self.batch > 1)
        return f"{self.operator} of {times}[{self.m}, {self.k}] by [{self.k}, {self.n}]"


def check_gemm(gemm: Gemm) -> None:
    """Refuse a matmul for which cuBLAS takes a kernel that has no rule."""
    if gemm.dtype not in _TYPES:
        raise no_rule(f"{gemm} in {gemm.dtype}", "cuBLAS does not use the tensor cores for it")
    if gemm.k > _MOST_UNSPLIT_TERMS:
        raise no_rule(str(gemm), "cuBLAS may split its sums")
    if gemm.m == 1 and (gemm.k % _ALIGNMENT or gemm.n % _ALIGNMENT):
        raise no_rule(str(gemm), "cuBLAS does not use the tensor cores for it")
