"""The values that the host gives a program at run time."""

from collections.abc import Sequence
from dataclasses import dataclass

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.commands import MEMORY_ADDRESS_BITS
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.registers import (
    BASE_REGISTERS,
    DYNAMIC_COUNT_BITS,
    HIGH_WORDS,
    MEMORY_BASES,
    Register,
)


@dataclass(frozen=True, kw_only=True)
class LaunchArguments:
    """The base registers, from the first on, and the dynamic count. The bases left out are 0.

    A negative base moves addresses down, however wide they are.
    """

    bases: Sequence[int] = ()
    count: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.bases, tuple | list) or len(self.bases) > MEMORY_BASES:
            raise Error(f"bases must be up to {MEMORY_BASES} addresses, not {self.bases!r}")
        padded = [*self.bases, *[0] * (MEMORY_BASES - len(self.bases))]
        last_address, most = (1 << MEMORY_ADDRESS_BITS) - 1, (1 << DYNAMIC_COUNT_BITS) - 1
        vars(self).update(
            bases=tuple(
                whole_number("a base", base, -last_address, last_address) for base in padded
            ),
            count=whole_number("count", self.count, 0, most),
        )

    def registers(self, address_bits: int) -> dict[Register, int]:
        """What the host writes."""
        words = {}
        for register, base in zip(BASE_REGISTERS, self.bases, strict=True):
            high, words[register] = divmod(base % (1 << address_bits), 1 << 32)
            if address_bits > 32:
                words[HIGH_WORDS[register]] = high
        return words | {Register.DYNAMIC_COUNT: self.count}
