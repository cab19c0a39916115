"""The operators of eager PyTorch on a GPU, by the rules in golden/spec/eager/."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden.operators import lanes
from weftcore.golden.spec.eager.rules import formula_for


def apply(
    name: str, *operands: Any, dtype: DTypeLike | None = None, **constants: Any
) -> NDArray[Any]:
    """The rule of this name. The result has the first operand's type, unless `dtype` is given.

    An axis that the rule reduces stays, with a size of 1.
    """
    dtype = np.dtype(operands[0].dtype if dtype is None else dtype)
    formula = formula_for(name, [np.shape(x) for x in operands], dtype, **constants)
    return lanes.apply(*operands, formula=formula, dtype=dtype)
