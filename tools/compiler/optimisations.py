"""What the compiler does for speed. Each can be turned off, to see what it is worth."""

from collections.abc import Iterable
from enum import StrEnum

from weftcore.golden.spec.errors import Error


class Optimisation(StrEnum):
    """docs/compiler.md describes each. None of them changes a result."""

    REUSE = "reuse"
    DOUBLE_BUFFERING = "double-buffering"
    PACKED_TAPS = "packed-taps"
    PACKED_GROUPS = "packed-groups"
    PACKED_PIXELS = "packed-pixels"
    DEPTHWISE = "depthwise"
    FUSED_ADD = "fused-add"
    FUSED_TRANSPOSE = "fused-transpose"
    FUSED_POOL = "fused-pool"
    IN_PLACE = "in-place"
    CHAINED = "chained"
    ON_CHIP = "on-chip"
    PREFETCH = "prefetch"


def enabled(without: Iterable[str] | str = ()) -> frozenset[Optimisation]:
    """All but these. "all" stands for every one."""
    if isinstance(without, str) or not isinstance(without, Iterable):
        without = [str(without)]
    names = {str(name).lower().replace("_", "-") for name in without}
    for name in sorted(names - {"all", *Optimisation}):
        raise Error(f"unknown optimisation {name!r}; choose from all, {', '.join(Optimisation)}")
    return frozenset(() if "all" in names else (own for own in Optimisation if own not in names))


ALL = enabled()
