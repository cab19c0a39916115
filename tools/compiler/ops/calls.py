"""From a checked call of a golden operator to its layers, for `Device` and ONNX alike."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from weftcore.compiler import ops
from weftcore.compiler.ir import Array, Builder, GraphTensor
from weftcore.compiler.ir.layer import LAYERS
from weftcore.compiler.ops.move.building import transpose
from weftcore.golden.operators.arguments import FROM_NCHW, TO_NCHW, is_number
from weftcore.golden.operators.definition import Call

# It takes the builder, and then a call's operands and attributes. It gives the result.
_Build = TypeVar("_Build", bound=Callable[..., GraphTensor])
_BUILDS: dict[Callable[..., Array], Callable[..., GraphTensor]] = {}


def builds(definition: Callable[..., Array]) -> Callable[[_Build], _Build]:
    """Marks the function, in any module of `ops`, that emits the layers for a definition's calls.
    With none, a call is one layer of the class that has its definition.
    """

    def register(function: _Build) -> _Build:
        _BUILDS[definition] = function
        return function

    return register


def build_call(
    build: Builder, call: Call, bind: Callable[[str, Any], GraphTensor | Array]
) -> GraphTensor:
    """`bind` puts an operand into the graph by its name. A number becomes a float32 constant."""
    _import_operators()
    with np.errstate(over="ignore"):
        operands: list[Any] = [
            np.array(x, np.float32) if is_number(x) else bind(name, x)
            for name, x in call.operands.items()
        ]
    # A device follows its configuration's GPU.
    attributes = {name: value for name, value in call.attributes.items() if name != "gpu"}
    if call.layout:
        operands[0] = transpose(build, operands[0], TO_NCHW[call.layout])
    if call.definition in _BUILDS:
        y = _BUILDS[call.definition](build, *operands, **attributes)
    else:
        y = build.emit(LAYERS[call.definition], operands, **attributes)
    return transpose(build, y, FROM_NCHW[call.layout]) if call.layout else y


@cache
def _import_operators() -> None:
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
