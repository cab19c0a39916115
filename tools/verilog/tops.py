"""The designs that stand alone."""

import math
from collections.abc import Callable, Iterable

from amaranth.lib import wiring

from weftcore import hdl
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.hdl.mma.mma_unit import MmaUnit

FILE_LIST = "files.f"


def _array(config: Config, dataflow: str = "weight") -> wiring.Component:
    if not config.has_array:
        raise Error(
            f"the configuration {config} has an MMA unit and no systolic array: "
            "take the top 'mma', or a configuration such as 'int8'"
        )
    int4 = "int4" in config.array_formats
    return hdl.SystolicArray(config.pe_rows, config.pe_cols, dataflow=dataflow, int4=int4)


def mma_tile(config: Config) -> tuple[int, int, int]:
    """The squarest tile with the `cols` dot products of the accelerator's unit."""
    m = max(side for side in range(1, math.isqrt(config.cols) + 1) if config.cols % side == 0)
    return m, config.cols // m, config.rows


def _mma(config: Config) -> wiring.Component:
    if config.mma is None:
        raise Error(
            f"the configuration {config} has no MMA unit: "
            "take one with a gpu, such as 'volta' or 'hopper'"
        )
    return MmaUnit(config.mma, tile=mma_tile(config))


TOPS: dict[str, Callable[[Config], wiring.Component]] = {
    "accelerator": lambda config: hdl.Accelerator(config),
    "array": _array,
    "output_array": lambda config: _array(config, "output"),
    "mma": _mma,
    "lsu": lambda config: hdl.LoadStoreController(config),
}


def design(top: str, config: Config) -> wiring.Component:
    if top not in TOPS:
        raise Error(f"unknown top {top!r}; choose from {', '.join(TOPS)}")
    return TOPS[top](config)


def file_list(names: Iterable[str]) -> str:
    return "".join(f"{name}\n" for name in names)
