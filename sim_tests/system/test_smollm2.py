"""A pretrained language model against an H100, on `golden` unless `--smollm2-on-rtl` is given."""

import hashlib

import pytest
from ml_dtypes import bfloat16

import weftcore as wc
from support.eager import capture, differing, hidden_states

pytestmark = pytest.mark.long


def checksum(logits):
    return hashlib.sha256(logits.tobytes()).hexdigest()


@pytest.fixture(scope="module")
def smollm2():
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="bfloat16", attn_implementation="eager"
    )


@pytest.fixture
def llm(request):
    return wc.Device(
        "llm", "compiled" if request.config.getoption("--smollm2-on-rtl") else "golden"
    )


@pytest.mark.parametrize("name", ["smollm2_8", "smollm2_32"])
def test_every_logit_of_a_pretrained_model(name, smollm2, llm):
    gpu = capture(name)
    inputs = {"input_ids": gpu["input_ids"], "output_hidden_states": True}
    results = llm.run(smollm2, inputs, match_gpu=True)
    if "hidden_states" in gpu:
        assert differing(hidden_states(results), gpu["hidden_states"].view(bfloat16)) == 0
    assert checksum(results["logits"]) == gpu["sha256"]


@pytest.mark.parametrize("name", ["smollm2_generate_8"])
def test_every_logit_of_a_generated_text(name, smollm2, llm):
    gpu, count = capture(name), 16 if llm.backend == "golden" else 4
    text = llm.generate(smollm2, gpu["input_ids"], count, context=64, match_gpu=True)
    assert text.tokens == gpu["tokens"][:count].tolist()
    assert list(map(checksum, text.logits)) == gpu["sha256"][:count].tolist()
