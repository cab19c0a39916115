"""What `Device` and the command line take from PyTorch, what they give, and what they refuse."""

import json
import pickle
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.command_line import runner
from support.manual import ROOT
from weftcore.frontend.pytorch.arguments import named_outputs, tensor_inputs
from weftcore.golden.spec.arrays import as_numpy

X = np.arange(-4, 8, dtype=np.float32).reshape(3, 4) / 4


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def device():
    return wc.Device("hopper", "golden")


@pytest.fixture
def weftcore(tmp_path, monkeypatch, capsys):
    return runner(tmp_path, monkeypatch, capsys)


def module_of(forward, **members):
    import torch

    module = type("Custom", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def test_outputs_are_named_by_their_keys_and_places():
    @dataclass
    class Fields:
        logits: int
        states: tuple

    assert named_outputs(1) == {"output": 1}
    assert named_outputs((1, [2])) == {"output.0": 1, "output.1.0": 2}
    assert named_outputs(Fields(1, (2, 3))) == {"logits": 1, "states.0": 2, "states.1": 3}
    assert named_outputs(namedtuple("Pair", "a b")(1, {"c": 2})) == {"a": 1, "b.c": 2}


def test_a_fixed_argument_may_be_left_out_but_not_changed():
    assert list(tensor_inputs({"x": [X, X], "flag": True}, {"flag": True})) == ["x.0", "x.1"]
    assert list(tensor_inputs({"x": X}, {"flag": True})) == ["x"]
    for other in (False, X):
        with pytest.raises(wc.Error, match="'flag' is fixed at True"):
            tensor_inputs({"x": X, "flag": other}, {"flag": True})


def test_a_file_needs_the_extra(device, weftcore, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    advice = 'torch not found (install with `pip install ".[pytorch]"`)'
    with pytest.raises(wc.Error) as refusal:
        device.run("model.pt2", {"x": X})
    assert str(refusal.value) == advice
    for command in ("run model.pt2", "compile model.pt2 -o folder"):
        status, _, errors = weftcore(command)
        assert (status, advice in errors) == (2, True)


def test_pytorchs_files_are_not_called_damaged_onnx(weftcore):
    for name in ("weights.pt", "model.pt2"):
        Path(name).write_bytes(b"PK\x03\x04")
    assert "only a .pt2 from torch.export.save" in weftcore("run weights.pt --check-only")[2]
    assert "this needs ONNX" in weftcore("quantize model.pt2 --calibration x.npy -o q.onnx")[2]


def test_the_host_runs_no_part_of_a_file(device):
    with pytest.raises(wc.Error, match="needs an ONNX model"):
        device.run("model.pt2", {"x": X}, on_host=True)


@pytest.mark.thorough
def test_a_compiled_module_takes_arrays_tensors_and_its_fixed_arguments(torch, device):
    def forward(self, pair, gain=1, mask=None):
        return {"sum": (pair[0] + pair[1]) * gain, "same": pair[0], "ones": torch.ones(2), "n": 3}

    model = device.compile(module_of(forward), {"pair": (X, X), "gain": 3, "mask": None})
    assert model.output_names == ["sum", "same", "ones"]
    outputs = device.run(model, {"pair": [X[::-1], torch.ones(3, 4, requires_grad=True)]})
    assert (outputs["sum"] == (X[::-1] + 1) * 3).all()
    assert (outputs["same"] == X[::-1]).all()
    assert outputs["ones"].tolist() == [1, 1]
    with pytest.raises(wc.Error, match="Custom, as compiled: the argument 'gain' is fixed at 3"):
        device.run(model, {"pair": (X, X), "gain": 2})
    with pytest.raises(wc.Error, match=r"'pair.1' must be float32 \[3, 4\], not float32 \[4, 3\]"):
        device.run(model, {"pair": (X, X.T)})
    assert pickle.loads(pickle.dumps(model.imported)).fixed == {"gain": 3, "mask": None}


@pytest.mark.thorough
def test_hooks_and_every_kind_of_argument_work_as_in_a_call(device):
    module = module_of(lambda self, x, /, *others, gain, **named: x * gain + others[1] - named["z"])
    module.register_forward_pre_hook(lambda _, arguments: (-arguments[0], *arguments[1:]))
    inputs = {"z": 2 * X, "gain": 3, "others": [X, X * X], "x": X}
    assert (device.run(module, inputs)["output"] == X * X - 5 * X).all()


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_each_operator_rounds_once_to_its_type(torch, device, dtype):
    def forward(self, x, cos, sin):
        rotated = torch.cat([-x[..., 4:], x[..., :4]], -1)
        y = x * cos + rotated * sin
        z = x * self.cos + rotated * self.sin
        return y, z, (y * 0.3 + z).float() * x, torch.cat([-x[..., :4], x[..., 4:]], -1) * sin + y

    def draw(*shape):
        return torch.randn(shape).to(getattr(torch, dtype))

    module = module_of(forward, cos=draw(5, 8), sin=draw(5, 8))
    inputs = {"x": draw(3, 5, 8), "cos": draw(5, 8), "sin": draw(5, 8)}
    model = device.compile(module, inputs)
    assert [layer.kind for layer in model.imported.graph.layers].count("rotary") == 2
    for found, right in zip(device.run(model, inputs).values(), module(**inputs), strict=True):
        np.testing.assert_array_equal(found, as_numpy("", right), strict=True)


@pytest.mark.thorough
def test_whole_division_of_and_by_infinities(torch, device):
    def forward(_, x, y):
        by_numbers = x % np.inf, x.fmod(-np.inf), x // 3, np.inf // y
        return x.fmod(y), x % y, x // y, x.div(y, rounding_mode="trunc"), *by_numbers

    module, specials = module_of(forward), [np.inf, -np.inf, np.nan]
    dividends, divisors = [0, 1.5, -1.5, 8, -8, *specials], [1.5, -1.5, 7, -7, *specials]
    x, y = torch.cartesian_prod(*map(torch.tensor, (dividends, divisors))).T.contiguous()
    with pytest.warns(RuntimeWarning, match="infinite or NaN"):
        results = device.run(module, {"x": x, "y": y})
    for found, right in zip(results.values(), module(x, y), strict=True):
        np.testing.assert_array_equal(found, right)


@pytest.mark.thorough
def test_a_remainder_whose_quotient_is_inexact_is_refused(torch, device):
    module = module_of(lambda _, x: x.fmod(3))
    model = device.compile(module, {"x": torch.zeros(2)})
    assert device.run(model, {"x": torch.tensor([5e7, -8])})["output"].tolist() == [2, -2]
    with pytest.raises(wc.Error, match=r"a quotient is .* exact only below 2\*\*24"):
        device.run(model, {"x": torch.tensor([3e38, 1])})


@pytest.mark.thorough
def test_float32_follows_the_precision(torch, device):
    linear = torch.nn.Linear(4, 5)
    weights, bias = (x.detach().numpy() for x in linear.parameters())
    assert device.compile(linear, {"input": X}).precision == "tf32"
    found = device.run(linear, {"input": X}, precision="fp16")["output"]
    halves = X.astype(np.float16), weights.astype(np.float16)
    np.testing.assert_array_equal(found, wc.golden.linear(*halves, bias))
    compiled = device.compile(linear, {"input": X}, "bf16")
    assert device.estimate(linear, {"input": X}, "bf16").cycles == device.estimate(compiled).cycles


@pytest.mark.thorough
def test_weights_are_not_copied_and_tied_ones_are_stored_once(torch, device):
    table, head = torch.nn.Embedding(512, 32), torch.nn.Linear(32, 512, bias=False)
    head.weight = table.weight
    model = device.compile(torch.nn.Sequential(table, head).bfloat16(), {"input": np.arange(3)})
    own = as_numpy("", table.weight)
    assert all(np.shares_memory(x, own) for x in model.imported.graph.constants.values())
    assert sum(x.nbytes for _, x in model.compiled.constants) == own.nbytes
    for token in (-1, 512):
        with pytest.raises(wc.Error, match=f"'input'.* {token}"):
            device.run(model, {"input": np.array([0, token, 1])})


@pytest.mark.thorough
def test_neither_the_module_nor_its_inputs_change(torch, device):
    nn = torch.nn
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4))
    x, before = torch.tensor(X), pickle.dumps(module)
    state = {name: value.clone() for name, value in module.state_dict().items()}
    with pytest.raises(wc.Error, match=r"changes its own '2\.\w+'.*call the module's eval\(\)"):
        device.run(module, {"input": x})
    assert all(part.training for part in module.modules())
    assert len(pickle.dumps(module)) == len(before)
    device.run(module.eval(), {"input": x})
    assert all((value == state[name]).all() for name, value in module.state_dict().items())
    assert all(weights.requires_grad for weights in module.parameters())
    assert (x.numpy() == X).all()


@pytest.mark.thorough
def test_every_unsupported_operator_is_listed_with_its_modules_path(torch, device):
    nn = torch.nn
    odd = module_of(lambda self, x: x.sort().values.erfinv() + torch.ones(1).erfinv())
    blocks = nn.ModuleDict({"head": nn.Sequential(nn.Tanh(), odd, nn.Dropout())})
    module = module_of(lambda self, x: self.blocks["head"](x), blocks=blocks)
    with pytest.raises(wc.Error) as refusal:
        device.run(module, {"x": X})
    assert str(refusal.value).splitlines() == [
        "Custom: this cannot run on the device:",
        "  node 'blocks.head.1/sort' (aten.sort): the device does not have this operator",
        "  node 'blocks.head.1/erfinv' (aten.erfinv): the device does not have this operator",
        "  node 'blocks.head.2' (aten.native_dropout): it drops elements at random, as in "
        "training: call the module's eval() first",
    ]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("forward", "inputs", "message"),
    [
        (lambda self, x: x, {"y": X}, "its forward takes 'x', and was given 'y'"),
        (lambda self, x: x, [X], "a dictionary of the arguments of `forward` by name, not list"),
        (lambda self, x: x, {"x": np.array(["a"])}, "'x' must be an array of numbers"),
        (lambda self, x: x, {"x": X.astype(np.int16)}, "'x': the device has no tensors of int16"),
        (lambda self, x: None, {"x": X}, "it returns no tensor"),
        (lambda self, x: x @ x, {"x": X}, "cannot trace it with these inputs: RuntimeError"),
        (lambda self, x: x if x.sum() > 0 else -x, {"x": X}, "depends on .*test_modules.py"),
        (lambda self, x: x[x > 0] + 1, {"x": X}, r"\(aten.index\): the shape .* depends"),
        (lambda self, x: x * 2, {"x": X.astype(float)}, "it computes in float64"),
        (lambda self, x: x + x.new_ones(1).normal_(), {"x": X}, "normal.*does not have"),
        (lambda self, x: x @ x.T.half(), {"x": X}, "one type, and are float32 and float16"),
        (lambda self, x: x & 3, {"x": np.arange(3)}, "for truth values, and not for int64"),
        (lambda self, x: x.view(x.int().dtype), {"x": X}, "cannot read the bits of float32"),
        (lambda self, x: x[x.long()[0] + 9], {"x": X}, r"wrong at node 'index' .*outside an axis"),
    ],
)
def test_refusals(device, capsys, forward, inputs, message):
    with pytest.raises(wc.Error, match=message) as refusal:
        device.run(module_of(forward), inputs)
    assert "--on-host" not in str(refusal.value)
    assert not capsys.readouterr().err


@pytest.mark.thorough
def test_a_module_needs_its_weights_and_the_floats(torch, device):
    with pytest.raises(wc.Error, match="its weight 'weight' is on the device 'meta'"):
        device.run(torch.nn.Linear(4, 4, device="meta"), {"input": X})
    with pytest.raises(wc.Error, match=r"use the preset 'hopper':\n  node '0' \(aten.linear\)"):
        wc.Device("int8", "golden").run(torch.nn.Sequential(torch.nn.Linear(4, 4)), {"input": X})


@pytest.mark.thorough
def test_an_exported_programs_open_sizes_come_from_the_inputs(torch, device):
    def forward(self, x, *, y):
        with torch.no_grad():
            ramp = torch.arange(x.shape[0] * 4).reshape(-1, 4)
        return (x + ramp).reshape(2 * x.shape[0], 2), y[1:] * x.shape[0]

    module, rows = module_of(forward), torch.export.Dim("rows", max=6)
    example = (torch.zeros(4, 4),), {"y": torch.zeros(5)}
    sizes = {"x": {0: rows}, "y": {0: rows + 1}}
    program = torch.export.export(module, *example, dynamic_shapes=sizes)
    inputs = {"x": torch.tensor(X), "y": torch.arange(4.0)}
    for found, right in zip(device.run(program, inputs).values(), module(**inputs), strict=True):
        np.testing.assert_array_equal(found, right, strict=True)
    with pytest.raises(wc.Error, match="the input 'x': a size of 7 does not fit"):
        device.run(program, {"x": torch.zeros(7, 4), "y": torch.zeros(8)})
    with pytest.raises(wc.Error, match="the input 'y': a size of 5 does not fit"):
        device.run(program, {"x": X, "y": torch.zeros(5)})


@pytest.mark.thorough
def test_the_commands_take_a_saved_program(torch, weftcore):
    module = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.GELU())
    torch.export.save(torch.export.export(module, (torch.tensor(X),)), "model.pt2")
    np.save("x.npy", X)
    np.save("stack.npy", np.stack([X, -X]))
    right = module(torch.tensor(np.stack([X, -X]))).detach()
    for name, expected in (("x", right[0]), ("stack", right)):
        options = f"--input {name}.npy --backend golden --jobs 1 -o y.npz --html page.html"
        assert weftcore(f"run model.pt2 {options}")[0] == 0
        np.testing.assert_allclose(np.load("y.npz")["output"], expected, atol=2e-3)
    assert weftcore("run model.pt2 --check-only")[0] == 0
    assert weftcore("sweep model.pt2 --input x.npy --vary latency=8,64 --estimate --jobs 1")[0] == 0
    assert weftcore("compile model.pt2 -o folder")[0] == 0
    (manifest,) = Path("folder").glob("*.json")
    assert [x["name"] for x in json.loads(manifest.read_text())["inputs"]] == ["input"]

    Path("cut.pt2").write_bytes(Path("model.pt2").read_bytes()[:500])
    torch.save(module.state_dict(), "weights.pt2")
    reasons = {"cut": "not an intact file", "weights": "no exported program", "no": "No such file"}
    for name, reason in reasons.items():
        status, _, errors = weftcore(f"run {name}.pt2 --check-only")
        assert (status, f"{name}.pt2: " in errors, reason in errors) == (2, True, True)


@pytest.mark.long
def test_a_new_process_reads_a_saved_model_of_transformers(torch, tmp_path):
    import transformers

    config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.arange(5)[None]
    program = torch.export.export(model, (ids,), {"use_cache": False})
    torch.export.save(program, tmp_path / "gpt2.pt2")
    np.save(tmp_path / "ids.npy", ids)
    command = "-m weftcore run gpt2.pt2 --input ids.npy --backend golden -o y.npz"
    subprocess.run([sys.executable, *command.split()], cwd=tmp_path, check=True)
    right = model(ids).logits.detach()
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["logits"], right, atol=1e-3)


@pytest.mark.thorough
def test_the_manual_lists_the_operators():
    from weftcore.frontend.pytorch.operators.table import markdown

    assert markdown() in (ROOT / "docs" / "pytorch.md").read_text()
