"""What a GPU computed, and the file that keeps it."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from weftcore.golden.mma.rounding import from_patterns, to_patterns
from weftcore.golden.mma.sparse import Sparse24
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import Format, Mode
from weftcore.golden.spec.gpus import Gpu

CAPTURE_VERSION = 1
BUNDLED = Path(__file__).with_name("h100.npz")
SPECIAL_FUNCTIONS = {name: f"{name}.approx.ftz.f32" for name in ("ex2", "rsqrt", "rcp")}

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Sample:
    """Tiles of one instruction: d [tiles, m, n] is the GPU's a @ b + c, and `kind` [tiles] names
    each tile's input class."""

    instruction: str
    mode: Mode
    via_fp16: bool
    kind: np.ndarray
    a: Any
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray

    @classmethod
    def from_patterns(
        cls, instruction: str, mode: Mode, via_fp16: bool, arrays: Mapping[str, np.ndarray]
    ) -> Self:
        """From `kind`, `a`, `b`, `c`, `d` and, if sparse, `index`, checked against each other."""
        formats = mode.a, mode.b, mode.accumulator, mode.accumulator
        a, b, c, d = (_typed(x, arrays[x], f) for x, f in zip("abcd", formats, strict=True))
        (tiles, m, k), n, kind = a.shape, b.shape[2], arrays["kind"]
        wanted = (tiles, k << mode.sparse, n), (tiles, m, n), (tiles, m, n), (tiles,)
        if (b.shape, c.shape, d.shape, kind.shape) != wanted or not d.size:
            raise Error(f"a {a.shape}, b {b.shape}, c {c.shape} and d {d.shape} are not tiles")
        if not 0 < k <= mode.instruction_terms:
            raise Error(f"a has {k} terms, but {mode} has 1 to {mode.instruction_terms}")
        a = Sparse24(a, arrays["index"]) if mode.sparse else a
        return cls(instruction, mode, via_fp16, kind.astype(str), a, b, c, d)

    def to_patterns(self) -> dict[str, np.ndarray]:
        mode = self.mode
        return {
            "kind": self.kind,
            "a": to_patterns(self.a.values if mode.sparse else self.a, mode.a),
            "b": to_patterns(self.b, mode.b),
            "c": to_patterns(self.c, mode.accumulator),
            "d": to_patterns(self.d, mode.accumulator),
            **({"index": self.a.index} if mode.sparse else {}),
        }

    def first(self, tiles: int) -> Self:
        if self.mode.sparse:
            a = Sparse24(self.a.values[:tiles], self.a.index[:tiles])
        else:
            a = self.a[:tiles]
        return replace(self, a=a, **{x: getattr(self, x)[:tiles] for x in ("kind", "b", "c", "d")})


@dataclass(frozen=True)
class FunctionSample:
    """y is what the special-function unit makes of x. Both are FP32."""

    name: str
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def from_patterns(cls, name: str, x: np.ndarray, y: np.ndarray) -> Self:
        if name not in SPECIAL_FUNCTIONS:
            raise Error(f"{name!r} is none of the functions {', '.join(SPECIAL_FUNCTIONS)}")
        if (x.dtype, y.dtype, x.ndim, y.shape) != (np.uint32, np.uint32, 1, x.shape) or not x.size:
            raise Error(f"the arguments and results of {name} are not two rows of FP32 patterns")
        return cls(name, x.view(np.float32), y.view(np.float32))

    @property
    def instruction(self) -> str:
        return SPECIAL_FUNCTIONS[self.name]


@dataclass
class Capture:
    """A compressed .npz: `header` is JSON, sample n has the arrays `n.a`, `n.b` and so on, and a
    special function has two, such as `ex2.x` and `ex2.y`."""

    device: str
    gpu: Gpu
    seed: int | None = None
    samples: list[Sample] = field(default_factory=list)
    functions: list[FunctionSample] = field(default_factory=list)

    def __bytes__(self) -> bytes:
        header = {
            "device": self.device,
            "gpu": self.gpu.name,
            "seed": self.seed,
            "samples": [
                {"instruction": s.instruction, "mode": str(s.mode), "via_fp16": s.via_fp16}
                for s in self.samples
            ],
            "functions": [one.name for one in self.functions],
        }
        arrays: dict[str, np.ndarray] = {}
        for number, sample in enumerate(self.samples):
            arrays |= {f"{number}.{name}": x for name, x in sample.to_patterns().items()}
        for one in self.functions:
            arrays |= {
                f"{one.name}.x": one.x.view(np.uint32),
                f"{one.name}.y": one.y.view(np.uint32),
            }
        return packed(header, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return unpacked(path, cls.from_arrays)

    @classmethod
    def from_arrays(cls, header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        capture = cls(str(header["device"]), Gpu.resolve(header["gpu"]), header["seed"])
        for number, entry in enumerate(header["samples"]):
            mode, ptx = Mode.parse(str(entry["mode"])), str(entry["instruction"])
            names = ["kind", *"abcd", *["index"] * mode.sparse]
            own = {name: arrays[f"{number}.{name}"] for name in names}
            try:
                capture.gpu.check(mode)
                capture.samples.append(Sample.from_patterns(ptx, mode, entry["via_fp16"], own))
            except Error as error:
                raise Error(f"sample {number} ({ptx}): {error}") from error
        if not capture.samples:
            raise Error("the capture has no samples")
        for name in header.get("functions", ()):
            x, y = arrays[f"{name}.x"], arrays[f"{name}.y"]
            capture.functions.append(FunctionSample.from_patterns(name, x, y))
        return capture


def packed(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    """The file of any kind of capture."""
    text = json.dumps({"version": CAPTURE_VERSION, **header})
    np.savez_compressed(file := io.BytesIO(), header=text, **arrays)
    return file.getvalue()


def unpacked(
    path: str | os.PathLike[str], parse: Callable[[dict[str, Any], Mapping[str, np.ndarray]], Kind]
) -> Kind:
    """What `parse` makes of a file's header and arrays."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            header = json.loads(str(arrays["header"]))
            if (version := header["version"]) != CAPTURE_VERSION:
                raise Error(f"version {version!r}: this weftcore reads version {CAPTURE_VERSION}")
            return parse(header, arrays)
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"{path}: not a whole capture from gpu-check --save: {error}") from error
    except Error as error:
        raise Error(f"{path}: {error}") from error


def _typed(name: str, patterns: np.ndarray, format: Format) -> np.ndarray:
    if patterns.dtype != format.pattern_dtype or patterns.ndim != 3:
        raise Error(
            f"{name} is {patterns.dtype} {patterns.shape}, but tiles of {format} are "
            f"{format.pattern_dtype} in three dimensions"
        )
    return from_patterns(patterns, format)
