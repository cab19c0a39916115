"""The activations of a recurrent layer, from its attributes."""

from collections.abc import Callable, Sequence
from functools import partial

from weftcore.compiler.ops.elementwise.composites import softplus
from weftcore.frontend.node import Node
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Step, Term
from weftcore.golden.spec.formulas import table as f

Activation = Callable[[Term], Step]

# By name, the formula and the defaults of its alpha and beta. None is for a value that the node
# must give: ONNX states no default for it, or not the one that ONNX Runtime takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Step], dict[str, float | None]]] = {
    "relu": (f.relu, {}),
    "tanh": (f.tanh, {}),
    "sigmoid": (f.sigmoid, {}),
    "softplus": (softplus, {}),
    "softsign": (lambda x: f.divide(x, f.add(f.absolute(x), 1.0)), {}),
    "elu": (f.elu, {"alpha": 1.0}),
    "leakyrelu": (lambda x, alpha: f.leaky_relu(x, slope=alpha), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: f.where(f.less(alpha, x), x, 0.0), {"alpha": None}),
    "hardsigmoid": (f.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (
        lambda x, alpha, beta: f.multiply_add(x, alpha, beta),
        {"alpha": None, "beta": None},
    ),
    "scaledtanh": (
        lambda x, alpha, beta: f.multiply(f.tanh(f.multiply(x, beta)), alpha),
        {"alpha": None, "beta": None},
    ),
}


def activations(node: Node, defaults: Sequence[str], directions: int) -> list[list[Activation]]:
    """For each direction, as many functions as there are defaults."""
    each = len(defaults)
    names = node.get("activations") or [*defaults] * directions
    # RNN's schema lists the activations of two directions, even for one.
    if len(names) not in (each * directions, 2 if each == 1 else None):
        raise Error(f"it needs {each * directions} activations, not {len(names)}")
    given = {key: iter(node.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in names:
        if name.lower() not in _FUNCTIONS:
            raise Error(f"its activations cannot include {name!r}")
        define, constants = _FUNCTIONS[name.lower()]
        constants = {key: next(given[key], default) for key, default in constants.items()}
        for key, value in constants.items():
            if value is None:
                raise Error(f"its activation {name} needs a value in activation_{key}")
        functions.append(partial(define, **constants))
    return [functions[index * each : (index + 1) * each] for index in range(directions)]


def clipping(node: Node) -> Callable[[Term], Term]:
    """What happens to a gate before its activation."""
    if (bound := node.get("clip")) is None:
        return lambda x: x
    if not bound > 0:
        raise Error(f"its clip must be above 0, not {bound}")
    return partial(f.clip, low=-bound, high=bound)
