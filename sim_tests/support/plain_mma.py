"""Matrix products by the scalar reference, one element at a time."""

import numpy as np

from weftcore.golden.mma import BlockScaled, Sparse24, reference
from weftcore.golden.mma.rounding import from_patterns, to_patterns
from weftcore.golden.spec.formats import Mode


def plain_matmul(gpu, a, b, c, saturate=False):
    """a [..., m, k], b [..., k, n] and c [..., m, n], with no broadcasting."""
    sparse = isinstance(a, Sparse24)
    types = a.dtype, b.dtype
    if isinstance(a, BlockScaled):
        a, b, types = a.patterns, b.patterns, (a.format, b.format)
    mode = Mode.of(*types, c.dtype, saturate=saturate, sparse=sparse)
    rows, columns = to_patterns(a.values if sparse else a, mode.a), to_patterns(b, mode.b)
    positions, d = a.positions if sparse else None, to_patterns(c, mode.accumulator).copy()
    for *stack, i, j in np.ndindex(d.shape):
        column = columns[*stack, positions[*stack, i] if sparse else slice(None), j]
        row, start = rows[*stack, i].tolist(), int(d[*stack, i, j])
        d[*stack, i, j] = reference.dot(gpu, mode, row, column.tolist(), start)
    return from_patterns(d, mode.accumulator)
