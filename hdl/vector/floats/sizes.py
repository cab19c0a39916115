"""What depends on the size of an element, whose type a command names."""

from typing import Any

from amaranth import Mux, Value

from weftcore.golden.spec.commands import float_elements
from weftcore.golden.spec.config import Config


def by_size(config: Config, element: Any, values: dict[int, Any]) -> Any:
    """Of `values`, the one for the size of `element` in bytes."""
    chosen = values[4]
    for size in (1, 2):
        kinds = [kind for kind in float_elements(config) if kind.format.dtype.itemsize == size]
        chosen = Mux(element.matches(*kinds), values[size], chosen) if kinds else chosen
    return chosen


def in_bytes(config: Config, elements: Any, element: Any) -> Value:
    return by_size(config, element, {1 << log: elements.shift_left(log) for log in range(3)})
