"""The handlers of matmuls, which say what PyTorch would ask of cuBLAS."""

import math
from typing import Any

import numpy as np
import torch

from weftcore.compiler.ir.graph import FLOAT32
from weftcore.frontend.pytorch.eager.lanes import ruled
from weftcore.frontend.pytorch.eager.layouts import layout_of
from weftcore.frontend.pytorch.eager.options import USE_EAGER
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators import gemms, moves
from weftcore.frontend.values import Value
from weftcore.golden.spec.eager.cublas import Gemm, check_gemm
from weftcore.golden.spec.eager.rules import no_rule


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
    gemm = Gemm(
        operator=operator,
        dtype=node.dtype.name,
        batch=batch,
        m=m,
        n=n,
        k=k,
        has_bias=bias is not None,
        b_is_transposed=b_layout.stride(-2) == 1 and b_layout.stride(-1) != 1,
    )
    check_gemm(gemm)
    return gemms.matmul(node, a, b) if bias is None else gemms.add_matmul(node, bias, a, b)
