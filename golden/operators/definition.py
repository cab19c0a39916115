"""One definition of an operator for the golden model, the device and the ONNX importer."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.mma import BlockScaled, Sparse24
from weftcore.golden.operators.arguments import FROM_NCHW, TO_NCHW, is_number
from weftcore.golden.spec.arrays import Arguments, host_array, takes_any_array

Result = TypeVar("Result")


class Call:
    """An operator's checked arguments. The device reads the `operands` that are not None, and must
    make `definition(*operands, **attributes)` of them.

    With a `layout`, the first operand and the result are images, and the definition's are NCHW.
    """

    def __init__(
        self,
        definition: Callable[..., NDArray[Any]],
        operands: Mapping[str, Any],
        layout: str | None = None,
        **attributes: Any,
    ) -> None:
        self.definition, self.layout, self.attributes = definition, layout, attributes
        self.operands = {name: x for name, x in operands.items() if x is not None}

    def evaluate(self) -> NDArray[Any]:
        values: list[Any] = [
            x if is_number(x) or isinstance(x, Sparse24 | BlockScaled) else host_array(name, x)
            for name, x in self.operands.items()
        ]
        if self.layout is None:
            return self.definition(*values, **self.attributes)
        image = values[0].transpose(TO_NCHW[self.layout])
        y = self.definition(image, *values[1:], **self.attributes)
        return np.ascontiguousarray(y.transpose(FROM_NCHW[self.layout]))


class CallRunner(ABC, Generic[Result]):
    @abstractmethod
    def _run_call(self, call: Call) -> Result: ...


class GoldenOperator(Generic[Arguments]):
    """Evaluates the call that a function checks, and has that function's name and docstring."""

    def __init__(
        self, call: Callable[Arguments, Call], onnx: str | None, attributes: dict[str, str]
    ) -> None:
        functools.update_wrapper(self, call)
        self.call = takes_any_array(call)
        self.onnx = onnx
        self.attributes = attributes
        self.__signature__ = inspect.signature(call).replace(return_annotation=NDArray[Any])

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> NDArray[Any]:
        return self.call(*arguments, **keywords).evaluate()

    def __repr__(self) -> str:
        return f"<operator weftcore.golden.{self.call.__name__}>"

    def __reduce__(self) -> str:
        """It is pickled by its name, as a function is."""
        return self.call.__name__

    def __get__(self, *_: object) -> Self:
        """This makes `help` show it as a function."""
        return self

    def method(self) -> Callable[Concatenate[CallRunner[Result], Arguments], Result]:
        """The method of a device. It takes no `gpu`, which the device's configuration names."""

        @functools.wraps(self.call)
        def method(
            device: CallRunner[Result], /, *arguments: Arguments.args, **keywords: Arguments.kwargs
        ) -> Result:
            if "gpu" in keywords:
                raise TypeError(f"{method.__name__}() got an unexpected keyword argument 'gpu'")
            return device._run_call(self.call(*arguments, **keywords))

        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [own, *(x for x in self.__signature__.parameters.values() if x.name != "gpu")]
        vars(method)["__signature__"] = inspect.Signature(parameters, return_annotation="Array")
        return method


def golden_operator(
    onnx: str | None = None, **attributes: str
) -> Callable[[Callable[Arguments, Call]], GoldenOperator[Arguments]]:
    """`onnx` names the ONNX operator of the same meaning, whose inputs are the first arguments.

    Each further keyword is a parameter of the function, and names the node's attribute for it.
    Where a node leaves that out, the parameter's default holds.
    """
    return lambda call: GoldenOperator(call, onnx, attributes)
