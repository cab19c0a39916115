"""One matmul on the systolic array alone, in each of its two dataflows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.hdl import SystolicArray
from weftcore.runtime.comparison import compare
from weftcore.studies.explain.array_probe import descend, most_frames, registers_of
from weftcore.studies.explain.operators import Operator
from weftcore.testbench import Agent, Bench
from weftcore.testbench.designs.elaborated import Elaborated
from weftcore.testbench.products import MeasuredProduct, array_product
from weftcore.text import counted

# Cycles times cells, of which Amaranth's simulator does about 20,000 a second.
_MOST_PYTHON_STEPS = 1_000_000
_FIGURES = {
    "cycles": "Cycles",
    "a_bytes": "Bytes of a",
    "b_bytes": "Bytes of b",
    "sums_in": "Bytes of sums in",
    "sums_out": "Bytes of sums out",
    "bytes_moved": "Bytes moved",
}

Frame = dict[str, Any]


@dataclass(frozen=True)
class Dataflows:
    """`frames` are the cycles of the output-stationary array, if they were recorded."""

    operator: Operator
    config: Config
    measured: dict[str, MeasuredProduct]
    difference: str | None
    frames: list[Frame]

    @property
    def title(self) -> str:
        sides = f"{self.config.pe_rows} x {self.config.pe_cols}"
        return f"matmul of int8 operands, on an output-stationary array of {sides} cells"

    @property
    def mathematics(self) -> list[str]:
        flow = "A block of d stays in the cells, while columns of a move east and rows of b south."
        return [*self.operator.mathematics[:-1], flow]

    @property
    def loop_nest(self) -> list[str]:
        a, b = self.operator.operands.values()
        rows, cols = self.config.pe_rows, self.config.pe_cols
        return [
            f"for m in range(0, {len(a)}, {rows}):",
            f"    for n in range(0, {b.shape[1]}, {cols}):",
            f"        for k in range({len(b)}):  # one cycle each",
            f"            cells += outer(a[m : m + {rows}, k], b[k, n : n + {cols}])",
            f"        d[m : m + {rows}, n : n + {cols}] = cells  # beside the next block",
        ]

    @property
    def figures(self) -> dict[str, list[int]]:
        """By their label, for each dataflow."""
        products = self.measured.values()
        return {label: [getattr(x, key) for x in products] for key, label in _FIGURES.items()}

    @property
    def outcome(self) -> str:
        took = f"The RTL took {counted(self.measured['output'].cycles, 'cycle')}."
        if self.difference is None:
            return f"{took} Both results equal the golden model's in every bit."
        return f"{took} A result DIFFERS from the golden model's."

    def to_dict(self) -> dict[str, Any]:
        figures = {
            name: {key: getattr(product, key) for key in _FIGURES}
            for name, product in self.measured.items()
        }
        sides = {"rows": self.config.pe_rows, "cols": self.config.pe_cols}
        return sides | {"dataflows": figures, "matches_golden": self.difference is None}


def compare_dataflows(
    operator: Operator, config: Config, backend: str | None, *, with_frames: bool, waves: str | None
) -> Dataflows:
    """The arrays have the size of that in `config`. `waves` is for the output-stationary."""
    backend = _checked_backend(operator, config, backend, with_frames)
    if waves is not None and not waves.lower().endswith(".vcd"):
        raise Error(f"--waves {waves}: with --dataflow output, the name must end in .vcd")
    (a, b), frames, measured = operator.operands.values(), list[Frame](), {}
    for dataflow in ("weight", "output"):
        array = SystolicArray(config.pe_rows, config.pe_cols, dataflow=dataflow)
        product, is_shown = array_product(array, a, b, backend=backend), dataflow == "output"
        if with_frames and is_shown:
            _Recorder(product.bench, config, frames)
        measured[dataflow] = product.run()
        if waves is not None and is_shown:
            product.bench.write_waves(waves)
    results = {f"d of the {name}-stationary array": own.d for name, own in measured.items()}
    comparison = compare(results, dict.fromkeys(results, operator.golden(config)))
    frames = frames[: measured["output"].cycles]
    return Dataflows(operator, config, measured, comparison.difference, frames)


def _checked_backend(
    operator: Operator, config: Config, backend: str | None, with_frames: bool
) -> str:
    if operator.name != "matmul":
        raise Error(f"--dataflow output explains a matmul, not {operator.name}")
    if not config.has_array:
        raise Error(f"{config} has no systolic array: take a configuration such as 'tiny'")
    if backend is not None:
        if backend.lower() not in ("python", "compiled"):
            raise Error(f"--dataflow output runs on the backend python or compiled, not {backend}")
        if with_frames and backend.lower() != "python":
            raise Error("--html reads the array in Amaranth's simulator: leave out --backend")
        return backend.lower()
    a, b = operator.operands.values()
    (m, k, n), side = np.array([*a.shape, b.shape[1]]), max(config.pe_rows, config.pe_cols)
    # A short side still waits for the whole pipeline.
    if max(m, 3 * side) * max(k, side) * max(n, side) > _MOST_PYTHON_STEPS:
        raise Error(
            "these sizes would take minutes in Amaranth's simulator: choose smaller ones, or ask "
            "for --backend compiled or python by name"
        )
    return "python"


class _Recorder(Agent):
    """A cell has its operand, weight, product, sum and result, and whether its sum ends now."""

    def __init__(self, bench: Bench, config: Config, frames: list[Frame]) -> None:
        super().__init__(bench, "the recorder")
        assert isinstance(bench.simulation.design, Elaborated)
        design = descend(bench.simulation.design.prepared.fragment, "dut")
        self._frames, self._most_frames = frames, most_frames(config)
        self._cells = [
            [_signals_of(descend(design, f"pe_{r}_{c}")) for c in range(config.pe_cols)]
            for r in range(config.pe_rows)
        ]

    def sample(self) -> None:
        if len(self._frames) == self._most_frames:
            return
        array, get = self.bench.dut, self.bench.get
        takes_term = get(array.inputs.valid) and get(array.inputs.ready)
        frame = {
            "cycle": self.bench.cycle,
            "cells": [[list(map(get, cell)) for cell in row] for row in self._cells],
            "takes_term": takes_term,
            "ends_block": takes_term and get(array.inputs.p.last),
            "sums": get(array.sums.p.values) if get(array.sums.valid) else None,
        }
        self._frames.append(frame)


def _signals_of(cell: Any) -> list[Any]:
    ports, own = cell.origins[0], registers_of(cell)
    values = [ports.west.operand, ports.north.weight, own["product"], own["partial_sum"]]
    return [*values, ports.south.result, ports.east.last]
