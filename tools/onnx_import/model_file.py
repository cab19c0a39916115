"""Reading an ONNX file."""

from collections.abc import Generator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import InlinePass

from weftcore.golden.spec.errors import Error
from weftcore.onnx_import.values import Array

# How onnx, onnx-ir and numpy report contents that make no sense.
MALFORMED = (
    ArithmeticError,
    AssertionError,
    DecodeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    onnx.checker.ValidationError,
)


@contextmanager
def naming(path: str | PathLike[str]) -> Generator[None]:
    """Every `Error` in the block starts with the file's name."""
    if not isinstance(path, str | PathLike):
        raise Error(f"a model is the path of an ONNX file, not {type(path).__name__}")
    try:
        yield
    except Error as error:
        raise Error(f"{fspath(path)}: {error}") from error


def load(path: str | PathLike[str]) -> ir.Model:
    """The model with its functions inlined and its nodes in running order."""
    try:
        # Only when it is given a folder does onnx-ir keep external data inside it.
        model = ir.load(Path(path).absolute(), format="protobuf")
        if not (model.graph.outputs and model.opset_imports):
            raise ValueError("it has no outputs or no opset")
        if model.functions:
            InlinePass()(model)
        model.graph.sort()
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}") from error
    except MALFORMED as error:
        raise Error(f"not an ONNX model, or damaged or cut short ({error})") from error
    return model


def model_files(path: str | PathLike[str]) -> set[str]:
    """The file itself, and those of its external data."""
    with naming(path):
        graph = load(path).graph
    tensors = [value.const_value for value in graph.initializers.values()]
    tensors += [attribute.value for node in graph for attribute in node.attributes.values()]
    return {fspath(path), *(t.path for t in tensors if isinstance(t, ir.ExternalTensor))}


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """Old exporters list the weights among the inputs too."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def read_tensor(tensor: ir.TensorProtocol) -> Array:
    what = f"the tensor {tensor.name!r}"
    if isinstance(tensor, ir.ExternalTensor):
        what += f" in the external data file {str(Path(tensor.path))!r}"
    try:
        # A copy, so that nothing depends on a mapped file later.
        return np.array(tensor.numpy())
    except OSError as error:
        raise Error(f"cannot read {what}: {error.strerror}") from error
    except MALFORMED as error:
        if isinstance(tensor, ir.ExternalTensor) and not _is_beside_model(tensor):
            raise Error(f"{what} lies outside the model's folder") from error
        raise Error(f"{what} is damaged or cut short ({error})") from error


def read_external_weights(model: ir.Model) -> None:
    """So that the model stands alone, wherever it is saved."""
    for value in model.graph.initializers.values():
        if isinstance(value.const_value, ir.ExternalTensor):
            value.const_value = ir.tensor(read_tensor(value.const_value), name=value.name)


def _is_beside_model(tensor: ir.ExternalTensor) -> bool:
    return Path(tensor.path).resolve().is_relative_to(Path(tensor.base_dir).resolve())
