"""A sweep from its plan to its report. Finished points are saved, and not measured again."""

import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from weftcore.compiler.ir.needs import fitting_config, unmet_need
from weftcore.frontend.boundary import ImportedModel
from weftcore.frontend.decoder import caches_of
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import Report, json_bytes
from weftcore.runtime.device import Device
from weftcore.runtime.generation import step_inputs
from weftcore.runtime.sources import import_source
from weftcore.sim.build_cache import digest
from weftcore.sim.energy_table import EnergyTable
from weftcore.studies.cluster.sources import source_version
from weftcore.studies.cluster.workers import Workers
from weftcore.studies.data_set.runs import DeviceSetup, Record
from weftcore.studies.data_set.saved_work import SavedWork, arrays_digest, model_digest, work_key
from weftcore.studies.data_set.stack import Arrays
from weftcore.studies.sweep.area import modelled_area
from weftcore.studies.sweep.document import make_point, make_sweep
from weftcore.studies.sweep.measure import check_tools, measure_area, measure_cycles
from weftcore.studies.sweep.space import Values, setup_at


@dataclass
class Point:
    """With no `setup`, there is no such device."""

    values: Values
    setup: DeviceSetup | None
    result: Record = field(default_factory=dict[str, Any])


class SweepProgress(Protocol):
    """Hears of each stage, "cycles" or "synthesis", and of each point that it finishes."""

    def begin(self, stage: str, to_do: int, done_before: int) -> None: ...

    def finish(self, point: Point, count: int, to_do: int) -> None: ...


@dataclass(frozen=True)
class Sweep:
    """One model with its inputs, at `points` that each differ from `base` in some values.

    `identity` is taken as the model is read: its file may change while the sweep waits for workers.
    """

    identity: dict[str, Any]
    imported: ImportedModel
    inputs: Arrays
    base: DeviceSetup
    points: list[Point]

    @classmethod
    def plan(
        cls,
        path: str,
        inputs: Arrays,
        space: list[Values],
        base: DeviceSetup,
        precision: str | None = None,
        *,
        weights: str | None = None,
        fits_config: bool = False,
    ) -> Self:
        """All points do the same work: with no `precision`, in FP16 if more of them can run it so.

        With `fits_config`, the smallest configuration that fits the model replaces that of `base`.
        """
        # This refuses what would be wrong at every point.
        Device(base.config, "golden", host_pace=base.host_pace).close()
        choices = []
        for own in [precision] if precision else [None, "fp16"]:
            imported = import_source(path, inputs, own, None, base.memory.size, weights)
            if fits_config:
                base = replace(base, config=fitting_config(imported.graph))
            points = [_point(base, values) for values in space]
            able = sum(not unmet_need(imported.graph, p.setup.config) for p in points if p.setup)
            choices.append((able, imported, base, points))
            if able == len(points):
                break
        _, imported, base, points = max(choices, key=lambda choice: choice[0])
        digests = {"model_digest": model_digest(path), "inputs_digest": arrays_digest(inputs)}
        digests |= {"weights": weights} if weights else {}
        return cls(digests | {"precision": imported.precision}, imported, inputs, base, points)

    @classmethod
    def of_token(
        cls, step: ImportedModel, position: int, space: list[Values], base: DeviceSetup
    ) -> Self:
        """Of a decoder's step at this position. No prompt runs: the cache holds random values."""
        Device(base.config, "golden", host_pace=base.host_pace).close()
        inputs = step_inputs(0, position)
        for name, kind in caches_of(step.graph).items():
            inputs[name] = filled(np.zeros(kind.shape, kind.dtype))
        identity = {
            "model_digest": digest([pickle.dumps(step.graph)]),
            "inputs_digest": arrays_digest(inputs),
            "precision": step.precision,
            "position": position,
        }
        return cls(identity, step, inputs, base, [_point(base, values) for values in space])

    def measure(
        self, workers: Workers, saved: SavedWork, target: str | None, progress: SweepProgress
    ) -> None:
        """Every point's cycles, and then its area: by synthesis for `target`, or else modelled."""

        def stage(name: str, measure: Any, shared: Any, tasks: Mapping[int, Any]) -> None:
            """Adds to the results of the points in `tasks`, which holds a setup or a config."""
            identity = self.identity if name == "cycles" else shared
            keys = {n: work_key(name, identity, task.to_dict()) for n, task in tasks.items()}
            results = {key: saved.load(key, _parse) for key in keys.values()}
            missing = [*{key: n for n, key in keys.items() if results[key] is None}.values()]
            progress.begin(name, len(missing), len(results) - len(missing))
            arrivals = workers.results(measure, shared, [tasks[number] for number in missing])
            for count, (place, result) in enumerate(arrivals, 1):
                number = missing[place]
                results[keys[number]] = result
                if result["status"] != "failed":
                    saved.save(keys[number], json_bytes(result))
                progress.finish(replace(points[number], result=result), count, len(missing))
            for number, key in keys.items():
                points[number].result |= results[key]

        workers.require(check_tools, self.base.backend, target)
        points = self.points
        setups = {n: point.setup for n, point in enumerate(points) if point.setup}
        stage("cycles", measure_cycles, (self.imported, self.inputs), setups)
        configs = {n: s.config for n, s in setups.items() if points[n].result["status"] == "ok"}
        if target:
            stage("synthesis", measure_area, target, configs)
        else:
            for number, config in configs.items():
                points[number].result |= modelled_area(config)

    def report(self, model_name: str, target: str | None) -> Report:
        """What `measure` found for this `target`, as the data of the JSON file."""
        return make_sweep(
            [make_point(point.values, point.setup, point.result) for point in self.points],
            target or "model",
            weftcore=metadata.version("weftcore"),
            sources=source_version(),
            model=model_name,
            **self.identity,
            inputs={k: {"dtype": x.dtype.name, "shape": x.shape} for k, x in self.inputs.items()},
            backend=self.base.backend,
            host_pace=self.base.host_pace,
            without=self.base.without,
            energy_table=EnergyTable.resolve(self.base.energy).source,
        )


def filled(zeros: Any) -> Any:
    """Zeros would make the golden check easy to pass. Wide integers may be indices, and stay."""
    random = np.random.default_rng(0)
    if "float" in zeros.dtype.name:
        return random.random(zeros.shape).astype(zeros.dtype)
    is_bytes = zeros.dtype in (np.int8, np.uint8)
    return random.integers(0, 256, zeros.shape).astype(zeros.dtype) if is_bytes else zeros


def _point(base: DeviceSetup, values: Values) -> Point:
    try:
        return Point(values, setup_at(base, values))
    except Error as error:
        return Point(values, None, {"status": "impossible", "reason": str(error)})


def _parse(path: Path) -> Record | None:
    result = json.loads(path.read_bytes())
    return result if result["status"] else None
