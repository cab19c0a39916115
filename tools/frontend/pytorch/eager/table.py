"""The ATen operators that `match_gpu` takes."""

from collections.abc import Iterable
from typing import Any

from weftcore.frontend.pytorch.eager import gemms, lanes
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators import table
from weftcore.frontend.pytorch.operators.elementwise import Handler
from weftcore.frontend.pytorch.operators.normalization import native
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.eager.rules import no_rule

_RULED: dict[str, Handler] = {
    "linear": gemms.linear,
    "addmm": gemms.add_matmul,
    **dict.fromkeys(["matmul", "mm", "bmm"], gemms.matmul),
    "scaled_dot_product_attention": gemms.attention,
    "add": lanes.sum_or_difference("add"),
    "sub": lanes.sum_or_difference("sub"),
    "rsub": lanes.sum_or_difference("sub", is_reversed=True),
    **dict.fromkeys(["div", "true_divide"], lanes.divide),
    "reciprocal": lanes.reciprocal,
    **dict.fromkeys(["pow", "square"], lanes.power),
    **{name: lanes.rule(name) for name in ("mul", "neg", "sqrt", "rsqrt", "exp")},
    **{name: lanes.of_angle(name) for name in ("sin", "cos")},
    **{name: lanes.rule(name) for name in ("relu", "sigmoid", "silu", "tanh", "erf")},
    "gelu": lanes.gelu,
    **dict.fromkeys(["softmax", "_softmax"], lanes.softmax),
    **{name: lanes.reduction(name) for name in ("mean", "sum")},
    "layer_norm": lanes.layer_norm,
    "native_layer_norm": native(lanes.layer_norm),
}
# These convert, compare or choose, which IEEE 754 leaves a machine no freedom in.
_CHOICES = (
    *("to", "_to_copy", "type_as", "abs", "where", "masked_fill"),
    *("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "any", "all", "argmax", "argmin"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
)
EXACT = frozenset({name.split(".")[1] for name in table.MOVES}.union(_CHOICES))


def _has_floats(values: Iterable[Any]) -> bool:
    return any(_has_floats(x) if isinstance(x, list | tuple) else is_float(x) for x in values)


def _matching(name: str, ordinary: Handler) -> Handler:
    """On integers and truth values every operator is exact."""

    def handler(node: AtenNode, *arguments: Any, **keywords: Any) -> Any:
        if not _has_floats([*node.results, *arguments]):
            return ordinary(node, *arguments, **keywords)
        if name not in _RULED:
            raise no_rule(name)
        return _RULED[name](node, *arguments, **keywords)

    return ordinary if name in EXACT else handler


HANDLERS = {key: _matching(key.split(".")[1], own) for key, own in table.HANDLERS.items()}
