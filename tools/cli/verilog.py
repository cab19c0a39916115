"""Write a design as an IP folder: Verilog, constraints, C header and testbench.

DIR/files.f lists the Verilog, and `make -C DIR test` runs the testbench in Icarus.

  weftcore verilog --top array --config tiny -o rtl
"""

import argparse
import shlex
from pathlib import Path

from weftcore.cli.options import add_config, add_top
from weftcore.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_top(parser)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to fill")
    add_config(parser)
    parser.add_argument(
        "--prefix", default="weftcore", metavar="NAME", help="of every module (default: weftcore)"
    )


def run(arguments: argparse.Namespace) -> int:
    from weftcore.export.ip.folder import write_ip
    from weftcore.golden.spec.config import Config
    from weftcore.verilog.tops import FILE_LIST

    config = Config.resolve(arguments.config)
    folder = Path(arguments.output)
    write_ip(arguments.top, config, folder, arguments.prefix)
    file_list = folder / FILE_LIST
    files = file_list.read_text().split()
    print(f"Wrote the {arguments.top} of the configuration {config} as {len(files)} Verilog files")
    print(f"They are listed in {printable(str(file_list))}")
    print(printable(f"To test them: make -C {shlex.quote(str(folder))} test"))
    return 0
