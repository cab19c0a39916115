"""Without --config, a job gets the least configuration; --check-only says what cannot run."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.onnx_models import Net
from weftcore.cli import main

f32, i8 = np.float32, np.int8


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def save(network):
    net = Net()
    net.save(Path(), network(net, net.input("n", 6, name="a/b:0")))
    np.save("x.npy", net.inputs["a/b:0"])


def floats(net, x):
    return net.linear(x, 3, 6, name="dense")


def integers(net, x):
    w = net.DequantizeLinear(net.integers(i8, 6, 3), f32(0.01))
    return net.MatMul(net.regrid(x, 0.05, i8(0)), w)


@pytest.mark.parametrize(
    ("network", "options", "preset", "formats"),
    [
        (integers, "", "int8", ["int8"]),
        (floats, "", "hopper", ["tf32"]),
        (floats, "--precision FP16", "hopper", ["fp16"]),
        (lambda net, x: net.Softmax(integers(net, x)), "", "full", ["fp16"]),
    ],
)
def test_run_takes_the_smallest_preset(network, options, preset, formats, cli):
    save(network)
    line = f"run model.onnx --input a/b:0=x.npy --backend golden --json r.json {options}"
    status, printed, _ = cli(line)
    report = json.loads(Path("r.json").read_bytes())
    assert (status, report["matches_golden"], report["config"]["formats"]) == (0, True, formats)
    assert f"Configuration {preset} " in printed


@pytest.mark.parametrize(("dtype", "name"), [("f2", "fp16"), ("f4", "tf32"), ("f8", "fp64")])
def test_matmul_takes_the_format_of_its_operands(dtype, name, cli):
    a = np.random.default_rng(0).normal(size=(5, 5)).astype(dtype)
    np.save("a.npy", a)
    status, printed, _ = cli("matmul a.npy a.npy --backend golden -o d.npy")
    assert status == 0
    assert f"hopper with formats={name}," in printed
    np.testing.assert_array_equal(np.load("d.npy"), wc.golden.matmul(a, a, gpu="hopper"))
    status, _, message = cli("matmul a.npy a.npy --backend golden --config int8")
    assert status == 2
    assert "hopper" in message


def test_check_only_needs_no_input(cli):
    save(floats)
    status, printed, _ = cli("run model.onnx --check-only")
    assert status == 0
    assert "Taking 'a/b:0' to be [1, 6]" in printed
    assert "every node can run on hopper" in printed


@pytest.mark.parametrize(
    ("options", "nodes"), [("", ["a", "b"]), ("--config int8", ["a", "b", "dense", "odds"])]
)
def test_check_only_lists_every_node_at_once(options, nodes, cli):
    def network(net, x):
        odds = net.Softmax(net.Atan(floats(net, x), name="a"), name="odds")
        return net.Hardmax(odds, name="b")

    save(network)
    status, _, message = cli(f"run model.onnx --check-only {options}")
    assert status == 2
    assert re.findall("node '(.*?)'", message) == nodes


def test_a_compiled_model_keeps_its_precision(cli):
    save(floats)
    device, inputs = wc.Device("hopper", "golden"), {"a/b:0": np.load("x.npy")}
    with pytest.raises(wc.Error, match="compiled for bf16, not for 'fp16'"):
        device.run(device.compile("model.onnx", inputs, "bf16"), inputs, precision="fp16")
    with pytest.raises(wc.Error, match=r"one of fp16, bf16, tf32, .*, not 'fp32'"):
        device.run("model.onnx", inputs, precision="fp32")


def test_check_only_takes_no_table_of_energies(cli):
    status, _, message = cli("run model.onnx --check-only --energy absent.toml")
    assert (status, "takes no --energy" in message) == (2, True), message
