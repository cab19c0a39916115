"""A wrong call of `Program` names its cause, and leaves the program as it was."""

import ml_dtypes
import numpy as np
import pytest

from support.configs import TINY
from weftcore import Error, Program, Requantization, ScaledAdd
from weftcore.compiler.backend.view import View

MEMORY, END = View.dense(256, (4, 4), np.int8), TINY.scratchpad_bytes
HALVES = ScaledAdd((0.5, 0.5))


def local(*shape, dtype=np.int8, at=0):
    return Program(TINY).scratchpad(shape, dtype, address=at)


A, B, WIDE = local(4, 4), local(4, 4, at=1000), local(4, 4, dtype=np.int32, at=2000)
TABLE, SCATTERED = local(4, dtype=np.uint64, at=3000), local(3, 3, 3, 3, 4)[::2, ::2, ::2, ::2]
NIBBLES = local(4, 4, dtype=ml_dtypes.int4)

REFUSALS = [
    ("above 0", lambda p: p.scratchpad((4, 0))),
    ("above 0", lambda p: p.scratchpad(2.5)),
    ("the scratchpad has", lambda p: p.scratchpad(END + 1)),
    ("the scratchpad has", lambda p: p.scratchpad(4, address=-1)),
    ("address must be a whole number", lambda p: p.scratchpad(4, address=1.5)),
    ("dtype", lambda p: p.scratchpad(4, "byte-sized")),
    ("dtype", lambda p: p.scratchpad(4, object)),
    ("dtype", lambda p: p.scratchpad(4, ">i4")),
    ("device tensor or buffer", lambda p: p.load(A, np.zeros((4, 4), np.int8))),
    ("device tensor or buffer", lambda p: p.store(B, A)),
    ("from `Program.scratchpad`", lambda p: p.load(MEMORY, MEMORY)),
    ("is empty", lambda p: p.load(A[:0], MEMORY[:0])),
    ("cannot copy", lambda p: p.load(A[:3], MEMORY)),
    ("cannot copy", lambda p: p.store(MEMORY, WIDE)),
    ("address space", lambda p: p.load(A, View.dense(2**32 - 8, (4, 4), np.int8))),
    ("overlaps itself", lambda p: p.load(A[:1].broadcast_to((4, 4)), MEMORY)),
    ("overlaps itself", lambda p: p.store(MEMORY[:1].broadcast_to((4, 4)), A)),
    ("padding must be", lambda p: p.load(A, MEMORY, padding=[(1, 1)])),
    ("padding must be", lambda p: p.load(A, MEMORY, padding=[(-1, 1), (0, 0)])),
    ("padding must be", lambda p: p.load(A, MEMORY, padding=[(3, 2), (0, 0)])),
    ("cannot fill", lambda p: p.load(A, MEMORY[1:], padding=[(1, 0), (0, 0)], value=128)),
    ("cannot fill", lambda p: p.fill(A, 0.5)),
    ("overlaps an operand", lambda p: p.transpose(A, A.T)),
    ("1, 2 or 4 bytes", lambda p: p.transpose(local(4, dtype=np.uint64), TABLE)),
    ("do not fit", lambda p: p.matrix(A[:, :3], B)),
    ("do not fit", lambda p: p.matrix(A, B[0])),
    ("is int32", lambda p: p.matrix(WIDE, B)),
    ("rows is int4, but .* only int8", lambda p: p.matrix(NIBBLES, NIBBLES)),
    ("side by side along n", lambda p: p.matrix(A[:, :2], B[::2, ::2])),
    ("the accumulators have", lambda p: p.matrix(A, B, at=TINY.accumulator_rows - 3)),
    ("the accumulators have", lambda p: p.matrix(A, B, at=-1)),
    ("at must be a whole number", lambda p: p.matrix(A, B, at=0.5)),
    ("a zero point of int8", lambda p: p.matrix(A, B, zero_points=(128, 0))),
    ("the zero points must be", lambda p: p.matrix(A, B, zero_points=(0, A[:, 0]))),
    ("zero_points must be a pair", lambda p: p.matrix(A, B, zero_points=3)),
    ("dtype", lambda p: p.matrix(A, B, dtype="wide")),
    ("saturate must be True or False", lambda p: p.matrix(A, B, saturate="no")),
    ("no 2:4 sparsity", lambda p: p.matrix(A, B, sparse=True)),
    ("pack takes a Sparse24", lambda p: p.pack(np.ones((4, 4), np.int8))),
    ("no MMA unit to seed", lambda p: p.seed(WIDE)),
    ("does not fit a target", lambda p: p.vector(B, A[:3])),
    ("does not broadcast", lambda p: p.vector(B, A, A[:3])),
    ("overlaps an operand", lambda p: p.vector(A, A.T)),
    ("overlaps an operand", lambda p: p.vector(A, B, A[0])),
    ("must be one of", lambda p: p.vector(B, local(4, 4, dtype=np.int16))),
    ("a command has two", lambda p: p.vector(B[0], SCATTERED)),
    ("'sum' or 'max'", lambda p: p.vector(B, A, reduce="mean")),
    ("bias", lambda p: p.vector(B, A, bias=2**31)),
    ("bias", lambda p: p.vector(B, A, bias=0.5)),
    ("bias", lambda p: p.vector(B, A, bias=np.arange(4))),
    ("the table must be", lambda p: p.vector(B, A, table=TABLE[:3])),
    ("side by side in every operand", lambda p: p.vector(B.T, A, table=TABLE)),
    ("needs a `table`", lambda p: p.vector(B, A, requantize=Requantization([1, 2, 3, 4]))),
    ("must be a Requantization", lambda p: p.vector(B, A, requantize=0.5)),
    ("must be a ScaledAdd", lambda p: p.vector(B, A, A, scaled=(0.5, 0.5))),
    ("needs `other`", lambda p: p.vector(B, A, scaled=HALVES)),
    ("needs `other`", lambda p: p.vector(B, A, WIDE, scaled=HALVES)),
    ("first operand of a scaled add", lambda p: p.vector(B, WIDE, A, scaled=HALVES)),
    ("first operand of a scaled add", lambda p: p.vector(B, A, A, bias=300, scaled=HALVES)),
    ("which is no int8", lambda p: p.vector(B, A, A, scaled=ScaledAdd((1, 1), (0, 200)))),
    ("bias would be ignored", lambda p: p.vector(B, A, bias=1, table=TABLE)),
    ("the result is int8", lambda p: p.vector(WIDE, A, requantize=Requantization())),
    ("bias", lambda p: p.table([0.5, 1.5])),
    ("bias", lambda p: p.table([2**31])),
    ("3 biases and 2 scales", lambda p: p.table([1, 2, 3], Requantization([1, 2]))),
]


@pytest.mark.parametrize(("words", "call"), REFUSALS, ids=[words for words, _ in REFUSALS])
def test_a_wrong_call(words, call):
    def program_around(interruption):
        program = Program(TINY)
        program.load(A, MEMORY)
        interruption(program)
        program.vector(program.scratchpad((4, 4), np.int32), program.matrix(A, B))
        return program.words

    def refuse(program):
        with pytest.raises(Error, match=words):
            call(program)

    assert program_around(refuse) == program_around(lambda _: None)
