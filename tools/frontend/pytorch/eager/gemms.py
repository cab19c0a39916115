"""The handlers of matmuls, which say what PyTorch would ask of cuBLAS."""

import math
from typing import Any

import numpy as np
import torch

from weftcore.compiler.ir.graph import FLOAT32
from weftcore.frontend.operators.joining import padded
from weftcore.frontend.pytorch.eager.lanes import ruled
from weftcore.frontend.pytorch.eager.layouts import layout_of
from weftcore.frontend.pytorch.eager.options import USE_EAGER
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators import gemms, moves
from weftcore.frontend.values import Value
from weftcore.golden.spec.eager.cublas import (
    ALIGNMENT,
    BLOCK,
    GemmCall,
    Summation,
    split_sum,
    summation_of,
)
from weftcore.golden.spec.eager.rules import no_rule
from weftcore.golden.spec.formulas import Formula
from weftcore.golden.spec.formulas.terms import element_for


def linear(node: AtenNode, x: Value, weights: Value, bias: Value | None) -> Value:
    if bias is not None and len(x.shape) != 2 and not layout_of(node, 0).is_contiguous():
        raise no_rule("linear with a bias, on a tensor that is not contiguous", "copy it first")
    b = layout_of(node, 1).t()
    return _product(node, "linear", x, moves.transpose(node, weights), b, bias)


def add_matmul(
    node: AtenNode, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> Value:
    if (alpha, beta) != (1, 1):
        raise no_rule(f"addmm with alpha={alpha} and beta={beta}")
    return _product(node, "addmm", a, b, layout_of(node, 2), bias)


def matmul(node: AtenNode, a: Value, b: Value) -> Value:
    if node.dtype == FLOAT32 and min(len(a.shape), len(b.shape)) > 1 and a.shape[-1] == 1:
        return ruled(node, "outer", a, b)
    return _product(node, "matmul", a, b, layout_of(node, 1), None)


def attention(*_: Any, **__: Any) -> Value:
    raise no_rule("scaled_dot_product_attention (sdpa)", USE_EAGER)


def _product(
    node: AtenNode, operator: str, a: Value, b: Value, b_layout: torch.Tensor, bias: Value | None
) -> Value:
    if len(b.shape) < 2:
        raise no_rule(f"{operator} by a vector")
    k, n = b.shape[-2:]
    if bias is not None and bias.shape != (n,):
        raise no_rule(f"{operator} with a bias of shape {list(bias.shape)}")
    # By one matrix, a batch is only more rows. Otherwise PyTorch's own reshape may copy b.
    batch, m = 1, math.prod(a.shape[:-1])
    if len(b.shape) > 2:
        batch, m = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2])), (1, *a.shape)[-2]
        axes = torch.broadcast_shapes(layout_of(node, 0).shape[:-2], b_layout.shape[:-2])
        b_layout = b_layout.expand(*axes, -1, -1).reshape(-1, *b_layout.shape[-2:])
    gemm = GemmCall(
        operator=operator,
        dtype=node.dtype.name,
        batch=batch,
        m=m,
        n=n,
        k=k,
        has_bias=bias is not None,
        b_is_transposed=b_layout.stride(-2) == 1 and b_layout.stride(-1) != 1,
    )
    summation = summation_of(gemm)
    _check_layout(gemm, layout_of(node, 1 if operator == "addmm" else 0), is_transposed=False)
    _check_layout(gemm, b_layout, is_transposed=gemm.b_is_transposed)
    return _summed(node, summation, a, b, bias)


def _check_layout(gemm: GemmCall, x: torch.Tensor, *, is_transposed: bool) -> None:
    """cuBLAS also chooses by where rows start, and was measured with them as in a whole tensor."""
    x = x.mT if is_transposed else x
    steps = [stride for size, stride in zip(x.shape[:-1], x.stride(), strict=False) if size > 1]
    alignment = math.gcd(ALIGNMENT, int(x.storage_offset()), *steps, 0 if steps else x.shape[-1])
    if (x.stride(-1) != 1 and x.shape[-1] > 1) or alignment != math.gcd(ALIGNMENT, x.shape[-1]):
        raise no_rule(f"{gemm}, on a view with the strides {list(x.stride())}", "copy it first")


def _summed(node: AtenNode, summation: Summation, a: Value, b: Value, bias: Value | None) -> Value:
    """Zeros end a block early, and each part of k is a matmul of its own."""
    factors = [
        [
            _spread(node, x, len(x.shape) - back, runs, summation.block)
            for x, back in ((a, 1), (b, 2))
        ]
        for runs in summation.chains(a.shape[-1])
    ]
    if len(factors) <= 1:
        a, b = factors[0] if factors else (a, b)
        return gemms.matmul(node, a, b) if bias is None else gemms.add_matmul(node, bias, a, b)
    terms = [gemms.matmul(node, *pair) for pair in factors] + ([] if bias is None else [bias])
    constants = {"joining": summation.joining, "rounding": element_for(node.dtype)}
    formula = Formula.of(split_sum, len(terms), has_bias=bias is not None, **constants)
    return node.lanes(formula, terms, node.dtype)


def _spread(node: AtenNode, x: Value, axis: int, runs: list[range], block: int) -> Value:
    """The runs along an axis, with zeros that fill each `block` up to the tensor core's."""
    before, after, pieces = x.shape[:axis], x.shape[axis + 1 :], []
    for run in runs:
        piece = node.take_slices(x, {axis: slice(run.start, run.stop)})
        if block < BLOCK or run is not runs[-1]:
            piece = padded(node, piece, {axis: (0, -len(run) % block)}, 0)
        if block < BLOCK:
            count = piece.shape[axis] // block
            piece = node.reshape(piece, (*before, count, block, *after))
            piece = padded(node, piece, {axis + 1: (0, BLOCK - block)}, 0)
            piece = node.reshape(piece, (*before, count * BLOCK, *after))
        pieces.append(piece)
    if isinstance(x, np.ndarray) and len(pieces) > 1:
        return np.concatenate(pieces, axis)
    return moves.concatenate(node, pieces, axis) if len(pieces) > 1 else pieces[0]
