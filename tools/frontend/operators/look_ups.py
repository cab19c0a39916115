"""Operators that take elements by index. Token ids and constant indices become addresses."""

import math
from dataclasses import replace

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.move import Broadcast, Gather, Permute, Reshape, Resize, Slice
from weftcore.frontend.node import Node
from weftcore.frontend.operands import axis_of, broadcast, constant
from weftcore.frontend.operators.arithmetic import arithmetic, result_type
from weftcore.frontend.operators.joining import joined
from weftcore.frontend.values import Value, as_constant
from weftcore.golden.spec.errors import Error

_MOVES = (Reshape, Permute, Slice, Broadcast, Resize)
_MOST_COMPARISONS = 1 << 26


def gather(node: Node, table: Value, indices: Value) -> Value:
    axis = node.axis(table, 0)
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    if (places := as_constant(indices)) is not None:
        places = _in_range(places, table.shape[axis])
        if isinstance(table, QuantizedWeights):
            if axis == 0 and not table.is_transposed:
                return np.asarray(table.rows(places.ravel())).reshape(shape)
            table = np.asarray(table)
        return node.reshape(node.pick(table, {axis: places.ravel()}), shape)
    if not isinstance(indices, GraphTensor) or indices.dtype.name not in ("int32", "int64"):
        raise Error(f"its indices must be int32 or int64, not {indices.dtype}")
    if (ids := _from_the_host(node, indices)) is None:
        before, after = math.prod(table.shape[:axis]), math.prod(table.shape[axis + 1 :])
        table = node.reshape(table, (before, 1, table.shape[axis], after))
        wanted = node.reshape(indices, (math.prod(indices.shape), 1, 1))
        return node.reshape(_by_comparison(node, table, wanted), shape)

    def move(tensor: GraphTensor | Array) -> GraphTensor:
        dtype = result_type("gather", tensor) if isinstance(tensor, np.ndarray) else tensor.dtype
        return node.emit(Gather, [tensor, ids], dtype, axis=axis)

    return node.move(table, shape, move)


def gather_elements(node: Node, x: Value, indices: Value) -> Value:
    axis = node.axis(x, 0)
    if (fixed := as_constant(indices)) is not None:
        places = list(np.indices(fixed.shape, sparse=True))
        return _rows(node, x, [*places[:axis], fixed, *places[axis + 1 :]])
    x = node.take_slices(
        x, {other: slice(n) for other, n in enumerate(indices.shape) if other != axis}
    )
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    table = node.reshape(x, (before, 1, x.shape[axis], after))
    wanted = node.reshape(indices, (before, indices.shape[axis], 1, after))
    return node.reshape(_by_comparison(node, table, wanted), indices.shape)


def gather_nd(node: Node, x: Value, indices: Value) -> Value:
    places, batch = constant(indices, "indices"), node.get("batch_dims", 0)
    leading = np.indices(places.shape[:-1], sparse=True)[:batch]
    return _rows(node, x, [*leading, *np.moveaxis(places, -1, 0)])


def scatter_nd(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    """As PyTorch exports an assignment to a slice: a look-up in x and the updates together."""
    if node.get("reduction", "none") != "none":
        raise Error("a reduction is not supported")
    places = np.moveaxis(constant(indices, "indices"), -1, 0)
    outer, inner = x.shape[: len(places)], x.shape[len(places) :]
    targets = flat_indices(list(places), outer).ravel()
    sources = np.arange(math.prod(outer))
    sources[targets] = len(sources) + np.arange(len(targets))
    parts = [node.reshape(x, (len(sources), *inner))]
    parts.append(node.reshape(updates, (len(targets), *inner)))
    return node.reshape(node.pick(joined(node, parts, 0), {0: sources}), x.shape)


def one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    rank, count = len(indices.shape) + 1, int(constant(depth, "depth").item())
    axis = axis_of(node.get("axis", -1), rank)
    column = node.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    column = node.lanes("truncate", [column])
    places = np.arange(count, dtype=np.float32).reshape(-1, *[1] * (rank - 1 - axis))
    matches = [node.lanes("equal", [column, at], np.bool_) for at in (places, places - count)]
    off, on = (np.asarray(value) for value in constant(values, "values"))
    return arithmetic(node, "where", node.lanes("logical_or", matches, np.bool_), on, off)


def _in_range(places: Array, size: int) -> Array:
    if (wrong := (places < -size) | (places >= size)).any():
        raise Error(f"the index {places[wrong].flat[0]} is outside an axis of size {size}")
    return np.asarray(places % size)


def flat_indices(places: list[Array], sizes: tuple[int, ...]) -> Array:
    checked = [_in_range(index, size) for index, size in zip(places, sizes, strict=True)]
    return np.asarray(np.ravel_multi_index(checked, sizes))


def _rows(node: Node, x: Value, places: list[Array]) -> Value:
    """x[*places]."""
    outer, inner = x.shape[: len(places)], x.shape[len(places) :]
    flat = flat_indices(places, outer)
    rows = node.pick(node.reshape(x, (math.prod(outer), *inner)), {0: flat.ravel()})
    return node.reshape(rows, (*flat.shape, *inner))


def _from_the_host(node: Node, indices: GraphTensor) -> GraphTensor | None:
    """A graph input for indices that are an input of the model, or only a view of one."""
    name, moves = indices.name, []
    while isinstance(maker := node.makers.get(name), _MOVES):
        moves.append(maker)
        name = maker.inputs[0]
    if name not in node.feeds or not moves:
        return indices if name in node.feeds else None
    shape = node.graph.types[name].shape
    picks = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    for move in reversed(moves):
        picks = move.evaluate([picks], node.graph.types[move.output], None)
    return node.input(name, indices.shape, indices.dtype, replace(node.feeds[name], picks=picks))


def _by_comparison(node: Node, table: Value, indices: Value) -> Value:
    """The host never sees indices that the device computes, so it cannot make their addresses.

    The two broadcast, and the table's rows lie along the second axis from the end.
    """
    comparisons, rows = math.prod(broadcast(table.shape, indices.shape)), table.shape[-2]
    if comparisons > _MOST_COMPARISONS:
        raise Error(
            f"its indices are computed, so it would compare each with each of {rows:,} rows: "
            f"{comparisons:,} comparisons, and the most is {_MOST_COMPARISONS:,}"
        )
    operands = [table, np.arange(rows, dtype=np.float32)[:, None], indices]
    return node.lanes("look_up", operands, result_type("look_up", table), rows=rows)
