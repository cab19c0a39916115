"""The `weftcore` command.

A command is a module with `add_arguments(parser)` and `run(arguments) -> exit status`. Its
docstring is its help. It imports what is heavy inside `run`, so `--help` is instant.
"""

import argparse
import io
import shutil
import sys
import textwrap
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Any, NoReturn

from weftcore.golden.spec.errors import Error
from weftcore.reports.exit_status import REFUSED, exit_status

COMMANDS = {
    "run": "weftcore.cli.run",
    "generate": "weftcore.cli.generate",
    "matmul": "weftcore.cli.matmul",
    "quantize": "weftcore.cli.quantize",
    "verify": "weftcore.cli.verify",
    "verilog": "weftcore.cli.verilog",
    "compile": "weftcore.cli.compile",
    "synth": "weftcore.cli.synth",
    "soc": "weftcore.cli.soc",
    "sweep": "weftcore.cli.sweep",
    "bench": "weftcore.cli.bench",
    "disasm": "weftcore.cli.disasm",
    "explain": "weftcore.cli.explain",
    "gpu-check": "weftcore.cli.gpu_check",
    "doctor": "weftcore.cli.doctor",
}

_EXAMPLES = """examples:
  weftcore run                 # the built-in example, on the RTL
  weftcore explain             # how a small matmul runs, step by step
  weftcore run --help          # a command's options and examples
"""

_MOST_COLUMNS = 80


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return exit_status("weftcore", lambda: _dispatch(argv))


def _dispatch(argv: Sequence[str] | None) -> int:
    parser = _parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        # argparse would point to the list of commands, and not to this one's options.
        command = " ".join(filter(None, [parser.prog, arguments.command]))
        raise Error(f"unrecognized arguments: {' '.join(unknown)} (see `{command} --help`)")
    if arguments.command is None:
        parser.print_help()
        return REFUSED
    return import_module(COMMANDS[arguments.command]).run(arguments)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(REFUSED, f"weftcore: error: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="weftcore",
        description="An open matrix accelerator in Amaranth HDL.",
        epilog=_EXAMPLES,
        formatter_class=_Formatter,
    )
    version = f"weftcore {metadata.version('weftcore')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, module_name in COMMANDS.items():
        module = import_module(module_name)
        texts: dict[str, Any] = _help_of(module.__doc__ or "")
        module.add_arguments(commands.add_parser(name, formatter_class=_Formatter, **texts))
    return parser


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """Leaves the description and the examples as they are, and fits the rest into 80 columns."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=_width())


def _help_of(docstring: str) -> dict[str, str]:
    """The keywords of `add_parser`. A paragraph that is indented holds examples."""
    paragraphs = docstring.strip().split("\n\n")
    examples = [text for text in paragraphs if text.startswith(" ")]
    prose = (
        textwrap.fill(text, _width(), break_on_hyphens=False)
        for text in paragraphs
        if text not in examples
    )
    return {
        "help": paragraphs[0],
        "description": "\n\n".join(prose),
        "epilog": "\n".join(["examples:", *examples]),
    }


def _width() -> int:
    return min(shutil.get_terminal_size().columns, _MOST_COLUMNS)
