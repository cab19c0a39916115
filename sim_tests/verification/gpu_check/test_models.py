"""`weftcore gpu-check --model`, by replay, and with the CPU in the place of a GPU."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support import eager, seeded_models
from weftcore import Error, cli
from weftcore.golden.mma.capture import packed
from weftcore.sim import progress
from weftcore.verification.gpu_check.model_capture import (
    ModelCapture,
    OperatorResult,
    Prompt,
    digest,
    load_any,
)


@pytest.fixture
def gpu_check(capsys, tmp_path):
    """A capture among the arguments is replayed."""

    def run(*arguments):
        if isinstance(arguments[0], ModelCapture):
            (tmp_path / "given.npz").write_bytes(bytes(arguments[0]))
            arguments = "--replay", tmp_path / "given.npz", *arguments[1:]
        capsys.readouterr()
        status = cli.main(["gpu-check", "--jobs", "1", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """What an H100 gave for a small Llama: its logits, and the result of its last norm."""
    from weftcore.verification.gpu_check.pretrained import Pretrained

    folder, gpu = str(tmp_path_factory.mktemp("llama")), eager.capture("llama_bf16")
    eager.small_llama().save_pretrained(folder)
    logits, normed = (gpu[name].view(bfloat16) for name in ("logits", "hidden_states"))
    results = [
        OperatorResult.of("model.norm", "aten.mul", normed[-1:])._replace(kernels=("its_kernel",)),
        OperatorResult.of("lm_head", "aten.linear", logits),
    ]
    prompt = Prompt(gpu["input_ids"][0].tolist(), {"logits": digest(logits)}, results)
    weights = Pretrained(folder, "bf16").weights()
    return ModelCapture("H100", "PyTorch 2.11", folder, "bf16", weights, 0, [], [prompt])


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        pytest.param("gpt2", "bf16", marks=pytest.mark.thorough),
        pytest.param("bert", "fp16", marks=pytest.mark.thorough),
        pytest.param("gpt2", "fp16", marks=pytest.mark.long),
        pytest.param("bert", "bf16", marks=pytest.mark.long),
    ],
)
def test_small_models_equal_an_h100(gpu_check, tmp_path, name, precision):
    capture = seeded_models.CAPTURES / f"{name}_{precision}.npz"
    status, output = gpu_check(
        "--replay", capture, "--model", seeded_models.save(name, tmp_path / name)
    )
    assert status == 0, output
    (row,) = (line.split() for line in output.splitlines() if line.startswith("1 "))
    assert int(row[2]) > 20


@pytest.mark.long
@pytest.mark.parametrize("name", ["minilm", "distilgpt2"])
def test_pretrained_models_equal_an_h100(gpu_check, name):
    capture = load_any(seeded_models.CAPTURES / f"{name}.npz")
    status, output = gpu_check(replace(capture, prompts=capture.prompts[:1]))
    assert status == 0, output


@pytest.mark.thorough
def test_planted_differences_are_named_in_running_order(gpu_check, llama, tmp_path):
    (prompt,) = llama.prompts
    prompts = [
        prompt,
        replace(prompt, results=[x._replace(digest="0") for x in prompt.results]),
        replace(prompt, outputs={"logits": "0"}),
    ]
    status, output = gpu_check(replace(llama, prompts=prompts), "--json", tmp_path / "report.json")
    assert status == 1
    assert "prompt 2, aten.mul in model.norm, bfloat16 [1, 8, 128]\n  kernel: its_kernel" in output
    report = json.loads((tmp_path / "report.json").read_text())
    assert not report["matches"]
    assert [
        (x["operators_checked"], x["operators_differ"], x["outputs"]["logits"])
        for x in report["prompts"]
    ] == [(2, 0, True), (2, 2, True), (2, 0, False)]
    assert "the output 'logits'" in report["prompts"][2]["first_difference"]


@pytest.mark.thorough
def test_a_special_function_that_differs_fails_an_equal_model(gpu_check, llama):
    wrong = OperatorResult("", "tanh", "bfloat16", (65536,), "0", ("tanh_kernel",))
    status, output = gpu_check(replace(llama, functions=[wrong]))
    assert status == 1
    assert "First difference: the function tanh in bfloat16\n  kernel: tanh_kernel" in output


@pytest.mark.thorough
def test_a_cpu_is_told_from_an_h100_and_its_capture_replays(gpu_check, monkeypatch, tmp_path):
    from weftcore.verification.gpu_check import pretrained

    monkeypatch.setattr(pretrained, "gpu_name", lambda: "a CPU")
    monkeypatch.setattr(pretrained, "_DEVICE", "cpu")
    # Whether a line of progress appears depends on the machine's speed.
    monkeypatch.setattr(progress, "QUIET_SECONDS", math.inf)
    folder, path = seeded_models.save("gpt2", tmp_path / "gpt2"), tmp_path / "my capture"
    status, live = gpu_check("--model", folder, "--prompts", 1, "--seed", 3, "--save", path)
    assert status == 1
    assert "First difference: prompt 1, aten." in live
    status, replayed = gpu_check("--replay", path)
    assert (status, replayed.partition("weftcore:")[2]) == (1, live.partition("weftcore:")[2])


@pytest.mark.thorough
def test_refusals_name_the_cause(gpu_check, llama, tmp_path, monkeypatch):
    import torch

    from weftcore.golden.spec.eager.rules import RULES

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delitem(RULES, "silu")
    beyond = replace(llama.prompts[0], tokens=[128])
    cases = {
        "--model needs a GPU": ("--model", llama.model),
        "has other weights": (replace(llama, weights="0"),),
        "has no model that can be loaded": (llama, "--model", tmp_path),
        "tokens beyond the 128": (replace(llama, prompts=[beyond]),),
        "does not go with --replay": (llama, "--prompts", 2),
        "no rule for silu": (llama,),
    }
    for message, arguments in cases.items():
        status, output = gpu_check(*arguments)
        assert (status, message in output, "No bit" in output) == (2, True, False), output


def test_a_digest_tells_every_bit_but_those_of_a_nan():
    def of(*patterns):
        return digest(np.uint16(patterns).view(bfloat16))

    assert of(0x7FC0, 1) == of(0xFFFF, 1)
    assert len({of(0, 1), of(0x8000, 1), of(1, 0), of(0x7F80, 1), of(0x7FC0, 1)}) == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompts": []}, "lacks its prompts"),
        ({"prompts": [{"tokens": [1], "outputs": {}, "results": []}]}, "their outputs"),
        ({"dtype": "int8"}, "neither bf16 nor fp16"),
        ({"functions": [["exp"]]}, "not a whole capture"),
    ],
)
def test_a_damaged_capture_is_refused(tmp_path, change, message):
    prompt = {"tokens": [1], "outputs": {"logits": "0"}, "results": []}
    whole = vars(ModelCapture("H100", "", "gpt2", "bf16", "0", 0)) | {"prompts": [prompt]}
    (path := tmp_path / "capture.npz").write_bytes(packed(whole, {}))
    assert load_any(path).prompts == [Prompt(**prompt)]
    path.write_bytes(packed(whole | change, {}))
    with pytest.raises(Error, match=message):
        load_any(path)
