"""`match_gpu` from a module to its results, against what eager PyTorch gave on an H100."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import weftcore as wc
from support.command_line import runner
from support.configs import SMALL_FULL
from support.decoders import ToyDecoder, small_model
from support.eager import (
    by_the_rules,
    capture,
    differing,
    hidden_states,
    module_of,
    operator_cases,
    small_llama,
)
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


def test_a_small_llama_on_the_largest_unit():
    test_a_small_llama(wc.Device(wc.Config.preset("llm").replace(rows=64, cols=64), "golden"))


def test_without_the_option_the_small_llama_differs():
    gpu = capture("llama_bf16")
    results = wc.Device("llm", "golden").run(small_llama(), {"input_ids": gpu["input_ids"]})
    assert differing(results["logits"], gpu["logits"].view(bfloat16)) > 0


def eager_model(kind, dtype, **keys):
    import torch

    keys = {"attn_implementation": "eager", "num_hidden_layers": 1, "vocab_size": 304} | keys
    model = small_model(kind, dtype, **keys)
    # Biases and Gemma's gains start as zeros, which would hide a missing rounding.
    for vector in (x for x in model.parameters() if x.ndim == 1):
        vector.data += 0.2 * torch.randn_like(vector)
    return model


@pytest.mark.parametrize(
    ("kind", "dtype", "keys"),
    [("qwen3", "float16", {"head_dim": 64}), ("gemma2", "bfloat16", {}), ("gpt2", "float16", {})],
)
def test_other_models_equal_an_eager_run_by_the_rules(kind, dtype, keys):
    import torch

    model, ids = eager_model(kind, dtype, **keys), torch.randint(300, (2, 16))
    inputs = {
        "input_ids": ids,
        "attention_mask": (torch.arange(16) >= torch.tensor([[0], [5]])).long(),
    }
    with torch.no_grad(), by_the_rules():
        expected = model(**inputs).logits
    results = wc.Device("llm", "golden").run(model, inputs, match_gpu=True)
    assert differing(results["logits"], as_numpy("logits", expected)) == 0


def test_a_program_with_open_sizes_and_sparse_weights():
    """The mean's order follows the rows that are given, and the weights stay on the dense path."""
    import torch

    layer = torch.nn.Linear(128, 576, dtype=torch.bfloat16)
    layer.weight.data *= torch.tensor([1, 0, 0, 1] * 32) * 2.0 ** torch.randint(-9, 9, (576, 128))
    module = module_of(lambda own, x: (y := own.layer(x), y.float().mean(-1)))
    module.layer, x = layer, torch.randn(128, 128, dtype=torch.bfloat16)
    program = torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    for own in x[:3], x:
        with torch.no_grad(), by_the_rules():
            expected = [as_numpy("y", y) for y in module(own)]
        results = wc.Device("llm", "golden").run(program, {"x": own}, match_gpu=True)
        assert list(map(differing, results.values(), expected)) == [0, 0]


def test_generation_equals_an_eager_run_with_a_static_cache():
    import torch
    import transformers

    model, prompt = eager_model("llama", "float16"), list(range(7, 300, 10))
    text = wc.Device("llm", "golden").generate(model, prompt, 5, context=136, match_gpu=True)
    cache = transformers.StaticCache(model.config, max_cache_len=136)
    for ids, logits in zip([prompt, *([x] for x in text.tokens)], text.logits, strict=False):
        with torch.no_grad(), by_the_rules():
            expected = model(torch.tensor([ids]), cache=cache, logits_to_keep=1).logits
        assert differing(logits, as_numpy("logits", expected[0, 0])) == 0


def refused_modules():
    """What the message must name, and the module's `forward` of a BF16 x of shape [8, 64]."""
    import torch
    from torch.nn import functional

    def ones(*shape):
        return torch.ones(shape, dtype=torch.bfloat16)

    return {
        r"\(aten.log\): match_gpu has no rule for log": torch.log,
        r"\(aten.mish\): match_gpu has no rule": functional.mish,
        "no rule for sum": lambda x: x.sum(-1),
        "sdpa.*eager": lambda x: functional.scaled_dot_product_attention(*[x[None, None]] * 3),
        "add with alpha=0.3": lambda x: x.add(x, alpha=0.3),
        "pow_5": lambda x: x**5,
        "mean in bfloat16": lambda x: x.mean(-1),
        r"mean along the axes \[0\]": lambda x: x.float().mean(0),
        r"mean of a view with the strides \[1, 64\]": lambda x: x.repeat(8, 1).float().T.mean(-1),
        "softmax over 2,112 elements": lambda x: x.repeat(1, 33).softmax(-1),
        r"matmul of \[8, 64\] by \[64, 8\] in float32": lambda x: x.float() @ x.float().T,
        r"\[8, 4864\] by \[4864, 64\]: cuBLAS may split": lambda x: functional.linear(
            x.repeat(1, 76), ones(64, 4864)
        ),
        r"\[8, 64\] by \[64, 11\]: few shapes": lambda x: x @ ones(64, 11),
        r"on a view with the strides \[1, 64\]": lambda x: x.T @ x,
        r"on a view with the strides \[64, 1\]": lambda x: x[:, 1:9] @ x,
        "softmax from float16 to float32 over 1,088": lambda x: (
            x.repeat(1, 17).half().softmax(-1, torch.float32)
        ),
        r"4 × \[1, 13\] by \[13, 64\]": lambda x: x[:4, None, :13] @ ones(4, 13, 64),
        "not contiguous": lambda x: functional.linear(
            x.view(2, 4, 64).transpose(0, 1), ones(8, 64), ones(8)
        ),
        "a bias and no weight": lambda x: functional.layer_norm(x, [64], None, ones(64)),
        "div by a scalar tensor": lambda x: x / torch.tensor(3.0),
        "a scalar tensor of float32 among bfloat16": lambda x: x * torch.tensor(0.1),
        # These are on constants alone.
        "no rule for log1p": lambda x: x * ones(64).log1p(),
        "no rule for linspace": lambda x: x * torch.linspace(0, 1, 64),
        "no rule for arange": lambda x: x * torch.arange(0, 6.4, 0.1),
        "cos of an angle of 105,615": lambda x: x * (torch.arange(64.0) * 2000).cos(),
        # This shows only in the run.
        r"\(aten.sin\): it meets the angle": lambda x: (x * 2e5).sin(),
    }


def test_what_has_no_rule_is_refused_by_name():
    device, inputs = wc.Device("llm", "golden"), {"x": np.ones((8, 64), bfloat16)}
    for named, function in refused_modules().items():
        with pytest.raises(wc.Error, match=named):
            device.run(module_of(lambda _, x, own=function: own(x)), inputs, match_gpu=True)


def test_constants_are_folded_by_the_rules():
    import torch

    _, x, y = operator_cases()["exp"]
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    module = module_of(lambda _, one: torch.tensor(x).exp() * one)
    results = wc.Device("llm", "golden").run(module, {"one": np.ones_like(x)}, match_gpu=True)
    assert differing(results["output"], y) == 0 < differing(torch.tensor(x).exp().numpy(), y)


def test_a_range_is_rounded_once():
    import torch

    module = module_of(lambda _, one: torch.arange(3, 9000, 7, dtype=torch.bfloat16) * one)
    right = np.arange(3, 9000, 7, np.float32).astype(bfloat16)
    results = wc.Device("llm", "golden").run(module, {"one": np.ones_like(right)}, match_gpu=True)
    assert differing(results["output"], right) == 0


@pytest.mark.parametrize(
    ("config", "options", "named"),
    [
        ("ampere", {}, "no rule for the profile 'ampere'"),
        ("int8", {}, "no MMA unit"),
        (wc.Config.preset("hopper").replace(formats=["fp16"]), {}, "it multiplies in bf16"),
        ("llm", {"precision": "fp16"}, "no rule for the precision fp16"),
        ("llm", {"weights": "int4"}, "no rule for quantized weights"),
    ],
)
def test_other_arithmetic_is_refused(config, options, named):
    module, inputs = module_of(lambda _, x: x @ x), {"x": np.ones((8, 8), bfloat16)}
    with pytest.raises(wc.Error, match=named):
        wc.Device(config, "golden").run(module, inputs, match_gpu=True, **options)


def test_a_model_that_was_compiled_without_it_is_refused():
    device, inputs = wc.Device("llm", "golden"), {"x": np.ones(8, bfloat16)}
    model = device.compile(module_of(lambda _, x: x.exp()), inputs)
    with pytest.raises(wc.Error, match="give match_gpu=True to compile"):
        device.run(model, inputs, match_gpu=True)


@pytest.mark.parametrize(
    ("keys", "context", "named"),
    [
        ({"attn_implementation": "sdpa"}, 40, "no rule for the attention 'sdpa'"),
        ({"sliding_window": 16}, 40, "take a context of at most 16"),
        ({}, 36, r"no rule for matmul of 4 × \[1, "),
    ],
)
def test_a_text_that_has_no_rule_is_refused(keys, context, named):
    model = eager_model("mistral", "bfloat16", **keys)
    with pytest.raises(wc.Error, match=named):
        wc.Device("llm", "golden").generate(model, [1], 1, context, match_gpu=True)


def test_a_decoder_from_elsewhere_is_refused():
    with pytest.raises(wc.Error, match="no rule for toy, which is no PyTorch model"):
        wc.Device("llm", "golden").generate(ToyDecoder(), [1], match_gpu=True)


def test_a_look_up_by_computed_indices_keeps_the_sign_of_zero():
    x, places = np.float32([0.0, -0.0, 1.5]), np.array([1, 0, -1])
    module = module_of(lambda _, x, places: x[places + 1])
    results = wc.Device("llm", "golden").run(module, {"x": x, "places": places}, match_gpu=True)
    assert differing(results["output"], x[places + 1]) == 0


def test_the_commands(tmp_path, monkeypatch, capsys):
    import torch

    weftcore, (_, x, y) = runner(tmp_path, monkeypatch, capsys), operator_cases()["mean_8x576"]
    for name, forward in ("mean", lambda _, x: x.mean(-1, True)), ("log", lambda _, x: x.log()):
        torch.export.save(
            torch.export.export(module_of(forward), (torch.tensor(x),)), f"{name}.pt2"
        )
    np.save("x.npy", x)
    assert weftcore("run mean.pt2 --input x.npy -o y.npy --match-gpu --backend golden")[0] == 0
    assert differing(np.load("y.npy"), y) == 0
    for line, named in ("compile log.pt2 -o log", "log"), ("run --on-host", "an ONNX model"):
        status, _, message = weftcore(f"{line} --match-gpu")
        assert (status, f"no rule for {named}" in message) == (2, True)
