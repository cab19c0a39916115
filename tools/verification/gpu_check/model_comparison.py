"""Runs a capture's prompts on weftcore, and finds the first operator that differs from the GPU."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from weftcore.compiler.ir import GraphTensor
from weftcore.compiler.ir.reference import evaluate
from weftcore.frontend.pytorch.exporting import export_module
from weftcore.frontend.pytorch.importer import trace
from weftcore.frontend.pytorch.walk import module_path, operator_name
from weftcore.golden import eager
from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.eager.rules import MEASURED
from weftcore.golden.spec.errors import Error
from weftcore.runtime.device import Device
from weftcore.sim.memory_model import MemoryModel
from weftcore.verification.gpu_check.model_capture import (
    OperatorResult,
    Prompt,
    digest,
    function_arguments,
)
from weftcore.verification.gpu_check.pretrained import Pretrained

CONFIG = "llm"


@dataclass(frozen=True)
class ModelCheck:
    """What all prompts share."""

    model: str
    dtype: str
    backend: str
    memory: MemoryModel


@dataclass
class Verdict:
    """`outputs` says of each whether the device's equals the GPU's. The operators that were
    compared are the golden model's; those that weftcore joins to others have no result there."""

    tokens: int
    outputs: dict[str, bool] = field(default_factory=dict)
    operators_checked: int = 0
    operators_differ: int = 0
    first_difference: str | None = None
    refusal: str | None = None


def compare_prompt(check: ModelCheck, prompt: Prompt) -> Verdict:
    """A refusal is a verdict too: a rule may hold for the shapes of other prompts."""
    model, verdict = Pretrained(check.model, check.dtype), Verdict(len(prompt.tokens))
    inputs = model.inputs(prompt.tokens)
    with Device(CONFIG, check.backend, check.memory) as device:
        try:
            program = export_module(model.module, inputs)
            compiled = device.compile(program, inputs, match_gpu=True)
        except Error as error:
            verdict.refusal = str(error)
            return verdict
        outputs = {name: digest(x) for name, x in device.run(compiled, inputs).items()}
    verdict.outputs = {name: outputs.get(name) == x for name, x in prompt.outputs.items()}

    names = {(result.path, result.operator) for result in prompt.results}
    pairs = paired(prompt.results, list(_golden_results(program, inputs, names)))
    wrong = [result for result, is_equal in pairs if not is_equal]
    verdict.operators_checked, verdict.operators_differ = len(pairs), len(wrong)
    if wrong:
        verdict.first_difference = _with_kernels(str(wrong[0]), wrong[0])
    elif name := next((name for name, is_equal in verdict.outputs.items() if not is_equal), None):
        verdict.first_difference = f"the output {name!r}, though no operator that was compared"
    return verdict


def paired(
    theirs: Sequence[OperatorResult], ours: Sequence[OperatorResult]
) -> list[tuple[OperatorResult, bool]]:
    """Each of the GPU's results that weftcore has too, and whether it is equal.

    They are found by their place and not by their order, which changes from version to version.
    """
    digests, counts = defaultdict(list), Counter(result.place for result in theirs)
    for result in ours:
        digests[result.place].append(result.digest)
    shared = (result for result in theirs if len(digests[result.place]) >= counts[result.place])
    return [(result, result.digest in digests[result.place]) for result in shared]


def function_differences(functions: Sequence[OperatorResult]) -> list[str]:
    found = []
    for theirs in functions:
        y = eager.apply(theirs.operator, function_arguments(theirs.dtype))
        if OperatorResult.of("", theirs.operator, y).digest != theirs.digest:
            found.append(_with_kernels(f"the function {theirs.operator} in {theirs.dtype}", theirs))
    return found


def _golden_results(
    program: torch.export.ExportedProgram,
    inputs: dict[str, Any],
    names: Collection[tuple[str, str]],
) -> Iterator[OperatorResult]:
    """Of the graph before it is fused, and of the operators that were folded into constants."""
    traced = trace(program, inputs, match_gpu=True)
    feeds = {
        name: feed.convert(traced.arrays[feed.source], traced.graph.types[name].dtype)
        for name, feed in traced.feeds.items()
    }
    tensors = evaluate(traced.graph, feeds, MEASURED.profile)
    for node, value in traced.walk.values.items():
        name = module_path(node), operator_name(node.target)
        if name in names and isinstance(value, torch.Tensor):
            yield OperatorResult.of(*name, as_numpy(node.name, value))
        elif name in names and isinstance(value, GraphTensor) and value.name in tensors:
            yield OperatorResult.of(*name, tensors[value.name])


def _with_kernels(what: str, result: OperatorResult) -> str:
    return what + "".join(f"\n  kernel: {kernel}" for kernel in result.kernels)
