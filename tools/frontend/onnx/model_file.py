"""Reading a model: an ONNX file, or an `onnx.ModelProto`."""

import math
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError
from onnx.external_data_helper import uses_external_data
from onnx_ir.passes.common import InlinePass

from weftcore.compiler.ir import Array
from weftcore.errors import naming
from weftcore.frontend.onnx.external_data import ExternalData
from weftcore.frontend.onnx.limits import check_nodes
from weftcore.golden.spec.errors import Error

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
_STANDARD_DOMAIN = "ai.onnx"
_MOST_SPARSE_BYTES = 256 << 20
Source = str | PathLike[str] | onnx.ModelProto

_IN_MEMORY = "the ModelProto"
_OF_PYTORCH = {
    ".pt2": "but PyTorch's, and this needs ONNX: write that with torch.onnx.export",
    **dict.fromkeys(
        [".pt", ".pth"], "and of PyTorch's files only a .pt2 from torch.export.save runs"
    ),
}


@contextmanager
def opened(source: Source) -> Generator[tuple[ir.Model, str]]:
    """The model and its name, with which every `Error` in the block starts."""
    if isinstance(source, onnx.ModelProto):
        with naming(_IN_MEMORY):
            yield _load_proto(source), _IN_MEMORY
    elif isinstance(source, str | PathLike):
        with naming(fspath(source)):
            yield load(source), fspath(source)
    else:
        raise Error(
            f"expected the path of an ONNX file or an onnx.ModelProto, not {type(source).__name__}"
        )


def load(path: str | PathLike[str]) -> ir.Model:
    """The model with its functions inlined, its tensors dense and its nodes in running order.

    The standard domain is called "". External data is checked, and read only when it is used.
    """
    return _load(path)[0]


def model_files(path: str | PathLike[str]) -> set[str]:
    """The file itself, and those of its external data."""
    with naming(path):
        return {fspath(path), *_load(path)[1].files}


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """Old exporters list the weights among the inputs too."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def read_tensor(tensor: ir.TensorProtocol) -> Array:
    what = f"the tensor {tensor.name!r}"
    try:
        return np.require(tensor.numpy(), requirements="W")
    except OSError as error:
        raise Error(f"cannot read {what} from {error.filename}: {error.strerror}") from error
    except MALFORMED as error:
        raise Error(f"{what} is damaged or cut short ({error})") from error


def replace_tensors(main: ir.Graph, new: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Those of all initializers and attributes, also in subgraphs."""
    for graph in (main, *main.subgraphs()):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = new(value.const_value)
    for node in main.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, new(attribute.value))
            elif attribute.type == ir.AttributeType.TENSORS:
                node.attributes[name] = ir.AttrTensors(name, list(map(new, attribute.value)))


def _load(path: str | PathLike[str]) -> tuple[ir.Model, ExternalData]:
    try:
        proto = onnx.load(fspath(path), format="protobuf", load_external_data=False)
        external = ExternalData(Path(path))
        _unify_domains(proto)
        check_nodes(proto)
        _expand_sparse_tensors(proto, external)
        model = ir.serde.deserialize_model(proto)
        if not (model.graph.outputs and model.opset_imports):
            raise ValueError("it has no outputs or no opset")
        if model.functions:
            InlinePass()(model)
            model.functions.clear()
        replace_tensors(model.graph, external.checked)
        model.graph.sort()
    except OSError as error:
        raise Error(f"cannot read the file: {error.strerror}") from error
    except MALFORMED as error:
        reason = _OF_PYTORCH.get(Path(path).suffix.lower(), f"or damaged or cut short ({error})")
        raise Error(f"not an ONNX model, {reason}") from error
    return model, external


def _bodies(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """All that holds nodes: the graph, the functions, and the subgraphs of either."""
    pending = [model.graph, *model.functions]
    while pending:
        yield (body := pending.pop())
        for attribute in (attribute for node in body.node for attribute in node.attribute):
            pending += [attribute.g] if attribute.HasField("g") else attribute.graphs


def _unify_domains(model: onnx.ModelProto) -> None:
    opsets = [opset for owner in (model, *model.functions) for opset in owner.opset_import]
    nodes = [node for body in _bodies(model) for node in body.node]
    for entry in (*opsets, *model.functions, *nodes):
        if entry.domain == _STANDARD_DOMAIN:
            entry.domain = ""


def _expand_sparse_tensors(model: onnx.ModelProto, external: ExternalData) -> None:
    total = 0

    def dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
        nonlocal total
        values, indices = (
            read_tensor(external.checked(ir.serde.deserialize_tensor(part)))
            for part in (sparse.values, sparse.indices)
        )
        total += math.prod(sparse.dims) * values.itemsize
        if total > _MOST_SPARSE_BYTES:
            raise Error(
                f"with {sparse.values.name!r}, its sparse tensors take {total:,} bytes when dense, "
                f"and may take {_MOST_SPARSE_BYTES >> 20} MiB: save them as dense tensors"
            )
        array = np.zeros(sparse.dims, values.dtype)
        # An index is either a place in the flattened tensor, or a row of coordinates.
        axes = (array.size,) if indices.ndim == 1 else array.shape
        array.reshape(-1)[np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), axes)] = values
        return onnx.numpy_helper.from_array(array, sparse.values.name)

    for body in _bodies(model):
        if isinstance(body, onnx.GraphProto):
            body.initializer.extend([dense(sparse) for sparse in body.sparse_initializer])
            body.ClearField("sparse_initializer")
        for node in body.node:
            for attribute in node.attribute:
                if attribute.HasField("sparse_tensor"):
                    name = "value" if node.op_type == "Constant" else attribute.name
                    tensor = dense(attribute.sparse_tensor)
                    attribute.CopyFrom(onnx.helper.make_attribute(name, tensor))


def _load_proto(proto: onnx.ModelProto) -> ir.Model:
    """By way of a file, so that it meets every check that files do, and is left as it was."""
    if any(map(uses_external_data, proto.graph.initializer)):
        raise Error("its external data is not loaded: give the path of its file")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            path.write_bytes(proto.SerializeToString())
        except (EncodeError, ValueError) as error:
            raise Error("it is over 2 GB: save it with external data, and give the path") from error
        return load(path)
