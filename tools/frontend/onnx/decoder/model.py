"""An ONNX decoder's two graphs. The prompt's is the model with an empty past."""

from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from weftcore.compiler.collector import collector_paused
from weftcore.compiler.ir import GraphTensor, Shape
from weftcore.compiler.ir.needs import Precision
from weftcore.compiler.ir.patterns import rewrite
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.cache import CacheUpdate
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.passes import rotary
from weftcore.errors import naming
from weftcore.frontend.boundary import Feed, ImportedModel, Result, without_way_out
from weftcore.frontend.decoder import IDS, LOGITS, CacheBuilder, Decoder, Settings, cache_name
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.decoder.files import decoder_file, folder_of, stated_numbers
from weftcore.frontend.onnx.decoder.keyed import Keyed, Role, as_tensor
from weftcore.frontend.onnx.decoder.ports import Ports, fed_array
from weftcore.frontend.onnx.decoder.positions import ByPosition, Positions
from weftcore.frontend.onnx.decoder.step import StepWalk
from weftcore.frontend.onnx.importer import prepared
from weftcore.frontend.onnx.model_file import Source, opened
from weftcore.frontend.onnx.walk import Walk
from weftcore.frontend.onnx.weight_sizes import check_weights_fit
from weftcore.frontend.refusals import refuse
from weftcore.frontend.values import VALUE_TYPES, Value
from weftcore.golden.spec.eager.rules import no_rule
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.memory_sizes import LARGEST_MEMORY_BYTES


class OnnxDecoder(Decoder):
    """From a ModelProto, an ONNX file, or a folder with one."""

    def __init__(self, source: Source) -> None:
        limits, self.end_ids = [], frozenset()
        if not isinstance(source, onnx.ModelProto):
            folder = folder_of(source := decoder_file(source))
            self.end_ids = frozenset(stated_numbers(folder, "eos_token_id"))
            limits = stated_numbers(
                folder, "max_position_embeddings", "n_positions", "context_length"
            )
        with opened(source) as (self._model, self.name):
            self._ports = ports = Ports.of(self._model)
            self.vocabulary = ports.vocabulary
        limits.append(ports.most_positions(self._model) or 0)
        self.most_positions = min(filter(None, limits), default=None)
        self.dtype = _dtype(next(iter(ports.caches)))
        self._quantized: dict[bytes, QuantizedWeights] = {}

    @collector_paused()
    def import_graph(self, cache: CacheBuilder, settings: Settings) -> ImportedModel:
        with naming(self.name), without_way_out():
            if settings.match_gpu:
                raise no_rule("an ONNX model", "give the PyTorch module")
            precision, memory = settings.precision_name, LARGEST_MEMORY_BYTES
            check_weights_fit(self._model, precision, settings.config, memory, settings.quantizer)
            return self._imported(cache, settings)

    def _imported(self, cache: CacheBuilder, settings: Settings) -> ImportedModel:
        root = Node(quantized=self._quantized)
        walk = self._step(root, cache) if cache.is_step else self._prompt(root, cache.tokens)
        for past, present in self._ports.caches.items():
            node, value = root.named(str(present.name)), _made(walk, present)
            if not cache.is_step:
                cache.store(node, str(past.name), as_tensor(node, value))
            elif not _is_cache_of(root, value, str(past.name)):
                raise Error(
                    f"its output {present.name!r} is not {past.name!r} with the new token after "
                    "it, so the cache cannot be updated in place"
                )
        node, logits = root.named(LOGITS), _made(walk, self._ports.logits)
        if isinstance(logits, Keyed) or logits.shape[:-1] not in ((1, cache.tokens), (1, 1), (1,)):
            raise Error(f"its logits of shape {list(logits.shape)} have no row for each token")
        last = node.as_output(LOGITS, _last_row(node, as_tensor(node, logits)))
        results = {LOGITS: Result(last, _dtype(self._ports.logits, self.dtype))}
        root.graph.drop_unused()
        rewrite(root.graph, rotary.in_one_pass)
        formats = Precision.of(settings.precision_name, settings.config)
        return prepared(walk, self.name, {}, results, formats, settings.quantizer)

    def _prompt(self, root: Node, tokens: int) -> Walk:
        inputs: dict[ir.Value, Value] = {x: fed_array(x, 0, tokens) for x in self._ports.fed}
        for past in self._ports.caches:
            heads, depth = (size or 1 for size in _stated_sizes(past))
            inputs[past] = np.empty((1, heads, 0, depth), _dtype(past))
        return self._walked(Walk(root, inputs | self._ids(root, tokens)))

    def _step(self, root: Node, cache: CacheBuilder) -> Walk:
        positions = Positions(cache)
        inputs: dict[ir.Value, Any] = self._ids(root, 1)
        for source in self._ports.fed:
            # Even a context of one place takes the branch that has a past.
            least = int(source.name == "use_cache_branch")
            inputs[source] = positions.computed(
                lambda at, x=source, least=least: fed_array(x, max(int(at[0]), least), 1),
                [positions.of(np.asarray)],
            )
        for past, (heads, depth) in self._sizes.items():
            shape = (1, heads, positions.context - 1, depth)
            inputs[past] = Keyed(str(past.name), shape, _dtype(past), -2, Role.PAST)
        return self._walked(StepWalk(root, inputs, positions))

    def _ids(self, root: Node, tokens: int) -> dict[ir.Value, Value]:
        return {self._ports.ids: root.input(IDS, (1, tokens), _dtype(self._ports.ids), Feed(IDS))}

    def _walked(self, walk: Walk) -> Walk:
        walk.run(self._model.graph, self._model.opset_imports.get("", 0))
        refuse(walk.root.graph, None, walk.operators, walk.problems, [], {})
        return walk

    @cached_property
    def _sizes(self) -> dict[ir.Value, Shape]:
        """The heads and the depth of each past. Where the file leaves one open, a prompt tells."""
        sizes = {past: _stated_sizes(past) for past in self._ports.caches}
        if all(map(all, sizes.values())):
            return sizes
        walk = self._prompt(Node(quantized=self._quantized), 1)
        return {past: _made(walk, own).shape[1::2] for past, own in self._ports.caches.items()}


def _dtype(value: ir.Value, default: Any = None) -> np.dtype[Any]:
    return value.dtype.numpy() if value.dtype else default


def _stated_sizes(past: ir.Value) -> Shape:
    """Its heads and its depth, with 0 for a symbol."""
    return tuple(max(n, 0) if isinstance(n, int) else 0 for n in list(past.shape or ())[1::2])


def _made(walk: Walk, output: ir.Value) -> Any:
    if not isinstance(value := walk.value(output), VALUE_TYPES):
        what = "depends on no token" if isinstance(value, ByPosition) else "is no tensor"
        raise Error(f"its output {output.name!r} {what}")
    return value


def _is_cache_of(root: Node, value: Value, past: str) -> bool:
    if not (isinstance(value, Keyed) and value.scale == 1):
        return False
    maker = root.makers.get(value.name)
    return isinstance(maker, CacheUpdate) and maker.inputs[0] == cache_name(past)


def _last_row(node: Node, x: GraphTensor) -> GraphTensor:
    """A model gives logits for every token. The row is taken before the matmul that makes them."""
    if x.shape[-2] == 1:
        return x
    maker, graph = node.makers.get(x.name), node.graph
    if isinstance(maker, MatMul) or (isinstance(maker, Lanes) and not maker.reduced_axes):
        source, *others = map(node.tensor, maker.inputs)
        is_by_row = source.shape[:-1] == x.shape[:-1] and all(
            y.name in graph.constants and len(y.shape) <= 1 + (place < maker.factors)
            for place, y in enumerate(others, 1)
        )
        if is_by_row:
            own = node.named(maker.name, f"{x.name} last", float_type=graph.float_type(x.name))
            return own.emit(maker, [_last_row(node, source), *others], x.dtype)
    return as_tensor(node, node.take_slices(x, {len(x.shape) - 2: slice(-1, None)}))
