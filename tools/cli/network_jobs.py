"""From the options of `weftcore run` to an imported model with its inputs."""

import argparse
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from weftcore.cli.images import ImageOptions
from weftcore.cli.model_inputs import given_inputs, parse_inputs
from weftcore.cli.options import (
    chosen_config,
    chosen_memory,
    refuse_options,
    refuse_quantizing_the_example,
)
from weftcore.cli.simulation import Simulation
from weftcore.compiler.backend.program import Program
from weftcore.example import digits
from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.onnx.model_file import model_files
from weftcore.golden.spec.errors import Error
from weftcore.reports.errors import LayerErrors
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.sources import declared_inputs, import_source, plan_with_host, source_files
from weftcore.runtime.split_model import SplitModel
from weftcore.studies.data_set.arrays import holds_one_array
from weftcore.studies.data_set.layer_errors import FloatTensors
from weftcore.studies.data_set.stack import Arrays, Stack, holds_a_stack

if TYPE_CHECKING:
    from weftcore.frontend.host.plan import Plan


@dataclass(frozen=True)
class Job:
    """With a `stack`, the model is imported for one batch of it, and `inputs` is the first."""

    simulation: Simulation
    imported: "ImportedModel | Plan"
    inputs: Arrays
    stack: Stack | None

    @property
    def stack_sizes(self) -> dict[str, Any]:
        """The report's key `stack`, if there is one."""
        sizes = ("samples", "batch", "runs", "padding")
        return {"stack": {name: getattr(self.stack, name) for name in sizes}} if self.stack else {}

    @property
    def batch(self) -> int:
        """The samples of one run. Without a stack, the first axis that all its tensors share."""
        if self.stack:
            return min(self.stack.batch, self.stack.samples)
        outputs = self.imported.output_types.values()
        shapes = [*(x.shape for x in self.inputs.values()), *(x.shape for x in outputs)]
        sizes = {shape[0] if len(shape) > 1 else 1 for shape in shapes}
        return sizes.pop() if len(sizes) == 1 else 1

    @property
    def host_nodes(self) -> list[dict[str, str]]:
        """The report's key `host_nodes`, before any run."""
        if isinstance(self.imported, ImportedModel):
            return []
        return [asdict(node) for node in self.imported.host_nodes]

    def program_on(self, device: ModelDevice) -> Program:
        return device.place(self.imported).program

    def errors_of(
        self, model: CompiledModel | SplitModel, is_run_here: bool
    ) -> Callable[[], LayerErrors]:
        """Runs a page's baseline now, so that whatever is wrong shows before the simulation."""
        arguments = self.simulation.arguments
        if arguments.html is None:
            return lambda: LayerErrors("")
        floats = FloatTensors(model, self.inputs, arguments.baseline)
        return lambda: floats.errors(model.tensors() if is_run_here else {})


def example_job(arguments: argparse.Namespace, count: int | None) -> tuple[Job, Any]:
    options = ("input", "format", "labels", "baseline", *vars(ImageOptions()))
    refuse_options(arguments, options, "{} needs a model: weftcore run MODEL.onnx --input FILE")
    refuse_quantizing_the_example(arguments)
    inputs, labels = digits.held_out(count)
    return _job(Simulation(arguments, []), str(digits.MODEL), inputs), labels


def model_job(arguments: argparse.Namespace) -> Job:
    if arguments.digits is not None:
        raise Error("--digits belongs to the built-in example, and a model was given")
    if arguments.baseline is not None and arguments.labels is None and arguments.html is None:
        raise Error("--baseline is for accuracies and errors, so it needs --labels or --html")
    declared = declared_inputs(arguments.model)
    options = parse_inputs(arguments.input, declared)
    files = [*source_files(arguments.model), *(option.path for option in options)]
    if arguments.labels is not None:
        # The path follows any of its equals signs, or none.
        parts = arguments.labels.split("=")
        files += [os.path.expanduser("=".join(parts[start:])) for start in range(len(parts))]
    if arguments.baseline is not None:
        files += model_files(arguments.baseline)
    return _job(Simulation(arguments, files), arguments.model, given_inputs(arguments, declared))


def _job(simulation: Simulation, path: str, inputs: Arrays) -> Job:
    arguments, declared, stack = simulation.arguments, declared_inputs(path), None
    # An open first axis need not hold samples, unless one of these options says that it does.
    is_asked = arguments.labels is not None or arguments.batch is not None
    if is_asked or holds_a_stack(inputs, declared):
        stack = Stack.of(inputs, declared, arguments.batch)
        inputs = stack.inputs(0)
    imported = import_as_asked(arguments, path, inputs)
    if stack:
        stack.check_outputs({name: kind.shape for name, kind in imported.output_types.items()})
    if holds_one_array(arguments.output) and len(imported.output_types) > 1:
        raise Error(
            f"-o {arguments.output}: such a file holds one array, and the model "
            f"has {len(imported.output_types)} outputs; name a .npz file"
        )
    return Job(simulation, imported, inputs, stack)


def import_as_asked(
    arguments: argparse.Namespace, path: str, inputs: Arrays
) -> "ImportedModel | Plan":
    """A model that needs no host stays whole, so that workers can share its runs."""
    settings = arguments.precision, chosen_config(arguments), chosen_memory(arguments).size
    settings += (arguments.weights,)
    match_gpu = arguments.match_gpu
    if arguments.on_host:
        plan = plan_with_host(path, inputs, *settings, match_gpu=match_gpu)
        if plan.host_nodes:
            return plan
    return import_source(path, inputs, *settings, match_gpu=match_gpu)
