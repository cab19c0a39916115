"""Every attribute is obeyed or refused: one that no importer reads must have its default."""

from collections import UserDict
from typing import Any

import onnx_ir as ir

from weftcore.frontend.onnx.schemas import default_attributes
from weftcore.golden.spec.errors import Error

# Before opset 7: a hint for reusing memory, and leave to broadcast as numpy does.
_LEGACY = ("consumed_inputs", "broadcast")
# By operator, the attributes that cannot change the result of a node that runs.
WITHOUT_EFFECT: dict[str, tuple[str, ...]] = {
    # For training, which is refused.
    "BatchNormalization": ("momentum", "is_test"),
    "Dropout": ("ratio", "seed", "is_test"),
    # For the output `Indices`, which is refused.
    "MaxPool": ("storage_order",),
    # For results in FP8, which are refused.
    "Cast": ("saturate", "round_mode"),
    "CastLike": ("saturate", "round_mode"),
    "QuantizeLinear": ("saturate",),
    # For the mode `tf_crop_and_resize`, which is refused.
    "Resize": ("extrapolation_value",),
    # For shape inference alone.
    "EmbedLayerNormalization": ("mask_index_type",),
    # For a quantized cache and for norms within the node, which are refused.
    "GroupQueryAttention": (
        "kv_cache_bit_width",
        *("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"),
    ),
    # It allows less accuracy, and demands none.
    "MatMulNBits": ("accuracy_level",),
}


class Attributes(UserDict[str, Any]):
    """A node's attributes, with a record of those that were read."""

    def __init__(self, node: ir.Node, opset: int) -> None:
        super().__init__({name: attribute.value for name, attribute in node.attributes.items()})
        self._node, self._opset = node, opset
        self._read = {*_LEGACY, *WITHOUT_EFFECT.get(node.op_type, ())}

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self.data[name]

    def refuse_unread(self) -> None:
        for name in sorted(self.keys() - self._read):
            if self[name] != default_attributes(self._node, self._opset).get(name):
                raise Error(f"its attribute {name} = {self[name]!r} is not supported")
