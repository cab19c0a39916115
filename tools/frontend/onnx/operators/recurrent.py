"""LSTM, GRU and RNN, unrolled: one matmul for all inputs, and one for each step's hidden state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from weftcore.compiler.ir import Shape
from weftcore.compiler.ops.move import Permute
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.operators.gate_functions import Activation, activations, clipping
from weftcore.frontend.operators.arithmetic import check_float
from weftcore.frontend.operators.gemms import matmul
from weftcore.frontend.operators.joining import joined, stacked
from weftcore.frontend.operators.look_ups import gather
from weftcore.frontend.operators.selection import parts_along, where
from weftcore.frontend.values import Value, as_constant, scalar
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Formula, Step, Term
from weftcore.golden.spec.formulas import table as f

# The hidden state and, in an LSTM, the cell state. Each is [batch, hidden].
_State = tuple[Value, ...]
# From a step's projected input, which is [batch, gates * hidden], and a state to the next state.
_Cell = Callable[[Value, _State], _State]


@dataclass(frozen=True)
class _Direction:
    """The parameters of one direction. The gates lie side by side along their last axes."""

    recurrence: Value
    input_bias: Value
    hidden_bias: Value
    peepholes: Value | None
    activations: Sequence[Activation]


@dataclass(frozen=True)
class _Kind:
    """`cell` gives the function of one step, and the bias that the inputs' projection takes."""

    gates: int
    states: int
    default_activations: tuple[str, ...]
    cell: Callable[[Node, _Direction], tuple[_Cell, Value]]


def _rnn_cell(node: Node, own: _Direction) -> tuple[_Cell, Value]:
    (activation,), clip, r = own.activations, clipping(node), _shared(node, own.recurrence)

    def rnn_hidden(total: Term) -> Step:
        return activation(clip(total))

    def step(x: Value, state: _State) -> _State:
        return (_formula(node, rnn_hidden, _sum(node, matmul(node, state[0], r), x)),)

    return step, _sum(node, own.input_bias, own.hidden_bias)


def _gru_cell(node: Node, own: _Direction) -> tuple[_Cell, Value]:
    (gate, candidate), clip = own.activations, clipping(node)
    resets_last = node.get("linear_before_reset")
    size = own.recurrence.shape[0]
    of_gates, of_candidate = slice(2 * size), slice(2 * size, None)

    def gru_reset(reset: Term, hidden: Term) -> Step:
        return f.multiply(gate(clip(reset)), hidden)

    def gru_hidden(update: Term, x: Term, recurrent: Term, hidden: Term) -> Step:
        kept, new = gate(clip(update)), candidate(clip(f.add(x, recurrent)))
        return f.multiply_add(kept, hidden, f.multiply(f.subtract(1.0, kept), new))

    r_gates, r_candidate = (
        _shared(node, _part(node, own.recurrence, part)) for part in (of_gates, of_candidate)
    )
    gates_bias, candidate_bias = (_part(node, own.hidden_bias, p) for p in (of_gates, of_candidate))

    def step(x: Value, state: _State) -> _State:
        (hidden,) = state
        gates = _sum(node, matmul(node, hidden, r_gates), _part(node, x, of_gates))
        update, reset = _split(node, gates, 2)
        source = hidden if resets_last else _formula(node, gru_reset, reset, hidden)
        recurrent = _sum(node, matmul(node, source, r_candidate), candidate_bias)
        if resets_last:
            recurrent = _formula(node, gru_reset, reset, recurrent)
        new = _part(node, x, of_candidate)
        return (_formula(node, gru_hidden, update, new, recurrent, hidden),)

    early_bias = joined(node, [gates_bias, np.zeros(size, np.float32)], 0)
    return step, _sum(node, own.input_bias, early_bias)


def _lstm_cell(node: Node, own: _Direction) -> tuple[_Cell, Value]:
    (gate, candidate, squash), clip = own.activations, clipping(node)
    is_coupled, r = node.get("input_forget"), _shared(node, own.recurrence)

    def lstm_cell(admit: Term, forget: Term, new: Term, cell: Term) -> Step:
        admitted = gate(clip(admit))
        kept = f.subtract(1.0, admitted) if is_coupled else gate(clip(forget))
        return f.multiply_add(kept, cell, f.multiply(admitted, candidate(clip(new))))

    def lstm_hidden(output: Term, cell: Term) -> Step:
        # As in ONNX Runtime, `clip` bounds the gates and not the cell state.
        return f.multiply(gate(clip(output)), squash(cell))

    def peeping(gates: Sequence[Value], index: int, cell: Value) -> Value:
        if own.peepholes is None:
            return gates[index]
        weights = _split(node, own.peepholes, 3)[index]
        return node.lanes("multiply_add", [weights, cell, gates[index]])

    def step(x: Value, state: _State) -> _State:
        hidden, cell = state
        # In ONNX's order: input, output, forget, candidate.
        gates = _split(node, _sum(node, matmul(node, hidden, r), x), 4)
        admit, forget = peeping(gates, 0, cell), peeping(gates, 2, cell)
        cell = _formula(node, lstm_cell, admit, forget, gates[3], cell)
        return _formula(node, lstm_hidden, peeping(gates, 1, cell), cell), cell

    return step, _sum(node, own.input_bias, own.hidden_bias)


def _unrolled(
    kind: _Kind,
    node: Node,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_hidden: Value | None = None,
    initial_cell: Value | None = None,
    peepholes: Value | None = None,
) -> tuple[Value, ...]:
    """The hidden state of every step, and then each last state."""
    check_float(x)
    w, r, initial = node.plain(w), node.plain(r), [initial_hidden, initial_cell][: kind.states]
    bias, peepholes = (p if p is None else node.plain(p) for p in (bias, peepholes))
    if (len(x.shape), len(r.shape)) != (3, 3) or 0 in x.shape:
        raise Error(f"its X, {list(x.shape)}, and R, {list(r.shape)}, need three axes, none empty")
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    is_batch_first = node.choice("layout", 0, 1)

    def time_major(value: Value) -> Value:
        return node.transpose(value, (1, 0, 2)) if is_batch_first else value

    x = time_major(x)
    (steps, batch, inputs), count = x.shape, len(backwards)
    size = node.get("hidden_size", r.shape[-1])
    width = kind.gates * size
    _check_shape("W", w, (count, width, inputs))
    _check_shape("R", r, (count, width, size))
    _check_shape("B", bias, (count, 2 * width))
    _check_shape("P", peepholes, (count, 3 * size))
    _check_shape("sequence_lens", lengths, (batch,))
    for state in initial:
        shape = (batch, count, size) if is_batch_first else (count, batch, size)
        _check_shape("initial state", state, shape)
    bias = np.zeros((count, 2 * width), np.float32) if bias is None else bias
    zeros = np.zeros((count, batch, size), np.float32)
    states = [zeros if state is None else time_major(node.plain(state)) for state in initial]
    functions = activations(node, kind.default_activations, count)
    is_live = None if lengths is None else _live_steps(node, lengths, steps)

    results: list[list[Value]] = []
    for index, is_backward in enumerate(backwards):
        at = partial(node.select, index=index)
        own = _Direction(
            node.transpose(at(r), (1, 0)),
            *_split(node, at(bias), 2),
            peepholes=None if peepholes is None else at(peepholes),
            activations=functions[index],
        )
        cell, early_bias = kind.cell(node, own)
        projected = _sum(node, matmul(node, x, node.transpose(at(w), (1, 0))), early_bias)
        results.append(_scan(node, cell, projected, tuple(map(at, states)), is_live, is_backward))

    sequences, *lasts = zip(*results, strict=True)
    y = stacked(node, sequences, 1)
    y = node.transpose(y, (2, 0, 1, 3)) if is_batch_first else y
    return y, *(stacked(node, last, is_batch_first) for last in lasts)


rnn = partial(_unrolled, _Kind(1, 1, ("Tanh",), _rnn_cell))
gru = partial(_unrolled, _Kind(3, 1, ("Sigmoid", "Tanh"), _gru_cell))
lstm = partial(_unrolled, _Kind(4, 2, ("Sigmoid", "Tanh", "Tanh"), _lstm_cell))


def _scan(
    node: Node, cell: _Cell, x: Value, state: _State, is_live: Value | None, is_backward: bool
) -> list[Value]:
    """Beyond its length, a sequence keeps its state and gives zeros."""
    steps = range(x.shape[0])
    hidden: dict[int, Value] = {}
    for step in reversed(steps) if is_backward else steps:
        before, state = state, cell(node.select(x, step), state)
        if is_live is not None:
            live = node.select(is_live, step)
            state = tuple(where(node, live, *pair) for pair in zip(state, before, strict=True))
        hidden[step] = state[0]
    y = stacked(node, [hidden[step] for step in steps], 0)
    if is_live is None:
        return [y, *state]
    # As in ONNX Runtime, an empty sequence ends in zeros, whatever its initial state.
    lasts = (where(node, node.select(is_live, 0), last, scalar(0)) for last in state)
    return [where(node, is_live, y, scalar(0)), *lasts]


def _live_steps(node: Node, lengths: Value, steps: int) -> Value:
    """[step, batch, 1]: whether the step is within that sequence's length."""
    times, lengths = np.arange(steps).reshape(-1, 1, 1), node.reshape(lengths, (*lengths.shape, 1))
    if (fixed := as_constant(lengths)) is None:
        # As an index, a length that the sequence cannot have is an error of the run.
        is_negative = node.lanes("less", [lengths, scalar(0)], np.bool_)
        index = where(node, is_negative, np.array(steps + 1), lengths)
        checked = gather(node, np.arange(steps + 1, dtype=np.float32), index)
        return node.lanes("less", [times.astype(np.float32), checked], np.bool_)
    if (wrong := (fixed < 0) | (fixed > steps)).any():
        raise Error(f"its sequence_lens must be from 0 to {steps}, not {fixed[wrong][0]}")
    return times < fixed


def _check_shape(role: str, value: Value | None, shape: Shape) -> None:
    if value is not None and value.shape != shape:
        raise Error(f"its {role} must have the shape {list(shape)}, not {list(value.shape)}")


def _shared(node: Node, weights: Value) -> Value:
    """A view of one copy in memory. Given as a constant, they would be packed for each step."""
    if not isinstance(weights, np.ndarray):
        return weights
    return node.emit(Permute, [weights.T], axes=(1, 0))


def _formula(node: Node, define: Callable[..., Step], *operands: Value) -> Value:
    return node.lanes(Formula.of(define, len(operands)), operands)


def _sum(node: Node, a: Value, b: Value) -> Value:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.astype(np.float32) + b.astype(np.float32)
    return node.lanes("add", [a, b])


def _part(node: Node, x: Value, columns: slice) -> Value:
    return node.take_slices(x, {len(x.shape) - 1: columns})


def _split(node: Node, x: Value, count: int) -> list[Value]:
    return parts_along(node, x, len(x.shape) - 1, [x.shape[-1] // count] * count)
