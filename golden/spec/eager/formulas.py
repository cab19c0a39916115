"""PyTorch's CUDA kernels as formulas. Each computes in FP32, and its result is rounded once."""

import math
from dataclasses import replace

from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.eager.welford import row_moments
from weftcore.golden.spec.formulas import Order, Reduce, ReduceOp, Step, Term, Value, cuda, table

_WARP = 32
# A reduction's block of threads, and the neighbours that each thread loads from a long row.
_THREADS = 512
_VECTOR = 4
_LEAST_VECTORISED = 128
# Its exponential is 0, as that of every score below it.
_LEAST_SCORE = -128.0
_SATURATED = 2.0**20


def div(x1: Value, x2: Value) -> Step:
    return cuda.divide(x1, x2)


def div_by_number(x: Value, *, divisor: float) -> Step:
    """The host takes the reciprocal of a Python number, and the GPU multiplies by that."""
    return table.multiply(x, 1 / divisor if divisor else math.copysign(math.inf, divisor))


def square(x: Value) -> Step:
    return table.multiply(x, x)


def cube(x: Value, *, rounding: Element) -> Step:
    """The kernel multiplies in the tensor's own type, so the square is rounded to that."""
    return table.multiply(replace(square(x), rounding=rounding), x)


def outer_product(x1: Value, x2: Value) -> Step:
    """A matmul whose sums have one term, which is added to +0."""
    return table.multiply_add(x1, x2, 0.0)


def silu(x: Value) -> Step:
    power, scale = cuda.exp_factors(table.negate(x))
    return cuda.divide(x, table.multiply_add(power, scale, 1.0))


def sigmoid(x: Value) -> Step:
    power, scale = cuda.exp_factors(table.negate(x))
    return cuda.divide(1.0, table.multiply_add(power, scale, 1.0))


def gelu(x: Value) -> Step:
    return _gated(x, cuda.erf(table.multiply(x, math.sqrt(0.5))))


def gelu_tanh(x: Value) -> Step:
    """The bounds keep the cube finite, where the tanh has long been ±1."""
    cubed = Step(Step(x, x, high=_SATURATED), x, low=-_SATURATED, high=_SATURATED)
    return _gated(x, cuda.tanh(Step(Step(cubed, 0.044715, x), math.sqrt(2 / math.pi))))


def _gated(x: Value, gate: Step) -> Step:
    return table.multiply(table.multiply(x, 0.5), table.add(gate, 1.0))


def layer_norm(
    x: Term, weight: Value = 1.0, bias: Value = -0.0, *, count: int, epsilon: float = 1e-5
) -> Step:
    moments = row_moments(x, count)
    scale = cuda.rsqrt(table.add(cuda.divide(moments.squares, float(count)), epsilon))
    return table.multiply_add(table.multiply(table.subtract(x, moments.mean), scale), weight, bias)


def softmax(x: Term) -> Step:
    """One warp takes a row."""
    below_peak = replace(table.subtract(x, Reduce(x, ReduceOp.MAX)), low=_LEAST_SCORE)
    weights = cuda.exp(below_peak)
    return cuda.divide(weights, Reduce(weights, ReduceOp.SUM, order=Order(_WARP)))


def mean(x: Term, *, count: int, rows: int) -> Step:
    """The GPU's sums start from +0, which shows only if every element is -0."""
    total = Reduce(x, ReduceOp.SUM, order=reduction_order(count, rows))
    return table.multiply_add(total, 1 / count, 0.0)


def reduction_order(count: int, rows: int) -> Order:
    """The rows share a block of threads, so the fewer they are, the more threads each gets."""
    neighbours = _VECTOR if count >= _LEAST_VECTORISED else 1
    wanted = _power_below(count // neighbours)
    height = min(_power_below(rows), _THREADS // min(wanted, _WARP))
    return Order(neighbours * min(wanted, _THREADS // height), neighbours)


def _power_below(number: int) -> int:
    return 1 << number.bit_length() - 1
