"""The option `--format`: the type of a CSV file, or another type for any file."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.ir import Array
from weftcore.frontend.boundary import Expected
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FORMATS, OPERAND_FORMATS, can_multiply, operand_format
from weftcore.studies.data_set.tables import Table

# Beyond this, float64 cannot hold the whole number that a CSV file spells.
_LARGEST_EXACT = 2**53
_TYPES: dict[str, np.dtype[Any]] = {
    "fp32": np.dtype(np.float32),
    **{name: format.dtype for name, format in FORMATS.items()},
    "int64": np.dtype(np.int64),
    "bool": np.dtype(bool),
}


def as_operands(
    files: Sequence[tuple[str, Array]], option: str | None, config: Config | None
) -> list[Array]:
    """Of a matmul, from their paths and arrays. `option` has one format, or one for each."""
    if option is None:
        return _default_operands(files, config)
    types = [_named_type(name) for name in option.split(",")]
    if len(types) not in (1, len(files)):
        raise Error(f"--format {option}: give one format, or one for each of the two files")
    types *= len(files) // len(types)
    return [_converted(x, dtype, path) for (path, x), dtype in zip(files, types, strict=True)]


def as_inputs(
    arrays: Mapping[str, Array], options: Sequence[str], declared: Mapping[str, Expected]
) -> dict[str, Array]:
    """Of a model, which has `declared` their types. A CSV file takes the declared one."""
    types = {name: kind.dtype for name, kind in declared.items()}
    asked = {name: types[name] for name, array in arrays.items() if isinstance(array, Table)}
    for option in sorted(options, key=lambda option: "=" in option):
        name, has_name, format = option.rpartition("=")
        if has_name and name not in types:
            raise Error(f"--format {option}: the model has no input {name!r}, only {list(types)}")
        asked |= dict.fromkeys([name] if has_name else types, _named_type(format))
    inputs = dict(arrays)
    for name, dtype in asked.items():
        inputs[name] = _converted(arrays[name], dtype, f"the input {name!r}")
    for name, array in inputs.items():
        if array.dtype != types[name] and (format := _format_name(types[name])):
            option = shlex.quote(f"{name}={format}")
            raise Error(
                f"the input {name!r} must be {types[name]}, not {array.dtype}: "
                f"--format {option} converts it"
            )
    return inputs


def _default_operands(files: Sequence[tuple[str, Array]], config: Config | None) -> list[Array]:
    operands = [_default_operand(path, array) for path, array in files]
    a, b = (operand_format(x.dtype, "an operand") for x in operands)
    named = (f"{path} is {x.dtype}" for (path, _), x in zip(files, operands, strict=True))
    kinds = " and ".join(dict.fromkeys(named))
    if not can_multiply(a, b):
        raise Error(f"{kinds}, which do not mix: {_advice(*operands)}")
    if config is None or a.family in (*config.formats, *config.array_formats):
        return operands
    own = (*config.array_formats, *config.plain_formats)
    fitting = [name for name in own if all(_fits(x, _TYPES[name]) for x in operands)]
    converting = f", or convert the values with --format {fitting[0]}" if fitting else ""
    raise Error(
        f"{kinds}, and the configuration {config} has no {a.family}: "
        f"take the preset 'hopper'{converting}"
    )


def _default_operand(path: str, array: Array) -> Array:
    if isinstance(array, Table):
        if not _fits(array, _TYPES["int8"]):
            raise Error(f"{path}: a CSV file has no type, and this is not int8: {_advice(array)}")
        return _converted(array, _TYPES["int8"], path)
    if array.dtype.type is np.void:
        example = "bf16" if array.itemsize == 2 else "e4m3"
        raise Error(f"{path}: it does not name its type: add an option such as --format {example}")
    if not any(array.dtype == format.dtype for format in OPERAND_FORMATS):
        raise Error(f"{path}: it holds {array.dtype}, which no engine multiplies: {_advice(array)}")
    return array


def _advice(*arrays: Array) -> str:
    fitting = (name for name in ("int8", "uint8") if all(_fits(x, _TYPES[name]) for x in arrays))
    if name := next(fitting, None):
        return f"--format {name} converts the values exactly"
    return "--format fp16, or another float format, rounds the values for an MMA unit"


def _named_type(name: str) -> np.dtype[Any]:
    """A format, or numpy's name for its type."""
    for own, dtype in _TYPES.items():
        if name.strip().lower() in (own, dtype.name):
            return dtype
    raise Error(f"--format {name}: unknown format; choose from {', '.join(_TYPES)}")


def _format_name(dtype: np.dtype[Any]) -> str | None:
    return next((name for name, own in _TYPES.items() if own == dtype), None)


def _converted(array: Array, dtype: np.dtype[Any], where: str) -> Array:
    """Floats round to nearest, and may not overflow. Integers must stay as they are."""
    if array.dtype.type is np.void and array.itemsize == dtype.itemsize:
        # A .npy file has no name for the types of ml_dtypes, and keeps only their bits.
        return array.view(dtype)
    if array.dtype.type is np.void or array.dtype.kind in "cmM":
        raise Error(f"{where}: {array.dtype} cannot become {_format_name(dtype) or dtype}")
    if array.dtype == dtype:
        return np.asarray(array)
    result, is_lost = _cast(array, dtype)
    if is_lost.any():
        index = np.argwhere(is_lost)[0].tolist()
        raise Error(
            f"{where}: element {index} is {array[tuple(index)]}, "
            f"which {_format_name(dtype) or dtype} cannot hold"
        )
    return result


def _fits(array: Array, dtype: np.dtype[Any]) -> bool:
    return array.dtype.kind not in "cmM" and not _cast(array, dtype)[1].any()


def _cast(array: Array, dtype: np.dtype[Any]) -> tuple[Array, NDArray[np.bool_]]:
    """The result, and where it is not the value."""
    with np.errstate(all="ignore"):
        wide = np.asarray(array).astype(np.float64)
        if "float" in dtype.name:
            result = wide.astype(dtype)
            return result, np.isfinite(wide) & ~np.isfinite(result.astype(np.float64))
        low, high = 0, 1
        if dtype.kind != "b":
            limits = ml_dtypes.iinfo(dtype)
            low, high = max(limits.min, 1 - _LARGEST_EXACT), min(limits.max, _LARGEST_EXACT - 1)
        is_kept = (wide == np.rint(wide)) & (low <= wide) & (wide <= high)
        return wide.astype(np.int64).astype(dtype), ~is_kept
