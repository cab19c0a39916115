"""The work of `weftcore run --check-only`."""

import argparse

from weftcore.cli.model_inputs import given_inputs, placeholders
from weftcore.cli.network_jobs import import_as_asked
from weftcore.cli.options import RUN_FILES, chosen_config, chosen_memory, refuse_options
from weftcore.cli.quantized_weights import print_quantized
from weftcore.compiler.ir.needs import fitting_config
from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.host.host_nodes import host_node_facts
from weftcore.golden.spec.errors import Error
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.sources import declared_inputs
from weftcore.studies.data_set.stack import Stack, holds_a_stack
from weftcore.text import counted, printable


def check_model(arguments: argparse.Namespace) -> int:
    """Imports and compiles the model. Whatever cannot run is an `Error`."""
    if arguments.model is None:
        raise Error("--check-only needs a model: weftcore run MODEL.onnx --check-only")
    nothing = "--check-only runs nothing, so it"
    refuse_options(arguments, ("output", *RUN_FILES), f"{nothing} has no file for {{}}")
    of_runs = "labels", "baseline", "batch", "jobs", "scheduler", "slices", "energy"
    refuse_options(arguments, of_runs, f"{nothing} takes no {{}}")
    config, memory = chosen_config(arguments), chosen_memory(arguments)
    declared = declared_inputs(arguments.model)
    if arguments.input:
        inputs = given_inputs(arguments, declared)
        if holds_a_stack(inputs, declared):
            inputs = Stack.of(inputs, declared, None).inputs(0)
    else:
        inputs = placeholders(declared)
    imported = import_as_asked(arguments, arguments.model, inputs)
    with ModelDevice(config or fitting_config(imported.graph), "golden", memory) as device:
        device.place(imported)
    print_quantized(imported.graph)
    if isinstance(imported, ImportedModel):
        print(printable(f"{arguments.model}: every node can run on {device.config}"))
        return 0
    runs = counted(len(imported.parts), "run")
    print(printable(f"{arguments.model}: it takes {runs} of {device.config}, and on the host:"))
    for _, fact in host_node_facts(map(vars, imported.host_nodes)):
        print(printable(f"  {fact}"))
    return 0
