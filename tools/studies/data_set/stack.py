"""Inputs that hold many samples, and the batches that a model takes them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from weftcore.compiler.ir import Array, Shape
from weftcore.frontend.boundary import Expected, checked_inputs
from weftcore.golden.spec.errors import Error

Arrays = dict[str, Array]


@dataclass(frozen=True)
class Stack:
    """Samples lie along the first axis. Each run takes `batch` of them.

    With `is_nested`, that axis stands in front of the model's own, and a sample is a whole input.
    """

    arrays: Arrays
    samples: int
    batch: int
    is_nested: bool

    @classmethod
    def of(
        cls, arrays: Mapping[str, Array], declared: Mapping[str, Expected], batch: int | None
    ) -> Self:
        """`batch` is for a model that leaves its first dimension open. The default is 1."""
        if batch is not None and batch < 1:
            raise Error(f"--batch must be at least 1, not {batch}")
        nested = {_is_nested(arrays[name], kind) for name, kind in declared.items()}
        counts = {array.shape[:1] for array in arrays.values()}
        if len(nested) != 1 or len(counts) != 1 or counts == {()}:
            shapes = ", ".join(f"{name!r} {list(x.shape)}" for name, x in arrays.items())
            wanted = ", ".join(f"{name!r} ({kind})" for name, kind in declared.items())
            raise Error(
                f"the inputs do not hold the same number of samples along their first axis: "
                f"they are {shapes}, and the model takes {wanted}"
            )
        (is_nested,), ((samples,),) = nested, counts
        if samples == 0:
            raise Error(f"the input {next(iter(arrays))!r} holds no sample")
        first = (kind.shape[0] for kind in declared.values() if kind.shape)
        fixed = 1 if is_nested else next((n for n in first if isinstance(n, int) and n), None)
        if fixed and batch not in (None, fixed):
            cause = "the stack has an axis of its own" if is_nested else "the model fixes it"
            raise Error(f"--batch {batch}: the batch is {fixed}, as {cause}")
        stack = cls(dict(arrays), samples, fixed or min(batch or 1, samples), is_nested)
        try:
            checked_inputs(declared, stack.inputs(0))
        except Error as error:
            raise Error(f"{error} (one batch of the {samples:,} samples)") from error
        return stack

    @property
    def runs(self) -> int:
        return -(-self.samples // self.batch)

    @property
    def padding(self) -> int:
        """The copies of the last sample that fill the last batch."""
        return -self.samples % self.batch

    def inputs(self, run: int) -> Arrays:
        if self.is_nested:
            return {name: array[run, ...] for name, array in self.arrays.items()}
        start = run * self.batch
        if start + self.batch <= self.samples:
            return {name: x[start : start + self.batch] for name, x in self.arrays.items()}
        picks = np.arange(start, start + self.batch).clip(max=self.samples - 1)
        return {name: array[picks] for name, array in self.arrays.items()}

    def check_outputs(self, shapes: Mapping[str, Shape]) -> None:
        """If an output does not follow the first axis, that axis may be no batch at all."""
        for name, shape in shapes.items():
            if self.batch > 1 and shape[:1] != (self.batch,):
                raise Error(
                    f"the output {name!r} is {list(shape)} for a batch of {self.batch}, so it "
                    "cannot be split into samples: give the inputs one more axis, in front"
                )

    def joined(self, parts: Sequence[Array]) -> Array:
        """One output of all runs, with the samples along its first axis."""
        if self.is_nested or parts[0].shape[:1] != (self.batch,):
            return np.stack(parts)
        return np.concatenate(parts)[: self.samples]


def holds_a_stack(arrays: Mapping[str, Array], declared: Mapping[str, Expected]) -> bool:
    """Whether an input is several of what the model takes."""

    def is_several(array: Array, kind: Expected) -> bool:
        if kind.fits(array) or not (array.ndim and array.size):
            return False
        size = kind.shape[0] if kind.shape else None
        is_multiple = isinstance(size, int) and size > 0 and len(array) % size == 0
        return kind.fits(array[0, ...]) or (is_multiple and kind.fits(array[:size]))

    return any(is_several(arrays[name], kind) for name, kind in declared.items())


def _is_nested(array: Array, kind: Expected) -> bool:
    return kind.shape is not None and array.ndim == len(kind.shape) + 1
