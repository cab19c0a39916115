"""What ONNX's own definitions say about a node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from weftcore.compiler.ir import TensorType
from weftcore.frontend.onnx.model_file import MALFORMED
from weftcore.golden.spec.errors import Error

# ONNX Runtime's tools write these into opsets that do not have them, or all of their attributes.
_LEAST_OPSETS = {"QuantizeLinear": 13, "DequantizeLinear": 13, "LayerNormalization": 17}
_UNCHECKED = ("Constant", "SimplifiedLayerNormalization", "GroupNormalization")
# ONNX has no schemas for ONNX Runtime's operators. These attributes run only at their defaults.
_ONNX_RUNTIME_DEFAULTS: dict[str, dict[str, Any]] = {
    "Attention": {"do_rotary": 0, "past_present_share_buffer": 0, "rotary_embedding_dim": 0},
    "QAttention": {"do_rotary": 0, "past_present_share_buffer": 0},
    "GroupQueryAttention": {
        "causal": 1,
        **dict.fromkeys(["smooth_softmax", "qk_output", "sliding_window_cache"], 0),
        **dict.fromkeys(["k_quant_type", "v_quant_type"], "NONE"),
    },
    "RotaryEmbedding": {"scale": 1.0, "is_packed_batching": 0},
    "MatMulNBits": {"weight_prepacked": 0},
}
# Inference reads the values of shapes, axes and the like, which are no longer than this.
_MOST_PARAMETERS = 64


def check_schema(node: ir.Node, opset: int) -> None:
    if node.domain or node.op_type in _UNCHECKED:
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": _schema_opset(node, opset)}
    onnx.checker.check_node(ir.serde.serialize_node(node), context)


def default_attributes(node: ir.Node, opset: int) -> dict[str, Any]:
    version = _schema_opset(node, opset)
    if not onnx.defs.has(node.op_type, version, node.domain):
        return _ONNX_RUNTIME_DEFAULTS.get(node.op_type, {})
    schema: Any = onnx.defs.get_schema(node.op_type, version, node.domain)
    return {
        name: ir.serde.deserialize_attribute(attribute.default_value).value
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }


def function_body(node: ir.Node, opset: int, inputs: Sequence[Any]) -> ir.Function:
    """The simpler nodes by which ONNX defines the operator, with the attributes filled in."""
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    proto = ir.serde.serialize_node(node)
    if schema.has_context_dependent_function:
        types = [_type(value).SerializeToString() for value in inputs]
        text = schema.get_context_dependent_function(proto.SerializeToString(), types)
        body = onnx.FunctionProto.FromString(text)
    elif schema.has_function:
        body = schema.function_body
    else:
        raise Error(f"its form in opset {opset} is not supported")
    attributes = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    attributes |= {attribute.name: attribute for attribute in proto.attribute}
    for inner in body.node:
        for attribute in inner.attribute:
            if attribute.ref_attr_name:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
    # It lists every optional output, and makes only those that the node asks for.
    asked = [formal for formal, name in zip(body.output, proto.output, strict=False) if name]
    body.output[:] = asked
    function = ir.serde.deserialize_function(body)
    for inner in function:
        for output in inner.outputs:
            output.name = output.name and f"{node.outputs[0].name} {output.name}"
    return function


def inferred_outputs(node: ir.Node, opset: int, inputs: Sequence[Any]) -> list[TensorType | None]:
    """By shape inference, or else as the file states them. None where a size is not known."""
    types = {str(output.name): ir.serde.serialize_value(output).type for output in node.outputs}
    if all(value is None or hasattr(value, "dtype") for value in inputs):
        given = {str(v.name): x for v, x in zip(node.inputs, inputs, strict=True) if v is not None}
        try:
            types |= onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, opset, node.domain),
                ir.serde.serialize_node(node),
                {name: _type(value) for name, value in given.items()},
                {
                    name: onnx.numpy_helper.from_array(value)
                    for name, value in given.items()
                    if isinstance(value, np.ndarray) and value.size <= _MOST_PARAMETERS
                },
            )
        except (*MALFORMED, onnx.defs.SchemaError, onnx.shape_inference.InferenceError):
            pass
    return [_static(types[str(output.name)]) for output in node.outputs]


def _schema_opset(node: ir.Node, opset: int) -> int:
    return max(opset, _LEAST_OPSETS.get(node.op_type, 0))


def _type(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(value.dtype), value.shape)


def _static(kind: onnx.TypeProto) -> TensorType | None:
    tensor = kind.tensor_type
    shape = tuple(dimension.dim_value for dimension in tensor.shape.dim)
    if not (tensor.elem_type and tensor.HasField("shape") and min(shape, default=1) > 0):
        return None
    return TensorType(shape, ir.DataType(tensor.elem_type).numpy())
