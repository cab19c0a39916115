"""The `weftcore` command.

A command is a module with `add_arguments(parser)` and `run(arguments) -> exit status`. Its
docstring is its help. It imports what is heavy inside `run`, so `--help` is instant.
"""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Any, NoReturn

from weftcore.cli.help_text import Formatter, help_of
from weftcore.golden.spec.errors import Error
from weftcore.reports.text import printable_lines

COMMANDS = {
    "run": "weftcore.cli.run",
    "matmul": "weftcore.cli.matmul",
    "quantize": "weftcore.cli.quantize",
    "verify": "weftcore.cli.verify",
    "verilog": "weftcore.cli.verilog",
    "compile": "weftcore.cli.compile",
    "synth": "weftcore.cli.synth",
    "sweep": "weftcore.cli.sweep",
    "bench": "weftcore.cli.bench",
    "disasm": "weftcore.cli.disasm",
    "explain": "weftcore.cli.explain",
    "gpu-check": "weftcore.cli.gpu_check",
    "doctor": "weftcore.cli.doctor",
}

_EXAMPLES = """examples:
  weftcore run                 # the built-in example, on the RTL
  weftcore run --help          # a command's options and examples
"""

_REFUSED = 2
_SIGNALLED = 128


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(argv)
    except KeyboardInterrupt:
        print("weftcore: interrupted", file=sys.stderr)
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:
        # Python would report the pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + signal.SIGPIPE


def _dispatch(argv: Sequence[str] | None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        return _REFUSED

    try:
        status = import_module(COMMANDS[arguments.command]).run(arguments)
        sys.stdout.flush()
        return status
    except Error as error:
        message = printable_lines(str(error))
    except MemoryError:
        message = "the host is out of memory"
    print(f"weftcore: error: {message}", file=sys.stderr)
    return _REFUSED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_REFUSED, f"weftcore: error: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="weftcore",
        description="An open matrix accelerator in Amaranth HDL.",
        epilog=_EXAMPLES,
        formatter_class=Formatter,
    )
    version = f"weftcore {metadata.version('weftcore')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, module_name in COMMANDS.items():
        module = import_module(module_name)
        texts: dict[str, Any] = help_of(module.__doc__ or "")
        module.add_arguments(commands.add_parser(name, formatter_class=Formatter, **texts))
    return parser
