"""The rules that GPT-2 and BERT add to those of a Llama."""

import math

import numpy as np
import pytest

from support.eager import differing
from support.seeded_models import noise
from weftcore.golden import eager, floats

ERF = np.vectorize(math.erf)
EXACT = {
    "tanh": np.tanh,
    "erf": ERF,
    "sin": np.sin,
    "cos": np.cos,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + ERF(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_function_is_close_to_its_definition(name):
    x = noise(name, 5000) * 12
    y = EXACT[name](x.astype(np.float64))
    np.testing.assert_allclose(eager.apply(name, x), y, rtol=2**-22, atol=2**-22)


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
