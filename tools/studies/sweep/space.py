"""From the options `--vary` to the points of a sweep."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Sequence
from typing import Any

from weftcore.errors import naming
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.config_values import check_keys
from weftcore.golden.spec.errors import Error
from weftcore.sim.memory_model import DEFAULT_CLOCK_MHZ
from weftcore.studies.data_set.runs import DeviceSetup

Values = dict[str, Any]

MOST_POINTS = 10_000

MEMORY_KEYS: Values = {"latency": 0, "stall": 0.0, "memory": "", "mhz": 0.0}
# As `MemoryModel` calls them.
_MEMORY_FIELDS = {"memory": "part", "mhz": "clock_mhz"}
# Each key with a value of its type.
_KEYS: Values = {
    **{field.name: field.default for field in dataclasses.fields(Config)},
    **dict.fromkeys(("array_rows", "array_cols", "depthwise_taps", "depthwise_outputs"), 0),
    **MEMORY_KEYS,
    "preset": "",
}
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}


def parse_points(options: Sequence[str]) -> list[Values]:
    """Every combination of the options' values, with the last option changing fastest."""
    axes = [_axis(option) for option in options]
    keys = [key for axis in axes for key in axis[0]]
    for key in keys:
        if keys.count(key) > 1:
            raise Error(f"--vary: {key} is given twice; list all its values in one option")
    if (count := math.prod(map(len, axes))) > MOST_POINTS:
        raise Error(f"--vary: that makes {count:,} points, and a sweep has at most {MOST_POINTS:,}")
    return [
        {key: value for values in choice for key, value in values.items()}
        for choice in itertools.product(*axes)
    ]


def setup_at(base: DeviceSetup, values: Values) -> DeviceSetup:
    """An `Error` says why there is no such device."""
    changes = dict(values)
    memory = {_MEMORY_FIELDS.get(x, x): changes.pop(x) for x in MEMORY_KEYS if x in changes}
    if "part" in memory:
        # The ideal memory gets a clock too, so that all points compare in seconds.
        memory.setdefault("clock_mhz", base.memory.clock_mhz or DEFAULT_CLOCK_MHZ)
    config = Config.preset(changes.pop("preset")) if "preset" in changes else base.config
    if "formats" in changes:
        changes["formats"] = changes["formats"].split("+")
    if names := changes.get("weight_formats"):
        changes["weight_formats"] = [] if names == "none" else names.split("+")
    if changes.get("gpu") == "none":
        changes["gpu"] = None
    return dataclasses.replace(
        base, config=config.replace(**changes), memory=base.memory.replace(**memory)
    )


def _axis(option: str) -> list[Values]:
    names, _, listed = option.partition("=")
    steps = [step for step in map(str.strip, listed.split(",")) if step]
    with naming(f"--vary {option}"):
        if not steps:
            raise Error("expected KEY=VALUE,VALUE, such as rows=8,16")
        keys = [_key(name) for name in names.split(",")]
        if len(set(keys)) < len(keys):
            raise Error("a key is given twice")
        found = dict.fromkeys(_step(step, keys) for step in steps)
    return [dict(zip(keys, values, strict=True)) for values in found]


def _key(name: str) -> str:
    key = name.strip().lower().replace("-", "_")
    check_keys([key], _KEYS)
    return key


def _step(step: str, keys: list[str]) -> tuple[Any, ...]:
    # The file of a memory may have a name such as lpddr4x32.toml.
    separator = ":" if "memory" in keys else r":|(?<=\d)[x×](?=\d)"
    texts = [text.strip() for text in ([step] if keys == ["memory"] else re.split(separator, step))]
    if len(texts) not in (1, len(keys)):
        raise Error(f"{step!r} has {len(texts)} values for {', '.join(keys)}")
    return tuple(map(_value, keys, itertools.cycle(texts)))


def _value(key: str, text: str) -> Any:
    """Only the type is checked here. A value out of range makes an impossible point."""
    if key == "memory" and os.path.isfile(text):
        return text
    text = text.lower()
    match _KEYS[key]:
        case bool() if text not in _TRUTHS:
            raise Error(f"{key} must be true or false, not {text!r}")
        case bool():
            return _TRUTHS[text]
        # The 024 of 1,024 is no value of its own.
        case int() if not re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,17})", text):
            raise Error(f"{key} takes whole numbers with commas between them, not {text!r}")
        case int():
            return int(text)
        case float() if not re.fullmatch(r"[0-9]{1,9}\.?[0-9]*|\.[0-9]+", text):
            raise Error(f"{key} takes numbers such as 0.25, not {text!r}")
        case float():
            return float(text)
        case _:
            return text
