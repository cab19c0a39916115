"""A saved program runs as it was exported, and no code from its file does."""

import json
import pickle
import re
import sys
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.eager import module_of

pytestmark = pytest.mark.thorough

X = np.arange(-4, 12, dtype=np.float32).reshape(4, 4) / 4
INPUTS = {"x": X, "y": X[0]}
GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
# All that the code in these files does is to make a file.
CODE = "open('ran','w')"


class Marker:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """Of a file with a weight, an open size, a keyword, and an operator that is traced again."""
    import torch

    module = module_of(lambda self, x, y: {"z": torch.nn.functional.mish(self.layer(x)) + y})
    module.layer = torch.nn.Linear(4, 4)
    sizes = {"x": {0: torch.export.Dim.DYNAMIC}, "y": None}
    program = torch.export.export(
        module, (torch.ones(4, 4),), {"y": torch.ones(4)}, dynamic_shapes=sizes
    )
    path = tmp_path_factory.mktemp("saved") / "model.pt2"
    torch.export.save(program, path)
    with zipfile.ZipFile(path) as file:
        return {name.partition("/")[2]: file.read(name) for name in file.namelist()}


@pytest.fixture
def run(members, tmp_path, monkeypatch):
    """Runs the file with some members changed."""

    def changed(others):
        with zipfile.ZipFile("model.pt2", "w") as file:
            for name, data in (members | others).items():
                file.writestr(f"model/{name}", data)
        return wc.Device("hopper", "golden").run(tmp_path / "model.pt2", INPUTS)

    monkeypatch.chdir(tmp_path)
    yield changed
    assert not Path("ran").exists()


def test_sample_inputs_and_libraries_are_not_loaded(run):
    others = {"data/sample_inputs/model.pt": pickle.dumps(Marker()), "data/aotinductor/m/m.so": b""}
    assert run(others)["z"].shape == X.shape
    assert "layer" in wc.Device("hopper", "golden").compile("model.pt2", INPUTS).imported.operators


def test_a_comment_in_a_size_stays_one(run, members):
    # With its lines joined, the quotes are triple and the comment is code.
    hidden = json.dumps(f"Max(''\n's1', 1 #''' and {CODE}, 1)#\n) #")
    graph = re.sub(r'(?<="expr_str": )"[^"]+"', lambda _: hidden, members[GRAPH].decode())
    with pytest.raises(wc.Error, match=r"size Max\(1, s1\) cannot be solved"):
        run({GRAPH: graph})


def test_a_pickled_weight_is_refused(run, members):
    weights = json.loads(members[WEIGHTS])
    weights["config"]["layer.bias"] |= {"use_pickle": True, "path_name": "own"}
    with pytest.raises(wc.Error, match=r"'layer.bias' is a pickled object"):
        run({WEIGHTS: json.dumps(weights), "data/weights/own": pickle.dumps(Marker())})


@pytest.mark.parametrize("size", [0, 8])
def test_a_short_weight_is_refused(run, size):
    with pytest.raises(wc.Error, match=r"its tensor 'layer.+' is damaged"):
        run({"data/weights/weight_0": bytes(size)})


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"guards_code": []', f'"guards_code": ["{CODE}"]', "cannot be checked"),
        ('"expr_str": "', f'"expr_str": "{CODE} and ', "has the size"),
        ('"expr_str": "Symbol(', f'"expr_str": "Max(\\"{CODE}\\", ', "has the size"),
        ('"p_layer_bias"', f'"p={CODE}"', "has the name"),
        ('"layer.bias"', f'"layer.b\\"+{CODE}+\\""', "has the parameter_name"),
        ('["x", "y"]', f'["x", "y={CODE}"]', "has the argument"),
        (r"[\\\"y\\\"]", r"[\\\"y=open(1)\\\"]", "has the keyword"),
        (r"[\\\"z\\\"]", r"[{\\\"__enum__\\\": 1, \\\"fqn\\\": \\\"this:s\\\"}]", "has the key"),
        ("torch.ops.aten.mish.default", "torch.os.system", "no tensor operator"),
        ("aten.mish.default", "aten.save.default", "no tensor operator"),
        ("aten.mish.default", "aten.from_file.default", "no tensor operator"),
    ],
)
def test_text_that_pytorch_would_run_is_refused(run, members, old, new, reason):
    graph = members[GRAPH].decode()
    assert old in graph
    with pytest.raises(wc.Error, match=reason):
        run({GRAPH: graph.replace(old, new)})
    assert "this" not in sys.modules


def test_the_classes_of_containers_are_not_needed(tmp_path):
    import torch
    from torch.utils import _pytree

    pair = namedtuple("Pair", "low high")
    _pytree._register_namedtuple(pair, serialized_type_name="elsewhere.Pair")
    module = module_of(lambda self, x: {"all of it": pair(x - self.step, [x + self.step])})
    module.step = torch.arange(8.0).bfloat16()[1::2]
    torch.export.save(torch.export.export(module, (torch.tensor(X),)), tmp_path / "model.pt2")
    _pytree._deregister_pytree_node(pair)
    outputs = wc.Device("hopper", "golden").run(tmp_path / "model.pt2", {"x": X})
    assert {name: y.tolist() for name, y in outputs.items()} == {
        "all of it.low": (X - np.arange(1, 8, 2)).tolist(),
        "all of it.high.0": (X + np.arange(1, 8, 2)).tolist(),
    }


@pytest.mark.parametrize("strict", [False, True])
def test_sizes_that_take_another_branch_are_refused(tmp_path, strict):
    import torch

    def forward(self, x, others):
        size = x.shape[0]
        return x * 2 if size % 2 == 0 and size != others[0].shape[0] + 1 else x * 3

    free = {0: torch.export.Dim.AUTO}
    examples = torch.ones(4), [torch.ones(7)]
    program = torch.export.export(
        module_of(forward), examples, dynamic_shapes=(free, [free]), strict=strict
    )
    torch.export.save(program, tmp_path / "model.pt2")
    device = wc.Device("hopper", "golden")
    for source in (program, tmp_path / "model.pt2"):
        outputs = device.run(source, {"x": torch.ones(6), "others": [torch.ones(3)]})
        assert outputs["output"].tolist() == [2] * 6
        for size in (5, 8):
            with pytest.raises(wc.Error, match="it was exported for sizes with"):
                device.run(source, {"x": torch.ones(size), "others": [torch.ones(7)]})
