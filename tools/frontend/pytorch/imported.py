"""An imported module. It runs, and travels to workers, without PyTorch."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from weftcore.compiler.ir import Array
from weftcore.errors import naming
from weftcore.frontend.boundary import ImportedModel, Refusal
from weftcore.frontend.pytorch.arguments import tensor_inputs
from weftcore.golden.spec.errors import Error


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


@contextmanager
def without_way_out() -> Generator[None]:
    """A `Refusal` advises the host's ONNX Runtime, which runs no part of a module."""
    try:
        yield
    except Refusal as refusal:
        raise Error(refusal.args[0]) from None
