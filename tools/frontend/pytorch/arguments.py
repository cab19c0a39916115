"""The names of a module's inputs and outputs. Nothing here needs PyTorch."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from weftcore.golden.spec.arrays import is_array
from weftcore.golden.spec.errors import Error

_UNNAMED_OUTPUT = "output"


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """What containers hold, each by its keys and places with dots between: "hidden_states.0"."""
    if (items := _items(value)) is None:
        yield name, value
        return
    for key, item in items.items():
        yield from leaves(item, f"{name}.{key}" if name else str(key))


def named_outputs(result: Any) -> dict[str, Any]:
    """A result with no fields of its own is called "output"."""
    is_plain = isinstance(result, list | tuple) and not hasattr(result, "_fields")
    return dict(leaves(result, _UNNAMED_OUTPUT if is_plain or _items(result) is None else ""))


def tensor_inputs(inputs: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs without the `fixed` ones, which may be left out but cannot change."""
    given = dict(leaves(as_mapping(inputs)))
    for name, value in fixed.items():
        if is_array(own := given.pop(name, value)) or own != value:
            found = "an array" if is_array(own) else repr(own)
            raise Error(f"the argument {name!r} is fixed at {value!r}, and cannot be {found}")
    return given


def as_mapping(inputs: Any) -> Mapping[str, Any]:
    if not isinstance(inputs, Mapping):
        raise Error(
            "a module's inputs are a dictionary of the arguments of `forward` by name, "
            f"not {type(inputs).__name__}"
        )
    return inputs


def _items(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None
