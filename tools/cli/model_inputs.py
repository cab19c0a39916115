"""From `--input [NAME=]FILE` to a model's inputs."""

import argparse
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from weftcore.cli.conversions import as_inputs
from weftcore.cli.images import ImageOptions, is_image, read_image
from weftcore.compiler.ir import Array
from weftcore.frontend.boundary import Expected
from weftcore.golden.spec.errors import Error
from weftcore.studies.data_set.arrays import only_array, read_arrays
from weftcore.studies.data_set.stack import Arrays
from weftcore.text import printable

_BATCH, _LENGTH, _IMAGE_SIDE = 1, 16, 224


class InputOption(NamedTuple):
    name: str | None
    path: str

    @property
    def unknown_name(self) -> str | None:
        """What stands before a `=`, if that is not the model's and the whole is no file."""
        is_unknown = self.name is None and "=" in self.path and not os.path.exists(self.path)
        return self.path.partition("=")[0] if is_unknown else None


def given_inputs(arguments: argparse.Namespace, declared: Mapping[str, Expected]) -> Arrays:
    """From the options of `add_model_inputs`."""
    options = parse_inputs(arguments.input, declared)
    inputs = read_inputs(options, declared, ImageOptions.of(arguments))
    return as_inputs(inputs, arguments.format, declared)


def parse_inputs(
    options: Sequence[str], names: Collection[str], flag: str = "--input"
) -> list[InputOption]:
    parsed = [split_name(option, names) for option in options]
    for option in parsed:
        if (name := option.unknown_name) is not None:
            raise Error(
                f"{flag} {option.path}: there is no such file, and the model has no input "
                f"{name!r}; it takes {_listed(names)}"
            )
    return parsed


def file_groups(options: Sequence[InputOption], flag: str) -> list[Sequence[InputOption]]:
    """Each group holds all of the model's inputs. In a folder, each file is a group."""
    folder = next((option for option in options if os.path.isdir(option.path)), None)
    if folder is None:
        return [options]
    if len(options) > 1:
        raise Error(f"{flag} {folder.path}: a folder must be the only data")
    paths = sorted(Path(folder.path).glob("[!.]*"))
    files = [path for path in paths if path.suffix.lower() in (".npy", ".npz")]
    files = files or list(filter(is_image, paths))
    if not files:
        raise Error(f"{flag} {folder.path}: the folder has no .npy or .npz file, and no image")
    return [[folder._replace(path=str(path))] for path in files]


def split_name(option: str, names: Collection[str]) -> InputOption:
    """Both a name and a path may hold `=`, so the model's own names decide where to split."""
    for name in sorted(names, key=len, reverse=True):
        if option.startswith(f"{name}="):
            return InputOption(name, os.path.expanduser(option.removeprefix(f"{name}=")))
    return InputOption(None, option)


def read_inputs(
    options: Sequence[InputOption],
    declared: Mapping[str, Expected],
    images: ImageOptions,
    flag: str = "--input",
) -> dict[str, Array]:
    """An array or an image with no name goes to the one input that has none yet."""
    if images.given and not any(is_image(option.path) for option in options):
        raise Error(f"{images.given[0]} is for a PNG or JPEG file, and {flag} names none")
    names = list(declared)
    # An image is only its path here, as its input says how to read it.
    inputs: dict[str, Array | str] = {}
    unnamed: list[tuple[str, Array | str]] = []

    def give(name: str, source: Array | str) -> None:
        if name in inputs:
            raise Error(f"the input {name!r} is given twice")
        inputs[name] = source

    for name, path in options:
        arrays: Mapping[str | None, Array | str]
        arrays = {None: path} if is_image(path) else read_arrays(path)
        if name is not None:
            give(name, arrays[name] if name in arrays else only_array(path, arrays))
        elif known := [name for name in names if name in arrays]:
            for name in known:
                give(name, arrays[name])
        elif len(arrays) == 1:
            unnamed.append((path, only_array(path, arrays)))
        else:
            raise Error(f"{path}: it holds {list(arrays)}, and the model takes {_listed(names)}")

    missing = [name for name in names if name not in inputs]
    if len(unnamed) == len(missing) == 1:
        give(missing[0], unnamed[0][1])
    elif unnamed:
        raise Error(
            f"{unnamed[-1][0]}: which input is this? The model takes {_listed(names)}: "
            f"give each once, as {flag} NAME=FILE"
        )
    elif missing:
        needed = "; ".join(f"{name!r}, {declared[name]}" for name in missing)
        form = "FILE" if len(missing) == 1 else "NAME=FILE for each"
        raise Error(f"the model needs {needed}: add {flag} {form}")
    return {
        name: read_image(source, declared[name], images) if isinstance(source, str) else source
        for name, source in inputs.items()
    }


def placeholders(declared: dict[str, Expected]) -> dict[str, Array]:
    """Zeros, with a likely size for each dimension that the model leaves open."""
    inputs: dict[str, Array] = {}
    named: dict[str, int] = {}
    for name, kind in declared.items():
        if kind.shape is None:
            raise Error(f"the model states no shape for {name!r}: add --input {name}=FILE")
        shape: list[int] = []
        for axis, size in enumerate(kind.shape):
            if isinstance(size, str):
                guess = _BATCH if axis == 0 else _IMAGE_SIDE if len(kind.shape) == 4 else _LENGTH
                size = named.setdefault(size, guess) if size.isidentifier() else guess
            shape.append(size)
        if tuple(shape) != kind.shape:
            print(printable(f"Taking {name!r} to be {shape} (--input gives its true shape)"))
        inputs[name] = np.zeros(shape, kind.dtype)
    return inputs


def random_inputs(declared: dict[str, Expected]) -> Arrays:
    """As `placeholders`, with the same random values each time. Wide integers are 0 or 1, which
    suits both indices and masks.
    """
    random = np.random.default_rng(0)

    def like(zeros: Array) -> Array:
        if zeros.dtype.kind in "biu":
            end = 256 if zeros.dtype.name in ("int8", "uint8") else 2
            return np.asarray(random.integers(end, size=zeros.shape)).astype(zeros.dtype)
        return np.asarray(random.random(zeros.shape)).astype(zeros.dtype)

    return {name: like(zeros) for name, zeros in placeholders(declared).items()}


def batch_of_zeros(declared: Mapping[str, Expected], batch: int | None) -> Arrays:
    """As `placeholders`, with nothing guessed: only the first dimension may be open."""
    if batch is not None and batch < 1:
        raise Error(f"--batch must be at least 1, not {batch}")
    inputs: Arrays = {}
    for name, kind in declared.items():
        if kind.shape is None or any(isinstance(size, str) for size in kind.shape[1:]):
            raise Error(f"the input {name!r} is {kind}: give its shape with --input {name}=FILE")
        shape = [(batch or 1) if isinstance(size, str) else size for size in kind.shape]
        inputs[name] = np.zeros(shape, kind.dtype)
    if batch is not None and not any(array.shape[:1] == (batch,) for array in inputs.values()):
        raise Error(f"--batch {batch}: the model fixes the first dimension of its inputs")
    return inputs


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, names)) or "no input"
