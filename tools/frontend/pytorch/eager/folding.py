"""Operators on constants alone. The host computes them, and must get the GPU's bits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from weftcore.compiler.ir import TensorType
from weftcore.compiler.ir.reference import evaluate
from weftcore.frontend.pytorch.eager.table import EXACT, HANDLERS
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.tensors import as_torch, dtype_of
from weftcore.frontend.pytorch.walk import as_arrays, by_schema, handler_of, operator_name
from weftcore.golden.spec.eager.rules import MEASURED, no_rule

# These make or move constants, and only the host has them.
_FILLS = (
    *("full", "zeros", "ones", "empty", "eye", "scalar_tensor", "lift_fresh_copy", "lift_fresh"),
    *("full_like", "zeros_like", "ones_like", "empty_like", "zero", "item", "_local_scalar_dense"),
    *("new_full", "new_zeros", "new_ones", "new_empty", "_assert_tensor_metadata"),
    *("sym_size", "sym_numel", "tile", "roll", "movedim", "meshgrid", "diag", "diagonal"),
)
# Equal elements come out in an order that depends on the machine.
_SORTS = ("sort", "argsort", "topk", "kthvalue", "median", "mode")


def folded(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """PyTorch's own result on the host where that is exact, and otherwise that of the rule."""
    name = operator_name(operator).removeprefix("aten.")
    if name in _SORTS:
        raise no_rule(name)
    result = operator(*arguments, **keywords)
    if name in EXACT or name in _FILLS or not _has_floats(result, arguments):
        return result
    if name == "arange" and all(x % 1 == 0 and abs(x) <= 2**24 for x in arguments):
        # A GPU rounds each element once. The host's vector code for 16 bits rounds twice.
        return result.copy_(operator(*arguments, dtype=torch.float64))
    handler = handler_of(operator, HANDLERS)
    if handler is None or not isinstance(result, torch.Tensor):
        raise no_rule(name, "the host computes it on constants, and may round otherwise")
    if not result.numel():
        return result

    source = fx.Graph().call_function(operator, tuple(arguments), dict(keywords))
    kind = TensorType(tuple(result.shape), dtype_of(result))
    node = AtenNode(name=name, source=source, results=(kind,))
    positional, named = by_schema(operator, arguments, keywords)
    y = handler(node, *as_arrays(positional, node), **as_arrays(named, node))
    y = node.as_tensor(node.rounded(y, kind.dtype, node.graph.layers))
    return result.copy_(as_torch(np.asarray(evaluate(node.graph, {}, MEASURED.profile)[y.name])))


def _has_floats(*values: Any) -> bool:
    return any(
        _has_floats(*x)
        if isinstance(x, list | tuple)
        else isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())
        for x in values
    )
