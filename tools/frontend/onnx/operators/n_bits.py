"""ONNX Runtime's operators on weights of 2, 4 or 8 bits in blocks."""

from typing import Any

import numpy as np

from weftcore.compiler.ir import Array
from weftcore.frontend.node import Node
from weftcore.frontend.operands import axis_of, constant
from weftcore.frontend.operators.gemms import matmul
from weftcore.frontend.operators.look_ups import gather
from weftcore.frontend.operators.quantized_weights import in_blocks
from weftcore.frontend.values import Value
from weftcore.golden.mma.packing import unpack
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import UINT4


def matmul_n_bits(
    node: Node,
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
) -> Value:
    bits, columns, depth = node.get("bits", 4), node.attributes["N"], node.attributes["K"]
    if groups is not None or bits not in (2, 4, 8):
        raise Error("it takes weights of 2, 4 or 8 bits, with no g_idx")
    block = node.attributes["block_size"]
    blocks = -(-depth // max(block, 1))

    def rows(value: Value, role: str, length: int) -> Array:
        return _unpacked(constant(value, role).reshape(columns, -1), bits)[:, :length]

    zero = np.asarray(1 << bits - 1) if zeros is None else rows(zeros, "zero points", blocks)
    values, steps = rows(packed, "weights", depth), rows(scales, "scales", blocks)
    return node.plus(matmul(node, a, in_blocks(node, values, steps, zero, 1, block).T), bias)


def gather_block_quantized(
    node: Node, data: Value, indices: Value, scales: Value, zeros: Value | None = None
) -> Value:
    """Bytes hold several values along their last axis, and their zero point is the middle one."""
    values, steps, bits = constant(data, "data"), constant(scales, "scales"), node.get("bits", 4)
    is_bytes = values.dtype == np.uint8
    if bits not in ((2, 4, 8) if is_bytes else (4,)):
        raise Error(f"data of {values.dtype} cannot have {bits} bits")
    zero = np.asarray(is_bytes << bits - 1)
    if zeros is not None:
        zero = _unpacked(constant(zeros, "zero points"), bits)[..., : steps.shape[-1]]
    axis, block = axis_of(node.get("quantize_axis", 1), values.ndim), node.get("block_size", 128)
    table: Any = in_blocks(node, _unpacked(values, bits), steps, zero, axis, block)
    return gather(node.with_attributes(axis=node.get("gather_axis", 0)), table, indices)


def _unpacked(array: Array, bits: int) -> Array:
    """Two bits become four, the narrowest that the device expands."""
    if array.dtype != np.uint8 or bits == 8:
        return array
    return unpack(array, bits).view(UINT4.dtype)
