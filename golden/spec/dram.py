"""DRAM parts as data: their geometry, and their timings in clocks of the DRAM."""

import dataclasses
import math
import numbers
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.config_values import check_keys, in_lower_case, means_a_file, read_table
from weftcore.golden.spec.errors import Error

# An index of a beat, a bank or a column is a field of the address.
_POWERS_OF_TWO = {
    "width_bits": (8, 1024),
    "burst_length": (2, 64),
    "banks": (1, 256),
    "bank_groups": (1, 16),
    "row_bytes": (64, 1 << 20),
}
_RANGES = {"data_rate": (20, 100_000), "queue_depth": (1, 1024), "turnaround": (0, 1000)}
_TIMING_RANGE = 1, 1_000_000
# These have an `_s` and an `_l`, and in the data sheet of a part without bank groups neither.
_PAIRED = ("ccd", "rrd", "wtr")
_TIME = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*([nuµμ])s")


@dataclass(frozen=True, kw_only=True, repr=False)
class DramPart:
    """One channel and one rank of double-data-rate DRAM. docs/memory-and-energy.md has the keys.

    `data_rate` is in millions of transfers a second. `cl` to `refi` are JEDEC's timings, and `_s`
    and `_l` hold between bank groups and within one. The data bus rests for `turnaround` clocks
    between a read and a write. The controller chooses among `queue_depth` accesses each way.

    A timing may be given as a time, such as "13.75 ns", and is then turned into clocks.
    """

    name: str
    standard: str
    data_rate: int
    width_bits: int
    burst_length: int
    banks: int
    bank_groups: int
    row_bytes: int
    cl: int
    cwl: int
    rcd: int
    rp: int
    ras: int
    rtp: int
    wr: int
    wtr_s: int
    wtr_l: int
    ccd_s: int
    ccd_l: int
    rrd_s: int
    rrd_l: int
    faw: int
    rfc: int
    refi: int
    turnaround: int = 2
    queue_depth: int = 64

    def __post_init__(self) -> None:
        for key in ("name", "standard"):
            if not isinstance(text := getattr(self, key), str) or not text.strip():
                raise Error(f"{key} must be text, not {text!r}")
        object.__setattr__(self, "standard", self.standard.strip().lower())
        for key in NUMBERS:
            low, high = (_POWERS_OF_TWO | _RANGES).get(key, _TIMING_RANGE)
            value = getattr(self, key)
            value = whole_number(
                key, self._clocks(key, value) if key in _TIMINGS else value, low, high
            )
            if key in _POWERS_OF_TWO and value.bit_count() != 1:
                raise Error(f"{key} must be a power of two, not {value}")
            object.__setattr__(self, key, value)
        pairs = [(f"{key}_s", f"{key}_l") for key in _PAIRED]
        for less, more in (*pairs, ("bank_groups", "banks"), ("rcd", "ras")):
            if (low := getattr(self, less)) > (high := getattr(self, more)):
                raise Error(f"{less} = {low} must not exceed {more} = {high}")
        if self.burst_bytes > self.row_bytes:
            raise Error(f"a burst of {self.burst_bytes} bytes exceeds row_bytes = {self.row_bytes}")
        waits = self.ras, self.rp, self.rtp, self.wr, self.wtr_l, self.ccd_l, self.rrd_l, self.faw
        busy = self.rfc + sum(waits) + self.cl + self.cwl + self.burst_length + self.turnaround
        if self.refi <= 2 * busy:
            raise Error(
                f"refi = {self.refi} leaves too little time between refreshes: with these timings "
                f"it must exceed {2 * busy}. All are in clocks of the DRAM"
            )

    def _clocks(self, key: str, timing: Any) -> Any:
        """`refi` is the most that the part allows, and every other timing the least."""
        if not isinstance(timing, str | float):
            return timing
        if not (time := _TIME.fullmatch(str(timing).strip().lower())):
            raise Error(
                f'{key} must be a whole number of clocks, or a time such as "13.75 ns", '
                f"not {timing!r}"
            )
        microseconds = Fraction(time[1]) / (1000 if time[2] == "n" else 1)
        return (math.floor if key == "refi" else math.ceil)(microseconds * self.data_rate / 2)

    def __repr__(self) -> str:
        if DRAM_PARTS.get(self.name) == self:
            return f"DramPart.resolve({self.name!r})"
        return f"DramPart({', '.join(f'{k}={v!r}' for k, v in self.to_dict().items())})"

    @classmethod
    def resolve(cls, part: "DramPart | str | os.PathLike[str]") -> "DramPart":
        """Take a part, a part's name or the path of a TOML file."""
        if isinstance(part, DramPart):
            return part
        if not isinstance(part, str | os.PathLike):
            raise Error(f"expected a DramPart, a part's name or a TOML file, not {part!r}")
        if not means_a_file(part, DRAM_PARTS):
            return _preset(part)
        path = Path(part)
        try:
            return cls._from_table(read_table(path), path.stem)
        except Error as error:
            raise Error(f"{path}: {error}") from error

    @classmethod
    def _from_table(cls, table: Mapping[str, Any], name: str) -> "DramPart":
        """`preset` names the part that the keys change."""
        given: dict[str, Any] = {}
        for spelled, value in in_lower_case(table).items():
            for key in _keys_meant(spelled):
                if key in given:
                    raise Error(f"the key {key!r} is given twice")
                given[key] = value
        keys = {"name": name} | given
        if "preset" in keys:
            return _preset(keys.pop("preset")).replace(**keys)
        needed = (x.name for x in dataclasses.fields(cls) if x.default is dataclasses.MISSING)
        if missing := [key for key in needed if key not in keys]:
            raise Error(f"it lacks {', '.join(missing)}: add them, or a preset that has them")
        return cls(**dict[str, Any](keys))

    def replace(self, **changes: Any) -> Self:
        """A copy with some keys changed."""
        _check_keys(changes, _KEYS)
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Every key, as a TOML file has them."""
        return dataclasses.asdict(self)

    @property
    def peak_bytes_per_second(self) -> int:
        """With data on the bus in every clock."""
        return self.data_rate * 1_000_000 * self.width_bits // 8

    @cached_property
    def burst_bytes(self) -> int:
        """What one read or write command moves."""
        return self.burst_length * self.width_bits // 8

    @cached_property
    def burst_clocks(self) -> int:
        """For which that holds the data bus."""
        return self.burst_length // 2

    @cached_property
    def interleaved_groups(self) -> int:
        """Neighbouring bursts take turns among so many bank groups, so that `ccd_l` is hidden."""
        needed = -(-self.ccd_l // max(self.ccd_s, self.burst_clocks))
        return min(1 << (needed - 1).bit_length(), self.bank_groups)

    def locate(self, burst: Any) -> tuple[Any, Any]:
        """The bank and the row of the bytes from `burst * burst_bytes` on; also for arrays.

        From its top, an address holds the row, the bank, the column and the interleaved groups.
        A bank's group is its number modulo `bank_groups`.
        """
        ways = self.interleaved_groups
        stripe = burst // (ways * self.row_bytes // self.burst_bytes) * ways
        return stripe % self.banks + burst % ways, stripe // self.banks


_KEYS = tuple(field.name for field in dataclasses.fields(DramPart))
NUMBERS = _KEYS[2:]
_TIMINGS = tuple(key for key in NUMBERS if key not in _POWERS_OF_TWO | _RANGES)

# From DRAMsim3's DDR3_4Gb_x16_1600, DDR4_8Gb_x8_3200, LPDDR4_8Gb_x16_2400 and HBM2_8Gb_x128.
# LPDDR4's cwl, wtr and rrd are those of LiteDRAM's MT53E256M16D1 at this rate. Its rtp is 7.5 ns.
_TABLE = {
    "name": ("ddr3-1600", "ddr4-3200", "lpddr4-2400", "hbm2"),
    "standard": ("ddr3", "ddr4", "lpddr4", "hbm2"),
    "data_rate": (1600, 3200, 2400, 2000),
    "width_bits": (16, 64, 16, 128),
    "burst_length": (8, 8, 16, 4),
    "banks": (8, 16, 8, 16),
    "bank_groups": (1, 4, 1, 4),
    "row_bytes": (2048, 8192, 2048, 2048),
    "cl": (11, 22, 17, 14),
    "cwl": (8, 16, 12, 4),
    "rcd": (11, 22, 15, 14),
    "rp": (11, 22, 15, 14),
    "ras": (28, 52, 32, 34),
    "rtp": (6, 12, 9, 6),
    "wr": (12, 24, 30, 16),
    "wtr_s": (6, 4, 12, 6),
    "wtr_l": (6, 12, 12, 8),
    "ccd_s": (4, 4, 4, 1),
    "ccd_l": (4, 8, 6, 2),
    "rrd_s": (5, 4, 12, 4),
    "rrd_l": (5, 8, 12, 6),
    "faw": (32, 34, 32, 30),
    "rfc": (208, 560, 392, 260),
    "refi": (6240, 12480, 8660, 3900),
}
DRAM_PARTS = {
    column[0]: DramPart(**dict(zip(_TABLE, column, strict=True)))
    for column in zip(*_TABLE.values(), strict=True)
}


def _keys_meant(spelled: str) -> list[str]:
    """A timing may keep a data sheet's t, and one with no `_s` or `_l` stands for both."""
    bare = spelled.removeprefix("t")
    if bare in _PAIRED:
        return [f"{bare}_s", f"{bare}_l"]
    key = bare if bare in _TIMINGS else spelled
    _check_keys([key], [*_KEYS, "preset"])
    return [key]


def _check_keys(keys: Collection[str], known: Collection[str]) -> None:
    """A short name gets no guess: tRC is one letter from tRFC and from tRCD, and means neither."""
    for key in keys:
        if key not in known and len(key) <= len("trfc"):
            raise Error(f"unknown key {key!r}; choose from {', '.join(known)}")
    check_keys(keys, known)


def _preset(name: Any) -> DramPart:
    if part := DRAM_PARTS.get(str(name).strip().lower()):
        return part
    raise Error(f"unknown DRAM part {name!r}; choose from {', '.join(DRAM_PARTS)}")


def checked_clock(mhz: Any) -> float:
    """The accelerator's, to the kilohertz."""
    if isinstance(mhz, bool) or not isinstance(mhz, numbers.Real) or not 1 <= float(mhz) <= 10_000:
        raise Error(f"the clock must be from 1 to 10,000 MHz, not {mhz!r}")
    return round(float(mhz), 3)
