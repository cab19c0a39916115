"""Finds the `Summation` that gives all of cuBLAS's bits, by trying each on the same GPU."""

import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from weftcore.golden.spec.eager.cublas import BLOCK, GemmCall, Joining, Summation
from weftcore.verification.gpu_check.eager import profiling

Operands = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]

_TENSOR_CORE_KERNELS = ("nvjet", "tensorop", "sm90_xmma")
_TILES = (0, 32, 64, 128)
# A small matmul is tried again until so many results agree, or so many times.
_LEAST_RESULTS, _MOST_TRIALS = 256, 16


def summations(_: None, gemms: Sequence[GemmCall]) -> list[Summation | None]:
    """None where no rule fits, or the kernel does not use the tensor cores."""
    found: list[Summation | None] = []
    for gemm, (name, splits) in zip(gemms, _kernels(gemms), strict=True):
        uses_tensor_cores = any(word in name for word in _TENSOR_CORE_KERNELS)
        # Neighbours are often split alike, and splits take the longest to search.
        likely = [x for x in found[-1:] if x is not None and 0 < x.part < gemm.k]
        found.append(_fitting(gemm, name, splits, likely) if uses_tensor_cores else None)
    return found


def _kernels(gemms: Sequence[GemmCall]) -> list[tuple[str, int]]:
    """The name of each one's first kernel, and the depth of its grid, by which CUTLASS splits k."""
    with profiling() as profiler:
        for gemm in gemms:
            operands = _laid_out(gemm, *_blank(gemm))
            torch.cuda._sleep(1)
            _by_cublas(gemm, *operands)
        torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile("r") as file:
        profiler.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    kernels.sort(key=lambda event: event["args"]["correlation"])
    pairs = itertools.pairwise(kernels)
    return [(x["name"], x["args"]["grid"][2]) for mark, x in pairs if "spin_kernel" in mark["name"]]


def _fitting(gemm: GemmCall, name: str, splits: int, likely: list[Summation]) -> Summation | None:
    trials = min(-(-_LEAST_RESULTS // (gemm.batch * gemm.m * gemm.n)), _MOST_TRIALS)
    # Roundings to the result's type show best where nothing cancels, so split kernels get both.
    may_split = "splitK" in name or (gemm.batch == 1 and splits > 1)
    kinds = [True] * trials + [False] * trials * (may_split or gemm.has_bias)
    cases = [_random(gemm, cancels) for cancels in kinds]
    results = [_by_cublas(gemm, *case).view(torch.int16) for case in cases]
    for summation in itertools.chain(likely * may_split, _candidates(gemm.k, may_split, splits)):
        ours = (_by_rule(summation, *case).view(torch.int16) for case in cases)
        if all(map(torch.equal, ours, results)):
            return summation
    return None


def _candidates(k: int, may_split: bool, splits: int) -> Iterator[Summation]:
    """The simplest come first."""
    tiles = [tile for tile in _TILES if not tile or k % tile]
    shapes = list(itertools.product((BLOCK, BLOCK // 2), tiles))
    yield from itertools.starmap(Summation, shapes)
    if may_split:
        counts = [splits] if splits > 1 else range(2, 17)
        parts = dict.fromkeys(-(-k // (n * unit)) * unit for unit in (64, 32, 8) for n in counts)
        for shape, part, joining in itertools.product(shapes, parts, Joining):
            yield Summation(*shape, part, joining)


def _blank(gemm: GemmCall) -> Operands:
    kind = {"dtype": getattr(torch, gemm.dtype), "device": "cuda"}
    a = torch.empty(gemm.batch, gemm.m, gemm.k, **kind)
    b = torch.empty(gemm.batch, gemm.n, gemm.k, **kind).mT
    return a, b, torch.empty(gemm.n, **kind)


def _laid_out(gemm: GemmCall, a: torch.Tensor, b: torch.Tensor, bias: Any) -> Operands:
    b = b.mT.contiguous().mT if gemm.b_is_transposed else b.contiguous()
    return a.contiguous(), b, bias if gemm.has_bias else None


def _random(gemm: GemmCall, cancels: bool) -> Operands:
    """If the terms cancel in pairs, what is left is rounding error, which tells orders apart."""
    dtype, order, half = getattr(torch, gemm.dtype), torch.randperm(gemm.k), gemm.k // 2
    a, b = _wide(gemm.batch, gemm.m, gemm.k), _wide(gemm.batch, gemm.n, gemm.k)
    bias = _wide(gemm.n) * (2**-14 if cancels else 1)
    if cancels:
        sources, factors = torch.arange(gemm.k), torch.ones(gemm.k)
        sources[order[half : 2 * half]] = order[:half]
        factors[order[half : 2 * half]], factors[order[2 * half :]] = -1, 2**-16
        sources = sources.cuda()
        a, b = a[..., sources] * factors.cuda(), b[..., sources]
    return _laid_out(gemm, a.to(dtype), b.to(dtype).mT, bias.to(dtype))


def _wide(*shape: int) -> torch.Tensor:
    x = torch.randn(shape, device="cuda")
    return x * torch.empty_like(x).uniform_(-5, 3).exp2()


def _by_cublas(gemm: GemmCall, a: torch.Tensor, b: torch.Tensor, bias: Any) -> torch.Tensor:
    if gemm.batch > 1:
        return torch.bmm(a, b)
    return (torch.mm(a[0], b[0]) if bias is None else torch.addmm(bias, a[0], b[0]))[None]


def _by_rule(summation: Summation, a: torch.Tensor, b: torch.Tensor, bias: Any) -> torch.Tensor:
    (batch, m, k), n, joining = a.shape, b.shape[-1], summation.joining
    terms = _terms(summation, k)
    parts = torch.empty(len(terms), batch, m, n, device="cuda")
    tiles, addresses = -(-m // 16) * -(-n // 8), [x.data_ptr() for x in (a, b, parts, terms)]
    numbers = *addresses, terms.shape[1], m, n, *a.stride(), *b.stride()
    _chains(a.dtype)((-(-tiles // 4), batch, len(terms)), (128,), tuple(map(np.int64, numbers)))

    def narrowed(x: torch.Tensor, is_done: bool) -> torch.Tensor:
        return x.to(a.dtype).float() if is_done else x

    total, *others = narrowed(parts, joining in (Joining.NARROW, Joining.LATE))
    if bias is not None and joining is Joining.SERIAL:
        total, bias = total + bias, None
    for part in others:
        total = narrowed(total, joining is Joining.SERIAL) + part
    return (total if bias is None else narrowed(total, joining is Joining.LATE) + bias).to(a.dtype)


@lru_cache(maxsize=4096)
def _terms(summation: Summation, k: int) -> torch.Tensor:
    size = summation.block
    chains = [
        [run[start : start + size] for run in runs for start in range(0, len(run), size)]
        for runs in summation.chains(k)
    ]
    terms = np.full((len(chains), max(map(len, chains)), BLOCK), -1, np.int32)
    for rows, blocks in zip(terms, chains, strict=True):
        for row, block in zip(rows, blocks, strict=False):
            row[: len(block)] = block
    return torch.from_numpy(terms).cuda()


@cache
def _chains(dtype: torch.dtype) -> Any:
    source = Path(__file__).with_name("chains.cpp").read_text()
    source = source.replace("TYPE", "bf16" if dtype == torch.bfloat16 else "f16")
    return import_module("cupy").RawKernel(source, "chains")
