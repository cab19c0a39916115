"""Measure utilization on the RTL, and the speed of the tools.

Every result is checked against the golden model. The JSON accounts for each idle cycle by cause.
With no name, the benchmarks that need no download run; `all` runs every one. The exit status
is 1 if a figure misses its target.

  weftcore bench
  weftcore bench resnet18 latency --models . --json bench.json
"""

import argparse
from dataclasses import asdict
from pathlib import Path

from weftcore.golden.spec.errors import Error
from weftcore.reports.exit_status import FALLS_SHORT, report_difference


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="see docs/performance.md")
    parser.add_argument(
        "--models", default=".", metavar="DIR", help="where the ResNets and photo.npy are"
    )
    parser.add_argument("--json", metavar="FILE", help="every figure, with its details")


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.output_files import check_outputs, write_json
    from weftcore.reports.document import make_report
    from weftcore.studies.benchmarks.suite import QUICK, benchmarks
    from weftcore.studies.benchmarks.workloads import WrongResult

    known = benchmarks(Path(arguments.models))
    if unknown := [name for name in arguments.names if name not in ("all", *known)]:
        raise Error(f"unknown benchmark {unknown[0]!r}; choose from all, {', '.join(known)}")
    names = list(known) if "all" in arguments.names else arguments.names or QUICK
    check_outputs({"--json": arguments.json}, [])
    # Refuse now, and not after minutes of other benchmarks.
    for name in names:
        for check in known[name].needs:
            check()

    figures = []
    try:
        for name in names:
            for figure in known[name].run():
                print(figure, flush=True)
                figures.append({"benchmark": name, **asdict(figure), "is_met": figure.is_met})
    except WrongResult as error:
        return report_difference(str(error))
    finally:
        # What was measured before a failure is kept.
        if figures:
            write_json(arguments.json, make_report(figures=figures))
    return 0 if all(figure["is_met"] for figure in figures) else FALLS_SHORT
