"""The steps of a model that is split between the device and the host."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from weftcore.frontend.boundary import ImportedModel, held_type
from weftcore.frontend.host.host_nodes import HostNode
from weftcore.frontend.host.sessions import HostSession
from weftcore.frontend.onnx.subgraphs import Values
from weftcore.golden.spec.errors import Error


@dataclass(frozen=True, eq=False)
class _Guarded:
    """A step serves all values that have the signatures in `reads`."""

    reads: dict[str, Hashable]

    def serves(self, values: Mapping[str, Any]) -> bool:
        return signatures(self.reads, values) == self.reads


@dataclass(frozen=True, eq=False)
class Folding(_Guarded):
    """Tensors that follow from constants and shapes alone."""

    constants: Values


@dataclass(frozen=True, eq=False)
class HostStep(_Guarded):
    """One `node` in ONNX Runtime. With none, it only dequantizes outputs of the model."""

    node: HostNode | None
    session: HostSession
    host_work: list[str]


@dataclass(frozen=True, eq=False)
class DevicePart(_Guarded):
    """One run of the device."""

    imported: ImportedModel


PlanStep = Folding | HostStep | DevicePart


def signatures(names: Iterable[str], values: Mapping[str, Any]) -> dict[str, Hashable]:
    """All that decides how the nodes that read these values are imported."""

    def signature(value: Any) -> Hashable:
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, why_not_held(value) is None
        return type(value)

    return {name: signature(values.get(name)) for name in names}


def why_not_held(value: Any) -> str | None:
    """Why the device cannot be given this value, or None if it can."""
    if not isinstance(value, np.ndarray):
        return "it reads a value that is no tensor"
    try:
        held = held_type(value.dtype)
    except Error as error:
        return str(error)
    if value.dtype == np.float64:
        return "the device runs models in float32, and its input is float64"
    if value.dtype == np.int64 and (value != value.astype(held)).any():
        return "its input does not fit the device's int32"
    return None
