"""The folder that `weftcore compile` writes."""

import json
from pathlib import Path
from typing import Any

from weftcore.export.ip.c_header import HEADER, c_header
from weftcore.export.ip.manifest import COMMANDS_FILE, WEIGHTS_FILE, package
from weftcore.export.ip.model_header import c_name, model_header
from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import MemoryTiming
from weftcore.verilog.folders import MARK, write_folder

_DRIVER = Path(__file__).with_name("driver")


def write_model(
    model: ImportedModel, config: Config, directory: Path, memory: MemoryTiming
) -> dict[str, Any]:
    """Write the model with the C driver, and return its manifest."""
    manifest, files = folder_files(model, config, memory)
    write_folder(directory, files)
    return manifest


def folder_files(
    model: ImportedModel,
    config: Config,
    memory: MemoryTiming = MemoryTiming(),  # noqa: B008 (it is frozen)
) -> tuple[dict[str, Any], dict[str, str | bytes]]:
    """The manifest, and the folder's files by their names."""
    manifest, commands, weights = package(model, config, memory)
    widths = {"weftcore_driver.h": f"#define WEFTCORE_ADDRESS_BITS {config.address_bits}\n"}
    driver = {
        name: f"/* {MARK} */\n{widths.get(name, '')}{(_DRIVER / name).read_text()}"
        for name in ("weftcore_driver.h", "weftcore_driver.c")
    }
    files = {
        "manifest.json": f"{json.dumps(manifest, indent=2)}\n",
        "model.h": model_header(manifest, c_name(model.path)),
        COMMANDS_FILE: commands,
        WEIGHTS_FILE: weights,
        HEADER: c_header(config),
        **driver,
    }
    return manifest, files
