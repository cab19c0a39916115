"""Attention: the keys that it skips, and the spellings in which it is found."""

import ml_dtypes
import numpy as np
import pytest

import weftcore as wc
from support.compiling import compiled
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.ir import Builder
from weftcore.compiler.ir.patterns import rewrite
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.ops.attention import Attention
from weftcore.compiler.ops.cache import CausalMask
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Broadcast, Reshape
from weftcore.compiler.ops.move.building import swap_last_axes
from weftcore.compiler.passes.patterns.attention import attention, exact_attention
from weftcore.golden.machine import Machine
from weftcore.golden.operators.attending import CAUSAL_BLOCK
from weftcore.golden.spec.commands import Mma
from weftcore.golden.spec.eager.formulas import softmax
from weftcore.golden.spec.formulas import Formula
from weftcore.golden.spec.timing import MemoryTiming
from weftcore.testbench import assert_equal
from weftcore.verification.execution import Target
from weftcore.verification.results import Call, check_call, check_graph

HOPPER = wc.Config.preset("hopper")
CRAMPED = HOPPER.replace(scratchpad_kib=32, accumulator_kib=4)
BF16 = ml_dtypes.bfloat16
HEADS, GROUP, DEPTH = 2, 3, 8


def normal(*shape, dtype=BF16):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("gpu", "dtype"),
    [
        ("hopper", BF16),
        ("volta", np.float16),
        ("ampere", np.float32),
        ("ada", ml_dtypes.float8_e4m3fn),
    ],
)
def test_skipping_hidden_keys_changes_no_bit(gpu, dtype):
    q, k, v = normal(3, 100, DEPTH, dtype=dtype)
    masked = wc.golden.attention(q, k, v, np.tri(100, dtype=bool), gpu=gpu)
    assert_equal(wc.golden.attention(q, k, v, causal=True, gpu=gpu), masked)


@pytest.mark.parametrize("depth", [DEPTH, 2000], ids=["on chip", "through memory"])
def test_a_nan_reaches_no_query_of_an_earlier_block(depth):
    (q, k), v = normal(2, CAUSAL_BLOCK + 3, depth), normal(CAUSAL_BLOCK + 3, 2)
    k[-1] = v[-1] = np.nan
    check_call(Target(CRAMPED), Call("attention", {"q": q, "k": k, "v": v, "causal": True}))
    is_nan = np.isnan(wc.golden.attention(q, k, v, causal=True)).any(-1)
    assert is_nan.tolist() == [False] * CAUSAL_BLOCK + [True] * 3


def test_a_causal_head_multiplies_only_the_blocks_that_it_sees():
    device, (q, k, v) = wc.Device(HOPPER, backend="golden"), normal(3, 128, 16)
    device.attention(q, k, v, causal=True)
    scores, commands = 32 * (32 + 64 + 96 + 128), device.last_run.program.commands
    assert device.last_run.macs == scores * 2 * 16
    # For 16 scores, one vector for the scores, one for the values, and one for the total.
    assert sum(np.prod(x.counts) for x in commands if isinstance(x, Mma)) == 3 * scores / 16


@pytest.mark.thorough
def test_a_long_head_keeps_the_engine_busy():
    build = Builder()
    y = build.emit(Attention, [build.input(name, (1500, 64), BF16) for name in "qkv"])
    build.graph.outputs = [y.name]
    head = compiled(build.graph, HOPPER)
    (layer,), cycles = head.layers, estimate_program(head.program, MemoryTiming()).cycles
    assert layer.macs / layer.peak_macs / cycles > 0.85


class Eager:
    """Attention as `transformers` spells it. With no `mask`, it is a decoder's step."""

    def __init__(self, queries, keys, mask=None, *, dtype=BF16, cap=None, window=None):
        self.build = build = Builder()
        self.graph, self.inputs = build.graph, build.feeds

        def given(name, x):
            return build.input(name, x.shape, x.dtype, x)

        def repeated(x):
            x = build.emit(Reshape, [x], shape=(1, HEADS, 1, keys, DEPTH))
            x = build.emit(Broadcast, [x], shape=(1, HEADS, GROUP, keys, DEPTH))
            return build.emit(Reshape, [x], shape=(1, HEADS * GROUP, keys, DEPTH))

        def lanes(name, *operands):
            return apply_formula(build, name, operands, dtype)

        q = given("q", normal(1, HEADS * GROUP, queries, DEPTH, dtype=dtype))
        k, v = map(given, "kv", normal(2, 1, HEADS, keys, DEPTH, dtype=dtype))
        if mask is None:
            position = given("position", np.array(0, np.int32))
            self.graph.position, lowest = position.name, float(ml_dtypes.finfo(dtype).min)
            mask = build.emit(
                CausalMask, [position], dtype, keys=keys, window=window, hidden=lowest
            )
            mask = build.emit(Reshape, [mask], shape=(1, 1, 1, keys))
        x = build.emit(MatMul, [q, swap_last_axes(build, repeated(k))])
        x = lanes("multiply", x, np.float32(0.35))
        if cap:
            x = lanes(
                "multiply", lanes("tanh", lanes("divide", x, np.float32(cap))), np.float32(cap)
            )
        x = lanes("add", x, mask)
        weights = apply_formula(build, Formula.of(softmax, 1), [x], axes=(-1,))
        self.graph.outputs = [build.emit(MatMul, [lanes("cast", weights), repeated(v)]).name]
        self.spelled_out = self.graph.copy()

    def fuse(self, rule):
        rewrite(self.graph, rule)
        assert {x.kind for x in self.graph.layers} <= {"attention", "causal_mask", "reshape"}
        layer = self.graph.layers[-1]
        assert layer.inputs[:3] == ("q", "k", "v")
        return layer

    def check(self, rule, config=HOPPER, **inputs):
        inputs = self.inputs | {name: np.array(x, np.int32) for name, x in inputs.items()}
        (found,) = check_graph(Target(config), self.graph, inputs).values()
        expected = evaluate(self.spelled_out, inputs, config.gpu)[self.graph.outputs[0]]
        if rule is exact_attention:
            assert_equal(found, expected)
        else:
            np.testing.assert_allclose(np.float32(found), np.float32(expected), atol=2**-5)


def additive(is_seen, dtype=BF16):
    return np.where(is_seen, 0, float(ml_dtypes.finfo(dtype).min)).astype(np.float32)


RULES = pytest.mark.parametrize("rule", [attention, exact_attention])


@RULES
@pytest.mark.parametrize(("dtype", "cap"), [(BF16, None), (np.float16, None), (BF16, 1.5)])
def test_a_prompt_is_one_causal_layer_on_the_unrepeated_heads(rule, dtype, cap):
    model = Eager(40, 45, additive(np.tri(40, 45, 5), dtype), dtype=dtype, cap=cap)
    layer = model.fuse(rule)
    assert (layer.causal, layer.causal_offset) == (True, 5)
    assert rule is exact_attention or not layer.masks
    model.check(rule)


@RULES
def test_a_sliding_window_is_causal_and_keeps_its_mask(rule):
    model = Eager(40, 40, additive(np.tri(40) - np.tri(40, k=-7)))
    layer = model.fuse(rule)
    assert (layer.causal, len(layer.masks)) == (True, 1)
    model.check(rule)


@RULES
def test_a_query_that_sees_no_key_still_weighs_all_alike(rule):
    model = Eager(40, 40, additive(np.tri(40, k=-1)))
    assert not model.fuse(rule).causal
    model.check(rule)


@RULES
@pytest.mark.parametrize(
    ("config", "window"), [(HOPPER, None), (CRAMPED, 70), (HOPPER.replace(cores=2), None)]
)
def test_one_step_serves_every_position(rule, config, window):
    model = Eager(1, 200, window=window)
    assert model.fuse(rule).has_position
    for position in (0, 63, 64, 199):
        model.check(rule, config, position=position)


@pytest.mark.thorough
@RULES
def test_a_cache_whose_scores_do_not_fit_on_chip_goes_through_memory(rule):
    model = Eager(1, 8200)
    model.fuse(rule)
    model.check(rule, CRAMPED, position=100)


@RULES
def test_a_step_reads_each_key_that_exists_once_and_few_others(rule):
    model = Eager(1, 2048)
    model.fuse(rule)
    step = compiled(model.graph, HOPPER)

    def keys_read(position):
        machine = Machine(HOPPER, np.zeros(1 << 22, np.uint8))
        machine.arguments = step.arguments_for(lambda _: np.array(position))
        return machine.run(step.program.words).bytes_read / (2 * HEADS * DEPTH * 2)

    whole = keys_read(2047)
    for position in (128, 700):
        assert position < 2048 - (whole - keys_read(position)) <= 1.5 * position
    # The rest is q, the mask and what makes that.
    assert whole < 1.2 * 2048
