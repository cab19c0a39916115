"""Run one model on many configurations, and plot time, area and energy.

Each --vary is one axis of a grid. Finished points are saved in DIR, so a repeated command does only
those that are missing.

  weftcore sweep model.onnx --vary rows=8,16,32 --vary scratchpad_kib=64,256
  weftcore sweep model.onnx --vary rows,cols=8,16,32:16 --estimate
  weftcore sweep model.onnx --vary lanes=1,2 --config tiny --synth asic \\
      --scheduler tcp://host:8786
  weftcore sweep gpt2 --position 128 --vary memory=ddr3-1600,hbm2 --estimate
  weftcore sweep --show sweep/sweep.json --plot front.pdf
"""

import argparse

from weftcore.cli.options import add_decoder, add_device, add_model_inputs, add_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        metavar="MODEL",
        help="as for run or generate (default: the built-in example)",
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "--vary",
        action="append",
        metavar="KEY=A,B",
        help="a key of the configuration, or preset, memory, mhz, latency or stall; "
        "KEY,KEY=A,B:C moves two keys together",
    )
    what.add_argument("--show", metavar="FILE.json", help="open a finished sweep, and run nothing")
    add("--estimate", action="store_true", help="give the cycles without simulation")
    add(
        "--synth",
        nargs="?",
        const="asic",
        choices=["asic", "ecp5"],
        type=str.lower,
        help="take the area from synthesis (default: from a rough model)",
    )
    add_model_inputs(parser)
    add("--batch", type=int, metavar="N", help="take only the first N samples of the inputs")
    add_decoder(parser.add_argument_group("one token of a language model, as for generate"))
    files = parser.add_argument_group("the files")
    files.add_argument("-o", "--output", metavar="DIR", help="for all of them (default: sweep)")
    files.add_argument("--csv", metavar="FILE", help="in place of DIR/sweep.csv")
    files.add_argument("--json", metavar="FILE", help="in place of DIR/sweep.json")
    files.add_argument("--plot", metavar="FILE", help="in place of DIR/sweep.svg; or .png or .pdf")
    add_device(parser)
    add_workers(parser)


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.sweeping import run_sweep, show_sweep

    return run_sweep(arguments) if arguments.show is None else show_sweep(arguments)
