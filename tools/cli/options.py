"""Options that several commands share."""

import argparse
import contextlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from weftcore.golden.spec.errors import Error

if TYPE_CHECKING:
    from weftcore.golden.spec.config import Config
    from weftcore.sim.memory_model import MemoryModel

_FITTING = "the smallest preset that fits the job"
LOW_PRECISIONS = ("e4m3", "mxfp8", "mxfp4", "nvfp4")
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


def option_type(
    expected: str, is_valid: Callable[[Any], object], parse: Callable[[str], Any] = float
) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        with contextlib.suppress(ValueError, ArithmeticError):
            if is_valid(value := parse(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return checked


def at_least(least: int) -> Callable[[str], int]:
    return option_type(f"a whole number of at least {least}", lambda x: x >= least, int)


def refuse_options(arguments: argparse.Namespace, names: Iterable[str], message: str) -> None:
    """`message` has a {} for the first of them that was given."""
    for name in names:
        if getattr(arguments, name) not in (None, []):
            raise Error(message.replace("{}", flag(name), 1))


def refuse_quantizing_the_example(arguments: argparse.Namespace) -> None:
    message = "{} quantizes a float model, and the built-in example is INT8 already"
    refuse_options(arguments, ["weights"], message)
    if arguments.precision in LOW_PRECISIONS:
        raise Error(message.format(f"--precision {arguments.precision}"))


def add_files(parser: argparse.ArgumentParser, title: str, files: Mapping[str, str]) -> None:
    group = parser.add_argument_group(title)
    for name, meaning in files.items():
        group.add_argument(flag(name), metavar="FILE", help=meaning)


def add_config(
    parser: "argparse._ActionsContainer", default: str | None = "int8", usual: str = _FITTING
) -> None:
    """With no `default`, the job decides: see `chosen_config`."""
    parser.add_argument(
        "--config",
        default=default,
        metavar="NAME|FILE",
        help=f"a preset such as tiny, int8 or hopper, or a TOML file (default: {default or usual})",
    )


def chosen_config(arguments: argparse.Namespace) -> "Config | None":
    from weftcore.golden.spec.config import Config

    return None if arguments.config is None else Config.resolve(arguments.config)


def decoder_preset(arguments: argparse.Namespace) -> str:
    """For a language model with no --config."""
    return "blackwell_mx" if arguments.precision in LOW_PRECISIONS else "llm"


def add_top(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top",
        default="accelerator",
        metavar="NAME",
        help="accelerator (default), array, output_array, mma or lsu",
    )


def add_workers(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("the workers")
    where = group.add_mutually_exclusive_group()
    where.add_argument(
        "--jobs", type=int, metavar="N", help="local processes (default: one for each CPU core)"
    )
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask cluster, such as tcp://host:8786"
    )
    return group


def add_model_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz, .safetensors, .csv, .png or .jpg file, once for each input",
    )
    parser.add_argument(
        "--format",
        action="append",
        default=[],
        metavar="[NAME=]FORMAT",
        help="convert all inputs, or the one named, to fp32, int64 or the like",
    )
    add_precision(parser)
    add_weights(parser)
    add_image_options(parser)


def add_image_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a PNG or JPEG input").add_argument
    add(
        "--mean",
        type=_numbers,
        metavar="R,G,B",
        help="subtracted from the pixels: one value, or one for each channel (default: 0)",
    )
    add(
        "--std",
        "--deviation",
        type=lambda text: [_positive(number) for number in _numbers(text)],
        metavar="R,G,B",
        help="the standard deviation, which then divides them (default: 1)",
    )
    add(
        "--pixel-max",
        type=_positive,
        metavar="N",
        help="the value of white, before --mean and --std (default: 1)",
    )
    add(
        "--resize",
        choices=["crop", "stretch"],
        type=str.lower,
        help="how an image gets the model's proportions (default: crop)",
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=["fp16", "bf16", "tf32", *LOW_PRECISIONS],
        type=str.lower,
        help="the format in which floats enter the matrix engine; the last four quantize the "
        "model (default: the model's own type, with tf32 for float32)",
    )


def add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        choices=["int4", "int8"],
        type=str.lower,
        help="quantize the matrices of a float model, in blocks of 32 with a 16-bit scale",
    )


def add_match_gpu(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--match-gpu",
        action="store_true",
        help="give the bits of eager PyTorch on an H100, and refuse what has no rule for that",
    )


def add_memory_size(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--memory-size",
        type=_memory_size,
        metavar="SIZE",
        help="the device's memory, such as 512M or 4G (default: 1G)",
    )


def add_memory(parser: "argparse._ActionsContainer") -> None:
    add_dram(parser, "for times in seconds")
    add_memory_size(parser)


def add_dram(parser: "argparse._ActionsContainer", use_of_clock: str) -> None:
    parser.add_argument(
        "--memory",
        type=_memory_name,
        metavar="NAME|FILE",
        help="ddr3-1600, ddr4-3200, lpddr4-2400, hbm2 or a TOML file (default: ideal)",
    )
    parser.add_argument(
        "--mhz",
        type=option_type("a clock of 1 to 10000 MHz, such as 400", lambda x: 1 <= x <= 10_000),
        metavar="N",
        help=f"the accelerator's clock, {use_of_clock} (default: 400 with a DRAM)",
    )


def add_latency(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--latency",
        type=int,
        metavar="CYCLES",
        help="the memory's latency (default: 64, or 16 on top of a DRAM's own)",
    )


def chosen_memory(arguments: argparse.Namespace) -> "MemoryModel":
    """From those of the memory's options that the command has."""
    from weftcore.sim.memory_model import MemoryModel

    names = {"latency": "latency", "stall": "stall", "size": "memory_size"}
    names |= {"part": "memory", "clock_mhz": "mhz"}
    given = {key: getattr(arguments, name, None) for key, name in names.items()}
    return MemoryModel().replace(
        **{key: value for key, value in given.items() if value is not None}
    )


def add_decoder(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--context",
        type=at_least(1),
        metavar="N",
        help="the tokens that the KV cache holds, at most the model's own (default: 2048)",
    )
    parser.add_argument(
        "--position",
        type=at_least(0),
        metavar="N",
        help="the position of the token to measure, from 0 (default: the last of the context)",
    )


def add_device(
    parser: argparse.ArgumentParser, config: str | None = None, usual: str = _FITTING
) -> None:
    device = parser.add_argument_group("the device")
    add_config(device, config, usual)
    device.add_argument(
        "--backend",
        metavar="NAME",
        help="compiled: the RTL in Verilator; python: the RTL in Amaranth's simulator; golden: a "
        "model with no cycles (default: compiled, or python without Verilator)",
    )
    add_memory(device)
    add_latency(device)
    device.add_argument(
        "--stall",
        type=float,
        metavar="CHANCE",
        help="the chance that a channel of the memory pauses in a cycle (default: 0)",
    )
    device.add_argument(
        "--energy", metavar="FILE", help="a TOML table of picojoules, in place of the built-in one"
    )
    device.add_argument(
        "--host-pace",
        type=int,
        default=0,
        metavar="CYCLES",
        help="the host's time to produce one command (default: 0)",
    )
    device.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="NAME",
        help="turn off one of the compiler's optimisations, such as prefetch, or all",
    )


def add_simulation(parser: argparse.ArgumentParser) -> None:
    """The options that `Simulation` reads."""
    parser.add_argument(
        "--layers",
        action="store_true",
        help="list every layer, also of a long model",
    )
    add_device(parser)
    add_files(parser, "more files to write", RUN_FILES)


def _memory_name(text: str) -> str:
    if re.fullmatch(r"[\d.,_ ]+([kmgt]i?)?b?", text.strip(), re.IGNORECASE):
        raise argparse.ArgumentTypeError(f"{text!r} is a size, which --memory-size takes")
    return text


def _memory_size(text: str) -> int:
    """Rounded up to whole pages."""
    from weftcore.golden.spec.memory_sizes import LARGEST_MEMORY_BYTES, parse_size, spell_size
    from weftcore.sim.memory_model import PAGE_BYTES

    try:
        size = parse_size(text)
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if not PAGE_BYTES <= size <= LARGEST_MEMORY_BYTES:
        limits = f"{spell_size(PAGE_BYTES)} to {spell_size(LARGEST_MEMORY_BYTES)}"
        raise argparse.ArgumentTypeError(f"a memory has {limits}, not {spell_size(size)}")
    return size + -size % PAGE_BYTES


def _split_numbers(text: str) -> list[float]:
    """Also in the brackets of a list that was copied from Python."""
    return [float(word) for word in text.strip("[]() ").replace(",", " ").split()]


_numbers = option_type(
    "numbers such as 0.485,0.456,0.406", lambda x: x and all(map(math.isfinite, x)), _split_numbers
)
_positive = option_type("a number above 0", lambda x: 0 < x < math.inf)
