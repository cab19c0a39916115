"""Einsum, as matmuls of rearranged operands."""

import math
import string

import numpy as np

from weftcore.frontend.node import Node
from weftcore.frontend.operators.gemms import matmul
from weftcore.frontend.operators.reductions import reduced
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error

Labelled = tuple[Value, str]


def einsum(node: Node, *operands: Value) -> Value:
    terms, result = _labels(node.attributes["equation"], [len(x.shape) for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise Error("a label that is repeated in one operand is not supported")
    left = operands[0], terms[0]
    for index in range(1, len(operands)):
        later = result + "".join(terms[index + 1 :])
        right = _summed(node, (operands[index], terms[index]), later + left[1])
        left = _contracted(node, _summed(node, left, later + right[1]), right, later)
    y, labels = _summed(node, left, result)
    return node.transpose(y, [labels.index(label) for label in result])


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """With a digit for each axis of an ellipsis."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for term, rank in zip(inputs.split(","), ranks, strict=True):
        dots = string.digits[: max(rank - len(term) + 3, 0)][::-1] if "..." in term else ""
        terms.append(term.replace("...", dots))
        widest = max(widest, dots, key=len)
    if list(map(len, terms)) != ranks:
        raise Error(f"the equation {equation!r} does not fit inputs of ranks {ranks}")
    once = sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1)
    return terms, output.replace("...", widest) if arrow else widest + "".join(once)


def _summed(node: Node, operand: Labelled, needed: str) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    if isinstance(x, np.ndarray) and not x.size:
        return np.asarray(x.sum(tuple(axes), x.dtype)), kept
    return reduced(node, "reduce_sum", x, axes, keep=False), kept


def _contracted(node: Node, left: Labelled, right: Labelled, needed: str) -> Labelled:
    sizes: dict[str, int] = {}
    for x, labels in (left, right):
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
            if size not in (1, sizes[label]):
                raise Error(f"the label {label!r} has the sizes {sizes[label]} and {size}")
    batch = [label for label in left[1] if label in right[1] and label in needed]
    inner = [label for label in left[1] if label in right[1] and label not in needed]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]

    def matrix(operand: Labelled, down: list[str], across: list[str]) -> Value:
        x, labels = operand
        x = node.expand(x, tuple(sizes[label] for label in labels))
        x = node.transpose(x, [labels.index(label) for label in batch + down + across])
        sides = (math.prod(sizes[label] for label in side) for side in (down, across))
        return node.reshape(x, (*(sizes[label] for label in batch), *sides))

    y = matmul(node, matrix(left, rows, inner), matrix(right, inner, columns))
    labels = "".join(batch + rows + columns)
    return node.reshape(y, tuple(sizes[label] for label in labels)), labels
