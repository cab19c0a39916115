"""A model's manifest as the C structure that the driver takes."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from weftcore.verilog.folders import MARK

_Table = Mapping[str, Any]


def c_name(path: str) -> str:
    """Of the `struct weftcore_model`: `model_digits` for `digits.onnx`."""
    return "model_" + re.sub(r"\W", "_", Path(path).stem, flags=re.ASCII)


def model_header(manifest: _Table, name: str) -> str:
    """The text of model.h, which defines `name`."""
    arrays = _Arrays(name)
    lists = {
        ("segment", "segments"): [_braces(*x.values()) for x in manifest["weights"]["segments"]],
        ("tensor", "inputs"): list(_tensors(manifest, "inputs", arrays)),
        ("tensor", "outputs"): list(_tensors(manifest, "outputs", arrays)),
        ("lookup", "lookups"): [
            _braces(*{**lookup, "dtype": _storage(lookup["dtype"])}.values())
            for lookup in manifest["lookups"]
        ],
    }
    counts = {f"{label[:-1]}_count": len(items) for (_, label), items in lists.items()}
    guards = list(map(_guard, manifest["guards"]))
    members = [
        *_numbers(_sizes(manifest) | counts),
        *(
            f"{arrays.add(f'struct weftcore_{kind}', label, x)},"
            for (kind, label), x in lists.items()
        ),
        f"{arrays.add('struct weftcore_guard', 'guards', guards)},",
        *_numbers({"guard_count": len(guards), "cores": manifest["config"]["cores"]}),
    ]
    macro, body = f"WEFTCORE_{name.upper()}_H", "".join(f"    {x}\n" for x in members)
    return "\n".join(
        [
            f"/* {MARK} manifest.json, for the driver. */",
            f'#ifndef {macro}\n#define {macro}\n\n#include "weftcore_driver.h"\n',
            *arrays.definitions,
            f"static const struct weftcore_model {name} = {{\n{body}}};\n\n#endif\n",
        ]
    )


class _Arrays:
    """The constant arrays that the structure points to."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self.definitions = prefix, list[str]()

    def add(self, kind: str, label: str, items: Iterable[object]) -> str:
        """Gives its name, or NULL if it is empty."""
        if not (lines := "".join(f"    {item},\n" for item in items)):
            return "NULL"
        name = f"{self._prefix}_{label}"
        self.definitions.append(f"static const {kind} {name}[] = {{\n{lines}}};\n")
        return name


def _sizes(manifest: _Table) -> dict[str, int]:
    commands, weights = manifest["commands"], manifest["weights"]
    return {
        **{key: manifest[key] for key in ("format_version", "command_set_version", "identity")},
        "memory_bytes": manifest["memory_bytes"],
        "ring_offset": manifest["ring"]["offset"],
        "ring_slots": manifest["ring"]["slots"],
        "commands_start": commands["start"],
        "command_count": commands["count"],
        "commands_crc32": commands["crc32"],
        "weights_bytes": weights["bytes"],
        "weights_crc32": weights["crc32"],
    }


def _tensors(manifest: _Table, side: str, arrays: _Arrays) -> Iterable[str]:
    for number, tensor in enumerate(manifest[side]):
        scales, zeros = tensor.get("scales", []), tensor.get("zero_points", [])
        yield _braces(
            *map(_string, (tensor["name"], tensor["dtype"])),
            _storage(tensor["dtype"]),
            *(tensor["offset"], tensor["bytes"], math.prod(tensor["shape"])),
            *(len(scales), tensor.get("channel_stride", 1)),
            arrays.add("double", f"{side}_{number}_scales", scales),
            arrays.add("int32_t", f"{side}_{number}_zero_points", zeros),
            *(tensor.get("low", 0), tensor.get("high", 0)),
            arrays.add("uint32_t", f"{side}_{number}_picks", tensor.get("picks", [])),
        )


def _guard(guard: _Table) -> str:
    return _braces(
        *(_string(guard["node"]), _storage(guard["dtype"])),
        *(guard[key] for key in ("offset", "elements", "low", "high", "least_peak")),
        int(guard["any_not_finite"]),
    )


def _numbers(numbers: Mapping[str, int]) -> list[str]:
    return [f"{number}u, /* {key} */" for key, number in numbers.items()]


def _braces(*members: object) -> str:
    return f"{{{', '.join(map(str, members))}}}"


def _storage(dtype: str) -> str:
    return f"WEFTCORE_STORED_AS_{dtype.upper() if dtype in ('int8', 'uint8', 'int32') else 'OTHER'}"


def _string(text: str) -> str:
    """A literal with the text's UTF-8. A question mark could start a trigraph."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'
