"""Bit errors that the host asks the device to make."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.ecc import DATA_BITS, STORED_BITS, Word
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.registers import Register


@dataclass(frozen=True)
class Injection:
    """Whenever `word` is written, it is stored with the bits of the mask `flips` wrong."""

    word: Word
    flips: int

    @classmethod
    def checked(cls, config: Config, address: Any, bits: Any, column: Any, core: Any) -> Self:
        if not config.ecc:
            raise Error(f"errors can be injected only with ecc = true, which {config} has not")
        core = whole_number("core", core, 0, config.cores - 1)
        if column is None:
            address = whole_number("address", address, 0, config.scratchpad_bytes - 1)
            word = Word(address - address % 4, core=core)
        else:
            row = whole_number(
                "address, as a row of sums,", address, 0, config.accumulator_rows - 1
            )
            word = Word(row, whole_number("column", column, 0, config.accumulator_cols - 1), core)
        bits = bits if isinstance(bits, Iterable) else [bits]
        return cls(word, sum({1 << whole_number("a bit", bit, 0, STORED_BITS - 1) for bit in bits}))

    @property
    def registers(self) -> dict[Register, int]:
        check_flips, data_flips = divmod(self.flips, 1 << DATA_BITS)
        return {
            Register.ECC_TARGET: self.word.to_register(),
            Register.ECC_DATA_FLIPS: data_flips,
            Register.ECC_CHECK_FLIPS: check_flips,
        }


NO_INJECTION = Injection(Word(0), 0)
