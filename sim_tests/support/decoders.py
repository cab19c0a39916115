"""Small random language models: one from the builder, and those of transformers."""

import numpy as np

from weftcore.compiler.ir.needs import Precision
from weftcore.compiler.ops.attention import Attention
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Gather
from weftcore.compiler.passes import prepare_model
from weftcore.frontend.boundary import Feed, ImportedModel, Result
from weftcore.frontend.decoder import IDS, LOGITS, Decoder
from weftcore.frontend.node import Node

WIDTH, HEADS, VOCABULARY = 32, 2, 50


class ToyDecoder(Decoder):
    """Embeddings of tokens and positions, two layers of attention alone, and a tied output."""

    name, vocabulary, most_positions = "toy", VOCABULARY, 96
    dtype, end_ids = np.dtype(np.float32), frozenset()

    def __init__(self, window=None):
        def normal(*shape):
            return rng.normal(0, WIDTH**-0.5, shape).astype(np.float32)

        rng, self.window = np.random.default_rng(0), window
        self.tokens, self.positions = normal(VOCABULARY, WIDTH), normal(self.most_positions, WIDTH)
        self.layers = 3 * normal(2, 3, WIDTH, WIDTH)

    def import_graph(self, cache, settings):
        root, count = Node(), cache.tokens
        node = root.named("embedding")
        ids = node.input(IDS, (1, count), np.int64, Feed(IDS))
        if cache.is_step:
            positions = cache.table(node, self.positions[: settings.context])
            mask = cache.mask(node, (1, 1, 1, settings.context), self.dtype, self.window, -np.inf)
        else:
            positions, mask = self.positions[:count], self._mask(count)
        x = node.lanes("add", [node.emit(Gather, [self.tokens, ids]), positions])
        for number, matrices in enumerate(self.layers):
            node = root.named(f"layer {number}")
            products = (node.emit(MatMul, [x, matrix]) for matrix in matrices)
            by_head = (node.reshape(y, (1, count, HEADS, WIDTH // HEADS)) for y in products)
            q, k, v = (node.transpose(y, (0, 2, 1, 3)) for y in by_head)
            k, v = cache.store(node, f"k{number}", k), cache.store(node, f"v{number}", v)
            y = node.transpose(node.emit(Attention, [q, k, v, mask], scale=1.0), (0, 2, 1, 3))
            x = node.lanes("add", [x, node.reshape(y, x.shape)])
        node = root.named(LOGITS)
        logits = node.emit(MatMul, [node.select(x, count - 1, axis=1), self.tokens.T])
        root.graph.outputs.append(logits.name)
        precision = Precision.of(settings.precision, settings.config)
        guards, _ = prepare_model(root.graph, precision, quantizer=settings.quantizer)
        return ImportedModel(
            path=self.name,
            precision=settings.format.name,
            graph=root.graph,
            input_types={},
            feeds=root.feeds,
            results={LOGITS: Result(logits, self.dtype)},
            tensors={},
            folded=0,
            floats={},
            guards=guards,
            operators={},
        )

    def logits(self, ids):
        """For every position at once, in float64 and with no cache."""
        x = self.tokens[ids].astype(np.float64) + self.positions[: len(ids)]
        for matrices in self.layers:
            q, k, v = (x @ matrices).reshape(3, len(ids), HEADS, -1).transpose(0, 2, 1, 3)
            weights = np.exp(q @ k.swapaxes(1, 2) + self._mask(len(ids)))
            x = x + (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        return x @ self.tokens.T

    def _mask(self, count):
        is_seen = np.tri(count, dtype=bool) & ~np.tri(count, k=-(self.window or count), dtype=bool)
        return np.where(is_seen, 0, -np.inf).astype(np.float32)


def small_model(kind, dtype="bfloat16", **keys):
    """Of transformers' `model_type` `kind`. Its weights are large, so that attention matters."""
    import torch
    import transformers

    sizes = {
        "vocab_size": 300,
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 96,
        "initializer_range": 0.15,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
    }
    if kind != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes | keys)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).eval()


def save_llama(folder, **keys):
    """Gives a model of one layer, and its tokenizer, whose tokens are bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    own = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    own.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    own.decoder = decoders.ByteLevel()
    template = "[{{ messages[0].content }}]{% if add_generation_prompt %}>{% endif %}"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=own, chat_template=template)
    keys |= {"vocab_size": 256, "num_hidden_layers": 1, "tie_word_embeddings": True}
    model = small_model("llama", **keys)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model, tokenizer


def pytorch_logits(model, prompt, tokens, dtype="float32"):
    """Those for each of the `tokens`, from one pass over the whole text, with no cache."""
    import copy

    import torch

    own = copy.deepcopy(model).eval()
    own.set_attn_implementation("eager")
    for parameter in own.parameters():
        parameter.data = parameter.data.to(getattr(torch, dtype))
    with torch.no_grad():
        logits = own(torch.tensor([[*prompt, *tokens[:-1]]]), use_cache=False).logits
    return logits[0, len(prompt) - 1 :].float().numpy()
