"""What a nest of strided loops touches."""

from functools import lru_cache


@lru_cache(maxsize=4096)
def reach(shape: tuple[int, ...], strides: tuple[int, ...], size: int = 1) -> tuple[int, int]:
    """Of elements of `size` at these strides: the lowest offset, and the one after the highest."""
    if 0 in shape:
        return 0, 0
    spans = [(count - 1) * stride for count, stride in zip(shape, strides, strict=True)]
    low = sum(span for span in spans if span < 0)
    return low, low + sum(map(abs, spans)) + size
