"""The settings of the memory on the accelerator's AXI4 port."""

import dataclasses
import math
import numbers
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from weftcore.axi.behaviour import Behaviour
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.commands import MEMORY_ADDRESS_BITS
from weftcore.golden.spec.config_values import check_keys
from weftcore.golden.spec.dram import DramPart, checked_clock
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.timing import DramTiming, MemoryTiming

PAGE_BYTES = 4096
# Each of the five channels takes this many bits of one random number per clock.
STALL_BITS = 12
IDEAL = "ideal"
DEFAULT_CLOCK_MHZ = 400
# Of the interconnect, the controller's pipeline and the PHY, there and back.
_DRAM_LATENCY = 16


@dataclass(frozen=True, repr=False)
class MemoryModel(Behaviour):
    """A memory that moves one beat per clock each way, in order, with any number of open bursts.

    `latency` is the cycles from a read's address to its first beat, and from a write's last beat
    to its response; AXI allows no fewer than one. `stall` is the chance that a channel pauses in a
    clock, and `seed` fixes those pauses. An address of `size` or more gets DECERR.

    The keywords of `Behaviour` make it harder on the device, and `seed` fixes their choices too.

    With a `part`, which `MemoryModel.dram` sets, each burst first waits for that DRAM. `clock_mhz`
    is the accelerator's clock, and gives runs their time in seconds.
    """

    latency: int = MemoryTiming.latency
    stall: float = 0.0
    seed: int = 0
    size: int = 1 << 30
    part: DramPart | None = dataclasses.field(default=None, kw_only=True)
    clock_mhz: float | None = dataclasses.field(default=None, kw_only=True)

    @classmethod
    def dram(
        cls,
        name: DramPart | str | os.PathLike[str],
        clock_mhz: float = DEFAULT_CLOCK_MHZ,
        **keys: Any,
    ) -> Self:
        """A DRAM with its controller, for an accelerator at `clock_mhz`.

        `name` is "ddr3-1600", "ddr4-3200", "lpddr4-2400", "hbm2", a TOML file or a `DramPart`.
        `keys` are those of a `MemoryModel`. The `latency` adds to the DRAM's own, and is 16.
        """
        return cls().replace(part=DramPart.resolve(name), clock_mhz=clock_mhz, **keys)

    def replace(self, **changes: Any) -> Self:
        """A copy with some keys changed. `part` is as in `dram`, or "ideal" for none. A change
        between the ideal memory and a DRAM also gives the new one's default latency.
        """
        check_keys(changes, [field.name for field in dataclasses.fields(self)])
        part = changes.get("part", self.part)
        if isinstance(part, str) and part.strip().lower() == IDEAL:
            changes["part"] = part = None
        if (part is None) != (self.part is None):
            changes.setdefault("latency", MemoryTiming.latency if part is None else _DRAM_LATENCY)
        return dataclasses.replace(self, **changes)

    def __post_init__(self) -> None:
        super().__post_init__()
        ranges = {
            "latency": (0, 1 << 20),
            "seed": (0, (1 << 64) - 1),
            "size": (PAGE_BYTES, 1 << MEMORY_ADDRESS_BITS),
        }
        for key, (low, high) in ranges.items():
            object.__setattr__(self, key, whole_number(key, getattr(self, key), low, high))
        if self.size % PAGE_BYTES:
            raise Error(f"size must be a multiple of {PAGE_BYTES} bytes, not {self.size}")
        if not isinstance(self.stall, numbers.Real) or not 0 <= self.stall < 1:
            raise Error(f"stall must be a number from 0 to less than 1, not {self.stall!r}")
        object.__setattr__(self, "stall", float(self.stall))
        if self.part is not None:
            object.__setattr__(self, "part", DramPart.resolve(self.part))
            if self.clock_mhz is None:
                object.__setattr__(self, "clock_mhz", DEFAULT_CLOCK_MHZ)
        if self.clock_mhz is not None:
            object.__setattr__(self, "clock_mhz", checked_clock(self.clock_mhz))

    def __repr__(self) -> str:
        keys = {name: getattr(self, name) for name in ("latency", "stall", "seed", "size")}
        keys |= {name: own for name in ("part", "clock_mhz") if (own := getattr(self, name))}
        return f"MemoryModel({', '.join(f'{k}={v}' for k, v in (keys | self.options).items())})"

    def to_dict(self) -> dict[str, Any]:
        """What the command line sets of its speed, as plain data."""
        keys: dict[str, Any] = {"latency": self.latency, "stall": self.stall}
        given = {"part": self.part and self.part.to_dict(), "clock_mhz": self.clock_mhz}
        return keys | {key: value for key, value in given.items() if value is not None}

    @property
    def name(self) -> str:
        """The part's, or "ideal"."""
        return IDEAL if self.part is None else self.part.name

    @property
    def clock_khz(self) -> int:
        """0 if there is no clock."""
        return round(1000 * (self.clock_mhz or 0))

    @property
    def stall_threshold(self) -> int:
        """A channel pauses when its `STALL_BITS` random bits are below this."""
        return min(math.ceil(self.stall * (1 << STALL_BITS)), (1 << STALL_BITS) - 1)

    @property
    def timing(self) -> MemoryTiming:
        """What the planners and the estimate know of this memory."""
        dram = self.part and DramTiming(self.part, self.clock_khz / 1000)
        return MemoryTiming(self.latency, self.stall_threshold / (1 << STALL_BITS), dram)

    def allocate(self) -> NDArray[np.uint8]:
        """The contents, all zero. A page costs the host nothing until it is touched."""
        try:
            return np.zeros(self.size, np.uint8)
        except MemoryError as error:
            raise Error(
                f"the host cannot map a device memory of {self.size:,} bytes: "
                "--memory-size, or MemoryModel(size=...) in Python, makes it smaller"
            ) from error
