"""What `weftcore soc` builds for."""

from dataclasses import dataclass, replace

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error

CLOCK_MHZ = 50
BAUD_RATE = 1_000_000
# Of LiteDRAM's MT48LC16M16, which has 16 data bits.
_CHIP_BYTES = 32 << 20


@dataclass(frozen=True)
class Board:
    """Its DRAM is SDR chips side by side: `dram_bits` of data, or as many as the accelerator's bus.

    `fpga` is nextpnr's word for the ECP5. A board without one is simulated.
    """

    name: str
    dram_bits: int | None = None
    fpga: str | None = None
    multipliers: int = 0

    def dram_width(self, config: Config) -> int:
        return self.dram_bits or config.bus_bits

    def dram_bytes(self, config: Config) -> int:
        return self.dram_width(config) // 16 * _CHIP_BYTES


_ULX3S = Board("ulx3s", dram_bits=16, fpga="85k", multipliers=156)
BOARDS = {
    board.name: board
    for board in (Board("sim"), _ULX3S, replace(_ULX3S, name="ulx3s-sim", fpga=None))
}


def find_board(name: str) -> Board:
    if name.lower() not in BOARDS:
        raise Error(f"unknown board {name!r}; choose from {', '.join(BOARDS)}")
    return BOARDS[name.lower()]
