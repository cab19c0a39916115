"""A causal language model of transformers, exported through that library's own cache interface."""

import copy
import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import Cache, PreTrainedModel
from transformers.cache_utils import CacheLayerMixin

from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.decoder import (
    IDS,
    LOGITS,
    CacheBuilder,
    Decoder,
    Settings,
    id_set,
    read_caches_narrow,
)
from weftcore.frontend.pytorch.eager import options
from weftcore.frontend.pytorch.exporting import explained
from weftcore.frontend.pytorch.importer import import_module
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.positions import PositionTerm
from weftcore.frontend.pytorch.tensors import dtype_of
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error

# The export's name for the position, which no layer reads as such.
_PLACE = "place"
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}

# From new keys or values, their cache's name and its places, to what attention reads.
_Store = Callable[[torch.Tensor, str, int], torch.Tensor]

# This operator marks each store in the exported graph.
_LIBRARY = torch.library.Library("weftcore", "FRAGMENT")
_LIBRARY.define("cached(Tensor new, str name, int places) -> Tensor")


@torch.library.register_fake("weftcore::cached", lib=_LIBRARY)
def _cached_shape(new: torch.Tensor, name: str, places: int) -> torch.Tensor:
    return new.new_empty((*new.shape[:-2], places, new.shape[-1]))


class _CacheLayer(CacheLayerMixin):
    """It holds nothing, and leaves new keys and values to `store`. A layer with a sliding window
    has all places too, and its mask hides the old ones.
    """

    is_compileable, is_sliding = True, False

    def __init__(
        self, store: _Store, number: int, places: int, position: torch.Tensor | int
    ) -> None:
        super().__init__()
        self._store, self._number, self._places, self._position = store, number, places, position

    def lazy_initialization(self, *_: Any, **__: Any) -> None:
        pass

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        return tuple(
            self._store(new, f"{kind} {self._number}", self._places)
            for kind, new in (("keys", keys), ("values", values))
        )

    def get_mask_sizes(self, *_: Any, **__: Any) -> tuple[int, int]:
        return self._places, 0

    def get_seq_length(self) -> Any:
        return self._position

    def get_max_length(self) -> int:
        return self._places


def _last_logits(
    model: PreTrainedModel,
    store: _Store,
    places: int,
    input_ids: torch.Tensor,
    place: torch.Tensor | None = None,
) -> dict[str, torch.Tensor]:
    """Of tokens from a `place` on, or else from the start, which attend to so many `places`."""
    position = 0 if place is None else place
    numbers = range(model.config.get_text_config(decoder=True).num_hidden_layers)
    cache = Cache(layers=[_CacheLayer(store, number, places, position) for number in numbers])
    accepted = inspect.signature(model.forward).parameters
    # Later versions of transformers have the shorter name.
    options: dict[str, Any] = {"cache" if "cache" in accepted else "past_key_values": cache}
    wishes = {
        "attention_mask": torch.ones((1, places), dtype=torch.int64),
        "position_ids": torch.arange(input_ids.shape[1])[None] + position,
        "logits_to_keep": 1,
    }
    options |= {name: value for name, value in wishes.items() if name in accepted}
    output = model.forward(input_ids=input_ids, use_cache=True, return_dict=True, **options)
    return {LOGITS: output.logits[0, -1]}


class TransformersDecoder(Decoder):
    """The user's module stays as it is: a copy, which shares its weights, gets eager attention."""

    def __init__(self, model: PreTrainedModel, name: str | None = None) -> None:
        self.name = name or type(model).__name__
        config = model.config.get_text_config(decoder=True)
        if not model.can_generate() or model.config.is_encoder_decoder:
            raise Error(
                f"{self.name} is no decoder: generate takes a causal language model, such as "
                "AutoModelForCausalLM gives"
            )
        if other := sorted(set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS):
            raise Error(
                f"{self.name} has layers of the type {other[0]!r}, which keep another state than "
                "keys and values"
            )
        self._given_config = config
        weights = {id(x): x for x in itertools.chain(model.parameters(), model.buffers())}
        self._model = copy.deepcopy(model, weights).eval()
        self._model.set_attn_implementation("eager")
        self.vocabulary = len(model.get_input_embeddings().get_parameter("weight"))
        self.most_positions = getattr(config, "max_position_embeddings", None)
        self.dtype = dtype_of(next(x for x in model.parameters() if x.is_floating_point()))
        self.end_ids = id_set(model.generation_config.eos_token_id)
        self._checked_contexts: set[int] = set()

    def import_graph(self, cache: CacheBuilder, settings: Settings) -> ImportedModel:
        def stored(node: AtenNode, new: Value, name: str, _: int) -> Value:
            return cache.store(node, name, node.as_tensor(new))

        inputs: dict[str, Any] = {IDS: np.zeros((1, cache.tokens), np.int64)}
        if cache.is_step:
            inputs[_PLACE] = np.zeros((), np.int64)
        if settings.match_gpu:
            options.check_decoder(self._given_config, settings.context)
        # With no module around it, the layers keep the paths that the user knows.
        module = copy.copy(self._model)
        module.forward = partial(_last_logits, self._model, torch.ops.weftcore.cached, cache.places)
        imported = import_module(
            module,
            inputs,
            settings.precision,
            settings.config,
            passes=[read_caches_narrow],
            quantizer=settings.quantizer,
            match_gpu=settings.match_gpu,
            handlers={"weftcore.cached": stored},
            placeholders={_PLACE: lambda _: PositionTerm(cache)},
        )
        if settings.context not in self._checked_contexts:
            self._check_hiding(settings.context)
            self._checked_contexts.add(settings.context)
        return imported

    def _check_hiding(self, context: int) -> None:
        """An encoder attends to all places, and some decoders tell the position from the cache's
        length. Either would give wrong text, and shows in a first token that sees later places.
        """

        def logits(unwritten: float) -> torch.Tensor:
            def padded(new: torch.Tensor, _: str, places: int) -> torch.Tensor:
                return torch.nn.functional.pad(new, (0, 0, 0, places - 1), value=unwritten)

            ids, place = torch.tensor([[self.vocabulary // 2]]), torch.tensor(0)
            return _last_logits(self._model, padded, context, ids, place)[LOGITS]

        with explained(f"{self.name} fails with a cache of {context:,} tokens"), torch.no_grad():
            is_hidden = torch.allclose(logits(0), logits(1), rtol=0, atol=0, equal_nan=True)
        if not is_hidden:
            raise Error(
                f"{self.name} attends to later tokens in a cache of {context:,}: it is no decoder, "
                "or it needs a context no longer than its window of local attention"
            )
