"""What each kind of work takes in energy, as users write it."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from weftcore.errors import naming
from weftcore.golden.spec.config_values import check_keys, in_lower_case, read_table
from weftcore.golden.spec.errors import Error

_BUILT_IN = Path(__file__).with_name("energy.toml")
_SRAM, _DRAM = "sram_pj_per_64_bits", "dram_pj_per_bit"
_SIZE = re.compile(r"([1-9][0-9]{0,8})_kib")


@dataclass(frozen=True)
class EnergyTable:
    """Picojoules for each kind of work, and the `source` of those figures, which reports name.

    Make one with `load` or `from_dict`. docs/memory-and-energy.md has the keys.
    """

    source: str
    mac_pj: Mapping[str, float]
    operation_pj: Mapping[str, float]
    sram_pj_per_64_bits: Mapping[str, float]
    dram_pj_per_bit: Mapping[str, float]

    @classmethod
    def built_in(cls) -> Self:
        """Published figures for 7 nm."""
        return cls.from_dict(_built_in())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file with the keys of `from_dict`."""
        with naming(path):
            return cls.from_dict(read_table(path))

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        """A `source`, and figures that replace the built-in ones. Sizes of SRAM replace all of the
        built-in sizes.
        """
        keys, usual = in_lower_case(table), _built_in()
        check_keys(keys, usual)
        source = keys.get("source")
        if not isinstance(source, str) or not source.strip():
            raise Error('a table must name its source first, as in source = "our 22 nm library"')
        own = {name: _section(name, keys.get(name, {})) for name in usual if name != "source"}
        whole = {name: (name == _SRAM and x) or usual[name] | x for name, x in own.items()}
        rest = "; built-in figures for the rest" * (own != whole)
        return cls(" ".join(source.split()) + rest, **whole)

    @classmethod
    def resolve(cls, table: "EnergyTable | str | os.PathLike[str] | None") -> "EnergyTable":
        """Take a table or the path of a TOML file. None is the built-in table."""
        if table is None:
            return cls.built_in()
        if isinstance(table, str | os.PathLike):
            return cls.load(table)
        if not isinstance(table, EnergyTable):
            raise Error(f"energy must be an EnergyTable or a TOML file, not {table!r}")
        return table

    @property
    def sram_by_kib(self) -> list[tuple[int, float]]:
        """The sizes of SRAM with their figures, from the smallest."""
        return sorted((int(k.removesuffix("_kib")), x) for k, x in self.sram_pj_per_64_bits.items())


@cache
def _built_in() -> dict[str, Any]:
    return read_table(_BUILT_IN)


def _section(name: str, figures: Any) -> dict[str, float]:
    if not isinstance(figures, Mapping):
        raise Error(f"{name} must be a section of figures, [{name}], not {figures!r}")
    figures = in_lower_case({str(key): value for key, value in figures.items()})
    with naming(f"[{name}]"):
        # A user's own part may have any name and standard.
        if name not in (_SRAM, _DRAM):
            check_keys(figures, _built_in()[name])
        if name == _SRAM and (wrong := [key for key in figures if not _SIZE.fullmatch(key)]):
            raise Error(f"{wrong[0]!r} is not a size such as 32_kib")
        return {key: _picojoules(key, value) for key, value in figures.items()}


def _picojoules(key: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e12:
        raise Error(f"{key} must be a number of picojoules, such as 0.25, not {value!r}")
    return math.fabs(value)
