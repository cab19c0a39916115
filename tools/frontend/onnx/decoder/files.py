"""Where a downloaded decoder has its ONNX file, and what the files beside that say of it."""

import json
import os
from os import PathLike
from pathlib import Path
from typing import Any

from weftcore.golden.spec.errors import Error

_SUBFOLDER = "onnx"
_USUAL_NAMES = ("model.onnx", "decoder_model_merged.onnx")
# The first that has a key decides.
_SETTINGS = ("generation_config.json", "genai_config.json", "config.json")


def onnx_files(path: str | PathLike[str]) -> list[Path]:
    """The file itself, or those of a folder and of its subfolder `onnx`."""
    own = Path(os.path.expanduser(path))
    if not os.path.isdir(own):
        return [own] if os.path.isfile(own) or own.suffix.lower() == ".onnx" else []
    return [file for folder in (own, own / _SUBFOLDER) for file in sorted(folder.glob("*.onnx"))]


def decoder_file(path: str | PathLike[str]) -> Path:
    files = onnx_files(path)
    if chosen := files if len(files) == 1 else [x for x in files if x.name in _USUAL_NAMES]:
        return chosen[0]
    if not files:
        raise Error(f"{path} is no decoder: it is neither an ONNX file nor a folder with one")
    names = ", ".join(file.name for file in files)
    raise Error(f"{path} has several ONNX files, so give the path of one: {names}")


def folder_of(file: Path) -> Path:
    """The one with its tokenizer and its configuration."""
    folder = Path(os.path.abspath(file)).parent
    is_bare = folder.name == _SUBFOLDER and not any(folder.glob("tokenizer*"))
    return folder.parent if is_bare else folder


def stated_numbers(folder: Path, *keys: str) -> list[int]:
    """The first of these settings that the folder has. It is a whole number, or a list of them."""
    for path in (folder / name for name in _SETTINGS if (folder / name).is_file()):
        settings = _read(path)
        for key in (key for key in keys if settings.get(key) is not None):
            numbers = value if isinstance(value := settings[key], list) else [value]
            if not all(type(number) is int and number >= 0 for number in numbers):
                raise Error(f"{path}: its {key} must be a whole number, not {value!r:.40}")
            return numbers
    return []


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    if not isinstance(settings, dict):
        raise Error(f"{path} must hold a JSON object")
    # ONNX Runtime GenAI keeps them one level down.
    return settings["model"] if isinstance(settings.get("model"), dict) else settings
