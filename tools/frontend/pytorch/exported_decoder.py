"""A decoder's step as `convert_and_export_with_cache` of transformers exports it."""

import copy

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ops.move import Gather
from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.decoder import IDS, CacheBuilder, Decoder, Settings, read_caches_narrow
from weftcore.frontend.pytorch import exporting
from weftcore.frontend.pytorch.importer import import_module
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.positions import PositionTerm
from weftcore.frontend.pytorch.tensors import dtype_of
from weftcore.frontend.pytorch.walk import evaluated
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error

_PLACES = "cache_position"
_ATEN = torch.ops.aten
# The cache counts its tokens in a buffer, which each run first sets from the position.
_COUNTING = {_ATEN.copy_.default: _ATEN.copy.default, _ATEN.add_.Tensor: _ATEN.add.Tensor}


class ExportedDecoder(Decoder):
    """It takes `input_ids` and `cache_position`, and keeps its cache in buffers."""

    name, end_ids, is_one_step = "ExportedProgram", frozenset[int](), True

    def __init__(self, program: ExportedProgram) -> None:
        stores = program.graph.find_nodes(op="call_function", target=_ATEN.index_copy_.default)
        outputs = list(exporting.user_outputs(program).values())
        if (
            not stores
            or len(outputs) != 1
            or exporting.user_inputs(program).keys() != {IDS, _PLACES}
        ):
            raise Error(
                f"this ExportedProgram is no decoder's step, which takes {IDS!r} and {_PLACES!r}, "
                "stores in a static cache and returns the logits: give the module itself, or what "
                "convert_and_export_with_cache of transformers makes of it"
            )
        cache = stores[0].meta["val"]
        self.most_positions, self.dtype = int(cache.shape[-2]), dtype_of(cache)
        self.vocabulary = int(outputs[0].meta["val"].shape[-1])
        weights = {id(x): x for _, x in exporting.stored_tensors(program).values()}
        self._program = copy.deepcopy(program, weights)
        for node in self._program.graph.nodes:
            if node.target in _COUNTING and _is_count(node):
                node.target = _COUNTING[node.target]

    def import_graph(self, cache: CacheBuilder, settings: Settings) -> ImportedModel:
        def stored(node: AtenNode, old: Value, axis: int, places: Value, new: Value) -> Value:
            is_cache = isinstance(old, np.ndarray) and axis % old.ndim == old.ndim - 2
            rows = _table_of(node, places)
            if not (is_cache and np.array_equal(rows, np.arange(old.shape[-2])[:, None])):
                raise Error("it does not store at the position in a cache of the context's length")
            return cache.store(node, node.source.args[0].name, node.as_tensor(new))

        def places(_: AtenNode) -> PositionTerm:
            position = PositionTerm(cache)
            return position.through(evaluated, _ATEN.unsqueeze.default, [position, 0], {})

        return import_module(
            self._program,
            {IDS: np.zeros((1, 1), np.int64), _PLACES: np.zeros(1, np.int64)},
            settings.precision,
            settings.config,
            passes=[read_caches_narrow],
            quantizer=settings.quantizer,
            match_gpu=settings.match_gpu,
            handlers={"aten.index_copy_": stored},
            placeholders={_PLACES: places},
        )


def _is_count(node: fx.Node) -> bool:
    return node.meta["val"].dtype == torch.int64 and node.meta["val"].numel() == 1


def _table_of(node: AtenNode, row: Value) -> Array | tuple[()]:
    """Empty unless the row is looked up in a constant."""
    maker = node.makers.get(row.name) if isinstance(row, GraphTensor) else None
    return node.graph.constants.get(maker.inputs[0], ()) if isinstance(maker, Gather) else ()
