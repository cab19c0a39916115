"""`match_gpu` from a module to its results, against what eager PyTorch gave on an H100."""

import pytest
from ml_dtypes import bfloat16

import weftcore as wc
from support.configs import SMALL_FULL
from support.decoders import small_model
from support.eager import by_the_rules, capture, module_of, differing, hidden_states, operator_cases, small_llama
from weftcore.golden.spec.arrays import as_numpy

# They import PyTorch.
pytestmark = pytest.mark.thorough

DEVICES = {"golden": "llm", "compiled": SMALL_FULL}


@pytest.fixture(params=DEVICES)
def device(request):
    return wc.Device(DEVICES[request.param], request.param)


@pytest.mark.filterwarnings("ignore:the output")
def test_the_operators(device):
    import torch

    operators = {
        "softmax": lambda x: torch.softmax(x, -1, dtype=torch.float32),
        "mean": lambda x: x.mean(-1, keepdim=True),
        "rsqrt": torch.rsqrt,
        "exp": torch.exp,
        "silu": torch.nn.functional.silu,
    }
    cases = operator_cases()
    module = module_of(lambda _, **xs: {k: operators[cases[k].rule](x) for k, x in xs.items()})
    results = device.run(module, {name: case.x for name, case in cases.items()}, match_gpu=True)
    assert {name: differing(results[name], case.y) for name, case in cases.items()} == (
        dict.fromkeys(cases, 0)
    )




def test_a_small_llama(device):
    gpu = capture("llama_bf16")
    inputs = {"input_ids": gpu["input_ids"], "output_hidden_states": True}
    results = device.run(small_llama(), inputs, match_gpu=True)
    assert differing(hidden_states(results), gpu["hidden_states"].view(bfloat16)) == 0
    assert differing(results["logits"], gpu["logits"].view(bfloat16)) == 0


def test_without_the_option_the_small_llama_differs():
    gpu = capture("llama_bf16")
    results = wc.Device("llm", "golden").run(small_llama(), {"input_ids": gpu["input_ids"]})
    assert differing(results["logits"], gpu["logits"].view(bfloat16)) > 0


def eager_model(kind, dtype, **keys):
    import torch

    model = small_model(kind, dtype, **keys)
    model.set_attn_implementation("eager")
    # Biases and Gemma's gains start as zeros, which would hide a missing rounding.
    for vector in (x for x in model.parameters() if x.ndim == 1):
        vector.data += 0.2 * torch.randn_like(vector)
    return model


@pytest.mark.parametrize(
    ("kind", "dtype", "keys"),
    [("qwen2", "float16", {}), ("qwen3", "bfloat16", {"head_dim": 64, "num_hidden_layers": 1})],
)
def test_other_models_equal_an_eager_run_by_the_rules(kind, dtype, keys):
    import torch

    model, ids = eager_model(kind, dtype, **keys), torch.randint(300, (2, 16))
    inputs = {"input_ids": ids, "attention_mask": (torch.arange(16) >= torch.tensor([[0], [5]])).long()}
    with torch.no_grad(), by_the_rules():
        expected = model(**inputs).logits
    results = wc.Device("llm", "golden").run(model, inputs, match_gpu=True)
    assert differing(results["logits"], as_numpy("logits", expected)) == 0


def test_generation_equals_an_eager_run_with_a_static_cache():
    import torch
    import transformers

    model, prompt = eager_model("llama", "float16", vocab_size=304), [5, 280, 17, 3, 99]
    text = wc.Device("llm", "golden").generate(model, prompt, 3, context=40, match_gpu=True)
    cache = transformers.StaticCache(model.config, max_cache_len=40)
    for ids, logits in zip([prompt, *([x] for x in text.tokens)], text.logits, strict=False):
        with torch.no_grad(), by_the_rules():
            expected = model(torch.tensor([ids]), cache=cache, logits_to_keep=1).logits
        assert differing(logits, as_numpy("logits", expected[0, 0])) == 0


