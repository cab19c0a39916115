"""Small models of transformers whose weights are the same everywhere, for captures of a GPU."""

import zlib

import numpy as np

from support.silicon import CUT

CAPTURES = CUT / "h100_models"
SIZES = {"vocab_size": 97, "bos_token_id": 0, "eos_token_id": 0}
LAYERS = {"hidden_size": 128, "num_attention_heads": 4, "num_hidden_layers": 1}
MODELS = {
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 128, "n_head": 4, "n_layer": 1, "n_positions": 37}),
    "bert": ("BertModel", {**LAYERS, "intermediate_size": 256, "max_position_embeddings": 37}),
}


def noise(name, shape):
    """Float32 in [-1, 1). numpy promises the raw stream of a bit generator, and no other."""
    raw = np.random.PCG64(zlib.crc32(name.encode())).random_raw(shape)
    return (raw >> 40).astype(np.float32) / 2**23 - 1


def save(name, folder):
    import torch
    import transformers

    kind, sizes = MODELS[name]
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**SIZES, **sizes))
    for path, parameter in model.named_parameters():
        scale = 0.25 if parameter.ndim > 1 else 1
        parameter.data.copy_(torch.from_numpy(noise(path, tuple(parameter.shape)) * scale))
    model.save_pretrained(folder)
    return folder
