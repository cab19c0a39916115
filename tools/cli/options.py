"""Options that several commands share."""

import argparse
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weftcore.golden.spec.config import Config

DEFAULT_PRECISION = "fp16"
# What a run can write beside its result, with each option's help.
RUN_FILES = {
    "json": "the report",
    "html": "the report as one page, with plots",
    "trace": "the timeline, as JSON for Perfetto",
    "waves": "every signal, as .vcd or .fst",
    "program": "the commands, for `weftcore disasm`",
}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def by_flag(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, str | None]:
    return {flag(name): getattr(arguments, name) for name in names}


def add_files(parser: argparse.ArgumentParser, title: str, files: Mapping[str, str]) -> None:
    group = parser.add_argument_group(title)
    for name, meaning in files.items():
        group.add_argument(flag(name), metavar="FILE", help=meaning)


def add_config(parser: "argparse._ActionsContainer", default: str | None = "int8") -> None:
    """With no `default`, the job decides: see `chosen_config`."""
    usual = default or "the smallest of int8, hopper and full that fits the job"
    parser.add_argument(
        "--config",
        default=default,
        metavar="NAME|FILE",
        help=f"a preset or a TOML file (default: {usual})",
    )


def chosen_config(arguments: argparse.Namespace) -> "Config | None":
    from weftcore.golden.spec.config import Config

    return None if arguments.config is None else Config.resolve(arguments.config)


def add_top(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top",
        default="accelerator",
        metavar="NAME",
        help="accelerator (default), array, mma or lsu",
    )


def add_workers(parser: argparse.ArgumentParser) -> None:
    where = parser.add_argument_group("the workers").add_mutually_exclusive_group()
    where.add_argument(
        "--jobs", type=int, metavar="N", help="local processes (default: one for each core)"
    )
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask cluster, such as tcp://host:8786"
    )


def add_model_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz, .safetensors or .csv file, once for each of the model's inputs",
    )
    parser.add_argument(
        "--format",
        action="append",
        default=[],
        metavar="[NAME=]FORMAT",
        help="convert all inputs, or the one named, to fp32, int64 or the like",
    )
    add_precision(parser, "the format in which floats enter the matrix engine")


def add_precision(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--precision",
        choices=["fp16", "bf16", "tf32"],
        type=str.lower,
        default=DEFAULT_PRECISION,
        help=f"{meaning} (default: {DEFAULT_PRECISION})",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    device = parser.add_argument_group("the device")
    add_config(device, None)
    device.add_argument(
        "--backend",
        metavar="NAME",
        help="compiled, python or golden (default: compiled, or python without Verilator)",
    )
    device.add_argument(
        "--latency", type=int, metavar="CLOCKS", help="the memory's latency (default: 64)"
    )
    device.add_argument(
        "--stall",
        type=float,
        metavar="CHANCE",
        help="the chance that a channel of the memory pauses in a clock (default: 0)",
    )
    device.add_argument(
        "--host-pace",
        type=int,
        default=0,
        metavar="CLOCKS",
        help="the host's time to produce one command (default: 0)",
    )
    device.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="NAME",
        help="an optimisation that the compiler is not to use, or all",
    )


def add_simulation(parser: argparse.ArgumentParser) -> None:
    """The options that `Simulation` reads."""
    add_device(parser)
    add_files(parser, "more files to write", RUN_FILES)
