"""What a GPU computed for a model, as digests, and the file that keeps it."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from weftcore.golden.mma.capture import Capture, packed, unpacked
from weftcore.golden.spec.errors import Error

MODEL_TYPES = {"bf16": "bfloat16", "fp16": "float16"}
# Enough to find an operator. The outputs, on which the verdict rests, keep their whole SHA-256.
OPERATOR_DIGITS = 16
_SCATTER = 40503


def digest(array: np.ndarray) -> str:
    """The SHA-256 of the elements in C order. All NaNs count as one: the widest positive one."""
    patterns = np.ascontiguousarray(array).reshape(-1).view(f"i{array.itemsize}")
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(array).reshape(-1)
    if is_nan.any():
        patterns = np.where(is_nan, np.iinfo(patterns.dtype).max, patterns)
    return hashlib.sha256(patterns.data).hexdigest()


def function_arguments(dtype: str) -> np.ndarray:
    """Every pattern of a 16-bit type; in FP32, every upper half with some lower half."""
    patterns = np.arange(1 << 16, dtype=np.uint32)
    if np.dtype(dtype).itemsize == 2:
        return patterns.astype(np.uint16).view(dtype)
    return (patterns << 16 | patterns * _SCATTER & 0xFFFF).view(dtype)


class OperatorResult(NamedTuple):
    """What one ATen operator gave, in the module at `path`, and the GPU kernels that it ran."""

    path: str
    operator: str
    dtype: str
    shape: tuple[int, ...]
    digest: str
    kernels: tuple[str, ...] = ()

    @classmethod
    def of(cls, path: str, operator: str, array: np.ndarray) -> Self:
        return cls(path, operator, array.dtype.name, array.shape, digest(array)[:OPERATOR_DIGITS])

    @property
    def place(self) -> tuple[str, str, str, tuple[int, ...]]:
        """What stays the same from one version of PyTorch or transformers to the next."""
        return self.path, self.operator, self.dtype, self.shape

    def __str__(self) -> str:
        return f"{self.operator} in {self.path or 'the model'}, {self.dtype} {list(self.shape)}"


@dataclass(frozen=True)
class Prompt:
    """`outputs` has the digest of each of the model's outputs. `results` are in running order."""

    tokens: list[int]
    outputs: dict[str, str]
    results: list[OperatorResult]


@dataclass
class ModelCapture:
    """`weights` is a digest of the model's parameters.
    `functions` are the results of operators of one operand, for `function_arguments`."""

    device: str
    software: str
    model: str
    dtype: str
    weights: str
    seed: int
    functions: list[OperatorResult] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)

    def __bytes__(self) -> bytes:
        return packed(asdict(self), {})

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        def result(
            path: str, name: str, dtype: str, shape: Any, bits: str, ran: Any
        ) -> OperatorResult:
            sizes, kernels = tuple(map(int, shape)), tuple(map(str, ran))
            return OperatorResult(str(path), str(name), str(dtype), sizes, str(bits), kernels)

        def results(rows: Any) -> list[OperatorResult]:
            return [result(*row) for row in rows]

        texts = {x: str(header[x]) for x in ("device", "software", "model", "dtype", "weights")}
        capture = cls(
            **texts, seed=int(header["seed"]), functions=results(header["functions"]), prompts=[]
        )
        for entry in header["prompts"]:
            tokens, outputs = list(map(int, entry["tokens"])), dict(entry["outputs"])
            capture.prompts.append(Prompt(tokens, outputs, results(entry["results"])))
        if capture.dtype not in MODEL_TYPES:
            raise Error(f"the type {capture.dtype!r} is neither {' nor '.join(MODEL_TYPES)}")
        if not capture.prompts or not all(x.tokens and x.outputs for x in capture.prompts):
            raise Error("the capture lacks its prompts, or their outputs")
        return capture


def load_any(path: str | os.PathLike[str]) -> Capture | ModelCapture:
    def parse(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Capture | ModelCapture:
        if "model" in header:
            return ModelCapture.from_header(header)
        return Capture.from_arrays(header, arrays)

    return unpacked(path, parse)
