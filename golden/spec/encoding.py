"""How the fields of a command lie in its bits: in order of declaration, from bit 0."""

import dataclasses
import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, lru_cache, partial
from typing import Any, TypeVar

from weftcore.golden.spec.errors import Error

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Field:
    """`repeat` numbers of `width` bits each, or a single one. The bits hold value - `offset`."""

    width: int
    meaning: str
    signed: bool = False
    offset: int = 0
    repeat: int | None = None
    choices: type[IntEnum] | None = None

    @property
    def bits(self) -> int:
        return self.width * (self.repeat or 1)

    @cached_property
    def values(self) -> range:
        low = self.offset - (1 << self.width - 1 if self.signed else 0)
        return range(low, low + (1 << self.width))

    def pack(self, name: str, position: int, value: Any) -> int:
        numbers = (value,) if self.repeat is None else tuple(value)
        if len(numbers) != (self.repeat or 1):
            raise Error(f"{name} takes {self.repeat} numbers, not {len(numbers)}")
        values, bits = self.values, 0
        for number in map(int, reversed(numbers)):
            if number not in values:
                raise Error(f"{name} must be from {values[0]} to {values[-1]}, not {number}")
            bits = bits << self.width | (number - self.offset) % (1 << self.width)
        return bits << position

    def unpack(self, bits: int) -> Any:
        """The value in the low bits. A number that is none of the `choices` stays a number."""
        low, size = self.values[0], 1 << self.width
        numbers = tuple(
            ((bits >> index * self.width) + self.offset - low) % size + low
            for index in range(self.repeat or 1)
        )
        if self.repeat is not None:
            return numbers
        if self.choices is not None and numbers[0] in list(self.choices):
            return self.choices(numbers[0])
        return numbers[0]


def number(
    width: int, meaning: str, *, signed: bool = False, repeat: int | None = None, default: int = 0
) -> Any:
    return _declare(Field(width, meaning, signed=signed, repeat=repeat), default)


def count(width: int, meaning: str, *, repeat: int | None = None) -> Any:
    """A number from 1 up, stored less one: no loop can be empty."""
    return _declare(Field(width, meaning, offset=1, repeat=repeat), 1)


def flag(meaning: str) -> Any:
    return number(1, meaning)


def choice(width: int, default: IntEnum, meaning: str) -> Any:
    return _declare(Field(width, meaning, choices=type(default)), default)


def _declare(field: Field, default: int) -> Any:
    value = default if field.repeat is None else (default,) * field.repeat
    return dataclasses.field(default=value, metadata={"bits": field})


@cache
def fields_of(kind: type) -> dict[str, Field]:
    return {field.name: field.metadata["bits"] for field in dataclasses.fields(kind)}


def choices_of(kind: type, name: str) -> list[Any]:
    """The members of a field's enumeration that its bits can hold."""
    field = fields_of(kind)[name]
    return [member for member in field.choices or () if member.value in field.values]


@cache
def packer_of(kind: type, position: int) -> Callable[[Any], int]:
    """What turns an instance into the bits of all its fields, which start at `position`."""
    packers = []
    for name, field in fields_of(kind).items():
        packers.append(partial(field.pack, name, position))
        position += field.bits
    # In a program, most fields take only a few values.
    memoized = [lru_cache(maxsize=1024)(packer) for packer in packers]
    values_of = operator.attrgetter(*fields_of(kind))
    call: Any = operator.call

    def pack(record: Any) -> int:
        try:
            return sum(map(call, memoized, values_of(record)))
        except TypeError:  # A list or an array is no key.
            return sum(map(call, packers, values_of(record)))

    return pack


@cache
def unpacker_of(kind: type[_Record], position: int) -> Callable[[int], _Record]:
    """The inverse of `packer_of`."""
    fields = []
    for name, field in fields_of(kind).items():
        memoized = lru_cache(maxsize=1024)(field.unpack)
        fields.append((name, memoized, position, (1 << field.bits) - 1))
        position += field.bits

    def unpack(bits: int) -> _Record:
        # As in `with_fields`, and for the same reason.
        record = object.__new__(kind)
        vars(record).update({name: own(bits >> low & mask) for name, own, low, mask in fields})
        return record

    return unpack


def with_fields(record: _Record, **fields: Any) -> _Record:
    """As `dataclasses.replace`, and ten times as fast: it does not pass through `__init__`."""
    changed = object.__new__(type(record))
    vars(changed).update(vars(record), **fields)
    return changed
