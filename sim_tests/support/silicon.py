"""Results from real GPUs: the full sets in WEFTCORE_VECTORS, or else the cut that is committed."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from weftcore.golden.mma.capture import BUNDLED, Capture, Sample
from weftcore.golden.mma.rounding import from_patterns, to_patterns
from weftcore.golden.spec.formats import FORMATS, FP32, FP64, Mode
from weftcore.golden.spec.gpus import GPUS

CUT = Path(__file__).parents[1] / "vectors"
FULL = Path(os.environ["WEFTCORE_VECTORS"]) if os.environ.get("WEFTCORE_VECTORS") else None


def _files(folder):
    files = sorted(folder.glob("*.npz"))
    assert files, f"{folder} has no .npz files"
    return files


def _name(sample):
    return f"{sample.mode}{'_via_fp16' * sample.via_fp16}"


@cache
def h100():
    """A `Sample` of each captured instruction, by the name of its mode."""
    samples = {_name(sample): sample for sample in Capture.load(BUNDLED).samples}
    for path in _files(FULL / "h100") if FULL else []:
        arrays = dict(np.load(path))
        arrays.setdefault("kind", np.full(len(arrays["d"]), "random"))
        ptx = str(arrays["instruction"])
        samples[path.stem] = Sample.from_patterns(ptx, Mode.parse(path.stem), False, arrays)
    return samples


@cache
def published():
    """The profile and a `Sample` of 1×1 tiles for each file. None are committed."""
    sets = {}
    for path in _files(FULL / "published") if FULL else []:
        given, name = np.load(path), path.stem.partition("_")[2]
        arrays = {x: given[x][:, None, None] for x in "cd"}
        arrays |= {"a": given["a"][:, None], "b": given["b"][..., None]}
        arrays["kind"] = np.full(len(given["d"]), "random")
        mode, via_fp16 = Mode.parse(name.removesuffix("_via_fp16")), name.endswith("_via_fp16")
        sets[path.stem] = (
            GPUS[str(given["arch"])],
            Sample.from_patterns(name, mode, via_fp16, arrays),
        )
    return sets


@cache
def captures():
    """Every set, with its profile."""
    return {name: (GPUS["hopper"], sample) for name, sample in h100().items()} | published()


@cache
def lanes():
    """By the name of a mode, the registers a, b, c and d of its first ten tiles."""
    files = {
        path.stem: np.load(path) for path in _files(FULL / "h100" if FULL else CUT / "h100_lanes")
    }
    return {
        name: [arrays[f"lane_{x}"].view(np.uint32) for x in "abcd"]
        for name, arrays in files.items()
        if "lane_a" in arrays
    }


def function_samples():
    """Arguments of the special-function unit, and by each function's name its results' bits."""
    arrays = dict(np.load((FULL or CUT) / "h100_functions" / "samples.npz"))
    return arrays.pop("x").view(np.float32), arrays


def torch_cases(operator):
    """The files of `conv`, `linear`, `matmul` or `scaled_mm`."""
    files = [x for x in _files((FULL or CUT) / "h100_torch") if x.name.startswith(operator)]
    assert files, f"no captures of {operator}"
    return files


def load_torch_case(path):
    """The arrays in their own types: 32 bits are float32, and all else has the file's format."""
    format = next(FORMATS[word] for word in path.stem.split("_") if word in FORMATS)
    return {
        name: from_patterns(x, FP32 if x.itemsize == 4 else format)
        for name, x in np.load(path).items()
    }


def differing(sample, d):
    """How many results differ from the GPU's. An FP64 NaN need only be a NaN."""
    format = sample.mode.accumulator
    assert (d.dtype, d.shape) == (sample.d.dtype, sample.d.shape)
    differs = to_patterns(d, format) != to_patterns(sample.d, format)
    if format == FP64:
        differs &= ~(np.isnan(d) & np.isnan(sample.d))
    return int(differs.sum())
