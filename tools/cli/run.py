"""Run an ONNX model or a .pt2 file on the RTL, or the built-in example.

Every layer's result is checked, bit for bit, against the golden model.

  weftcore run
  weftcore run resnet18_int8.onnx --input photo.npy -o scores.npz
  weftcore run model.onnx --input tokens.npz --precision bf16
  weftcore run model_int8.onnx --input images.npy --labels labels.csv \\
      --baseline model.onnx
  weftcore run --html report.html --trace trace.json
  weftcore run model.onnx --check-only
  weftcore run detector.onnx --input photo.npy --on-host
  weftcore run resnet50_int8.onnx --input photo.npy --slices 8
"""

import argparse

from weftcore.cli.options import add_match_gpu, add_model_inputs, add_simulation, add_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="an .onnx file, or PyTorch's .pt2; without one, a CNN on handwritten digits",
    )
    add_model_inputs(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT.npz", help="the outputs, keyed by the model's names"
    )
    parser.add_argument(
        "--on-host",
        action="store_true",
        help="run the nodes that the device cannot in ONNX Runtime, and count no cycles for them",
    )
    add_match_gpu(parser)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--check-only", action="store_true", help="list the nodes that cannot run, and run nothing"
    )
    instead.add_argument(
        "--estimate", action="store_true", help="give the cycles without simulation"
    )
    parser.add_argument(
        "--digits", type=int, metavar="N", help="how many digits the built-in example classifies"
    )
    data = parser.add_argument_group("many samples, stacked along the first axis")
    data.add_argument(
        "--labels", metavar="[OUTPUT=]FILE", help="each sample's class, to report the accuracy"
    )
    data.add_argument(
        "--baseline",
        metavar="FLOAT.onnx",
        help="the float model to compare with (default: this one, with no activation rounded)",
    )
    data.add_argument(
        "--batch", type=int, metavar="N", help="samples in each run, if the model leaves that open"
    )
    add_simulation(parser)
    add_workers(parser).add_argument(
        "--slices", type=int, metavar="N", help="simulate each run as N parts at the same time"
    )


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.model_check import check_model
    from weftcore.cli.networks import estimate, run_example, run_model

    if arguments.check_only:
        return check_model(arguments)
    if arguments.estimate:
        return estimate(arguments)
    return run_example(arguments) if arguments.model is None else run_model(arguments)
