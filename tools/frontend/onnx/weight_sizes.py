"""The device memory that a model's weights need at least, from their shapes alone."""

from typing import NamedTuple

import onnx_ir as ir

from weftcore.compiler.ir.needs import LOW_PRECISIONS
from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.frontend.onnx.model_file import fed_inputs
from weftcore.frontend.onnx.operators.table import OPERATORS
from weftcore.frontend.onnx.subgraphs import needed
from weftcore.frontend.onnx.walk import operator_name
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.memory_sizes import LARGEST_MEMORY_BYTES, more_memory, spell_size

# On constants they are folded, and keep every element. The narrowest result of each, in bits.
_KEEP_ELEMENTS = {
    **dict.fromkeys(["Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"], 32),
    "DequantizeLinear": 32,
    "QuantizeLinear": 4,
    "Cast": 8,
}
_READ_NO_VALUES = ("Shape", "Size")


class _Weight(NamedTuple):
    source: ir.Value
    elements: int
    bits: int


def check_weights_fit(
    model: ir.Model,
    precision: str | None,
    config: Config | None,
    memory_bytes: int,
    quantizer: WeightQuantizer | None = None,
) -> None:
    """Reads no tensor. A model that passes may still not fit, which its compilation finds."""
    is_narrow = str(precision).lower() in ("fp16", "bf16")
    is_narrow |= config is not None and "tf32" not in config.formats
    bits = quantizer.format.bits if quantizer else 16 if is_narrow else 32
    if low := LOW_PRECISIONS.get(str(precision).lower()):
        bits = low.bits
    least = least_weight_bytes(model, float_bits=bits)
    if least <= memory_bytes:
        return
    if least < LARGEST_MEMORY_BYTES:
        advice = more_memory(memory_bytes)
    elif least_weight_bytes(model, float_bits=16) < LARGEST_MEMORY_BYTES:
        advice = "with --precision bf16 they take less"
        advice += f", and {more_memory(memory_bytes)}" * (memory_bytes < LARGEST_MEMORY_BYTES)
    else:
        advice = f"none has over {spell_size(LARGEST_MEMORY_BYTES)}, so take a smaller model"
    raise Error(
        f"out of device memory: its weights take at least {least:,} bytes, and the device has "
        f"{spell_size(memory_bytes)}; {advice}"
    )


def least_weight_bytes(model: ir.Model, float_bits: int) -> int:
    """Only a weight that meets the inputs' values counts, as any other may be folded away."""
    weights = {
        value: _weight(value, value.const_value, float_bits)
        for value in model.graph.initializers.values()
        if value.const_value is not None
    }
    computed, held_bits = set(fed_inputs(model)), dict[ir.Value, int]()
    value_readers = [node for node in model.graph if node.op_type not in _READ_NO_VALUES]
    for node in needed(value_readers, model.graph.outputs, reads=lambda node: node.inputs):
        operands, result = [weights[x] for x in node.inputs if x in weights], node.outputs[0]
        if not computed.isdisjoint(node.inputs):
            computed.update(node.outputs)
            if operator_name(node) in OPERATORS:
                held_bits |= {weight.source: weight.elements * weight.bits for weight in operands}
        elif node.op_type in _KEEP_ELEMENTS and operands and node.inputs[0] in weights:
            bits = min(operands[0].bits, _KEEP_ELEMENTS[node.op_type])
            weights[result] = operands[0]._replace(bits=bits)
        elif node.op_type == "Constant" and (tensor := node.attributes.get_tensor("value")):
            weights[result] = _weight(result, tensor, float_bits)
    return sum(held_bits.values()) // 8


def _weight(value: ir.Value, tensor: ir.TensorProtocol, float_bits: int) -> _Weight:
    widest = float_bits if tensor.dtype.is_floating_point() else 32
    is_number = tensor.dtype not in (ir.DataType.STRING, ir.DataType.UNDEFINED)
    return _Weight(value, tensor.size, min(tensor.dtype.bitwidth, widest) if is_number else 0)
