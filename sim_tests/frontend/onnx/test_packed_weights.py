"""Quantized weights stay packed, and sparse ones take the sparse path, with the right results."""

import ml_dtypes
import numpy as np
import pytest

import weftcore as wc
from support.command_line import runner
from support.onnx_checks import MICROSOFT, assert_matches_onnxruntime, given, run_checked
from support.onnx_models import Net
from weftcore.golden.spec.commands import Mma

LLM = wc.Config.preset("llm")
INT4, UINT4, f32, u8 = ml_dtypes.int4, ml_dtypes.uint4, np.float32, np.uint8
K, N = 80, 21


def integers(net, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return net.random.integers(limits.min, limits.max + 1, shape).astype(dtype)


def n_bits(net, bits=4, zeros=None, size=1.0):
    operands = [integers(net, u8, N, 3, 4 * bits), net.floats(N, 3) * f32(size / 2**bits)]
    operands += [] if zeros is None else [zeros]
    options = {"K": K, "N": N, "bits": bits, "block_size": 32}
    return net.MatMulNBits(net.input(2, 3, K), *operands, **options, **MICROSOFT)


def blocked(net, dtype, transposed=False, block=32):
    shape, scales = (K, N), (-(-K // block), N)
    shape, scales = (shape[::-1], scales[::-1]) if transposed else (shape, scales)
    operands = integers(net, dtype, *shape), net.floats(*scales), integers(net, dtype, *scales)
    return net.DequantizeLinear(*operands, axis=int(transposed), block_size=block)


def per_channel(net, dtype, signs=1):
    scales = abs(net.floats(N)) * f32(signs) ** np.arange(N, dtype=f32)
    operands = integers(net, dtype, K, N), scales, integers(net, dtype, N)
    return net.MatMul(net.input(3, K), net.DequantizeLinear(*operands, axis=1))


def tied(net, rows=N):
    data, scales = integers(net, u8, rows, 32), net.floats(rows, 2) / f32(8)
    ids = given(net, "ids", np.int64([[3, rows - 1, 0]]))
    x = net.GatherBlockQuantized(data, ids, scales, block_size=32, **MICROSOFT)
    options = {"K": 64, "N": rows, "block_size": 32}
    return net.MatMulNBits(x, data.reshape(rows, 2, 16), scales, **options, **MICROSOFT)


PACKED = {
    "4 bits": n_bits,
    "2 bits": lambda net: n_bits(net, 2),
    "8 bits": lambda net: n_bits(net, 8, integers(net, u8, N, 3)),
    "zero points": lambda net: n_bits(net, 4, integers(net, u8, N, 2)),
    "whole float zero points": lambda net: n_bits(net, 4, integers(net, UINT4, N, 3).astype(f32)),
    "below fp16": lambda net: n_bits(net, size=1e-8),
    "blocks": lambda net: net.MatMul(net.input(3, K), blocked(net, INT4)),
    "gemm": lambda net: net.Gemm(net.input(3, K), blocked(net, u8, True), net.floats(N), transB=1),
    "transposed": lambda net: net.MatMul(net.input(K), net.Transpose(blocked(net, UINT4, True))),
    "int8 channels": lambda net: per_channel(net, np.int8),
    "int4 channels": lambda net: per_channel(net, INT4),
    "uint4 channels of both signs": lambda net: per_channel(net, UINT4, -1),
    "tied": tied,
}
WIDENED = {
    "fractional zero points": lambda net: n_bits(net, 4, net.floats(N, 3)),
    "short blocks": lambda net: net.MatMul(net.input(3, K), blocked(net, INT4, block=8)),
    "blocks across": lambda net: net.MatMul(net.input(3, N), blocked(net, INT4, True)),
    "on the left": lambda net: net.MatMul(blocked(net, INT4), net.input(N, 2)),
    "added": lambda net: net.Add(net.input(K, N), blocked(net, INT4)),
    "before a batch norm": lambda net: net.BatchNormalization(
        net.MatMul(net.input(3, K), blocked(net, INT4)), *abs(net.floats(4, N))
    ),
}


def saved(make, folder):
    net = Net(opset=21)
    return net.save(folder, make(net))


def compiled(model, config=LLM, **options):
    return wc.Device(config, "golden").compile(*model, **options).compiled


def matmuls(model, config=LLM, **options):
    return [x for x in compiled(model, config, **options).program.commands if isinstance(x, Mma)]


@pytest.mark.parametrize("name", PACKED)
def test_packing_changes_no_bit(name, tmp_path):
    model, plain = saved(PACKED[name], tmp_path), LLM.replace(weight_formats=())
    assert_matches_onnxruntime(model, config=LLM)
    assert run_checked(model, LLM)[0].tobytes() == run_checked(model, plain)[0].tobytes()
    bits = {command.weight_type.format.bits for command in matmuls(model)}
    assert bits == {8 if name in ("8 bits", "gemm", "int8 channels") else 4}
    assert "weight_formats" in " ".join(compiled(model, plain).host_work)
    assert "widened" not in " ".join(compiled(model).host_work)


@pytest.mark.parametrize("name", WIDENED)
def test_what_cannot_stay_packed_is_widened_and_reported(name, tmp_path):
    model = saved(WIDENED[name], tmp_path)
    assert_matches_onnxruntime(model, config=LLM)
    assert f"widened {K * N:,} quantized weights, as weight_formats" in " ".join(
        compiled(model).host_work
    )


def test_weights_that_two_kinds_of_node_share_lie_in_memory_once(tmp_path):
    constants = compiled(saved(lambda net: tied(net, 64), tmp_path)).constants
    assert [array.nbytes for _, array in constants if array.nbytes > 100] == [64 * (32 + 2 * 4)]


def test_the_weights_of_a_float_model_are_quantized_on_request(tmp_path):
    model = saved(lambda net: net.linear(net.input(3, K), N, K), tmp_path)
    device = wc.Device(LLM, "golden")
    (exact,) = device.run(*model).values()
    errors = {}
    for weights in ("int4", "int8"):
        assert {x.weight_type.format.name for x in matmuls(model, weights=weights)} == {weights}
        (found,) = device.run(*model, weights=weights).values()
        errors[weights] = np.linalg.norm(found - exact) / np.linalg.norm(exact)
    assert 0 < 8 * errors["int8"] < errors["int4"] < 0.1
    with pytest.raises(wc.Error, match="compiled already"):
        device.run(device.compile(*model), model[1], weights="int4")


def test_the_command_line_picks_the_configuration_that_expands(tmp_path, monkeypatch, capsys):
    weftcore = runner(tmp_path, monkeypatch, capsys)
    saved(lambda net: net.linear(net.input(3, K), N, K), tmp_path)
    assert "configuration llm\n" in weftcore("compile model.onnx --weights int4 -o a")[1]
    saved(n_bits, tmp_path)
    assert "configuration llm\n" in weftcore("compile model.onnx -o b")[1]


def twice(net):
    w = net.floats(K, K)
    return net.MatMul(net.MatMul(net.input(3, K), w), w)


@pytest.mark.parametrize(
    ("build", "count"),
    [(twice, "6,400"), (n_bits, 0), (lambda net: net.linear(net.input(3, 31), N, 31), 0)],
)
def test_the_report_counts_the_weights_quantized_on_request(tmp_path, build, count):
    device = wc.Device(LLM, "golden")
    device.run(*saved(build, tmp_path), weights="int4")
    assert f"quantized {count} weights to int4" in device.last_run.host_work


def test_a_request_that_quantizes_nothing_leaves_the_precision(tmp_path):
    model = saved(lambda net: net.linear(net.input(3, 31), N, 31), tmp_path)
    config = LLM.replace(formats=["fp16", "tf32"])
    assert {x.input_type.format.name for x in matmuls(model, config, weights="int4")} == {"tf32"}


@pytest.mark.parametrize("option", ["--weights int4", "--precision e4m3"])
@pytest.mark.parametrize(
    "command",
    [
        "run --backend golden --input x.npy",
        "run --estimate --input x.npy",
        "run --check-only",
        "compile -o model",
        "sweep --estimate --vary latency=20 --jobs 1",
    ],
)
def test_a_command_says_that_it_quantized_nothing(tmp_path, monkeypatch, capsys, command, option):
    weftcore = runner(tmp_path, monkeypatch, capsys)
    monkeypatch.setattr("weftcore.cli.sweeping.is_installed", lambda _: False)  # Plots are slow.
    np.save("x.npy", *saved(n_bits, tmp_path)[1].values())
    status, printed, _ = weftcore(f"{command} {option} model.onnx")
    assert status == 0
    assert f"quantized 0 weights to {option.split()[1]}\n" in printed


def pruned(net, *shape):
    return wc.Sparse24.prune(net.floats(*shape), axis=1).to_dense()


SPARSE = {
    "matmul": lambda net: net.Gemm(net.input(3, K), pruned(net, N, K), net.floats(N), transB=1),
    "conv": lambda net: net.Conv(net.input(1, 32, 4, 4), pruned(net, 5, 32, 3, 3)),
    "integers": lambda net: net.MatMulInteger(
        net.input(3, K, dtype=np.int8), (pruned(net, N, K).T * 50).astype(np.int8)
    ),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_weights_take_the_sparse_path_where_there_is_one(name, tmp_path):
    model, hopper = saved(SPARSE[name], tmp_path), wc.Config.preset("hopper")
    assert_matches_onnxruntime(model, config=hopper)
    for config in (hopper, hopper.replace(rows=64)):
        assert {command.sparse for command in matmuls(model, config)} == {1}
    assert {command.sparse for command in matmuls(model, hopper.replace(sparsity=False))} == {0}


def test_a_result_that_is_compared_keeps_the_dense_path_and_its_bits(tmp_path):
    model = saved(lambda net: net.Floor(SPARSE["matmul"](net)), tmp_path)
    assert {command.sparse for command in matmuls(model)} == {0}
