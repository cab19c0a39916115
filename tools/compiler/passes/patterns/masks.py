"""Which keys the masks of attention are sure to hide, so that its kernel can skip them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Matcher, Shape
from weftcore.compiler.ops.cache import CausalMask
from weftcore.compiler.ops.move import Broadcast, Reshape

# About the lowest number of FP16, and of the types with FP32's range. No higher mask hides a key.
HIDING_IN_FP16, _HIDING = float(np.finfo(np.float16).min), -1e38


class Mask(NamedTuple):
    """Added to the scores; or with a `fill`, the condition on which they stay or are replaced."""

    name: str
    fill: float | None = None
    hides: bool = False


class Diagonal(NamedTuple):
    """Query i sees no key beyond i + `offset`. If that `is_all`, the masks do nothing else.

    One with a fill does more, as it also hides a score that is NaN.
    """

    offset: int
    is_all: bool


def hiding_score(graph: Graph, scores: str) -> float:
    """A mask of this or less hides a key as -∞ does."""
    is_fp16 = np.dtype(np.float16) in (graph.dtype(scores), graph.float_type(scores))
    return HIDING_IN_FP16 if is_fp16 else _HIDING


def diagonal(graph: Graph, masks: Sequence[Mask], scores: Shape, hiding: float) -> Diagonal | None:
    """Of constant masks that leave each query a key."""
    if not masks or any(mask.name not in graph.constants for mask in masks):
        return None
    # What the masks make of scores that are all 1.
    probe: Array = np.ones(scores[-2:])
    for name, fill, hides in masks:
        values = graph.constants[name].astype(np.float64)
        probe = probe + values if fill is None else np.where((values == 0) == hides, probe, fill)
    is_hidden = probe <= hiding + 1
    if not (probe > hiding / 2).any(-1).all():
        return None
    last_seen = scores[-1] - 1 - is_hidden[..., ::-1].argmin(-1)
    offset = int((last_seen - np.arange(scores[-2])).max())
    is_unchanged = np.where(np.tri(scores[-2], scores[-1], offset, bool), probe == 1, True).all()
    is_all = bool(is_unchanged) and all(mask.fill is None for mask in masks)
    return Diagonal(offset, is_all) if offset < scores[-1] - 1 else None


def position_mask(matcher: Matcher, mask: Mask, scores: Shape, hiding: float) -> CausalMask | None:
    """The layer that makes a mask, if that hides the places of a cache after the position."""
    graph, maker = matcher.graph, matcher.makers.get(mask.name)
    while isinstance(maker, Reshape | Broadcast) and graph.shape(maker.output)[-1:] == scores[-1:]:
        maker = matcher.makers.get(maker.inputs[0])
    if not isinstance(maker, CausalMask) or (maker.inputs[0], maker.keys) != (
        graph.position,
        scores[-1],
    ):
        return None
    if graph.dtype(maker.output) == np.uint8:
        return maker if mask.fill is not None and mask.fill <= hiding and not mask.hides else None
    return maker if mask.fill is None and maker.hidden <= hiding else None


def as_truth(build: Builder, mask: CausalMask) -> GraphTensor:
    """The mask as truth values. All layers share one."""
    for layer in (x for x in build.graph.layers if isinstance(x, CausalMask)):
        is_same = (layer.inputs, layer.keys, layer.window) == (mask.inputs, mask.keys, mask.window)
        if is_same and build.graph.dtype(layer.output) == np.uint8:
            return build.tensor(layer.output)
    own = build.named(mask.name, f"{mask.output} as truth values")
    return own.emit(mask, [build.tensor(mask.inputs[0])], np.uint8, hidden=-math.inf)
