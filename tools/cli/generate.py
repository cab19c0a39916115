"""Generate text with a language model on the RTL.

MODEL is a name on the Hugging Face hub, a folder, or an ONNX decoder. It needs the extra `pytorch`.
Decoding is greedy, and each token's run is checked, bit for bit, against the golden model.

  weftcore generate HuggingFaceTB/SmolLM2-135M-Instruct --weights int4 \\
      --prompt "What is a systolic array?"
  weftcore generate gpt2 --prompt "Once upon a time" --backend golden
  weftcore generate gpt2 --estimate --position 1000
"""

import argparse

from weftcore.cli.options import (
    LOW_PRECISIONS,
    RUN_FILES,
    add_decoder,
    add_device,
    add_match_gpu,
    add_weights,
    add_workers,
    at_least,
    decoder_preset,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name such as gpt2, or a path; no code from it is run")
    add("--prompt", metavar="TEXT", help="what the model continues or answers")
    add(
        "--tokens",
        type=at_least(1),
        metavar="N",
        help="the most new tokens; the end of the text stops it earlier (default: 16)",
    )
    add("--raw", action="store_true", help="leave out the model's chat template")
    add(
        "--precision",
        choices=["fp16", "bf16", *LOW_PRECISIONS],
        type=str.lower,
        help="the format of the matmuls; fp16 and bf16 are also the cache's, and the others "
        "quantize the model (default: the model's own type, or fp16 for float32)",
    )
    add_match_gpu(parser)
    add("--estimate", action="store_true", help="give the cycles without simulation")
    add_weights(parser)
    add_decoder(parser)
    add("--json", metavar="FILE", help="the report, with every run")
    add_device(parser, usual="llm, or blackwell_mx for a precision of 8 bits or fewer")
    add_workers(parser).add_argument(
        "--slices", type=int, metavar="N", help="simulate each run as N parts at the same time"
    )
    parser.set_defaults(output=None, **dict.fromkeys(RUN_FILES.keys() - {"json"}))


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.generating import estimate, generate

    if arguments.config is None:
        arguments.config = decoder_preset(arguments)
    return estimate(arguments) if arguments.estimate else generate(arguments)
