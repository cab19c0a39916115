"""`weftcore generate`, on a small random Llama in a folder. Each of its tokens is one byte."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from support.command_line import runner
from support.decoders import pytorch_logits, save_llama
from weftcore.runtime.device import Device
from weftcore.sim import progress


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, *save_llama(folder)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    return runner(tmp_path, monkeypatch, capsys)


@pytest.fixture
def generate(cli, saved, capsys):
    shutil.copytree(saved[0], "model")
    capsys.readouterr()

    def run(options):
        status, text, errors = cli(f"generate model {options} --json report.json")
        assert max(map(len, text.splitlines()), default=0) <= 80
        path = Path("report.json")
        return status, text + errors, path.exists() and json.loads(path.read_text())

    return run


@pytest.mark.thorough
def test_the_rtl_generates_with_packed_weights(generate, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    status, text, report = generate("--prompt Hi --raw --tokens 3 --weights int4")
    # Only for the prompt: later, a bar would erase the text's line.
    assert text.count("simulating llm") == 1
    assert (status, report["backend"], report["matches_golden"]) == (0, "compiled", True)
    assert [run["position"] for run in report["runs"]] == [None, 2, 3]
    step = report["runs"][-1]
    assert step["bus_share"] == step["weight_and_cache_bytes"] / (16 * step["cycles"])
    assert step["weight_and_cache_bytes"] == 47104 * 4.5 / 8 + 4 * 128 < step["bytes_read"]
    assert "Per token" in text

    estimate = generate("--estimate --position 3 --weights int4")[2]["runs"][0]
    assert estimate["cycles"] == pytest.approx(step["cycles"], rel=0.05)
    assert (estimate["bytes_read"], estimate["macs"]) == (step["bytes_read"], step["macs"])
    assert estimate["energy"] == pytest.approx(step["energy"], rel=1e-9, abs=0)
    assert estimate["energy"]["expander"] > 0


@pytest.mark.thorough
def test_it_answers_a_chat_until_the_end_of_the_text(generate, saved):
    _, model, tokenizer = saved
    prompt, tokens = tokenizer.encode("[Hi]>"), []
    for _ in range(3):
        tokens.append(int(pytorch_logits(model, prompt, [*tokens, 0])[-1].argmax()))
    assert tokens[-1] not in tokens[:-1]
    Path("model/generation_config.json").write_text(json.dumps({"eos_token_id": tokens[-1:]}))
    status, _, report = generate("--prompt Hi --backend golden")
    assert (status, report["prompt_ids"], report["tokens"]) == (0, prompt, tokens)
    assert report["text"] == tokenizer.decode(tokens[:-1])


@pytest.mark.thorough
def test_a_difference_ends_the_text(generate, monkeypatch):
    def with_no_bases(device, program, arguments):
        return simulate(device, program, replace(arguments, bases=()))

    simulate = Device._simulate
    monkeypatch.setattr(Device, "_simulate", with_no_bases)
    status, text, report = generate("--prompt Hi --backend golden")
    assert (status, report["matches_golden"], len(report["runs"])) == (1, False, 2)
    assert "weftcore: difference: " in text


@pytest.mark.thorough
def test_a_sweep_varies_the_chip_under_a_token(generate, cli):
    assert cli("sweep model --position 90 --vary bus_bits=32,128 --estimate --jobs 1")[0] == 0
    narrow, wide = json.loads(Path("sweep/sweep.json").read_text())["points"]
    assert narrow["cycles"] > 2 * wide["cycles"]
    assert wide["cycles"] == generate("--estimate --position 90")[2]["runs"][0]["cycles"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "removed", "message"),
    [
        ("--prompt ''", "", "the prompt is empty"),
        ("--prompt Hello --context 7", "", "a prompt of 8 tokens is beyond the context of 7"),
        ("--estimate --position 96", "", "96 is beyond the model's own context of 96"),
        ("--prompt Hi", "tokenizer*", "no tokenizer"),
        ("--prompt Hi", "*.safetensors", "the folder has no model that can be loaded"),
    ],
)
def test_bad_input_is_refused(generate, options, removed, message):
    for path in Path("model").glob(removed or "none"):
        path.unlink()
    status, text, report = generate(options)
    assert (status, message in text, report) == (2, True, False)


@pytest.mark.thorough
def test_a_folder_whose_parts_do_not_fit_is_refused(generate):
    Path("model/chat_template.jinja").write_text("{{ raise_exception('no users') }}")
    assert "--raw leaves it out: no users" in generate("--prompt Hi")[1]
    path = Path("model/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"intermediate_size": 7}))
    status, text, _ = generate("--prompt Hi --raw")
    assert (status, "mlp.down_proj.weight' are [" in text) == (2, True)


@pytest.mark.thorough
def test_a_folder_s_own_code_is_not_run(generate):
    Path("model/own.py").write_text("open('ran', 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    Path("model/config.json").write_text(json.dumps(config))
    assert generate("--prompt Hi")[0] == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate m", "give --prompt TEXT, or --estimate"),
        ("generate m --prompt a --position 3", "--position is for --estimate"),
        ("generate m --prompt a --jobs 2", "--jobs needs --slices"),
        ("generate m --prompt a --tokens 0", "a whole number of at least 1"),
        ("generate m --estimate --backend golden", "takes no --backend"),
        ("generate m --prompt a --json no/such.json", "there is no folder"),
        ("sweep --vary rows=8 --estimate --context 64", "--context is for a language model"),
    ],
)
def test_options_that_do_not_go_together(cli, line, message):
    status, _, errors = cli(line)
    assert (status, message in errors) == (2, True)
