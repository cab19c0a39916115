"""The pretrained ResNet-18 of docs/examples, against ONNX Runtime. `pytest -s` prints figures."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.onnx_oracle import layer_differences, run_onnxruntime
from weftcore.cli import main
from weftcore.compiler.ir.reference import evaluate
from weftcore.frontend.onnx.importer import import_model

SCRIPT = Path(__file__).parents[3] / "docs" / "examples" / "resnet18.py"
EGYPTIAN_CAT = 285

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    model, photo = runpy.run_path(str(SCRIPT))["build"](tmp_path_factory.mktemp("resnet18"))
    return model, {"input": np.load(photo)}


def test_every_layer_is_within_one_step_given_the_same_input(resnet18):
    differences = layer_differences(*resnet18)
    print("\nsteps off:", {name: steps for name, steps in differences.items() if steps})
    assert len(differences) == 1 + len(import_model(*resnet18).graph.layers)
    assert max(differences.values()) <= 1, differences


def test_the_top_class_is_the_same_cat(resnet18):
    path, inputs = resnet18
    model = import_model(path, inputs)
    ours = model.finish(evaluate(model.graph, model.prepare(inputs)))["logits"][0]
    theirs = run_onnxruntime(onnx.load(path), inputs)["logits"][0]
    print("\ntop five:", *(np.argsort(-logits, kind="stable")[:5] for logits in (ours, theirs)))
    assert ours.argmax() == theirs.argmax() == EGYPTIAN_CAT


def test_the_whole_command_on_the_rtl(resnet18, tmp_path):
    path, report = resnet18[0], tmp_path / "report.json"
    photo = Path(path).with_name("photo.npy")
    options = ["--input", str(photo), "--backend", "compiled", "--json", str(report)]
    assert main(["run", str(path), *options]) == 0
    figures = json.loads(report.read_text())
    assert figures["matches_golden"]
    assert figures["outputs"][0]["top_classes"][0]["index"] == EGYPTIAN_CAT
    assert figures["utilization"] > 0.985
    assert all(layer["utilization"] <= 1 for layer in figures["layers"])


def test_in_fp16_the_top_five_classes_are_the_same(tmp_path):
    path, photo = runpy.run_path(str(SCRIPT))["build"](tmp_path, quantized=False)
    inputs = {"input": np.load(photo)}
    model = import_model(path, inputs)
    ours = model.finish(evaluate(model.graph, model.prepare(inputs), "hopper"))["logits"][0]
    theirs = run_onnxruntime(onnx.load(path), inputs)["logits"][0]
    assert np.argsort(-ours)[:5].tolist() == np.argsort(-theirs)[:5].tolist()
