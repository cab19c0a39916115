"""What the inputs and outputs of an ONNX decoder mean, by the names that exporters give them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from weftcore.compiler.ir import Array
from weftcore.frontend.decoder import IDS, LOGITS
from weftcore.frontend.onnx.importer import expected_inputs
from weftcore.frontend.onnx.model_file import fed_inputs
from weftcore.frontend.onnx.walk import operator_name
from weftcore.golden.spec.errors import Error

# The inputs beside the ids and the past, for so many tokens that follow so many others.
_FED: dict[str, Callable[[int, int], object]] = {
    "attention_mask": lambda past, tokens: np.ones((1, past + tokens), np.int8),
    "position_ids": lambda past, tokens: past + np.arange(tokens)[None],
    "cache_position": lambda past, tokens: past + np.arange(tokens),
    "use_cache_branch": lambda past, _: [past > 0],
    "num_logits_to_keep": lambda *_: 1,
    "logits_to_keep": lambda *_: 1,
}
_PREFIX = re.compile(r"^(past|present)(_key_values?(?=\W))?")
_VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Identity", "Cast")
# By operator, the places among its inputs of a table and of the indices of its rows.
_LOOK_UPS = {
    "Gather": (0, 1),
    "com.microsoft.GatherBlockQuantized": (0, 1),
    "RotaryEmbedding": (1, 3),
    "com.microsoft.RotaryEmbedding": (2, 1),
}
_COS_CACHE = 7


@dataclass(frozen=True)
class Ports:
    """`caches` has the present for each past. The `fed` inputs follow from the text's length."""

    ids: ir.Value
    logits: ir.Value
    caches: dict[ir.Value, ir.Value]
    fed: list[ir.Value]

    @classmethod
    def of(cls, model: ir.Model) -> "Ports":
        inputs, kinds = {str(x.name): x for x in fed_inputs(model)}, expected_inputs(model)
        outputs = {str(x.name): x for x in model.graph.outputs}
        pasts = [x for x in inputs if x.startswith("past") or len(kinds[x].shape or ()) == 4]
        if IDS not in inputs or not pasts:
            raise Error(
                f"it is no decoder with a cache, which takes {IDS!r} and past keys and values: "
                f"its inputs are {', '.join(map(repr, list(inputs)[:4]))}"
            )
        for name in (name for name in inputs if name not in (IDS, *pasts, *_FED)):
            raise Error(f"generate has nothing to give for its input {name!r}")
        for name in pasts:
            kind = kinds[name]
            if len(kind.shape or ()) != 4 or "float" not in kind.dtype.name:
                raise Error(f"its past {name!r} must be floats of four axes, not {kind}")
        for name, axis in ((IDS, 1), *((name, 2) for name in pasts)):
            if (shape := kinds[name].shape) and not isinstance(
                shape[axis:][:1] and shape[axis], str
            ):
                raise Error(
                    f"its input {name!r} is {kinds[name]}, and one file must serve a text of any "
                    "length: take the merged model, or export it with dynamic axes"
                )
        logits = outputs.pop(LOGITS if LOGITS in outputs else next(iter(outputs)))
        presents = [name for name in outputs if name.startswith("present")] or list(outputs)
        if len(presents) != len(pasts):
            raise Error(f"it has {len(pasts)} inputs for the past, and {len(presents)} presents")
        by_rest = {_PREFIX.sub("", name): name for name in presents}
        if by_rest.keys() == {_PREFIX.sub("", name) for name in pasts}:
            presents = [by_rest[_PREFIX.sub("", name)] for name in pasts]
        caches = {inputs[a]: outputs[b] for a, b in zip(pasts, presents, strict=True)}
        return cls(inputs[IDS], logits, caches, [x for name, x in inputs.items() if name in _FED])

    @property
    def vocabulary(self) -> int:
        stated = [size for size in list(self.logits.shape or ())[-1:] if isinstance(size, int)]
        if not (sizes := [*_rows_chosen_by(self.ids), *stated]):
            raise Error("neither its embedding nor its logits state the size of the vocabulary")
        return min(sizes)

    def most_positions(self, model: ir.Model) -> int | None:
        """The rows of its shortest table of positions, where it has one that is easily seen."""
        sizes = [n for x in self.fed if x.name == "position_ids" for n in _rows_chosen_by(x)]
        for node in model.graph.all_nodes():
            if node.op_type == "GroupQueryAttention" and node.attributes.get_int("do_rotary"):
                sizes += [n for x in node.inputs[_COS_CACHE:][:1] for n in _rows(x)]
        return min(sizes, default=None)


def fed_array(source: ir.Value, past: int, tokens: int) -> Array:
    """For one of the `fed` inputs."""
    assert source.dtype is not None
    array = np.asarray(_FED[str(source.name)](past, tokens), source.dtype.numpy())
    if source.shape is None or array.size > 1:
        return array
    return array.reshape([1] * len(source.shape))


def _rows_chosen_by(indices: ir.Value) -> Iterator[int]:
    for node, place in indices.uses():
        table, index = _LOOK_UPS.get(operator_name(node), (0, None))
        if node.op_type in _VIEWS and place == 0:
            yield from _rows_chosen_by(node.outputs[0])
        elif place == index and not any(map(node.attributes.get_int, ("axis", "gather_axis"))):
            yield from _rows(node.inputs[table])


def _rows(table: ir.Value | None) -> Iterator[int]:
    if table is not None and (tensor := ir.convenience.get_const_tensor(table)) is not None:
        yield from tensor.shape.numpy()[:1]
