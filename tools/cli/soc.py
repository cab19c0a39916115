"""Build a RISC-V SoC with the accelerator, and firmware that runs a model.

A simulated board runs the firmware in Verilator, and its outputs are checked against the golden
model. For an FPGA, DIR gets a bitstream. The exit status is 1 if an output differs, or the FPGA
misses its clock rate.

  weftcore soc --board sim --config tiny
  weftcore soc model.onnx --input x.npy --board sim --json soc.json
  weftcore soc model.onnx --input x.npy --board ulx3s -o ulx3s
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from weftcore.cli.options import (
    add_config,
    add_model_inputs,
    at_least,
    refuse_options,
    refuse_quantizing_the_example,
)
from weftcore.golden.spec.errors import Error
from weftcore.reports.exit_status import FALLS_SHORT, report_difference

if TYPE_CHECKING:
    from weftcore.studies.data_set.stack import Arrays


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="an .onnx file, or PyTorch's .pt2; without one, a CNN on a handwritten digit",
    )
    parser.add_argument(
        "--board",
        default="sim",
        metavar="NAME",
        help="sim (default); ulx3s, the ULX3S-85F; or ulx3s-sim, with that board's DRAM",
    )
    add_config(parser, "tiny")
    parser.add_argument(
        "-o", "--output", metavar="DIR", help="for the Verilog, the firmware and the bitstream"
    )
    parser.add_argument("--json", metavar="FILE", help="the report")
    parser.add_argument(
        "--only-files", action="store_true", help="write DIR, with no simulation and no bitstream"
    )
    parser.add_argument(
        "--seed", type=at_least(0), metavar="N", help="for an FPGA's placer (default: 1)"
    )
    add_model_inputs(parser)


def run(arguments: argparse.Namespace) -> int:
    from weftcore.export.soc.boards import find_board
    from weftcore.golden.spec.config import Config

    board, config = find_board(arguments.board), Config.resolve(arguments.config)
    if arguments.output is None and (board.fpga or arguments.only_files):
        option = "--only-files" if arguments.only_files else f"--board {board.name}"
        raise Error(f"{option} needs a folder for its files: add -o DIR")
    if arguments.only_files or not board.fpga:
        refuse_options(arguments, ["seed"], "{} is for an FPGA's placer, which does not run")

    from weftcore.cli.output_files import write_json
    from weftcore.cli.quantized_weights import print_quantized
    from weftcore.example import digits
    from weftcore.export.soc.flow import build_soc, check_board
    from weftcore.reports.document import describe_outputs, make_report
    from weftcore.reports.soc import print_soc
    from weftcore.runtime.sources import import_source

    path, inputs = arguments.model or str(digits.MODEL), _inputs(arguments)
    check_board(board, config, only_files=arguments.only_files)
    model = import_source(path, inputs, arguments.precision, config, weights=arguments.weights)
    print_quantized(model.graph)
    folder = None if arguments.output is None else Path(arguments.output)
    seed = 1 if arguments.seed is None else arguments.seed
    facts, outputs = build_soc(
        model, inputs, board, config, folder, seed=seed, only_files=arguments.only_files
    )
    report = make_report(**facts, outputs=describe_outputs(outputs))
    write_json(arguments.json, report)
    print_soc(report, f"{arguments.model or 'The built-in example'} on {config}", folder)
    if not report.get("meets_timing", True):
        return FALLS_SHORT
    return report_difference(report.get("difference"))


def _inputs(arguments: argparse.Namespace) -> "Arrays":
    """It also checks that --json replaces none of their files, and none of those of -o."""
    from weftcore.cli.images import ImageOptions
    from weftcore.cli.model_inputs import given_inputs, parse_inputs, random_inputs
    from weftcore.cli.output_files import check_outputs
    from weftcore.example import digits
    from weftcore.export.soc.flow import FOLDER_ENTRIES
    from weftcore.runtime.sources import declared_inputs, source_files

    files, of_inputs = [arguments.config], ("format", *vars(ImageOptions()))
    if arguments.model is None:
        advice = "{} needs a model: weftcore soc MODEL.onnx --input FILE"
        refuse_options(arguments, ("input", *of_inputs), advice)
        refuse_quantizing_the_example(arguments)
        inputs = digits.held_out(1)[0]
    else:
        declared = declared_inputs(arguments.model)
        files += source_files(arguments.model)
        files += [option.path for option in parse_inputs(arguments.input, declared)]
        if arguments.input:
            inputs = given_inputs(arguments, declared)
        else:
            refuse_options(arguments, of_inputs, "{} needs --input FILE")
            inputs = random_inputs(declared)
            print("Taking random inputs (--input gives true ones)")
    check_outputs({"--json": arguments.json}, files, arguments.output)
    if arguments.json and arguments.output is not None:
        report = Path(arguments.json).resolve()
        for name in FOLDER_ENTRIES:
            if report.is_relative_to(Path(arguments.output, name).resolve()):
                raise Error(f"--json {arguments.json}: -o writes {name} there; name another file")
    return dict(inputs)
