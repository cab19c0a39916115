"""What a decoder's step computes from the position alone. The host computes that as it compiles.

Rotary angles and learned positions become tables. A mask would be a table of context² elements,
so it is recognised as a band.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.node import map_aggregate

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.passes.patterns.masks import HIDING_IN_FP16
from weftcore.frontend.decoder import CacheBuilder, sliding_window
from weftcore.frontend.pytorch.exporting import explained
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.golden.spec.arrays import as_numpy

# In a context longer than 4,096, a mask's rows are checked at evenly spread positions.
_MOST_MASK_ELEMENTS = 1 << 24
_RESHAPES = (torch.ops.aten.unsqueeze.default, torch.ops.aten.alias.default)


class _Call(NamedTuple):
    fold: Callable[..., Any]
    operator: Any
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    @property
    def varying(self) -> list["PositionTerm"]:
        given = [*self.arguments, *self.keywords.values()]
        return [x for x in given if isinstance(x, PositionTerm)]

    def result(self, value_of: Callable[["PositionTerm"], Any]) -> Any:
        def value(x: Any) -> Any:
            return value_of(x) if isinstance(x, PositionTerm) else x

        given = self.arguments, self.keywords
        return self.fold(self.operator, *map(partial(map_aggregate, fn=value), given))


@dataclass(eq=False)
class PositionTerm:
    """The result of a `call` on constants and others of its kind, or else the position itself.

    It becomes a `tensor` of the graph where it meets one.
    """

    cache: CacheBuilder
    call: _Call | None = None
    _tensor: GraphTensor | None = field(default=None, init=False)

    def through(self, *call: Any) -> "PositionTerm":
        """For an operator that it is an argument of: the fold, the operator, and its arguments."""
        return PositionTerm(self.cache, _Call(*call))

    def tensor(self, build: AtenNode) -> GraphTensor:
        if self._tensor is None:
            with explained("it fails at a position of the context"), torch.no_grad():
                self._tensor = self._built(build)
        return self._tensor

    def _built(self, build: AtenNode) -> GraphTensor:
        first = self._at(0, {})
        shape, dtype = tuple(first.shape), as_numpy("its operand", first).dtype
        if self.call and self.call.operator in _RESHAPES:
            # Each layer takes its own view of the rotary tables, which is no new table.
            return build.as_tensor(build.reshape(self.call.arguments[0].tensor(build), shape))
        if band := self._band(first):
            return self.cache.mask(build, shape, dtype, *band)
        return self.cache.table(build, as_numpy("its operand", torch.stack(self._rows)))

    @cached_property
    def _rows(self) -> list[Any]:
        """At every position. An element-wise operator takes them all in one call."""
        positions = range(self.cache.settings.context)
        if self.call is None:
            return list(torch.tensor(positions))
        rows = [x._rows for x in self.call.varying]
        if torch.Tag.pointwise in getattr(self.call.operator, "tags", ()):
            # Equal ranks keep the positions' axis in front, and the types as they promote.
            rank = getattr(self._at(0, {}), "ndim", 0)
            if rank and all(torch.is_tensor(own[0]) and own[0].ndim == rank for own in rows):
                return list(self.call.result(lambda x: torch.stack(x._rows)))
        return [self.call.result(lambda x, at=at: x._rows[at]) for at in positions]

    def _at(self, position: int, known: dict["PositionTerm", Any]) -> Any:
        if self.call is None:
            return torch.tensor(position)
        if self not in known:
            known[self] = self.call.result(lambda x: x._at(position, known))
        return known[self]

    def _band(self, first: torch.Tensor) -> tuple[int | None, float] | None:
        """The window and the hiding value, if it shows a token the keys up to its own."""
        context, is_bool = self.cache.settings.context, first.dtype == torch.bool
        if first.shape[-1:] != (context,) or first.numel() != context:
            return None
        seen, hidden = float(is_bool), float(first.ravel()[-1])
        if not (hidden == 0 if is_bool else first.is_floating_point() and hidden <= HIDING_IN_FP16):
            return None
        count = min(context, max(_MOST_MASK_ELEMENTS // context, 2))
        positions = np.linspace(0, context - 1, count).round().astype(int).tolist()
        window = sliding_window(self._mask_at, positions, seen, hidden)
        return None if window is None else (window if window < context else None, hidden)

    def _mask_at(self, position: int) -> Array:
        return as_numpy("its operand", self._at(position, {})).ravel().astype(np.float64)
