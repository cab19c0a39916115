"""The folder that `weftcore compile` writes."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from weftcore.export.ip.c_header import HEADER, c_header
from weftcore.export.ip.manifest import COMMANDS_FILE, WEIGHTS_FILE, package
from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.config import Config
from weftcore.verilog.folders import MARK, write_folder

_DRIVER = Path(__file__).with_name("driver")


def write_model(model: ImportedModel, config: Config, directory: Path) -> dict[str, Any]:
    """Write the model with the C driver, and return its manifest."""
    manifest, files = folder_files(model, config)
    write_folder(directory, files)
    return manifest


def folder_files(
    model: ImportedModel, config: Config
) -> tuple[dict[str, Any], dict[str, str | bytes]]:
    """The manifest, and the folder's files by their names."""
    manifest, commands, weights = package(model, config)
    widths = {"weftcore_driver.h": f"#define WEFTCORE_ADDRESS_BITS {config.address_bits}\n"}
    driver = {
        name: f"/* {MARK} */\n{widths.get(name, '')}{(_DRIVER / name).read_text()}"
        for name in ("weftcore_driver.h", "weftcore_driver.c")
    }
    files = {
        "manifest.json": f"{json.dumps(manifest, indent=2)}\n",
        "model.h": _manifest_in_c(manifest, c_name(model.path)),
        COMMANDS_FILE: commands,
        WEIGHTS_FILE: weights,
        HEADER: c_header(config),
        **driver,
    }
    return manifest, files


def c_name(path: str) -> str:
    """Of the `struct weftcore_model`: `model_digits` for `digits.onnx`."""
    return "model_" + re.sub(r"\W", "_", Path(path).stem, flags=re.ASCII)


def _manifest_in_c(manifest: Mapping[str, Any], name: str) -> str:
    definitions: list[str] = []

    def array(kind: str, label: str, items: Iterable[object]) -> str:
        if not (lines := "".join(f"    {item},\n" for item in items)):
            return "NULL"
        definitions.append(f"static const {kind} {name}_{label}[] = {{\n{lines}}};\n")
        return f"{name}_{label}"

    def tensors(side: str) -> Iterable[str]:
        for number, tensor in enumerate(manifest[side]):
            scales, zeros = tensor.get("scales", []), tensor.get("zero_points", [])
            yield _braces(
                *map(_string, (tensor["name"], tensor["dtype"])),
                _storage(tensor["dtype"]),
                *(tensor["offset"], tensor["bytes"], math.prod(tensor["shape"])),
                *(len(scales), tensor.get("channel_stride", 1)),
                array("double", f"{side}_{number}_scales", scales),
                array("int32_t", f"{side}_{number}_zero_points", zeros),
                *(tensor.get("low", 0), tensor.get("high", 0)),
                array("uint32_t", f"{side}_{number}_picks", tensor.get("picks", [])),
            )

    commands, weights = manifest["commands"], manifest["weights"]
    lists = {
        ("segment", "segments"): [_braces(*segment.values()) for segment in weights["segments"]],
        ("tensor", "inputs"): list(tensors("inputs")),
        ("tensor", "outputs"): list(tensors("outputs")),
        ("lookup", "lookups"): [
            _braces(*{**lookup, "dtype": _storage(lookup["dtype"])}.values())
            for lookup in manifest["lookups"]
        ],
    }
    numbers = {
        **{key: manifest[key] for key in ("format_version", "command_set_version", "identity")},
        "memory_bytes": manifest["memory_bytes"],
        "ring_offset": manifest["ring"]["offset"],
        "ring_slots": manifest["ring"]["slots"],
        "commands_start": commands["start"],
        "command_count": commands["count"],
        "commands_crc32": commands["crc32"],
        "weights_bytes": weights["bytes"],
        "weights_crc32": weights["crc32"],
        **{f"{label[:-1]}_count": len(items) for (_, label), items in lists.items()},
    }
    members = [f"    {number}u, /* {key} */\n" for key, number in numbers.items()] + [
        f"    {array(f'struct weftcore_{kind}', label, items)},\n"
        for (kind, label), items in lists.items()
    ]
    guards = [
        _braces(
            *(_string(guard["node"]), _storage(guard["dtype"])),
            *(guard[key] for key in ("offset", "elements", "low", "high", "least_peak")),
            int(guard["any_not_finite"]),
        )
        for guard in manifest["guards"]
    ]
    members.append(f"    {array('struct weftcore_guard', 'guards', guards)},\n")
    members.append(f"    {len(guards)}u, /* guard_count */\n")
    members.append(f"    {manifest['config']['cores']}u, /* cores */\n")
    guard = f"WEFTCORE_{name.upper()}_H"
    return "\n".join(
        [
            f"/* {MARK} manifest.json, for the driver. */",
            f'#ifndef {guard}\n#define {guard}\n\n#include "weftcore_driver.h"\n',
            *definitions,
            f"static const struct weftcore_model {name} = {{\n{''.join(members)}}};\n\n#endif\n",
        ]
    )


def _braces(*members: object) -> str:
    return f"{{{', '.join(map(str, members))}}}"


def _storage(dtype: str) -> str:
    return f"WEFTCORE_STORED_AS_{dtype.upper() if dtype in ('int8', 'uint8', 'int32') else 'OTHER'}"


def _string(text: str) -> str:
    """A literal with the text's UTF-8. A question mark could start a trigraph."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'
