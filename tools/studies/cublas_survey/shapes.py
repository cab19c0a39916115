"""The matmuls of the survey."""

import itertools
from collections.abc import Iterator

import numpy as np

from weftcore.golden.spec.eager.cublas import ALIGNMENT, MOST_UNSPLIT_TERMS, TYPES, GemmCall

# cuBLAS splits the short sums of a single head, in ways that the trials cannot always tell apart.
_HEADS = (*range(2, 17), 18, 20, 24, 32)
_DEPTHS = (8, 16, 32, 48, 64, 80, 96, 128, 256)
_TOKENS, _MANY_TOKENS = range(2, 129), range(2, 513)
# The heads and depth of common small models, which are measured for more tokens.
_COMMON = {(6, 64), (9, 64), (12, 32), (12, 64), (14, 64), (15, 64), (16, 64), (16, 128)}
# Layers from k to n features: vocabularies, classifiers, and the ends of feed-forward blocks.
_LAYERS = {
    "nk": [
        *[(50257, 768), (50257, 1024), (97, 128)],
        *[(768, 3072), (960, 2560), (896, 4864), (1024, 3072), (2048, 5632), (2048, 8192)],
    ],
    "nk+bias": [
        *[(30522, 768), (28996, 768), (50265, 768), (2, 768)],
        *[(768, 3072), (1024, 4096)],
    ],
    "kn+bias": [(768, 3072), (1024, 4096)],
}


def families() -> Iterator[tuple[str, list[GemmCall]]]:
    """Each with its members that `summation_of` looks up, in rising m."""
    for dtype, (layout, sizes) in itertools.product(TYPES, _LAYERS.items()):
        kind = {"b_is_transposed": layout.startswith("nk"), "has_bias": layout.endswith("bias")}
        for n, k in sizes:
            rows = range(2, 257) if n % ALIGNMENT else range(1, 513)
            yield f"{layout} {n} {k}", [_gemm(dtype, 1, m, n, k, **kind) for m in rows]
    for dtype, heads, depth in itertools.product(TYPES, _HEADS, _DEPTHS):
        counts = _MANY_TOKENS if (heads, depth) in _COMMON else _TOKENS
        scores = [_gemm(dtype, heads, m, m, depth, b_is_transposed=True) for m in counts]
        yield f"scores {heads} {depth}", scores
        yield f"values {heads} {depth}", [_gemm(dtype, heads, m, depth, m) for m in counts]


def aligned(count: int) -> Iterator[GemmCall]:
    """Random ones of those that are taken to be one chain, to put that to the test."""
    random = np.random.default_rng(0)

    def size(most: int, unit: int = 1) -> int:
        return unit * round((most / unit) ** random.random())

    for number in range(count):
        batch, has_bias = [(size(64), False), (1, False), (1, True)][number % 3]
        n = size(2048 if batch > 1 else 32768, ALIGNMENT)
        shape = batch, size(512 if batch > 1 else 2048), n, size(MOST_UNSPLIT_TERMS, ALIGNMENT)
        is_transposed = bool(random.integers(2))
        yield _gemm(TYPES[number % 2], *shape, has_bias=has_bias, b_is_transposed=is_transposed)


def _gemm(dtype: str, batch: int, m: int, n: int, k: int, **kind: bool) -> GemmCall:
    return GemmCall(operator="matmul", dtype=dtype, batch=batch, m=m, n=n, k=k, **kind)
