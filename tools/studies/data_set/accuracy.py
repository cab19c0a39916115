"""A classifier's answers against the labels, beside those of its float baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from weftcore.compiler.ir import Array, TensorType
from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.onnx.importer import declared_inputs
from weftcore.golden.spec.errors import Error
from weftcore.studies.data_set.baseline import Baseline, counterpart, why_no_baseline
from weftcore.studies.data_set.stack import Arrays, Stack

NO_CLASS = -1
_TOP = 5


@dataclass(frozen=True)
class Scoring:
    """`beside` has the report's keys on the baseline."""

    output: str
    labels: Array
    beside: dict[str, Any]

    @classmethod
    def beside_baseline(
        cls, output: str, labels: Array, baseline: str | None, model: ImportedModel, stack: Stack
    ) -> Self:
        """Runs the baseline, so that whatever is wrong shows before the simulation."""
        try:
            beside = {"baseline": _baseline(baseline, model, stack, output, labels)}
        except Error as error:
            beside = {"baseline": None, "no_baseline": why_no_baseline(baseline, error)}
        return cls(output, labels, beside)

    def report(self, outputs: Arrays) -> dict[str, Any]:
        scores = score(outputs[self.output], self.labels)
        return {"output": self.output, "labels": self.labels.tolist(), **scores, **self.beside}


def _baseline(
    path: str | None, model: ImportedModel, stack: Stack, output: str, labels: Array
) -> dict[str, Any]:
    width = math.prod(model.output_types[output].shape) // stack.batch
    baseline = Baseline(path or model.path)
    if path is not None:
        declared = declared_inputs(path)
        if len(declared) != len(stack.arrays):
            raise Error(f"it takes {list(declared)}, and the model {list(stack.arrays)}")
        arrays = {counterpart(name, list(declared)): x for name, x in stack.arrays.items()}
        stack = Stack.of(arrays, declared, None)
        output = counterpart(output, baseline.output_names)
    scores = baseline.run(stack, output)
    if scores.size != len(labels) * width:
        raise Error(f"its output {output!r} is {list(scores.shape)}, not {width} for each sample")
    return {"source": baseline.describe(path), **score(scores, labels)}


def scored_output(outputs: Mapping[str, TensorType], batch: int, name: str | None) -> str:
    """The output that classifies a batch: `name`, or the only one that could."""
    found = [own for own in outputs if name in (None, own) and _width(outputs[own], batch)]
    if len(found) > 1:
        raise Error(f"the outputs {found} could all be classes: choose one, as OUTPUT=FILE")
    if not found:
        kinds = ", ".join(
            f"{own!r} is {kind.dtype} {list(kind.shape)}"
            for own, kind in outputs.items()
            if name in (None, own)
        )
        raise Error(f"each sample needs one vector of scores, or one class number, and {kinds}")
    return found[0]


def check_labels(labels: Array, samples: int, output: TensorType, batch: int) -> None:
    if len(labels) != samples:
        header = (len(labels), labels[0]) == (samples + 1, 0)
        hint = " (if the first line is pandas' header, 0, remove it)" if header else ""
        raise Error(f"it has {len(labels):,} labels for {samples:,} samples{hint}")
    classes = _width(output, batch)
    if classes > 1 and labels.max() >= classes:
        sample = int((labels >= classes).argmax())
        raise Error(
            f"label {sample + 1} is {labels[sample]}, and the classes are 0 to {classes - 1}"
        )


def score(output: Array, labels: Array) -> dict[str, Any]:
    """The first of equal scores wins. A sample with a NaN among its scores has no class."""
    rows = output.reshape(len(labels), -1).astype(np.float64)
    is_valid = ~np.isnan(rows).any(axis=1)
    classes = rows.shape[1]
    predictions = np.where(is_valid, rows.argmax(axis=1) if classes > 1 else rows[:, 0], NO_CLASS)
    in_top = None
    if classes > _TOP:
        best = np.argsort(-rows, axis=1, kind="stable")[:, :_TOP]
        in_top = int(((best == labels[:, None]).any(axis=1) & is_valid).sum())
    return {
        "correct": int((predictions == labels).sum()),
        "correct_top5": in_top,
        "predictions": predictions.astype(np.int64).tolist(),
    }


def _width(output: TensorType, batch: int) -> int:
    """The classes of a vector of scores; 1 for a class number; 0 for anything else."""
    shape = output.shape[1:] if output.shape[:1] == (batch,) else output.shape
    width = math.prod(shape)
    if width == 1:
        return int(output.dtype in (np.int32, np.int64))
    return width if width in shape else 0
