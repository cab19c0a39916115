"""A report of `weftcore soc`, for the terminal."""

import shlex
import textwrap
from pathlib import Path

from weftcore.reports.document import Report
from weftcore.reports.synthesis import HEADINGS
from weftcore.text import aligned, printable, printable_lines


def print_soc(report: Report, subject: str, folder: Path | None) -> None:
    print(printable(f"{subject}, in the SoC of the board {report['board']}"))
    if "uart" in report:
        _print_run(report)
    if folder is not None:
        print(printable(f"The files are in {folder}"))
    if "clock_mhz" in report and folder is not None:
        _print_bitstream(report, folder)


def _print_run(report: Report) -> None:
    print(f"\nThe UART\n{textwrap.indent(printable_lines(report['uart']), '  ')}")
    for output in report["outputs"]:
        if classes := output["top_classes"]:
            best = ", ".join(f"{one['index']} ({one['score']:.4g})" for one in classes)
            print(printable(f"The greatest of {output['name']}: {best}"))
    if report["cycles"]:
        ratio = report["host_cycles"] / report["cycles"]
        print(f"weftcore_run took {ratio:.2f} times the accelerator's cycles")


def _print_bitstream(report: Report, folder: Path) -> None:
    rows = [["", "Used", "Available"]]
    for kind, count in report["utilization"].items():
        rows.append([HEADINGS[kind], f"{count['used']:,}", f"{count['available']:,}"])
    print(f"\n{aligned(rows)}\n")
    print(
        f"Clock: {report['clock_mhz']:.1f} MHz after routing; the board's is {report['goal_mhz']}"
    )
    if not report["meets_timing"]:
        print("The bitstream misses its timing: try another --seed, or a smaller configuration.")
        return
    bitstream, firmware = (shlex.quote(str(folder / report[x])) for x in ("bitstream", "firmware"))
    print("\nThis SoC has not been run on a board. To try it:")
    print(printable(f"  openFPGALoader --board {report['board']} {bitstream}"))
    print(printable(f"  litex_term /dev/ttyUSB0 --speed {report['baud_rate']} --kernel {firmware}"))
