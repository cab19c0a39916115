"""Arrays that are not numpy's give the results of the same values in numpy."""

from importlib import import_module

import ml_dtypes
import numpy as np
import pytest

import weftcore as wc
from weftcore.example import digits


class WithArray:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


class WithDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class WithOldDlpack:
    def __init__(self, array):
        self.__dlpack__ = lambda stream=None: array.__dlpack__()
        self.__dlpack_device__ = array.__dlpack_device__


class OnCuda:
    __dlpack__ = None

    def __dlpack_device__(self):
        return 2, 0


RANDOM = np.random.default_rng(0)
BYTES = RANDOM.integers(-9, 9, (1, 4, 4, 4), np.int8).swapaxes(1, 3)
FLOATS = RANDOM.normal(size=(4, 8)).astype(np.float16)[:, ::2]
ARGUMENTS = {
    **dict.fromkeys(["sigmoid", "tanh", "silu", "gelu", "leaky_relu", "softmax"], (FLOATS,)),
    **dict.fromkeys(["subtract", "multiply", "divide", "linear"], (FLOATS, FLOATS)),
    **dict.fromkeys(["add", "matmul", "conv2d"], (BYTES, BYTES)),
    **dict.fromkeys(["relu", "global_avg_pool2d"], (BYTES,)),
    **dict.fromkeys(["max_pool2d", "avg_pool2d", "pad", "resize"], (BYTES, 2)),
    "attention": (FLOATS, FLOATS, FLOATS, FLOATS > 0),
    "cast": (FLOATS, np.int8),
    "clip": (BYTES, -1, 1),
    "concat": ([BYTES, BYTES],),
    "layer_norm": (FLOATS, FLOATS[0], FLOATS[1]),
    "quantize_blocks": (FLOATS, "mxfp8"),
    "requantize": (BYTES, wc.Requantization(0.5)),
    "split": (FLOATS, 2),
}
wrappers = pytest.mark.parametrize("wrap", [WithArray, WithDlpack, WithOldDlpack])


@pytest.fixture(scope="module")
def dev():
    return wc.Device("hopper", "golden")


@pytest.fixture(scope="module")
def torch():
    return import_module("torch")


def same(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    return (found.shape, found.dtype, found.tobytes()) == (
        expected.shape,
        expected.dtype,
        expected.tobytes(),
    )


def wrapped(wrap, value):
    if isinstance(value, list | tuple):
        return [wrapped(wrap, item) for item in value]
    return wrap(value) if isinstance(value, np.ndarray) else value


@wrappers
@pytest.mark.parametrize("name", ARGUMENTS)
def test_operators(name, wrap, dev):
    expected = getattr(wc.golden, name)(*ARGUMENTS[name])
    for runner in (wc.golden, dev):
        assert same(getattr(runner, name)(*wrapped(wrap, ARGUMENTS[name])), expected)


@wrappers
def test_everything_else_that_takes_an_array(wrap, dev):
    assert same(dev.tensor(wrap(FLOATS)), FLOATS)
    assert same(wc.Sparse24.prune(wrap(FLOATS)).values, wc.Sparse24.prune(FLOATS).values)
    assert wc.Requantization(wrap(np.float32([1, 2]))).scale.tolist() == [1, 2]
    a = BYTES[0, 0, :2, :2]
    array = wc.hdl.SystolicArray(2, 2)
    assert same(wc.testbench.multiply(array, wrap(a), wrap(a)), wc.golden.matmul(a, a))

    inputs, _ = digits.held_out(1)
    foreign = {name: wrap(x) for name, x in inputs.items()}
    tiny = wc.Device("tiny", "golden")
    model = tiny.compile(digits.MODEL, foreign)
    assert all(map(same, tiny.run(model, foreign).values(), tiny.run(model, inputs).values()))


@pytest.mark.parametrize("wrap", [WithArray, WithDlpack])
def test_memcpy_writes_into_the_array_itself(wrap, dev):
    buffer, back = dev.malloc(FLOATS.nbytes), np.zeros((4, 4), np.float16).T
    dev.memcpy(buffer, wrap(FLOATS))
    dev.memcpy(wrap(back), buffer)
    assert same(back, FLOATS)


def test_memcpy_refuses_a_destination_that_gives_copies(dev):
    class Copies:
        def __array__(self, dtype=None, copy=None):
            return np.zeros(4, np.int8)

    with pytest.raises(wc.Error, match="a writable array"):
        dev.memcpy(Copies(), dev.malloc(4))


def test_an_array_on_a_gpu_is_refused_by_name(dev):
    calls = {
        "b": lambda: dev.matmul(BYTES, b=OnCuda()),
        r"parts\[1\]": lambda: wc.golden.concat([BYTES, OnCuda()]),
        "x": lambda: dev.tensor(OnCuda()),
        "the input 'image'": lambda: dev.run(digits.MODEL, {"image": OnCuda()}),
    }
    for name, call in calls.items():
        with pytest.raises(wc.Error, match=rf"^{name} is on a CUDA GPU.*\.cpu\(\)"):
            call()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_pytorch_tensors_with_strides_and_gradients(name, dev, torch):
    dtype = getattr(torch, name)
    whole = torch.tensor(np.arange(-48, 48).reshape(12, 8) / 7).to(dtype).requires_grad_()
    x = whole[1::2].T
    values = x.detach().float().numpy().astype(getattr(ml_dtypes, name, name))
    expected = wc.golden.matmul(values, values.T, out_dtype=np.float16)
    assert same(wc.golden.matmul(x, x.T, out_dtype=torch.float16), expected)
    assert same(dev.matmul(x, x.T, out_dtype=torch.float16), expected)
    assert same(dev.cast(x.float(), dtype), values)
    assert same(dev.tensor(WithOldDlpack(x.detach())), values)
    assert same(wc.Sparse24.prune(x).values, wc.Sparse24.prune(values).values)

    back = torch.zeros(x.shape, dtype=dtype)
    dev.memcpy(back, dev.tensor(values.copy()))
    assert torch.equal(back.float(), x.float())


@pytest.mark.thorough
def test_unusual_pytorch_tensors(dev, torch):
    negated = torch.tensor([1 + 2j]).conj().imag
    assert wc.golden.relu(negated).tolist() == [0]
    assert same(dev.tensor(torch.ones(2).expand(3, 2)), np.ones((3, 2), np.float32))
    assert wc.golden.relu(torch.empty(0, 3, dtype=torch.bfloat16)).shape == (0, 3)
    scales = torch.nn.Parameter(torch.ones(2))
    assert wc.Requantization(scales, dtype=torch.uint8).dtype == np.uint8
    for unreadable in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        with pytest.raises(wc.Error, match="x cannot be read as an array"):
            dev.relu(unreadable)
