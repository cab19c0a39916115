"""Checks of single values that users give."""

import math
import operator
from typing import Any

import numpy as np

from weftcore.golden.spec.errors import Error


def whole_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """`value` as a plain int. A bool is refused, and so is a float with nothing after its point."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise Error(f"{name} must be a whole number, not {value!r}")
    if not low <= number <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise Error(f"{name} must be {bounds}, not {number}")
    return number


def truth_value(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Error(f"{name} must be True or False, not {value!r}")
    return bool(value)
