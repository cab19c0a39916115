"""The rules that GPT-2 and BERT add to those of a Llama, against an H100's results."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from support.eager import differing
from support.seeded_models import CAPTURES, noise
from weftcore.golden import eager, floats
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.spec.eager import formulas, welford
from weftcore.golden.spec.formulas import Input, Step, formula, table
from weftcore.verification.gpu_check.model_capture import digest, function_arguments, load_any

ERF = np.vectorize(math.erf)
GPU = dict(np.load(CAPTURES / "operators.npz"))
DIGESTS = json.loads(str(GPU["digests"]))
FUNCTIONS = {
    (result.operator, result.dtype): result.digest
    for precision in ("bf16", "fp16")
    for result in load_any(CAPTURES / f"bert_{precision}.npz").functions
}
EXACT = {
    "tanh": np.tanh,
    "erf": ERF,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + ERF(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def is_the_gpus(y, expected):
    return digest(y).startswith(expected)


@pytest.mark.parametrize(("name", "dtype"), FUNCTIONS)
def test_a_function_of_every_pattern(name, dtype):
    assert is_the_gpus(eager.apply(name, function_arguments(dtype)), FUNCTIONS[name, dtype])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["pow_3", "sin", "cos"])
@np.errstate(all="ignore")
def test_a_function_below_100_000(name, dtype):
    x = function_arguments(dtype)
    x = x[abs(x.astype(np.float32)) < 1e5]
    assert is_the_gpus(eager.apply(name, x), DIGESTS[f"{name} {dtype}"])
    if name == "pow_3":
        rounded_once = (x.astype(np.float64) ** 3).astype(dtype)
        assert not is_the_gpus(rounded_once, DIGESTS[f"{name} {dtype}"])


@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "gelu", "gelu_tanh"])
@np.errstate(all="ignore")
def test_the_captures_tell_a_function_from_its_near_misses(name):
    """Each miss has the rule's own results for infinities and NaNs."""
    x = function_arguments("float32")
    y, is_finite = eager.apply(name, x), np.isfinite(x)
    for miss in EXACT[name](x.astype(np.float64)), evaluate(formula(name).result, [x]):
        miss = np.where(is_finite, miss.astype(np.float32), y)
        np.testing.assert_allclose(miss, y, rtol=1e-5, atol=1e-5)
        assert not is_the_gpus(miss, FUNCTIONS[name, "float32"])


def layer_norms(define):
    """For each captured case, whether this formula gives the GPU's bits."""
    for key in (key for key in DIGESTS if key.startswith("layer_norm")):
        dtype, count = key.split()[1], int(key.split()[2])
        x = (GPU["x"][: 7 * count] * 3 + np.float32(0.75)).reshape(7, count)
        bias, weight = GPU["affine"][-2 * count :].reshape(2, count)
        operands = [operand.astype(dtype) for operand in (x, weight, bias)]
        y = evaluate(define(*map(Input, range(3)), count=count), operands, dtype)
        yield is_the_gpus(y, DIGESTS[key])


def test_layer_norm():
    assert list(layer_norms(formulas.layer_norm)) == [True] * 18


def unfused(a, b=1.0, c=-0.0):
    return table.add(Step(a, b), c)


def other_way_round(own, other, merged=welford._merged):
    return replace(merged(other, own), threads=own.threads)


@pytest.mark.parametrize(
    ("module", "name", "miss"),
    [
        (formulas, "layer_norm", table.layer_norm),
        (formulas.cuda, "rsqrt", table.inverse_root),
        (formulas.cuda, "divide", lambda x, count: Step(x, 1 / count)),
        (table, "multiply_add", unfused),
        (welford, "Step", unfused),
        (welford, "_merged", other_way_round),
    ],
    ids=["two passes", "root", "reciprocal", "bias unfused", "moments unfused", "merge swapped"],
)
def test_the_captures_tell_layer_norm_from_its_near_misses(module, name, miss, monkeypatch):
    monkeypatch.setattr(module, name, miss)
    assert not all(layer_norms(formulas.layer_norm))


@pytest.mark.parametrize("name", [name for name in GPU if name.startswith("mean")])
def test_the_mean_of_short_and_odd_rows(name):
    rows, count = map(int, name.removeprefix("mean_").split("x"))
    y = GPU[name].view(np.float32)
    calls = GPU["x"][: len(y) * count].reshape(-1, rows, count)
    assert differing(np.concatenate([eager.apply("mean", x) for x in calls]).ravel(), y) == 0


def layer_norm_thread_by_thread(x):
    """With a count in every thread, as the kernel has it. The rule has spans of threads."""

    def fma(a, b, c):
        return floats.operate("multiply_add", a, b, c)

    def merged(own, other):
        count = own[0] + other[0]
        inverse = 1 / np.maximum(count, 1)
        share, distance = own[0] * inverse, own[1] - other[1]
        mean = fma(other[1], other[0] * inverse, share * own[1])
        return np.stack([count, mean, fma(share, other[0] * distance**2, own[2] + other[2])])

    threads = np.zeros((3, 128, len(x)), np.float32)
    for place, value in enumerate(x.T):
        count, mean, squares = threads[:, place // 4 % 128]
        new = fma(value - mean, 1 / (count + 1), mean)
        threads[:, place // 4 % 128] = count + 1, new, fma(value - mean, value - new, squares)
    warps = threads.reshape(3, 4, 32, -1)
    for axis in (2, 2, 2, 2, 2, 1, 1):
        warps = merged(*np.split(warps, 2, axis))
    _, mean, squares = warps.reshape(3, -1, 1)
    return (x - mean) * eager.apply("rsqrt", squares / np.float32(x.shape[1]) + np.float32(1e-5))


@pytest.mark.parametrize("count", [4, 28, 128, 164, 384, 516, 768, 1124])
def test_layer_norm_merges_its_threads_in_the_kernels_order(count):
    x = noise("x", (16, count)) * 3 + 1
    y, wide = eager.apply("layer_norm", x), x.astype(np.float64)
    assert differing(y, layer_norm_thread_by_thread(x)) == 0
    exact = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(y, exact, atol=1e-6)
