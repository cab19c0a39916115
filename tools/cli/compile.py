"""Compile an ONNX model or a .pt2 file for a host with no Python.

DIR gets the commands, the packed weights, their manifest and a C driver. The shapes of the inputs
are those that the model states, or those of the arrays given with --input.

  weftcore compile model.onnx --config tiny -o model
"""

import argparse
from pathlib import Path

from weftcore.cli.options import (
    add_config,
    add_dram,
    add_latency,
    add_match_gpu,
    add_precision,
    add_weights,
    chosen_config,
    chosen_memory,
)
from weftcore.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx file, or PyTorch's .pt2")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to fill")
    add_config(parser, None)
    add_precision(parser)
    add_weights(parser)
    add_match_gpu(parser)
    shapes = parser.add_mutually_exclusive_group()
    shapes.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="an array or an image with the shape of an input, once for each",
    )
    shapes.add_argument(
        "--batch", type=int, metavar="N", help="the first dimension, if it is open (default: 1)"
    )
    memory = parser.add_argument_group("the memory that the program is to be quickest on")
    add_dram(memory, "against the DRAM's")
    add_latency(memory)


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.images import ImageOptions
    from weftcore.cli.model_inputs import batch_of_zeros, parse_inputs, read_inputs
    from weftcore.cli.quantized_weights import print_quantized
    from weftcore.compiler.ir.needs import fitting_config
    from weftcore.export.ip.model_folder import write_model
    from weftcore.export.ip.model_header import c_name
    from weftcore.runtime.sources import declared_inputs, import_source

    config, declared = chosen_config(arguments), declared_inputs(arguments.model)
    memory = chosen_memory(arguments).timing
    if arguments.input:
        inputs = read_inputs(parse_inputs(arguments.input, declared), declared, ImageOptions())
    else:
        inputs = batch_of_zeros(declared, arguments.batch)
    model = import_source(
        arguments.model,
        inputs,
        arguments.precision,
        config,
        weights=arguments.weights,
        match_gpu=arguments.match_gpu,
    )
    config = config or fitting_config(model.graph)
    manifest = write_model(model, config, Path(arguments.output), memory)

    print(printable(f"Compiled {arguments.model} for the configuration {config}"))
    print_quantized(model.graph)
    print(
        f"{manifest['commands']['count']:,} commands, {manifest['weights']['bytes']:,} bytes of "
        f"weights, {manifest['memory_bytes']:,} bytes of memory in all"
    )
    for side in ("input", "output"):
        for number, tensor in enumerate(manifest[f"{side}s"]):
            kind = f"{tensor['dtype']} {tensor['shape']}"
            print(printable(f"  {side} {number}: {tensor['name']}, {kind}"))
    header = Path(arguments.output) / "model.h"
    print(printable(f"{header} defines {c_name(arguments.model)} for the C driver"))
    return 0
