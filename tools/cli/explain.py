"""Show how one small operator is mapped to the hardware.

It runs the operator, and prints the mathematics, the compiler's loop nest and the commands. The
page of --html also steps through the systolic array, cycle by cycle.

  weftcore explain
  weftcore explain matmul --m 6 --k 8 --n 4 --html matmul.html
  weftcore explain matmul --dataflow output --html output.html
  weftcore explain conv2d --size 56 --channels 64 --filters 64 --config int8
"""

import argparse
import sys
from typing import TYPE_CHECKING

from weftcore.cli.options import (
    RUN_FILES,
    add_config,
    add_files,
    add_memory,
    by_flag,
    chosen_memory,
    refuse_options,
)
from weftcore.reports.exit_status import report_difference

if TYPE_CHECKING:
    from weftcore.golden.spec.config import Config
    from weftcore.studies.explain.operators import Operator

_FILES = {
    "html": "one page, with the array cycle by cycle",
    "json": "the run's report",
    **{name: RUN_FILES[name] for name in ("waves", "program")},
}
_SIZES = {
    "matmul": {
        "m": (8, "rows of a"),
        "k": (8, "terms of each sum"),
        "n": (4, "columns of b"),
    },
    "conv2d": {
        "size": (5, "the image's height and width"),
        "channels": (4, "the image's channels"),
        "filters": (4, "the output's channels"),
        "kernel": (3, "the window's height and width"),
        "stride": (1, "the window's step"),
        "padding": (0, "zeros on each side"),
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "operator", nargs="?", choices=_SIZES, default="matmul", help="(default: matmul)"
    )
    for operator, sizes in _SIZES.items():
        group = parser.add_argument_group(f"the sizes of {operator}")
        for name, (default, meaning) in sizes.items():
            group.add_argument(
                f"--{name}", type=int, metavar="N", help=f"{meaning} (default: {default})"
            )
    parser.add_argument(
        "--dataflow",
        choices=["weight", "output"],
        default="weight",
        type=str.lower,
        help="output: a matmul on the output-stationary array alone (default: weight)",
    )
    device = parser.add_argument_group("the device")
    add_config(device, "tiny")
    device.add_argument(
        "--backend",
        metavar="NAME",
        help="compiled, python or golden (default: compiled; python for the array's page)",
    )
    add_memory(device)
    add_files(parser, "files to write", _FILES)


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.output_files import check_outputs, write_json
    from weftcore.golden.spec.config import Config
    from weftcore.reports.document import run_report
    from weftcore.reports.html import require_page_libraries
    from weftcore.runtime.run import checked_record
    from weftcore.studies.explain.display import page_bytes, print_explanation
    from weftcore.studies.explain.explanation import explain
    from weftcore.studies.explain.operators import Operator
    from weftcore.whole_files import write_whole

    check_outputs(by_flag(arguments, _FILES), [arguments.config, arguments.memory])
    if arguments.html:
        require_page_libraries()
    config = Config.resolve(arguments.config)
    operator = getattr(Operator, arguments.operator)(config, **_sizes(arguments))
    if arguments.dataflow == "output":
        return _explain_output_stationary(arguments, operator, config)
    with_probe = bool(arguments.html) and config.has_array
    explanation = explain(
        operator,
        config,
        arguments.backend,
        with_probe=with_probe,
        waves=arguments.waves,
        memory=chosen_memory(arguments),
    )
    write_json(arguments.json, run_report(checked_record(explanation.run, explanation.comparison)))
    if arguments.program:
        write_whole(arguments.program, bytes(explanation.run.program))
    if arguments.html:
        write_whole(arguments.html, page_bytes(explanation))
    print_explanation(explanation)
    if arguments.html and not with_probe:
        print("weftcore: the page steps through no array, as there is none here", file=sys.stderr)
    return report_difference(explanation.comparison.difference)


def _explain_output_stationary(
    arguments: argparse.Namespace, operator: "Operator", config: "Config"
) -> int:
    from weftcore.cli.output_files import write_json
    from weftcore.reports.document import make_report
    from weftcore.studies.explain.dataflows import compare_dataflows
    from weftcore.studies.explain.display import dataflows_page_bytes, print_dataflows
    from weftcore.whole_files import write_whole

    unused = "program", "memory", "mhz", "memory_size"
    refuse_options(arguments, unused, "--dataflow output runs the array alone, so it takes no {}")
    options = {"with_frames": bool(arguments.html), "waves": arguments.waves}
    dataflows = compare_dataflows(operator, config, arguments.backend, **options)
    write_json(arguments.json, make_report(**dataflows.to_dict()))
    if arguments.html:
        write_whole(arguments.html, dataflows_page_bytes(dataflows))
    print_dataflows(dataflows)
    return report_difference(dataflows.difference)


def _sizes(arguments: argparse.Namespace) -> dict[str, int]:
    given, own = vars(arguments), _SIZES[arguments.operator]
    for other in _SIZES.keys() - {arguments.operator}:
        message = f"{{}} is a size of {other}: weftcore explain {other} ..."
        refuse_options(arguments, _SIZES[other], message)
    return {name: own[name][0] if given[name] is None else given[name] for name in own}
