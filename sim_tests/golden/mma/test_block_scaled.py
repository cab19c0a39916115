"""`BlockScaled`, and the golden model's products of it."""

import ml_dtypes
import numpy as np
import pytest

import weftcore as wc
from support.plain_mma import plain_matmul
from weftcore.golden import mma
from weftcore.golden.mma import blocks
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.formats import SCALED_FORMATS, Mode
from weftcore.golden.spec.gpus import GPUS
from weftcore.testbench import assert_equal

GPU = GPUS["blackwell_mx"]
FP4, E4M3, UE8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
quantize = wc.BlockScaled.quantize
X = np.random.default_rng(0).standard_normal((5, 70)).astype(np.float32)


@pytest.mark.parametrize("mode", [*GPU.scaled_modes[:-3:6], *GPU.scaled_modes[-3:]], ids=str)
def test_numpy_gives_the_bits_of_the_definition(mode):
    random = np.random.default_rng(0)
    for kind in input_classes(mode):
        a, b, c = stress_operands(mode, kind, random, 4, (1, 1, mode.instruction_terms + 5))
        assert_equal(mma.matmul(a, b, c, gpu=GPU), plain_matmul(GPU, a, b, c), kind)


def test_modes_have_names():
    assert [Mode.parse(str(mode)) for mode in GPU.scaled_modes] == list(GPU.scaled_modes)


@pytest.mark.parametrize(("values", "survives"), [((1, -1), False), ((0, 0), True)])
def test_a_group_that_cancels_is_live_and_one_of_zeros_is_dead(values, survives):
    a = np.zeros(64, FP4)
    a[:2], a[32] = values, 1
    a = wc.BlockScaled(a, np.array([2.0**40, 1], UE8M0))
    assert wc.golden.matmul(a, np.ones(64, FP4)) == survives


@pytest.mark.parametrize(
    ("name", "peak", "scale", "others", "rounded"),
    [
        ("mxfp4", 7.9, 1, [0.25, 0.75, 2.5, -3.5, 5], [6, 0, 1, 2, -4, 4]),
        ("mxfp4", 8, 2, [0.51, 7], [4, 0.5, 4]),
        ("mxfp8", 511, 1, [17, 19, 2.0**-10], [448, 16, 20, 0]),
        ("mxfp8_e5m2", 1, 2.0**-15, [], [2**15]),
        ("mxfp6", 1, 2.0**-2, [], [4]),
        ("mxfp6_e3m2", 1, 2.0**-4, [], [16]),
        ("mxfp8", 2.0**-130, 2.0**-127, [], [2.0**-3]),
        ("mxfp4", 0, 2.0**-127, [], [0]),
    ],
)
def test_quantizing_follows_the_mx_rule(name, peak, scale, others, rounded):
    a = quantize([peak, *others], name)
    assert a.scales.astype(float).tolist() == [scale]
    assert a.values.astype(float).tolist() == rounded


def test_nvfp4_has_a_scale_for_the_tensor():
    a = quantize(np.repeat([6 * 448 * 0.25, 6 * 17 * 0.25, 0], 16), "nvfp4")
    assert a.tensor_scale == 0.25
    assert a.scales.astype(float).tolist() == [448, 16, 0]
    assert a.dequantize()[::16].tolist() == [6 * 448 * 0.25, 6 * 16 * 0.25, 0]


@pytest.mark.parametrize("format", SCALED_FORMATS, ids=str)
def test_a_matmul_is_that_of_the_values_that_its_operands_stand_for(format):
    a, b, c = quantize(X, format.name), quantize(X.T * 1e-3, format.name, axis=0), X[:, :5] * 1e-3
    assert (a.format, b.format) == (format, format)
    assert np.std(a.dequantize() - X) < 2.0**-format.fraction_bits / 3
    exact = a.dequantize().astype(float) @ b.dequantize() + c
    np.testing.assert_allclose(wc.golden.matmul(a, b, c), exact, atol=1e-7)
    assert_equal(wc.golden.linear(a, b.T), wc.golden.matmul(a, b))


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_a_convolution_is_that_of_the_values_too(name):
    x, w = X[:4].reshape(1, 70, 2, 2), X[1:].reshape(1, 70, 2, 2)
    x, w = quantize(x, name, axis=1), quantize(w, name, axis=1)
    exact = wc.golden.conv2d(*(y.dequantize().astype(float) for y in (x, w)), padding=1)
    np.testing.assert_allclose(wc.golden.conv2d(x, w, padding=1), exact, atol=1e-5)


@pytest.mark.parametrize("name", ["mxfp4", "nvfp4"])
@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_what_is_not_finite_spoils_its_own_block_alone(name, special):
    x = X[0].copy()
    x[-1] = special
    assert np.isnan(quantize(x, name).dequantize()).tolist() == [False] * 64 + [True] * 6


def test_blocks_lie_in_memory_as_the_manual_says():
    scale, codes = np.array([1], UE8M0), np.arange(32, dtype=np.uint8)
    fp4 = wc.BlockScaled((codes // 2).view(FP4), scale).pack()
    assert fp4.tolist() == [j // 2 | (8 + j // 2) << 4 for j in range(16)] + [127]
    fp6 = wc.BlockScaled(codes.view(ml_dtypes.float6_e2m3fn), scale).pack()
    assert int.from_bytes(fp6, "little") == sum(j << 6 * j for j in range(32)) | 127 << 192


@pytest.mark.parametrize("format", SCALED_FORMATS, ids=str)
def test_unpacking_undoes_packing(format):
    a = quantize(X.T[:64], format.name, axis=0)
    assert a.pack().nbytes == a.nbytes == 5 * format.packed_bytes(64)
    assert_equal(wc.BlockScaled.unpack(a.pack(), format.name, axis=0).patterns, a.patterns)


A, NV = quantize(X, "mxfp8"), quantize(X, "nvfp4")


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("values must be one of", lambda: wc.BlockScaled(X, A.scales)),
        (
            "must be float8_e8m0fnu, not uint8",
            lambda: wc.BlockScaled(A.values, A.scales.view("u1")),
        ),
        (r"\(5, 3\) for blocks of 32, not", lambda: wc.BlockScaled(A.values, A.scales[:, :2])),
        ("axis", lambda: quantize(X, "mxfp4", axis=2)),
        ("is a scalar", lambda: quantize(1.0, "mxfp4")),
        ("'int4' is no block-scaled format", lambda: quantize(X, "int4")),
        ("tensor_scale must be", lambda: quantize(X, "nvfp4", tensor_scale=0)),
        ("quantize it with axis=0", lambda: wc.golden.matmul(A, quantize(X.T, "mxfp8"))),
        ("a is mxfp8 and b is nvfp4", lambda: wc.golden.matmul(A, NV.T)),
        (r"quantize\(x, 'mxfp8', axis=-1\)", lambda: wc.golden.linear(X, A)),
        ("does not mix with nvfp4", lambda: wc.golden.linear(A.values, NV)),
        ("'blackwell_mx' has", lambda: wc.golden.matmul(A, A.T, gpu="hopper")),
        ("without block scales", lambda: wc.golden.matmul(A, A.T, promote_every=128)),
        ("c must be float32", lambda: wc.golden.matmul(A, A.T, np.float16(0))),
        ("c is block-scaled", lambda: wc.golden.matmul(A, A.T, A)),
        ("applies no tensor_scale", lambda: mma.matmul(NV, NV.T, gpu=GPU)),
        ("blocks of 33 bytes", lambda: wc.BlockScaled.unpack(A.pack()[:, 1:], "mxfp8")),
    ],
)
def test_refusals(message, attempt):
    with pytest.raises(wc.Error, match=message):
        attempt()


@pytest.mark.parametrize("step", [-1, 1])
@pytest.mark.parametrize("rule", ["alignment", "floor"])
@pytest.mark.parametrize("name", ["mxfp8_e5m2_fp32", "mxfp4_16_fp32"])
def test_the_stress_classes_tell_near_misses_apart(name, rule, step, monkeypatch):
    mode, random = Mode.parse(name), np.random.default_rng(0)
    shape = 4, 4, mode.instruction_terms
    cases = [stress_operands(mode, kind, random, 64, shape) for kind in input_classes(mode)]

    def results(gpu):
        return [mma.matmul(*case, gpu=gpu).tobytes() for case in cases]

    right, paths = results(GPU), [path for path in GPU.datapaths if path.alignment_bits]
    if rule == "floor":
        monkeypatch.setattr(blocks, "GROUP_FLOOR", blocks.GROUP_FLOOR + step)
        wrong = GPU.replace(fp32_floor=GPU.fp32_floor + step)
    else:
        paths = [wc.Datapath(path.format, path.alignment_bits + step) for path in paths]
        wrong = GPU.replace(datapaths=paths)
    assert results(wrong) != right
