"""`weftcore generate`, on a small random ONNX decoder in a folder as the hub has it."""

import json
from pathlib import Path

import onnx
import pytest

from support.command_line import runner
from support.onnx_decoders import Grouped, onnxruntime_logits

FILE = "model/onnx/model_q4.onnx"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    run = runner(tmp_path, monkeypatch, capsys)
    Path(FILE).parent.mkdir(parents=True)
    onnx.save(packed(), FILE, save_as_external_data=True, location="weights")
    Path("model/config.json").write_text('{"model_type": "llama"}')
    return run


def packed():
    return Grouped(opset=21, is_packed=True).decoder()


def report(path="report.json"):
    return json.loads(Path(path).read_text())


@pytest.mark.thorough
def test_the_rtl_generates_onnx_runtime_s_tokens(cli):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    own = Tokenizer(models.BPE({chr(number): number for number in range(256)}, []))
    PreTrainedTokenizerFast(tokenizer_object=own).save_pretrained("model")
    assert cli(f"generate {FILE} --prompt Hi --tokens 3 --json report.json")[0] == 0
    found = report()
    assert (found["backend"], found["matches_golden"]) == ("compiled", True)
    assert found["prompt_ids"] == list(b"Hi")
    logits = onnxruntime_logits(packed(), found["prompt_ids"], found["tokens"])
    assert found["tokens"] == logits.argmax(-1).tolist()


@pytest.mark.thorough
def test_an_estimate_and_a_sweep_need_no_tokenizer(cli):
    assert cli("generate model --estimate --position 30 --json report.json")[0] == 0
    assert cli(f"sweep {FILE} --position 30 --vary bus_bits=128 --estimate --jobs 1")[0] == 0
    assert report("sweep/sweep.json")["points"][0]["cycles"] == report()["runs"][0]["cycles"]


@pytest.mark.thorough
def test_a_low_precision_brings_its_preset(cli):
    onnx.save(Grouped(opset=21).decoder(), "floats.onnx")
    assert cli("generate floats.onnx --estimate --precision mxfp4 --json report.json")[0] == 0
    found = report()
    assert (found["precision"], found["cache_format"]) == ("mxfp4", "bf16")
    assert found["config"]["gpu"] == "blackwell_mx"


@pytest.mark.parametrize("path", [FILE, "model/onnx/weights", "model/config.json"])
def test_no_report_replaces_a_file_of_the_model(cli, path):
    before = Path(path).read_bytes()
    assert cli(f"generate {FILE} --estimate --json {path}")[0] == 2
    assert Path(path).read_bytes() == before


def test_a_missing_file_is_not_looked_for_on_the_hub(cli):
    status, _, errors = cli("generate none.onnx --prompt Hi")
    assert (status, "none.onnx: cannot read the file" in errors) == (2, True)
