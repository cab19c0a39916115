"""A language model as two graphs that share a cache: one for the prompt, and one for every step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Shape, TensorType
from weftcore.compiler.ir.needs import LOW_PRECISIONS, Precision
from weftcore.compiler.ops.cache import CacheUpdate, CausalMask, seen_keys
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.move import Broadcast, Gather, Permute, Reshape, Slice
from weftcore.compiler.ops.move.building import reshape
from weftcore.compiler.passes.roundings import keep_wide
from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.frontend.boundary import Feed, ImportedModel
from weftcore.golden.spec.checks import truth_value, whole_number
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.eager.rules import no_rule
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import BF16, FP16, Format
from weftcore.golden.spec.registers import DYNAMIC_COUNT_BITS

IDS, POSITION, LOGITS = "input_ids", "position", "logits"
CLEARING = "cleared the cache before the prompt"
DEFAULT_CONTEXT, DEFAULT_NEW_TOKENS = 2048, 16

_CACHE = "cache "
_VIEWS = (Reshape, Permute, Broadcast, Slice)


class Decoder(ABC):
    """What a frontend knows of a language model. `most_positions` is the model's own limit, and
    `end_ids` are the tokens that end a text. One that `is_one_step` has only the step's graph, for
    a context of its `most_positions`, and takes a prompt one token at a time.
    """

    name: str
    vocabulary: int
    most_positions: int | None
    dtype: np.dtype[Any]
    end_ids: frozenset[int]
    is_one_step: bool = False

    @abstractmethod
    def import_graph(self, cache: "CacheBuilder", settings: "Settings") -> ImportedModel:
        """From `IDS`, [1, `cache.tokens`], to the last token's logits: the result `LOGITS`, or the
        only one. All that concerns the position is built through `cache`.
        """

    def import_prompt(self, tokens: int, settings: "Settings") -> ImportedModel:
        """The graph that stores the first places of the cache, and reads none."""
        cache = CacheBuilder(settings, tokens, is_step=False)
        return cache.finished(self.import_graph(cache, settings))

    def import_step(self, settings: "Settings") -> ImportedModel:
        """The graph for one token at any position."""
        cache = CacheBuilder(settings, 1, is_step=True)
        return cache.finished(self.import_graph(cache, settings))

    def checked_prompt(self, prompt_ids: Any, new_tokens: int, context: int) -> Array:
        """The ids as a vector, if the cache has room for them and for those that follow."""
        try:
            ids = np.asarray(prompt_ids.tolist() if hasattr(prompt_ids, "tolist") else prompt_ids)
        except ValueError:
            ids = np.asarray(None)
        if ids.size == 0:
            raise Error("the prompt is empty: it needs at least one token")
        if ids.dtype.kind not in "iu":
            raise Error(f"the prompt must be token ids, as whole numbers, not {prompt_ids!r:.60}")
        if ids.shape not in ((ids.size,), (1, ids.size)):
            raise Error(f"the prompt must be one row of token ids, not of shape {list(ids.shape)}")
        if (wrong := ids[(ids < 0) | (ids >= self.vocabulary)]).size:
            raise Error(
                f"the prompt holds the id {wrong[0]}, and the model's ids go from 0 to "
                f"{self.vocabulary - 1}"
            )
        # The last new token is not run, and so takes no place.
        if (needed := ids.size + new_tokens - 1) > context:
            what = f"a prompt of {ids.size:,} tokens"
            if ids.size <= context:
                what += f" with {new_tokens:,} new ones, which needs {needed:,} positions,"
            raise Error(f"{what} is beyond {self.context_text(context)}")
        return ids.ravel().astype(np.int64)

    def context_text(self, context: int) -> str:
        """For a message, which then tells whether a larger context would help."""
        whose = "the model's own context" if context == self.most_positions else "the context"
        return f"{whose} of {context:,}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What both graphs are imported with. `format` is that of the cache and of the matrix engine.

    `precision` is None where that is the model's own type. With one of 8 bits or fewer, `format`
    is left to the cache and to attention.
    """

    config: Config
    context: int
    format: Format
    precision: str | None
    quantizer: WeightQuantizer | None
    match_gpu: bool

    @classmethod
    def of(
        cls,
        decoder: Decoder,
        config: Config,
        context: int = DEFAULT_CONTEXT,
        weights: str | None = None,
        match_gpu: bool = False,
        precision: str | None = None,
    ) -> "Settings":
        """The context is at most the model's own."""
        context = whole_number("context", context, 1, (1 << DYNAMIC_COUNT_BITS) - 1)
        if (most := decoder.most_positions) is not None:
            context = most if decoder.is_one_step else min(context, most)
        narrow = [format.name for format in (FP16, BF16) if format.name in config.formats]
        if not narrow:
            raise Error(f"a cache is fp16 or bf16, and {config} has neither: take the preset 'llm'")
        formats = replace(Precision.of(precision, config), available=narrow)
        format = formats.format_for(decoder.dtype)
        if format.name not in narrow:
            choices = " or ".join(narrow)
            raise Error(f"on {config}, a decoder's precision must be {choices}, not {format.name}")
        is_as_given = match_gpu or formats.low or format.dtype == decoder.dtype
        return cls(
            config=config,
            context=context,
            format=format,
            precision=precision if is_as_given else format.name,
            quantizer=None if weights is None else WeightQuantizer(weights),
            match_gpu=truth_value("match_gpu", match_gpu),
        )

    @property
    def precision_name(self) -> str:
        """That of the products with weights."""
        return self.precision.lower() if self.precision else self.format.name

    def check_quantized(self, imported: ImportedModel) -> None:
        """Refuse an option that was to quantize the model, and did not.

        A low precision also applies to the activations that meet a model's own FP4 weights.
        """
        counts, used = imported.graph.quantized, imported.precision.split("+")
        if self.quantizer and not counts.total():
            option = f"--weights {self.quantizer.format} (weights= in Python)"
        elif counts and not self.quantizer and LOW_PRECISIONS.keys().isdisjoint(used):
            option = f"the precision {self.precision_name}"
        else:
            return
        raise Error(f"{option} quantizes float weights, and {imported.path} has none: leave it out")


@dataclass(frozen=True)
class CacheBuilder:
    """Adds the cache and the position to one graph, for so many `tokens` at a time."""

    settings: Settings
    tokens: int
    is_step: bool

    @property
    def places(self) -> int:
        """Those that the tokens attend to. A prompt needs only its own, but with `match_gpu` it has
        the shapes of PyTorch's static cache, by which cuBLAS picks its kernels.
        """
        return self.settings.context if self.is_step or self.settings.match_gpu else self.tokens

    def store(self, build: Builder, name: str, new: GraphTensor) -> GraphTensor:
        """Put `new`, [..., tokens, depth], in the cache of this name. Gives what the tokens attend
        to: the whole cache, or `new` itself if that has all the `places`.
        """
        name, dtype = cache_name(name), self.settings.format.dtype
        if name in build.graph.types:
            raise Error(f"the model stores twice in its {name}")
        shape = (*new.shape[:-2], self.settings.context, new.shape[-1])
        cache = build.input(name, shape, dtype, Feed(name))
        narrow = new if new.dtype == dtype else apply_formula(build, "cast", [new], dtype)
        position = self.position(build) if self.is_step else np.zeros((), np.int32)
        build = build.named(build.name, f"{name} updated")
        whole = build.emit(CacheUpdate, [cache, narrow, position], axis=len(shape) - 2)
        build.graph.outputs.append(whole.name)
        return whole if self.is_step or self.places > self.tokens else new

    def position(self, build: Builder) -> GraphTensor:
        """The place of a step's token."""
        graph = build.graph
        if graph.position is None:
            graph.position = build.input(POSITION, (), np.int32, Feed(POSITION)).name
        return build.tensor(graph.position)

    def table(self, build: Builder, rows: Array) -> GraphTensor:
        """The row for the position, of [context, ...]. The table keeps its type."""
        table = build.constant(f"{build.name} table", rows.reshape(len(rows), -1))
        row = build.emit(Gather, [table, self.position(build)], rows.dtype)
        return reshape(build, row, rows.shape[1:])

    def mask(
        self, build: Builder, shape: Shape, dtype: np.dtype[Any], window: int | None, hidden: float
    ) -> GraphTensor:
        """A `CausalMask` along the last axis. The others have a size of 1."""
        fields = {"keys": self.settings.context, "window": window, "hidden": hidden}
        return reshape(
            build, build.emit(CausalMask, [self.position(build)], dtype, **fields), shape
        )

    def finished(self, imported: ImportedModel) -> ImportedModel:
        """Its inputs are `IDS`, the caches, and in a step `POSITION`."""
        graph = imported.graph
        if not caches_of(graph):
            raise Error(f"{imported.path} is no decoder: it stores no keys and values in a cache")
        self.settings.check_quantized(imported)
        if not self.settings.match_gpu:
            keep_wide(graph)
        elif not imported.match_gpu:
            raise no_rule(f"{imported.path}, which is no PyTorch model")
        own = [*caches_of(graph), *filter(None, [graph.position])]
        ids = {IDS: TensorType((1, self.tokens), np.dtype(np.int64))}
        logits = imported.results.get(LOGITS) or next(iter(imported.results.values()))
        work = [] if self.is_step else [CLEARING]
        if tables := sum(isinstance(x, Gather) and POSITION in x.inputs for x in graph.layers):
            work.append(f"tables computed for every position, as it compiled: {tables}")
        return replace(
            imported,
            other_host_work=(*imported.other_host_work, *work, "chose the greatest logit"),
            input_types=ids | {name: graph.types[name] for name in own},
            results={LOGITS: logits},
        )


def sliding_window(
    mask_at: Callable[[int], Array],
    positions: Sequence[int],
    seen: Any,
    hidden: Any,
    *,
    grows: bool = False,
) -> int | None:
    """The window of the `CausalMask` that equals a model's mask at these positions, if one does.

    They end with the context's last. A mask that `grows` has no keys after the position.
    """
    last = mask_at(positions[-1])
    *others, context = last.shape
    window = int((last.reshape(-1, context)[0] == seen).sum())
    for position in positions:
        keys = position + 1 if grows else context
        row = np.where(seen_keys(position, keys, window), seen, hidden)
        if not np.array_equal(mask_at(position), np.broadcast_to(row, (*others, keys))):
            return None
    return window or None


def read_caches_narrow(graph: Graph) -> None:
    """A float32 model widens what it reads of a 16-bit cache. This lets views and matmuls read the
    cache itself, which gives the same values.
    """
    narrow = {x.output: x.output for x in graph.layers if isinstance(x, CacheUpdate)}
    for place, layer in enumerate(graph.layers):
        inputs = tuple(narrow.get(name, name) for name in layer.inputs)
        if layer.factors or isinstance(layer, _VIEWS):
            graph.layers[place] = replace(layer, inputs=inputs)
        if layer.inputs[0] not in narrow:
            continue
        if isinstance(layer, _VIEWS):
            narrow[layer.output] = layer.output
            graph.types[layer.output] = TensorType(
                graph.shape(layer.output), graph.dtype(inputs[0])
            )
        elif layer.kind == "cast" and graph.dtype(layer.output) == np.float32:
            narrow[layer.output] = inputs[0]


def cache_name(name: str) -> str:
    """Of the graph's input for what is stored under this name."""
    return _CACHE + name


def caches_of(graph: Graph) -> dict[str, TensorType]:
    updates = (layer for layer in graph.layers if isinstance(layer, CacheUpdate))
    return {layer.inputs[0]: graph.types[layer.inputs[0]] for layer in updates}


def weight_and_cache_bytes(graph: Graph, position: int | None) -> int:
    """What a run cannot avoid reading: its matrices, and in a step the places that exist."""
    layers = (member for layer in graph.layers for member in layer.members)
    factors = {name for layer in layers for name in layer.inputs[: layer.factors]}
    weights = sum(graph.constants[name].nbytes for name in factors & graph.constants.keys())
    place = sum(
        int(np.prod(kind.shape)) // kind.shape[-2] * kind.dtype.itemsize
        for kind in caches_of(graph).values()
    )
    return weights + (0 if position is None else (position + 1) * place)


def id_set(ids: int | list[int] | None) -> frozenset[int]:
    """Of a setting such as `eos_token_id`."""
    return frozenset([ids] if isinstance(ids, int) else ids or ())
