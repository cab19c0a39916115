"""An imported module. It runs, and travels to workers, without PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from weftcore.compiler.ir import Array
from weftcore.errors import naming
from weftcore.frontend.boundary import ImportedModel, without_way_out
from weftcore.frontend.pytorch.arguments import tensor_inputs


@dataclass(frozen=True)
class ImportedModule(ImportedModel):
    """`fixed` has the arguments of `forward` that are no tensors."""

    fixed: dict[str, Any]

    def prepare(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        with naming(f"{self.path}, as compiled"):
            tensors = tensor_inputs(inputs, self.fixed)
        return super().prepare(tensors)

    def finish(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        with without_way_out():
            return super().finish(tensors)
