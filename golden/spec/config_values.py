"""The keys and values of a configuration, as users write them."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import WEIGHT_FORMATS
from weftcore.golden.spec.gpus import Datapath, Gpu

ARRAY_FORMATS = ("int8", "int4")


def means_a_file(given: str | os.PathLike[str], names: Collection[str]) -> bool:
    """Of what may be one of the `names` or a path. A bare word that is no file is a wrong name."""
    is_name = isinstance(given, str) and given.strip().lower() in names
    return not is_name and bool(Path(given).suffix or os.path.isfile(given))


def read_table(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(str(error.strerror)) from error
    except UnicodeDecodeError as error:
        raise Error("not UTF-8 text, which TOML requires") from error
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if "\N{NO-BREAK SPACE}" in text:
            raise Error(f"not valid TOML: {error}; it holds a no-break space") from error
        hint = "; text needs quotes, and true and false are in lower case"
        raise Error(f"not valid TOML: {error}{hint * ('Invalid value' in str(error))}") from error


def in_lower_case(table: Mapping[str, Any]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in keys:
            raise Error(f"the key {key.lower()!r} is given twice")
        keys[key.lower()] = value
    return keys


def check_keys(keys: Iterable[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise Error(f"unknown key {key!r}{suggestion(key, known)}")


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; choose from {', '.join(known)}"


def _names(key: str, names: Any) -> list[str]:
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, Iterable):
        raise Error(f"{key} must be a list of names, not {names!r}")
    return [str(name).lower() for name in names]


def weight_formats(formats: Any) -> tuple[str, ...]:
    families = {format.name: format.family for format in WEIGHT_FORMATS}
    names = _names("weight_formats", formats)
    for name in names:
        if name not in families:
            raise Error(f"weight_formats: unknown format {name!r}{suggestion(name, families)}")
    return tuple(sorted({families[name] for name in names}))


def array_formats(formats: Any) -> tuple[str, ...]:
    names = _names("formats", formats)
    for name in names:
        if name not in ARRAY_FORMATS:
            raise Error(f"formats: the array has only int8 and int4; {name!r} needs a gpu")
    if "int8" not in names:
        raise Error("formats must include 'int8'")
    return tuple(name for name in ARRAY_FORMATS if name in names)


def profile(gpu: Any) -> Gpu:
    """A name, a `Gpu`, or the table of a TOML file with the same keys."""
    if not isinstance(gpu, Mapping):
        return Gpu.resolve(gpu)
    gpu = in_lower_case(gpu)
    _check_table("gpu", gpu, Gpu)
    paths = gpu["datapaths"]
    if not isinstance(paths, list | tuple) or not all(isinstance(x, Mapping) for x in paths):
        raise Error('gpu.datapaths must be a list of tables such as {format = "int8"}')
    paths = [in_lower_case(path) for path in paths]
    for path in paths:
        _check_table("gpu.datapaths", path, Datapath)
    return Gpu(**{**gpu, "datapaths": [Datapath(**path) for path in paths]})


def _check_table(name: str, table: Mapping[str, Any], kind: type[Any]) -> None:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for key in table:
        if key not in fields:
            raise Error(f"{name}: unknown key {key!r}{suggestion(key, fields)}")
    for key, field in fields.items():
        if key not in table and field.default is dataclasses.MISSING:
            raise Error(f"{name} lacks the key {key!r}")
