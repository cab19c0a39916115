"""The mean and variance of a row, as PyTorch's `vectorized_layer_norm_kernel` takes them.

Each of 128 threads runs Welford's update over its elements: four neighbours from every 512. The 32
threads of each warp then merge in halves, and so do the four warps. All counts are known from the
row's length, so they are constants here. The fused products are those of the machine code.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from weftcore.golden.spec.formulas import Step, Subrange, Term, Value, table

_WARP = 32
_THREADS = 128
_VECTOR = 4


@dataclass(frozen=True)
class Moments:
    """Of `count` elements for each of some threads, which lie along the last axis.

    `squares` is the sum of the squared distances from the mean.
    """

    threads: range
    count: int = 0
    mean: Value = 0.0
    squares: Value = 0.0


def row_moments(x: Term, count: int) -> Moments:
    """For a last axis of `count` elements, a multiple of four."""
    rounds, extra = divmod(count // _VECTOR, _THREADS)
    spans = (range(extra), rounds + 1), (range(extra, _THREADS), rounds)
    block = [_accumulated(x, threads, loads) for threads, loads in spans if threads]
    warps = [_warp_total(block, first) for first in range(0, _THREADS, _WARP)]
    return _merged(_merged(warps[0], warps[2]), _merged(warps[1], warps[3]))


def _accumulated(x: Term, threads: range, loads: int) -> Moments:
    moments = Moments(threads)
    for count in range(1, _VECTOR * loads + 1):
        load, neighbour = divmod(count - 1, _VECTOR)
        start = _VECTOR * (_THREADS * load + threads.start) + neighbour
        value = table.cast(Subrange(x, range(start, start + _VECTOR * len(threads), _VECTOR)))
        if count == 1:
            moments = Moments(threads, count, value)
            continue
        distance = table.subtract(value, moments.mean)
        mean = Step(distance, _reciprocal(count), moments.mean)
        squares = Step(distance, table.subtract(value, mean), moments.squares)
        moments = Moments(threads, count, mean, squares)
    return moments


def _warp_total(spans: list[Moments], first: int) -> Moments:
    """Thread t takes in thread t + half. Threads whose counts are equal stay in one span."""
    half = _WARP
    while half := half // 2:
        starts = {span.threads.start - shift for span in spans for shift in (0, half)}
        inside = sorted(start for start in starts if first < start < first + half)
        spans = [
            _merged(_part(spans, start, stop), _part(spans, start + half, stop + half))
            for start, stop in pairwise([first, *inside, first + half])
        ]
    return spans[0]


def _part(spans: list[Moments], start: int, stop: int) -> Moments:
    (span,) = (span for span in spans if start in span.threads)
    places = range(start - span.threads.start, stop - span.threads.start)
    mean, squares = (
        Subrange(x, places) if isinstance(x, Term) else x for x in (span.mean, span.squares)
    )
    return Moments(range(start, stop), span.count, mean, squares)


def _merged(own: Moments, other: Moments) -> Moments:
    """A thread with no elements is merged like any other: `own`'s share need not round to 1."""
    if not (count := own.count + other.count):
        return own
    own_share, other_share = (float(np.float32(x.count * _reciprocal(count))) for x in (own, other))
    distance = table.subtract(own.mean, other.mean)
    mean = Step(other.mean, other_share, Step(own.mean, own_share))
    between = Step(Step(distance, distance), float(other.count))
    squares = Step(between, own_share, table.add(own.squares, other.squares))
    return Moments(own.threads, count, mean, squares)


def _reciprocal(count: int) -> float:
    return float(np.float32(1) / np.float32(count))
