"""Where each tensor of a graph lies in device memory."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.compiled import Index, Lookup
from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.memory_planning import MemoryPlanner
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir.graph import Graph
from weftcore.golden.spec.registers import MEMORY_BASES
from weftcore.golden.spec.window import NO_PADDING, Padding

Order = tuple[int, ...]
CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class OnChipImage:
    """An activation in the scratchpad, channels last. `padded` includes a `margin` of `zero_point`.

    The drain writes it in place, and the taps of its users are strides over it, so it costs no
    command and no bus time.
    """

    padded: Local
    margin: Padding
    zero_point: int
    # An equal image lay there until the layer before, as where a network repeats a block.
    has_margin_already: bool = field(default=False, compare=False)

    @property
    def sides(self) -> list[tuple[int, int]]:
        return [(0, 0), (0, 0), *self.margin]

    def with_padding(self, padding: Padding = NO_PADDING) -> Local:
        spare = np.subtract(self.margin, padding).tolist()
        sizes = self.padded.shape[2:]
        cuts = (
            slice(before, size - after) for (before, after), size in zip(spare, sizes, strict=True)
        )
        return self.padded[(..., *cuts)]


class JoinedPart(NamedTuple):
    """A result that lies within a later one, as whole[key]."""

    whole: str
    key: tuple[slice, ...]


class Placement:
    """`views` holds the inputs and results so far, and `constants` the bytes to put in memory.

    With a `planner`, results lie at its virtual addresses until `finish`. `wanted` has the order
    of the axes for those whose users need one. `share` puts a constant where other programs find
    it too, and gives its address.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, View],
        allocate: Callable[[int], int],
        planner: MemoryPlanner | None = None,
        wanted: Mapping[str, Order] | None = None,
        share: Callable[[NDArray[Any]], int] | None = None,
    ) -> None:
        self.graph = graph
        self.views = dict(inputs)
        self.constants: list[tuple[int, NDArray[Any]]] = []
        self.lookups: dict[Index, Lookup] = {}
        self.bases: list[Index] = []
        self.on_chip: dict[str, OnChipImage] = {}
        self.on_chip_vectors: dict[str, Local] = {}
        self.parts: dict[str, JoinedPart] = {}
        self._wholes: dict[str, View] = {}
        self.allocate = allocate if planner is None else planner.reserve
        self._allocate_constant, self._planner, self._share = allocate, planner, share
        self._placed_constants: dict[str, View] = {}
        self._addresses: dict[tuple[int, int], int] = {}
        self._constant_sizes: dict[int, int] = {}
        self._wanted = wanted or {}

    @property
    def constant_bytes(self) -> int:
        """Tied weights count once."""
        return sum(self._constant_sizes.values())

    def view(self, name: str) -> View:
        """A tensor that exists. A constant goes to memory when it is first asked for."""
        if name in self.on_chip:
            return self.on_chip[name].with_padding()
        if name in self.on_chip_vectors:
            return self.on_chip_vectors[name]
        if name in self.views:
            return self.views[name]
        if name not in self._placed_constants:
            self._placed_constants[name] = self.constant(self.graph.constants[name])
        return self._placed_constants[name]

    def constant(self, array: NDArray[Any], order: Sequence[int] | None = None) -> View:
        """Put an array in memory, with its axes in `order` from outermost to innermost."""
        order = tuple(range(array.ndim) if order is None else order)
        packed = np.ascontiguousarray(array.transpose(order), array.dtype.newbyteorder("<"))
        # Tied weights are one array of the host's, and lie in device memory once too.
        if (address := self._addresses.get(key := (packed.ctypes.data, packed.nbytes))) is None:
            if self._share is not None:
                address = self._share(packed)
            else:
                address = self._addresses[key] = self._allocate_constant(packed.nbytes)
                self.constants.append((address, packed))
            self._constant_sizes[address] = packed.nbytes
        return View.dense(address, array.shape, array.dtype.newbyteorder("="), order)

    def result(self, name: str, preferred: Order | None = None) -> View:
        """Room for a layer's output: in the order that its users need, or else the preferred.

        The first of the `parts` of a tensor makes room for all of it.
        """
        if name in self.on_chip or name in self.on_chip_vectors:
            return self.view(name)
        kind = self.graph.types[name]
        if name in self._wholes:
            view = self._wholes[name]
        elif part := self.parts.get(name):
            self._wholes[part.whole] = self.result(part.whole, preferred)
            view = self._wholes[part.whole][part.key]
        else:
            view = self.temporary(kind.shape, kind.dtype, self._wanted.get(name, preferred))
        self.views[name] = view
        return view

    def copy(self, name: str) -> View | None:
        """Room in memory for a result that is on chip, if the host reads it after a run."""
        if name not in self.on_chip or name not in self.graph.watched:
            return None
        kind = self.graph.types[name]
        view = self.temporary(kind.shape, kind.dtype, CHANNELS_LAST)
        self.views[name] = self._wholes[name] = view
        return view

    @contextlib.contextmanager
    def in_passing(self, name: str) -> Iterator[View]:
        """Within the block, an image is on chip at no real place: it exists only tile by tile."""
        kind = self.graph.types[name]
        nowhere = Local.dense(0, kind.shape, kind.dtype, CHANNELS_LAST)
        self.on_chip[name] = OnChipImage(nowhere, NO_PADDING, 0)
        yield nowhere
        del self.on_chip[name]

    def temporary(self, shape: Sequence[int], dtype: np.dtype[Any], order: Any = None) -> View:
        return View.dense(self.allocate(math.prod(shape) * dtype.itemsize), shape, dtype, order)

    @contextlib.contextmanager
    def indexed(self, program: Program, index: Index, place: int = 0) -> Iterator[None]:
        """The block's loads and stores are for entry 0, and the host moves them to the entry that
        element `place` of the indices names. Each must declare all the bytes that it may touch, as
        `Program.look_up` does.

        A decoder's step uses the base registers while they last, so that its commands never change.
        """
        if (base := self._base_register(index)) is not None:
            program._log.index_bases.add(base)
            with program.scope(base=base):
                yield
            return
        start = len(program)
        yield
        lookup = self.lookups.setdefault(index, Lookup(index, [], []))
        lookup.positions.extend(range(start, len(program)))
        lookup.places.extend([place] * (len(program) - start))

    def _base_register(self, index: Index) -> int | None:
        """The first stays 0, for all other commands."""
        if self.graph.position is None or math.prod(self.graph.shape(index.name)) != 1:
            return None
        if index not in self.bases and len(self.bases) < MEMORY_BASES - 1:
            self.bases.append(index)
        return self.bases.index(index) + 1 if index in self.bases else None

    def finish(self) -> dict[str, View]:
        """Where the tensors lie that are whole after a run, once all layers are lowered."""
        views = {name: self.view(name) for name in self.graph.kept} | self.views
        return views if self._planner is None else self._planner.place(views, self.graph.kept)
