import ml_dtypes
import numpy as np
import pytest

import weftcore as wc
from support.packed import BF16, CASES, INT4, PackedCase
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import Mma, Scales

LLM = wc.Config.preset("llm")
LAYOUT = wc.PackedLayout(LLM, INT4)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_packing_changes_no_bit(case):
    case.check(wc.Device(LLM, "golden"))


def test_int4_takes_four_and_a_half_bits():
    records = LAYOUT.pack(np.zeros((32, 64), INT4), np.ones((32, 2), np.float16))
    assert records.shape == (2, 2, 288)
    assert 8 * records.size / (32 * 64) == 4.5


def test_buffers_of_one_layout_share_a_set_up_command():
    program = wc.Program(LLM)
    rows, out = program.scratchpad((1, 64), BF16), program.scratchpad(16, np.int8)
    for blocks in (2, 2, 2, 1):
        records = program.scratchpad((2, blocks, LAYOUT.record_bytes), np.uint8)
        program.matrix(rows[:, : 32 * blocks], LAYOUT.weights(records))
        program.vector(out, out, bias=1)
    kinds = [type(each) for each in program.commands if isinstance(each, Scales | Mma)]
    assert kinds == [Scales, Mma, Mma, Mma, Scales, Mma]
    assert wc.Program.parse(str(program), LLM).words == program.words


def test_a_load_of_scales_races_with_the_matmul():
    machine, program = Machine(LLM, np.zeros(1, np.uint8)), wc.Program(LLM)
    records = program.scratchpad((1, 1, LAYOUT.record_bytes), np.uint8)
    program.fill(records[..., LAYOUT.scales_offset :], 0)
    program.matrix(program.scratchpad((1, 32), BF16), LAYOUT.weights(records))
    machine.run(program.words)
    text = str(program).replace("wait=load", "").replace("signal=matrix", "")
    with pytest.raises(wc.Error, match=r"reads scratchpad byte 0x1.., .* in a race"):
        machine.run(wc.Program.parse(text, LLM).words)


def multiply(rows=(1, 32), dtype=BF16, config=LLM, n=None, record=288, **options):
    program = wc.Program(config)
    weights = LAYOUT.weights(program.scratchpad((2, 1, record), np.uint8), n)
    program.matrix(program.scratchpad(rows, dtype), weights, **options)


VALUES, SCALES = np.zeros((3, 40), INT4), np.ones((3, 2), np.float16)
REFUSALS = [
    ("add 'int4' to weight_formats", lambda: wc.PackedLayout("hopper", INT4)),
    ("dtype must be one of int4", lambda: wc.PackedLayout(LLM, np.int16)),
    ("scale_dtype must be one of", lambda: wc.PackedLayout(LLM, INT4, scale_dtype=float)),
    ("multiple of rows = 16, not 24", lambda: wc.PackedLayout(LLM, INT4, 24)),
    ("zero_point must be", lambda: wc.PackedLayout(LLM, INT4, zero_point=8)),
    ("values must be int4", lambda: LAYOUT.pack(VALUES.view(ml_dtypes.uint4), SCALES)),
    (r"scales must be float16 of shape \(3, 2\)", lambda: LAYOUT.pack(VALUES, SCALES[:, :1])),
    ("need a layout with zero_point=None", lambda: LAYOUT.pack(VALUES, SCALES, VALUES[:, :2])),
    ("for each scale", lambda: PackedCase(zero_point=None).layout(LLM).pack(VALUES, SCALES)),
    ("the records must be", lambda: multiply(record=256)),
    ("n must be", lambda: multiply(n=16)),
    ("do not fit 1 blocks of 32", lambda: multiply(rows=(1, 33))),
    ("packed for llm, not for hopper", lambda: multiply(config="hopper")),
    ("are dense", lambda: multiply(sparse=True)),
    ("in their layout", lambda: multiply(zero_points=(0, 1))),
    ("multiplies only fp16, bf16", lambda: multiply(dtype=np.int8)),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[row[0] for row in REFUSALS])
def test_refusals(message, call):
    with pytest.raises(wc.Error, match=message):
        call()
