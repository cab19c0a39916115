"""A report as plain data, which is also its JSON form. docs/command-line.md lists the keys."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1
_TOP_CLASSES = 5

Report = dict[str, Any]


def make_report(**keys: Any) -> Report:
    return {"format_version": FORMAT_VERSION, **keys}


def run_report(record: Report, **keys: Any) -> Report:
    """`record` is a run's fields with its `golden_check`."""
    matches = record["golden_check"]["difference"] is None
    return make_report(**record, matches_golden=matches, **keys)


def json_bytes(report: Report) -> bytes:
    return f"{json.dumps(report, indent=2, allow_nan=False)}\n".encode()


def describe_outputs(outputs: Mapping[str, NDArray[Any]]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "dtype": array.dtype.name,
            "shape": list(array.shape),
            "not_finite": int((~np.isfinite(array)).sum()),
            "top_classes": _top_classes(array),
        }
        for name, array in outputs.items()
    ]


def _top_classes(array: NDArray[Any]) -> list[dict[str, Any]] | None:
    """For one vector of scores: [n], [1, n] or [1, n, 1, 1]. The first of equal scores leads."""
    is_one_vector = array.size > 1 and array.size == array.shape[min(array.ndim - 1, 1)]
    scores = array.ravel().astype(np.float64)
    if not is_one_vector or not np.isfinite(scores).all():
        return None
    best = np.argsort(-scores, kind="stable")[:_TOP_CLASSES]
    return [{"index": int(index), "score": float(scores[index])} for index in best]
