"""The set-up command through which a program uses the arguments that the host gives it."""

from dataclasses import dataclass

from weftcore.golden.spec.commands.base import Command, Queue
from weftcore.golden.spec.encoding import number
from weftcore.golden.spec.registers import DYNAMIC_COUNT_BITS, MEMORY_BASES


@dataclass(frozen=True, kw_only=True)
class Scope(Command):
    """Choose the base register of the commands that follow, and whether they run.

    It governs all later commands of its core, in ring order and in every queue, until the next
    Scope. A reset acts as a Scope with both fields 0. In its own queue it only passes tokens on.

    Loads and stores add the register MEMORY_BASE_`base` to `memory`, modulo 2**`address_bits`.
    The window applies to the sum.

    While the register DYNAMIC_COUNT is less than `least_count`, commands are skipped. A skipped
    command must be legal, and takes and gives its tokens in its turn, but has no other effect.
    """

    opcode = 10
    queue = Queue.VECTOR

    base: int = number((MEMORY_BASES - 1).bit_length(), "the base register of loads and stores")
    least_count: int = number(DYNAMIC_COUNT_BITS, "the least DYNAMIC_COUNT at which commands run")
