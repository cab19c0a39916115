"""Small random models of `transformers` and `torch.nn` against PyTorch."""

import numpy as np
import pytest

import weftcore as wc

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
TEXT = {**SIZES, "vocab_size": 64, "intermediate_size": 48, "max_position_embeddings": 32}
TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
SLIDING = {**GROUPED, "sliding_window": 4}
DECODERS = {
    "llama": GROUPED,
    "gpt2": TEXT,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "gemma": GROUPED,
    "gemma2": {**SLIDING, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gemma3_text": {**SLIDING, "query_pre_attn_scalar": 8},
    "mistral": SLIDING,
    "phi": TEXT,
    "phi3": GROUPED,
    "opt": {**TEXT, "ffn_dim": 48, "word_embed_proj_dim": 32},
    "gpt_neox": TEXT,
}
ENCODERS = {
    "bert": TEXT,
    "t5": {**TEXT, "d_kv": 8, "d_ff": 48},
    "vit": {**SIZES, "intermediate_size": 48, "image_size": 12, "patch_size": 4},
    "whisper": {
        **TEXT,
        **{"num_mel_bins": 6, "max_source_positions": 10, "encoder_ffn_dim": 48},
        **{"decoder_layers": 0, "decoder_attention_heads": 4},
    },
}
RARER = {
    "bloom": {**SIZES, "vocab_size": 64},
    "falcon": TEXT,
    "gpt_bigcode": TEXT,
    "gptj": {**TEXT, "rotary_dim": 4},
    "granite": GROUPED,
    "olmo2": GROUPED,
    "stablelm": GROUPED,
    "starcoder2": GROUPED,
    "distilbert": {**TEXT, "hidden_dim": 48},
    "roberta": TEXT,
    "clip_text_model": TEXT,
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "convnext": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1], "patch_size": 2},
    "swin": {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 3, "patch_size": 2},
}
ARCHITECTURES = DECODERS | ENCODERS | RARER
ONLY_EAGER = ("gemma2", "bloom", "gptj", "resnet", "convnext", "swin")


def random_model(name, attention):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name])
    kind = transformers.AutoModelForCausalLM if name in DECODERS else transformers.AutoModel
    attention = "eager" if name in ONLY_EAGER else attention
    model = kind.from_config(config, attn_implementation=attention).eval()
    for weights in model.parameters():
        # As initialised, gains are 1, biases 0 and attention uniform, which would hide mistakes.
        weights.data += torch.randn(weights.shape) * 0.1
    return model.get_encoder() if name in ("t5", "whisper") else model


def random_inputs(model, dtype, is_padded):
    import torch

    shapes = {"pixel_values": (2, 3, 12, 12), "input_features": (2, 6, 20)}
    if shape := shapes.get(model.main_input_name):
        return {model.main_input_name: torch.randn(shape).to(dtype)}
    mask = {"attention_mask": (torch.arange(7) < torch.tensor([[7], [5]])).long()}
    return {"input_ids": torch.randint(3, 64, (2, 7)), **(mask if is_padded else {})}


def error(found, right):
    found, right = (np.asarray(x, np.float32) for x in (found, right))
    return np.linalg.norm(found - right) / np.linalg.norm(right)


def check(model, inputs, first_output=lambda outputs: outputs[0]):
    """In float32, as close as TF32 allows. In 16 bits, about as close as PyTorch's own run."""
    import torch

    device = wc.Device("hopper", "golden")
    compiled = device.compile(model, inputs)
    found = next(iter(device.run(compiled, inputs).values()))
    assert compiled.compare_with_golden().matches
    with torch.no_grad():
        own = first_output(model(**inputs))
        wide = {name: x.float() if x.is_floating_point() else x for name, x in inputs.items()}
        right = first_output(model.float()(**wide))
    assert (found.shape, found.dtype.name) == (own.shape, str(own.dtype).removeprefix("torch."))
    assert error(found, right) <= (
        2e-3 if own.dtype == torch.float32 else 1.3 * error(own.float(), right)
    )
    return compiled


def check_architecture(name, attention, dtype, is_padded):
    import torch

    dtype = getattr(torch, dtype)
    model = random_model(name, attention).to(dtype)
    return check(model, random_inputs(model, dtype, is_padded))


def kinds(compiled):
    return [layer.operator for layer in compiled.compiled.layers]


@pytest.mark.thorough
@pytest.mark.parametrize(("number", "name"), list(enumerate(DECODERS | ENCODERS)))
def test_architectures(number, name):
    attention, dtype = ("eager", "sdpa")[number % 2], ("bfloat16", "float32")[number % 3 // 2]
    compiled = check_architecture(name, attention, dtype, is_padded=number % 4 > 1)
    assert sum(kind.startswith("attention") for kind in kinds(compiled)) == 1


@pytest.mark.long
@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize(
    ("attention", "dtype", "is_padded"),
    [("eager", "float32", True), ("sdpa", "bfloat16", True), ("sdpa", "float16", False)],
)
def test_architectures_in_more_forms(name, attention, dtype, is_padded):
    check_architecture(name, attention, dtype, is_padded)


def plain_models(nn):
    class Residual(nn.Sequential):
        def forward(self, x):
            y = super().forward(x)
            y += x
            return y.relu_()

    def cnn():
        return nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
            Residual(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8), nn.ReLU6(True)),
            *(
                nn.AvgPool2d(2),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
                nn.Dropout(),
                nn.Linear(8, 9),
            ),
        )

    class Last(nn.ModuleList):
        def forward(self, input):
            return self[0](input)[0]

    return {
        "mlp": (lambda: nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 16)), (5, 6)),
        "cnn": (cnn, (4, 3, 12, 12)),
        "transformer": (
            lambda: nn.Sequential(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)),
            (2, 5, 16),
        ),
        "lstm": (lambda: Last([nn.LSTM(6, 8, bidirectional=True)]), (3, 2, 6)),
    }


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("mlp", "float16"),
        ("cnn", "float32"),
        ("cnn", "bfloat16"),
        ("transformer", "float32"),
        ("lstm", "float32"),
    ],
)
def test_plain_modules(name, dtype):
    import torch

    torch.manual_seed(0)
    (make, shape), dtype = plain_models(torch.nn)[name], getattr(torch, dtype)
    model = make()
    # A run in training mode gives the batch norms statistics.
    model(torch.randn(shape) + 1)
    check(model.eval().to(dtype), {"input": torch.randn(shape).to(dtype)}, lambda y: y)


@pytest.mark.thorough
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_decoders_layers_fuse(attention):
    compiled = check_architecture("llama", attention, "bfloat16", is_padded=False)
    norm, projections = "rms_norm+cast+multiply", ["matmul"] * 3
    assert kinds(compiled) == [
        *("gather", norm, *projections, "rotary", "rotary", "attention", "matmul+add"),
        *(norm, "matmul+silu", "matmul+multiply", "matmul+add", norm, "matmul"),
    ]
    names = [layer.name for layer in compiled.compiled.layers]
    assert (names[0], names[-3]) == ("model.embed_tokens", "model.layers.0.mlp.down_proj")
    assert {x.dtype.name for x in compiled.tensors().values()} == {"bfloat16"}
