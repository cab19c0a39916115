"""Import of an ONNX model, for inputs of given shapes."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import onnx_ir as ir

from weftcore.compiler.collector import collector_paused
from weftcore.compiler.ir import Array, Graph, GraphTensor, TensorType
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ir.needs import Precision
from weftcore.compiler.ir.patterns import Rule
from weftcore.compiler.ops.move import Reshape
from weftcore.compiler.passes import prepare_model
from weftcore.compiler.passes.patterns import REWRITES
from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.frontend.boundary import (
    Expected,
    Feed,
    ImportedModel,
    Refusal,
    Result,
    checked_inputs,
    held_type,
)
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.model_file import Source, fed_inputs, opened
from weftcore.frontend.onnx.walk import Unknown, Walk
from weftcore.frontend.onnx.weight_sizes import check_weights_fit
from weftcore.frontend.operators.quantization import clipped
from weftcore.frontend.refusals import refuse
from weftcore.frontend.values import (
    FLOAT_TYPES,
    QUANTIZED_TYPES,
    QuantParams,
    Scaled,
    Unrounded,
    Value,
    settled,
    stored,
)
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.memory_sizes import LARGEST_MEMORY_BYTES


def declared_inputs(path: str | PathLike[str]) -> dict[str, Expected]:
    with opened(path) as (model, _):
        return expected_inputs(model)


@collector_paused()
def import_model(
    source: Source,
    inputs: Mapping[str, Array],
    precision: str | None = None,
    config: Config | None = None,
    memory_bytes: int = LARGEST_MEMORY_BYTES,
    rewrites: Collection[Rule] = REWRITES,
    *,
    quantizer: WeightQuantizer | None = None,
) -> ImportedModel:
    """The result serves any inputs of the same shapes: their values are only checked.

    The error lists every node that cannot run, on `config` if one is given. Weights beyond
    `memory_bytes` are refused unread.
    """
    with opened(source) as (model, path):
        arrays = checked_inputs(expected_inputs(model), inputs)
        check_weights_fit(model, precision, config, memory_bytes, quantizer)
        imported = import_loaded(model, path, arrays, precision, config, rewrites, (), quantizer)
        if not any(math.prod(kind.shape) for kind in imported.output_types.values()):
            for name in (name for name, array in arrays.items() if array.size == 0):
                raise Error(f"the input {name!r} is empty: its shape is {list(arrays[name].shape)}")
            raise Error("every output is empty, so there is nothing to run")
    return imported


def import_loaded(
    model: ir.Model,
    path: str,
    arrays: Mapping[str, Array],
    precision: str | None,
    config: Config | None,
    rewrites: Collection[Rule] = REWRITES,
    decisive: Collection[str] = (),
    quantizer: WeightQuantizer | None = None,
) -> ImportedModel:
    """`arrays` are the model's inputs, in its order. Nodes that cannot run are a `Refusal`.

    No rewrite changes a bit of the `decisive` outputs.
    """
    formats, builder = Precision.of(precision, config), Node()
    fed = zip(fed_inputs(model), arrays.values(), strict=False)
    walk = Walk(builder, {source: _input(builder, source, array) for source, array in fed})
    walk.run(model.graph, model.opset_imports.get("", 0))
    results, problems = _results(model, builder, walk)

    types = {name: TensorType(x.shape, x.dtype) for name, x in arrays.items()}
    imported = prepared(
        walk,
        path,
        types,
        results,
        formats,
        quantizer,
        problems=problems,
        rewrites=rewrites,
        decisive=decisive,
    )
    imported.converted(arrays)
    return imported


def prepared(
    walk: Walk,
    path: str,
    input_types: dict[str, TensorType],
    results: dict[str, Result],
    formats: Precision,
    quantizer: WeightQuantizer | None,
    *,
    problems: Mapping[str, str] | None = None,
    rewrites: Collection[Rule] = REWRITES,
    decisive: Collection[str] = (),
) -> ImportedModel:
    """The graph of a finished walk, after the passes. `problems` are those of its outputs."""
    builder, graph = walk.root, walk.root.graph
    values = (result.value for name, result in results.items() if name in decisive)
    exact = {value.name for value in values if isinstance(value, GraphTensor)}
    if walk.problems or problems:
        # Every layer so far is checked, though some lead to no output.
        graph.outputs = [layer.output for layer in graph.layers]
    reshaped = {x.output: x.inputs[0] for x in graph.layers if isinstance(x, Reshape)}
    guards, wrong = prepare_model(graph, formats, rewrites, exact, quantizer)
    refuse(graph, formats.config, walk.operators, walk.problems, wrong, problems or {})

    return ImportedModel(
        path=path,
        precision=formats.name_in(graph),
        graph=graph,
        input_types=input_types,
        feeds={name: builder.feeds[name] for name in graph.inputs},
        results=results,
        tensors=_quantized(walk, graph),
        folded=walk.folded,
        floats=_floats(walk, graph, reshaped),
        guards=guards,
        operators=walk.operators,
    )


def _quantized(walk: Walk, graph: Graph) -> dict[str, str]:
    return {
        str(source.name): value.name
        for source, value in walk.values.items()
        if isinstance(value, GraphTensor)
        and value.dtype.name in QUANTIZED_TYPES
        and value.name in graph.types
    }


def _floats(
    walk: Walk, graph: Graph, reshaped: Mapping[str, str]
) -> dict[str, GraphTensor | Scaled]:
    """Where a `reshaped` tensor was dropped as unused, its source stands in for it."""
    found: dict[str, GraphTensor | Scaled] = {}
    for source, value in walk.values.items():
        if isinstance(value, Unrounded) and value.is_settled:
            value = value.exact()
        if not (isinstance(value, GraphTensor | Scaled) and is_float(value)):
            continue
        if not isinstance(held := stored(value), GraphTensor):
            continue
        while held.name not in graph.types and held.name in reshaped:
            held = replace(held, name=reshaped[held.name])
        if held.name in graph.types:
            found[str(source.name)] = _stored_in(held, value)
    return found


def expected_inputs(model: ir.Model) -> dict[str, Expected]:
    return {str(value.name): _declared(value) for value in fed_inputs(model)}


def _declared(value: ir.Value) -> Expected:
    if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.UNDEFINED:
        raise Error(f"the input {value.name!r} is not a tensor of a known type")
    shape = None if value.shape is None else tuple(map(_dimension, value.shape))
    return Expected(value.type.dtype.numpy(), shape)


def _dimension(size: int | ir.SymbolicDim) -> int | str:
    if isinstance(size, int):
        return size if size >= 0 else "?"
    return "?" if size.value in (None, "", "None") else str(size.value)


def _input(builder: Node, source: ir.Value, array: Array) -> Value:
    name = str(source.name)

    def rounded(qparams: QuantParams) -> GraphTensor:
        if qparams == qparams.unclipped():
            return builder.input(name, array.shape, qparams.dtype, Feed(name, qparams))
        # A ReLU or a clip is the device's work, even on an input.
        return clipped(builder.named(name), value.rounded(qparams.unclipped()), qparams)

    def exact() -> GraphTensor:
        if array.dtype == np.float64 and not _is_only_narrowed(source):
            raise Error(f"the input {name!r} is float64, and the device runs models in float32")
        return builder.input(name, array.shape, FLOAT32, Feed(name))

    if array.size == 0:
        # Such as a decoder's cache before the first token.
        return array
    if array.dtype.name in FLOAT_TYPES:
        value = Unrounded(array.shape, rounded, exact)
        return value
    try:
        return builder.input(name, array.shape, array.dtype, Feed(name))
    except Error as error:
        raise Refusal(f"the input {name!r}: {error}", tensors={name: str(error)}) from error


def _is_only_narrowed(source: ir.Value) -> bool:
    """Whether the host's conversion to float32 is one that the model makes too."""
    casts = [(node.op_type, node.attributes.get_int("to")) for node in source.consumers()]
    return not source.is_graph_output() and set(casts) <= {("Cast", ir.DataType.FLOAT)}


def _results(
    model: ir.Model, builder: Node, walk: Walk
) -> tuple[dict[str, Result], dict[str, str]]:
    """Each output's result, or what is wrong with it."""
    results, problems = {}, {}
    for output in model.graph.outputs:
        try:
            if walk.values.get(output) is None or (value := walk.value(output)) is None:
                raise Error("nothing in the model makes it")
            if isinstance(value, list):
                raise Error("it is a sequence, and outputs must be tensors")
            if not isinstance(value, Unknown):
                value = _before_final_cast(walk, output) or settled(value)
                results[str(output.name)] = _result(builder, walk, output, value)
        except Error as error:
            problems[str(output.name)] = str(error)
    return results, problems


def _before_final_cast(walk: Walk, output: ir.Value) -> Scaled | None:
    """The host dequantizes an output straight to its float type, which needs no float lanes."""
    cast = output.producer()
    if cast is None or cast.op_type != "Cast" or walk.float_types.get(output) is None:
        return None
    source = walk.values.get(cast.inputs[0]) if cast.inputs[0] else None
    value = source.exact() if isinstance(source, Unrounded) else source
    return value if isinstance(value, Scaled) else None


def _result(
    builder: Node, walk: Walk, output: ir.Value, value: Array | GraphTensor | Scaled
) -> Result:
    if isinstance(tensor := stored(value), GraphTensor):
        # FP8 lives only between the model's nodes.
        held_type(tensor.dtype)
        tensor = builder.as_output(str(output.name), tensor)
    is_stated = isinstance(output.type, ir.TensorType) and output.dtype
    inferred = walk.float_types.get(output)
    dtype = is_stated.numpy() if is_stated else value.dtype if inferred is None else inferred
    return Result(_stored_in(tensor, value), dtype)


def _stored_in(tensor: Any, value: Array | GraphTensor | Scaled) -> Any:
    return replace(value, integers=tensor) if isinstance(value, Scaled) else tensor
