"""Which importer reads a model: PyTorch's or ONNX's. Each is loaded only when it is needed."""

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from weftcore.compiler.passes.weights import WeightQuantizer
from weftcore.frontend.boundary import Expected, ImportedModel, host_inputs
from weftcore.golden.spec.checks import truth_value
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.eager.rules import no_rule
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.memory_sizes import LARGEST_MEMORY_BYTES
from weftcore.sim.requirements import require

if TYPE_CHECKING:
    from weftcore.frontend.host.plan import Plan
    from weftcore.frontend.onnx.model_file import Source as OnnxSource
    from weftcore.frontend.pytorch.importer import Source as PyTorchSource

Source: TypeAlias = "OnnxSource | PyTorchSource"


def is_pytorch(source: object) -> bool:
    """Whether it is a module, an exported program, or the path of a .pt2 file."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source).lower().endswith(".pt2")
    # Whoever has one of the others has imported PyTorch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def import_source(
    source: Any,
    inputs: Mapping[str, Any],
    precision: str | None = None,
    config: Config | None = None,
    memory_bytes: int = LARGEST_MEMORY_BYTES,
    weights: str | None = None,
    *,
    match_gpu: bool = False,
) -> ImportedModel:
    _check_match(source, match_gpu)
    quantizer = None if weights is None else WeightQuantizer(weights)
    if is_pytorch(source):
        require("torch")
        from weftcore.frontend.pytorch.importer import import_module

        return import_module(
            source, inputs, precision, config, match_gpu=match_gpu, quantizer=quantizer
        )
    from weftcore.frontend.onnx.importer import import_model

    return import_model(
        source, host_inputs(inputs), precision, config, memory_bytes, quantizer=quantizer
    )


def plan_with_host(
    source: Any,
    inputs: Mapping[str, Any],
    precision: str | None,
    config: Config | None,
    memory_bytes: int,
    weights: str | None = None,
    *,
    match_gpu: bool = False,
) -> "Plan":
    _check_match(source, match_gpu)
    if is_pytorch(source):
        raise Error(
            "--on-host (on_host=True) runs nodes in ONNX Runtime, so it needs an ONNX model: "
            "write one with torch.onnx.export"
        )
    require("onnxruntime")
    from weftcore.frontend.host.plan import Plan

    quantizer = None if weights is None else WeightQuantizer(weights)
    return Plan(source, host_inputs(inputs), precision, config, memory_bytes, quantizer)


def _check_match(source: Any, match_gpu: bool) -> None:
    if truth_value("match_gpu", match_gpu) and not is_pytorch(source):
        raise no_rule("an ONNX model", "give the PyTorch module, or its .pt2 file")


def declared_inputs(path: str) -> dict[str, Expected]:
    if is_pytorch(path):
        require("torch")
        from weftcore.frontend.pytorch.importer import declared_inputs
    else:
        from weftcore.frontend.onnx.importer import declared_inputs
    return declared_inputs(path)


def source_files(path: str) -> set[str]:
    """Those that hold the model. An ONNX file may keep its weights in others."""
    from weftcore.frontend.onnx.model_file import model_files

    return {path} if is_pytorch(path) else model_files(path)
