"""Matrices with at most two non-zeros in each group of four along a row."""

from typing import Any, Self

import numpy as np

from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import operand_format


class Sparse24:
    """The kept half of a 2:4 sparse matrix, or of a stack of them.

    `values[..., j]` sits in column `4 * (j // 2) + index[..., j]`. A dropped position is never
    multiplied, so an infinity or NaN that faces it has no effect. `columns` is the dense width,
    where that is not a multiple of four; positions past it must hold zero.

    The groups run along `axis` of the dense shape, which is always the last axis of `values`. The
    weights of a convolution have them along their input channels, axis 1.
    """

    def __init__(
        self, values: Any, index: Any, columns: int | None = None, *, axis: int = -1
    ) -> None:
        values, index = as_numpy("values", values), as_numpy("index", index)
        _check_matrix(values, "values")
        if values.shape[-1] % 2:
            raise Error(f"values has {values.shape[-1]} columns, but each group of four keeps two")
        if index.shape != values.shape:
            raise Error(f"index has shape {index.shape}, but values has {values.shape}")
        if index.dtype.kind not in "iu":
            raise Error(f"index must hold whole numbers, not {index.dtype.name}")
        if at := _first((index < 0) | (index > 3)):
            raise Error(f"index{at} is {index[*at]}, but a position in a group is 0 to 3")
        if at := _first(np.repeat(index[..., ::2] == index[..., 1::2], 2, axis=-1)):
            raise Error(f"index{at} and the next are both {index[*at]}: two values in one place")
        self.values, self.index = values, index.astype(np.uint8)

        whole: int = 2 * values.shape[-1]
        columns = whole if columns is None else columns
        if columns not in range(max(whole - 3, 0), whole + 1):
            raise Error(f"columns is {columns!r}, but values fills {whole // 4} groups of four")
        if columns < whole and (at := _first((self.positions >= columns) & _nonzero(values))):
            raise Error(f"values{at} is not zero, but lies past the last of {columns} columns")
        self.axis = _checked_axis(axis, values.ndim)
        self.shape = (*values.shape[: self.axis], int(columns), *values.shape[self.axis : -1])

    @classmethod
    def from_dense(cls, dense: Any, axis: int | None = None) -> Self:
        """Take a matrix that is 2:4 already. Short groups keep their first zeros.

        `axis` is by default the last; or 1, for an array of four axes that is 2:4 only along that.
        """
        given = as_numpy("the dense matrix", dense)
        if axis is None:
            axis = 1 if given.ndim == 4 and _is_24(given, 1) and not _is_24(given, -1) else -1
        dense = _with_last(given, axis)
        counts = _nonzero(_groups(dense)).sum(axis=-1)
        if at := _first(counts > 2):
            *row, group = at
            last = min(4 * group + 4, dense.shape[-1]) - 1
            raise Error(
                f"not 2:4 sparse: row {row[0] if len(row) == 1 else tuple(row)} has {counts[*at]} "
                f"non-zeros in columns {4 * group} to {last}; Sparse24.prune keeps the largest two"
            )
        return cls.prune(given, axis)

    @classmethod
    def prune(cls, dense: Any, axis: int = -1) -> Self:
        """Keep the two largest magnitudes of each group, and the earlier one of equals.

        A NaN counts as the largest, so that pruning hides none.
        """
        dense = _with_last(as_numpy("the dense matrix", dense), axis)
        groups = _groups(dense)
        with np.errstate(invalid="ignore"):
            magnitude = np.nan_to_num(abs(groups.astype(np.float64)), nan=np.inf)
        index = np.sort(np.argsort(-magnitude, axis=-1, kind="stable")[..., :2], axis=-1)
        kept = (*dense.shape[:-1], 2 * groups.shape[-2])
        values = np.take_along_axis(groups, index, axis=-1)
        return cls(values.reshape(kept), index.reshape(kept), dense.shape[-1], axis=axis)

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.values.ndim

    @property
    def nbytes(self) -> int:
        """The bytes of the kept values, with two bits of sparsity metadata for each."""
        return self.values.size * (operand_format(self.dtype, "values").bits + 2) // 8

    @property
    def positions(self) -> np.ndarray:
        """The column of each kept value."""
        return np.arange(self.index.shape[-1]) // 2 * 4 + self.index

    def check_along_rows(self) -> None:
        """Refuse a matrix whose groups do not run along its last axis."""
        if self.axis != self.ndim - 1:
            raise Error(
                f"a matrix must be 2:4 along its rows, and this one is along axis {self.axis}"
            )

    def to_dense(self) -> np.ndarray:
        """The whole matrix, with zeros in the dropped positions."""
        dense = np.zeros((*self.values.shape[:-1], 2 * self.values.shape[-1]), self.dtype)
        np.put_along_axis(dense, self.positions, self.values, axis=-1)
        return np.moveaxis(dense[..., : self.shape[self.axis]], -1, self.axis)

    def __repr__(self) -> str:
        axis = "" if self.axis == self.ndim - 1 else f", axis={self.axis}"
        dense = np.array2string(self.to_dense(), prefix="Sparse24(", separator=", ")
        return f"Sparse24({dense},\n         shape={self.shape}, dtype={self.dtype.name}{axis})"


def _check_matrix(array: np.ndarray, name: str) -> None:
    operand_format(array.dtype, name)
    if array.ndim < 2:
        raise Error(f"{name} must have two dimensions or more, not shape {array.shape}")


def _checked_axis(axis: Any, ndim: int) -> int:
    if not isinstance(axis, int | np.integer) or not -ndim <= axis < ndim:
        raise Error(f"axis must be one of the {ndim} axes, not {axis!r}")
    return int(axis) % ndim


def _with_last(dense: np.ndarray, axis: int) -> np.ndarray:
    _check_matrix(dense, "the dense matrix")
    return np.moveaxis(dense, _checked_axis(axis, dense.ndim), -1)


def _is_24(dense: np.ndarray, axis: int) -> bool:
    return bool((_nonzero(_groups(_with_last(dense, axis))).sum(axis=-1) <= 2).all())


def _groups(dense: np.ndarray) -> np.ndarray:
    *rows, columns = dense.shape
    padding = np.zeros((*rows, -columns % 4), dense.dtype)
    return np.concatenate([dense, padding], axis=-1).reshape(*rows, -(-columns // 4), 4)


def _nonzero(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64) != 0


def _first(mask: np.ndarray) -> list[int]:
    return np.argwhere(mask)[0].tolist() if mask.any() else []
