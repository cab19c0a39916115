"""Language models of transformers generate what PyTorch does, with no code of their own here."""

import numpy as np
import pytest

import weftcore as wc
from support.decoders import pytorch_logits, small_model
from weftcore.reports.errors import relative_error

PROMPT = [5, 9, 200, 17, 3]
ONE_LAYER = {"num_hidden_layers": 1}
MIXED = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}


def check_against_pytorch(model, prompt, count, exported=None):
    """It is as near to PyTorch's FP32 as PyTorch's BF16 is."""
    text = wc.Device("llm", "golden").generate(exported or model, prompt, count)
    exact, narrow = (pytorch_logits(model, prompt, text.tokens, x) for x in ("float32", "bfloat16"))
    assert relative_error(text.logits, exact) < relative_error(narrow, exact)
    assert text.tokens == exact.argmax(-1).tolist()
    assert text.runs[1].program.words == text.runs[-1].program.words
    return text


@pytest.mark.thorough
@pytest.mark.parametrize(("precision", "dtype"), [("mxfp8", "bfloat16"), ("e4m3", "float32")])
def test_a_small_model_generates_in_fp8(precision, dtype):
    model = small_model("llama", dtype, **ONE_LAYER)
    text = wc.Device("blackwell_mx", "golden").generate(model, PROMPT, 2, precision=precision)
    exact = pytorch_logits(model, PROMPT, text.tokens, "float32")
    assert 0.02 < relative_error(text.logits, exact) < 0.2


@pytest.mark.parametrize(
    ("kind", "dtype", "keys"),
    [
        pytest.param("llama", "bfloat16", {}, marks=pytest.mark.thorough),
        pytest.param("qwen3", "float32", ONE_LAYER, marks=pytest.mark.thorough),
        pytest.param("gemma2", "bfloat16", MIXED, marks=pytest.mark.thorough),
        *(
            pytest.param(*row, marks=pytest.mark.long)
            for row in [
                ("gpt2", "float32", {}),
                ("qwen2", "bfloat16", {}),
                ("gemma", "bfloat16", {}),
                ("gemma3_text", "bfloat16", MIXED),
                ("mistral", "float16", {"sliding_window": 3}),
                ("phi3", "bfloat16", ONE_LAYER),
                ("gpt_neox", "bfloat16", ONE_LAYER),
                ("opt", "bfloat16", {"word_embed_proj_dim": 64, "ffn_dim": 96}),
            ]
        ),
    ],
)
def test_a_small_model_generates_rightly(kind, dtype, keys):
    model = small_model(kind, dtype, **keys).train()
    attention = model.config._attn_implementation
    text = check_against_pytorch(model, PROMPT, 4)
    assert (text.logits.dtype.name, text.logits.shape) == (dtype, (4, 300))
    assert (model.training, model.config._attn_implementation) == (True, attention)


@pytest.mark.thorough
def test_an_exported_step_takes_the_prompt_token_by_token():
    import torch
    from transformers.integrations.executorch import convert_and_export_with_cache

    model, device = small_model("llama", **ONE_LAYER), wc.Device("llm", "golden")
    model.generation_config.cache_implementation = "static"
    model.generation_config.cache_config = {"batch_size": 1, "max_cache_len": 8}
    program = convert_and_export_with_cache(model, strict=False)
    code = str(program.graph)
    prompt, step, _ = check_against_pytorch(model, PROMPT, 3, program).runs
    assert len(prompt.program) == len(PROMPT) * len(step.program)
    assert str(program.graph) == code
    with pytest.raises(wc.Error, match="beyond the model's own context of 8"):
        device.generate(program, PROMPT, 5)
    with pytest.raises(wc.Error, match="is no decoder's step"):
        device.generate(torch.export.export(torch.nn.ReLU(), (torch.zeros(2),)), PROMPT)


@pytest.mark.long
def test_pretrained_gpt2():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("gpt2")
    prompt = tokenizer.encode("One, two, three,")
    text = check_against_pytorch(AutoModelForCausalLM.from_pretrained("gpt2"), prompt, 3)
    assert tokenizer.decode(text.tokens) == " four, five"


@pytest.mark.thorough
def test_a_step_reads_only_the_keys_that_exist():
    from weftcore.frontend.decoder import Settings
    from weftcore.frontend.pretrained import decoder_of
    from weftcore.runtime.model_device import ModelDevice

    decoder = decoder_of(small_model("llama", max_position_embeddings=1024, **ONE_LAYER))
    device = ModelDevice("llm", "golden")
    compiled = device.place_decoder(decoder, Settings.of(decoder, device.config), 0, True)
    first, last = (device.estimate_at(compiled.step, position) for position in (0, 1023))
    cache_bytes = sum(array.nbytes for array in compiled.cache.values())
    assert 0.75 < (last.bytes_read - first.bytes_read) / cache_bytes < 1.1
    assert last.bytes_written == first.bytes_written < cache_bytes / 8
    assert last.macs - first.macs == 1023 * 2 * 64


@pytest.mark.thorough
def test_what_is_no_decoder_is_refused():
    import torch

    device, llama = wc.Device("llm", "golden"), small_model("llama", **ONE_LAYER)
    for model, message in [
        (torch.nn.Linear(2, 2), "Linear is no decoder"),
        (llama.model, "LlamaModel is no decoder"),
        (small_model("mamba", **ONE_LAYER), "another state than keys and values"),
        (small_model("bert", **ONE_LAYER), "attends to later tokens in a cache of 96"),
    ]:
        with pytest.raises(wc.Error, match=message):
            device.generate(model, torch.tensor([PROMPT]), 1)
    llama.lm_head.weight.data[7] = np.nan
    with pytest.raises(wc.Error, match="the logits for position 5 hold nan"):
        device.generate(llama, PROMPT, 1)
